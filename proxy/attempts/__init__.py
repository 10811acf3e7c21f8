"""One attempt at an answer, on the raw path or on the relay path."""

from proxy.attempts.attempt import Attempt
from proxy.attempts.raw import RawAttempt
from proxy.attempts.relay import Form, FormError, RelayAttempt
from proxy.attempts.turn_text import raw_prompt

__all__ = ["Attempt", "Form", "FormError", "RawAttempt", "RelayAttempt", "raw_prompt"]
