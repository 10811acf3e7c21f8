"""How much a backend has written, and why it stopped. LocalAI says `stop` at the token limit until v4.5.6."""

from proxy.backends.chat.delta import Delta
from proxy.core.events import Usage
from proxy.core.turn import Json

_AT_LIMIT = ("length", "max_tokens", "max_output_tokens", "model_length", "limit", "repetition")
_SURPLUS = 8  # deltas beyond the limit that copies and flushes can explain


class OutputCounter:
    """The counts of one answer. `limit` is given only for a backend that is not to be believed about it."""

    def __init__(self, limit: int | None) -> None:
        self.reported = ""
        self.timings: Json | None = None
        self._limit = limit
        self._usage: Usage | None = None
        self._first = ""
        self._texts = 0
        self._has_content = False
        self._attempt_is_over = False
        self._overran = False

    @property
    def usage(self) -> Usage:
        """The usage that the backend has reported, in either of its forms."""
        if self._usage or not (timings := self.timings):
            return self._usage or Usage()
        cached = timings.get("cache_n") or 0
        return Usage(cached + (timings.get("prompt_n") or 0), cached, timings.get("predicted_n") or 0)

    @property
    def is_cut(self) -> bool:
        """Whether the token limit has ended the answer."""
        written = self._usage.completion if self._usage else self._texts
        return self._overran or self.reported in _AT_LIMIT or (self._limit is not None and written >= self._limit)

    @property
    def is_surely_whole(self) -> bool:
        """Whether the model has surely ended the answer. Without counts, several tokens may be one delta."""
        return not self.is_cut and (self._limit is None or self._usage is not None or 2 * self._texts < self._limit)

    def starts_over(self, delta: Delta) -> bool:
        """Tell whether `delta` begins another attempt, as LocalAI makes after reasoning alone (#9716).

        If the one before spent the limit, the answer `is_cut` there.
        """
        if not delta.reasoning or self._has_content:
            return False
        if self._attempt_is_over and not delta.usage:
            self._attempt_is_over = False
            if not self.is_cut:
                self._usage, self._texts = None, 0
            return True
        if (limit := self._limit) is not None:
            eaten = min(limit // 16, 2)
            is_first_again = self._texts >= limit - eaten and delta.reasoning == self._first
            self._overran = is_first_again or self._texts > limit + _SURPLUS
        return self._overran

    def count(self, delta: Delta) -> None:
        """Take note of a delta."""
        self.reported = delta.finish or self.reported
        self.timings = delta.timings or self.timings
        self._usage = delta.usage or self._usage
        if delta.content or delta.reasoning:
            self._first = self._first or delta.reasoning
            self._texts += 1
            self._has_content = self._has_content or bool(delta.content)
        elif delta.usage:
            self._attempt_is_over = True
