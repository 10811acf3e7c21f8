"""The ends that LocalAI calls `stop`: a full context, and until v4.5.6 the token limit.

At that limit it may also begin a stream of reasoning again (9716).
"""

from proxy.backends.chat.delta import Delta

_SURPLUS = 8  # deltas beyond the limit that copies and flushes can explain


class LimitWatch:
    """A count of what the model has written in LocalAI's latest attempt at one answer."""

    def __init__(self, limit: int | None, context_size: int) -> None:
        self.reported = ""
        """The finish reason that LocalAI has given."""
        self._limit = limit
        self._context_size = context_size
        self._is_full = False
        self._tokens: int | None = None
        self._first = ""
        self._texts = 0
        self._has_content = False
        self._attempt_is_over = False
        self._overran = False

    @property
    def is_cut(self) -> bool:
        """Whether the token limit or the context has ended the answer."""
        written = self._tokens or self._texts
        is_spent = self._limit is not None and written >= self._limit
        return self._overran or is_spent or self._is_full or self.reported == "length"

    @property
    def may_be_cut(self) -> bool:
        """Whether the limit was near. Without counts, several tokens may be one delta."""
        return self._limit is not None and self._tokens is None and 2 * self._texts >= self._limit

    def starts_over(self, delta: Delta) -> bool:
        """Tell whether `delta` begins another attempt. If the one before spent the limit, the answer `is_cut` there."""
        if not delta.reasoning or self._has_content:
            return False
        if self._attempt_is_over and not delta.usage:
            self._attempt_is_over = False
            if not self.is_cut:
                self._tokens, self._texts = None, 0
            return True
        limit = self._limit
        if limit is not None:
            eaten = min(limit // 16, 2)
            is_first_again = self._texts >= limit - eaten and delta.reasoning == self._first
            self._overran = is_first_again or self._texts > limit + _SURPLUS
        return self._overran

    def count(self, delta: Delta) -> None:
        """Take note of a delta that is no copy."""
        self.reported = delta.finish or self.reported
        if delta.usage:
            self._tokens = delta.usage.completion
            self._is_full = 0 < self._context_size <= delta.usage.prompt + delta.usage.completion
        if delta.has_text:
            self._first = self._first or delta.reasoning
            self._texts += 1
            self._has_content = self._has_content or bool(delta.content)
        elif delta.usage:
            self._attempt_is_over = True
