"""One attempt at an answer, on the raw path or on the relay path."""

from proxy.pipeline.attempts.attempt import Attempt
from proxy.pipeline.attempts.raw import RawAttempt
from proxy.pipeline.attempts.relay import Form, FormError, RelayAttempt
from proxy.pipeline.attempts.turn_text import raw_prompt

__all__ = ["Attempt", "Form", "FormError", "RawAttempt", "RelayAttempt", "raw_prompt"]
