"""Text that a backend sends twice."""

import re

from proxy.backends.chat.delta import Delta, Field
from proxy.core.events import Note, Repair
from proxy.parse.dialects.markup import squeezed
from proxy.pipeline.attempts.relay.shortcut import NO_STOPS, Stops

_BEGUN_TAG = re.compile(r"</?[a-z_:]{0,16}\Z")
_REST_OF_TAG = re.compile(r"[a-z_:]{0,16}>")
_REASONING_TAGS = ("think", "thinking", "thought", "reasoning", "seed:think")
_TAG_STOPS = frozenset("<")


class ResendFilter:
    """A filter that removes a field's text so far when that is sent again as one delta.

    LocalAI does that beside a call's arguments (#9470), and when a tag that it has begun to send turns out to be one
    (pkg/reasoning/extractor.go). With `takes_tags_back`, such a beginning waits for the next delta.
    """

    def __init__(self, takes_tags_back: bool, note: Note) -> None:
        self.sent: dict[Field, list[str]] = {"reasoning": [], "content": []}
        self._takes_tags_back = takes_tags_back
        self._note = note
        self._held: dict[Field, str] = {"reasoning": "", "content": ""}
        self._measured: dict[Field, tuple[int, int]] = {"reasoning": (0, 0), "content": (0, 0)}
        self._resent: str | None = ""  # beside the latest call; None once new text has come there

    def mend(self, delta: Delta) -> None:
        """Remove from `delta`, in place, the text that is sent again and the text that has to wait."""
        if delta.calls and delta.content and self._is_all_so_far(delta.content):
            self._note(Repair.REPEATED_TEXT)
            delta.content = ""
        if self._takes_tags_back:
            if delta.reasoning and self._held["content"].startswith("<think") and not self.sent["content"]:
                self._note(Repair.LEAKED_REASONING)
                self._held["content"] = ""
            ends_reasoning = bool(delta.content or delta.calls)
            delta.reasoning = self._settled("reasoning", delta.reasoning, ends_reasoning)
            delta.content = self._settled("content", delta.content, False)
        if delta.reasoning:
            self.sent["reasoning"].append(delta.reasoning)
        if delta.content:
            self.sent["content"].append(delta.content)

    def stops(self) -> Stops:
        """Return the characters without which further text would pass at once, or None while some is held."""
        if not self._takes_tags_back:
            return NO_STOPS
        return None if self._held["reasoning"] or self._held["content"] else _TAG_STOPS

    def finish(self) -> Delta:
        """Return the text that is still held."""
        return Delta(self._held["reasoning"], self._held["content"])

    def _is_all_so_far(self, text: str) -> bool:
        if text == self._resent:
            return True
        if self._resent is None or not self._size_of("content"):
            return False
        so_far, again = squeezed("".join(self.sent["content"])), squeezed(text)
        # LocalAI's own record of the content may lack the tags, or have the doubled token.
        is_alike = len(again) > 1 and so_far[0] in ("<", again[0]) and again[len(again) // 2 :] in so_far
        self._resent = text if again == so_far or (self._takes_tags_back and is_alike) else None
        return self._resent is not None

    def _size_of(self, field: Field) -> int:
        """Count the characters that were sent, apart from white space. Each is counted only once."""
        pieces, size = self._measured[field]
        size += len(squeezed("".join(self.sent[field][pieces:])))
        self._measured[field] = len(self.sent[field]), size
        return size

    def _settled(self, field: Field, text: str, is_last: bool) -> str:
        if not ((held := self._held[field]) or "<" in text):
            return text
        if _may_be_taken_back(held, text) and 0 < self._size_of(field) <= len(text):
            before = "".join(self.sent[field]).strip()
            if text.lstrip().startswith(before):
                self._note(Repair.REPEATED_TEXT)
                held, text = "", text.lstrip()[len(before) :]
        text = held + text
        begun = None if is_last else _BEGUN_TAG.search(text, max(0, len(text) - 18))
        self._held[field] = begun[0] if begun else ""
        return text[: begun.start()] if begun else text


def _may_be_taken_back(begun: str, following: str) -> bool:
    """Return whether `begun` is the beginning of a tag that LocalAI removes, and `following` does not complete it."""
    is_known = len(begun) > 2 and any(tag.startswith(begun.lstrip("</")) for tag in _REASONING_TAGS)
    return is_known and not _REST_OF_TAG.match(following)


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

    def passes(self, source: Field) -> bool:
        """Return whether more reasoning from `source` would go out as it comes."""
        return source == self._source or self._held is None

    def finish(self) -> None:
        """Note the repair, if a copy was dropped."""
        if self._held and squeezed("".join(self._held)):
            self._note(Repair.REPEATED_TEXT)
