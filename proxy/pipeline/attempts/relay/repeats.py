"""Reasoning that a backend sends in both fields."""

from proxy.backends.chat.delta import Field
from proxy.core.repairs import Note, Repair
from proxy.parse.dialects.markup import squeezed


class ReasoningDeduplicator:
    """A filter that sends reasoning out once when it comes both in its own field and between tags in the content."""

    def __init__(self, note: Note) -> None:
        self._note = note
        self._source: Field | None = None
        self._said: list[str] = []  # since the other source last spoke
        self._unmatched = bytearray()  # of what was said before that, without white space
        self._held: list[str] | None = []

    def feed(self, source: Field, text: str) -> str:
        """Take reasoning that came in the field `source`, and return what can go out now."""
        self._source = self._source or source
        if self._held is None:
            return text
        if source == self._source:
            self._said.append(text)
            return text

        self._unmatched += squeezed("".join(self._said)).encode()
        self._said.clear()
        if self._unmatched.startswith(echo := squeezed(text).encode()):
            del self._unmatched[: len(echo)]
            self._held.append(text)
            return ""
        held, self._held = "".join(self._held), None
        return held + text

    def finish(self) -> None:
        """Note the repair, if a copy was dropped."""
        if self._held and squeezed("".join(self._held)):
            self._note(Repair.REPEATED_TEXT)
