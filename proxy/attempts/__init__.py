"""One attempt at an answer, on the raw path or on the relay path."""

from proxy.attempts.attempt import Attempt
from proxy.attempts.raw import RawAttempt, raw_prompt
from proxy.attempts.relay import RelayAttempt

__all__ = ["Attempt", "RawAttempt", "RelayAttempt", "raw_prompt"]
