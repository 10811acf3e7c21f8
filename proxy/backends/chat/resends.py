"""Content that a server sends once more, beside a call."""

from proxy.backends.chat.delta import Delta, Field
from proxy.core.repairs import Note, Repair
from proxy.parse.dialects.markup import squeezed


class ResendFilter:
    """A filter that removes the content so far when that comes again as one delta."""

    def __init__(self, note: Note) -> None:
        self.sent: dict[Field, list[str]] = {"reasoning": [], "content": []}
        self._note = note
        self._measured: dict[Field, tuple[int, int]] = {"reasoning": (0, 0), "content": (0, 0)}
        self._resent: str | None = ""  # beside the latest call; None once new text has come there

    def mend(self, delta: Delta) -> None:
        """Remove from `delta`, in place, the text that is sent again."""
        if delta.calls and delta.content and self._is_all_so_far(delta.content):
            self._note(Repair.REPEATED_TEXT)
            delta.content = ""
        self._let_pass(delta)

    def _let_pass(self, delta: Delta) -> None:
        if delta.reasoning:
            self.sent["reasoning"].append(delta.reasoning)
        if delta.content:
            self.sent["content"].append(delta.content)

    def _is_all_so_far(self, text: str) -> bool:
        if text == self._resent:
            return True
        if self._resent is None or not self._size_of("content"):
            return False
        is_resent = self._is_alike(squeezed("".join(self.sent["content"])), squeezed(text))
        self._resent = text if is_resent else None
        return is_resent

    def _is_alike(self, so_far: str, again: str) -> bool:
        return again == so_far

    def _size_of(self, field: Field) -> int:
        """Count the characters that were sent, apart from white space. Each is counted only once."""
        pieces, size = self._measured[field]
        size += len(squeezed("".join(self.sent[field][pieces:])))
        self._measured[field] = len(self.sent[field]), size
        return size
