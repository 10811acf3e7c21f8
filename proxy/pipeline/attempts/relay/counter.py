"""How much a backend has written, and why it stopped."""

from proxy.backends.chat.delta import Delta
from proxy.core.events import Usage
from proxy.core.turn import Json

_AT_LIMIT = ("length", "max_tokens", "max_output_tokens", "model_length", "limit", "repetition")
_MOST_HIDDEN = 8  # tokens of a blank answer: think tags, white space and the end


class OutputCounter:
    """What a backend has reported of one answer."""

    def __init__(self) -> None:
        self.reported = ""
        """The finish reason."""
        self.timings: Json | None = None
        self._usage: Usage | None = None
        self._is_blank = True

    @property
    def usage(self) -> Usage:
        """The usage, from either of its forms."""
        if self._usage:
            return self._usage
        timings = self.timings or {}
        cached = timings.get("cache_n") or 0
        return Usage(cached + (timings.get("prompt_n") or 0), cached, timings.get("predicted_n") or 0)

    @property
    def is_cut(self) -> bool:
        """Whether the token limit has ended the answer."""
        return self.reported in _AT_LIMIT

    @property
    def has_hidden_text(self) -> bool:
        """Whether the model has written something, by the count, and none of it has arrived."""
        return self._is_blank and self.reported == "stop" and self.usage.completion > _MOST_HIDDEN

    def count(self, delta: Delta) -> None:
        """Take note of a delta."""
        self._is_blank = self._is_blank and not (delta.reasoning + delta.content).strip()
        self.reported = delta.finish or self.reported
        self.timings = delta.timings or self.timings
        self._usage = delta.usage or self._usage
