"""Text that LocalAI takes back, by sending a field's text so far once more.

It does that beside a call's arguments (9470), and when a tag that it has begun to send turns out to be one
(pkg/reasoning/extractor.go). So such a beginning waits for the next delta.
"""

import re

from proxy.backends.chat.delta import Delta, Field
from proxy.backends.chat.resends import ResendFilter
from proxy.core.repairs import Note, Repair

_BEGUN_TAG = re.compile(r"</?[a-z_:]{0,16}\Z")
_REST_OF_TAG = re.compile(r"[a-z_:]{0,16}>")
_REASONING_TAGS = ("think", "thinking", "thought", "reasoning", "seed:think")


class RetractionFilter(ResendFilter):
    """The `ResendFilter` for one of LocalAI's streams."""

    def __init__(self, note: Note) -> None:
        super().__init__(note)
        self._held: dict[Field, str] = {"reasoning": "", "content": ""}

    def finish(self) -> Delta:
        """Return the text that is still held."""
        rest = Delta(self._held["reasoning"], self._held["content"])
        super()._let_pass(rest)
        return rest

    def _let_pass(self, delta: Delta) -> None:
        if delta.reasoning and self._held["content"].startswith("<think") and not self.sent["content"]:
            self._note(Repair.LEAKED_REASONING)
            self._held["content"] = ""
        ends_reasoning = bool(delta.content or delta.calls)
        delta.reasoning = self._settled("reasoning", delta.reasoning, ends_reasoning)
        delta.content = self._settled("content", delta.content, False)
        super()._let_pass(delta)

    def _is_alike(self, so_far: str, again: str) -> bool:
        """Allow for LocalAI's own record of the content, which may lack the tags or have the doubled token."""
        is_similar = len(again) > 1 and so_far[0] in ("<", again[0]) and again[len(again) // 2 :] in so_far
        return again == so_far or is_similar

    def _settled(self, field: Field, text: str, is_last: bool) -> str:
        held = self._held[field]
        if not (held or "<" in text):
            return text
        if _may_be_taken_back(held, text) and 0 < self._size_of(field) <= len(text):
            before = "".join(self.sent[field]).strip()
            if text.lstrip().startswith(before):
                self._note(Repair.REPEATED_TEXT)
                held, text = "", text.lstrip()[len(before) :]
        text = held + text
        begun = None if is_last else _BEGUN_TAG.search(text, max(0, len(text) - 18))
        self._held[field] = begun[0] if begun else ""
        return text.removesuffix(self._held[field])


def _may_be_taken_back(begun: str, following: str) -> bool:
    """Return whether `begun` is the beginning of a tag that LocalAI removes, and `following` does not complete it."""
    is_known = len(begun) > 2 and any(tag.startswith(begun.lstrip("</")) for tag in _REASONING_TAGS)
    return is_known and not _REST_OF_TAG.match(following)
