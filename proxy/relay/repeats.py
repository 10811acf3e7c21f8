"""Text that a backend sends twice."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from proxy.dialects.markup import squeezed
from proxy.events import Repair
from proxy.relay.first_token import Note
from proxy.relay.wire import Delta, Field

_BEGUN_TAG = re.compile(r"</?[a-z_:]{0,16}\Z")


class Resends:
    """A field's text so far, sent again as one delta.

    LocalAI does that beside a call's arguments (#9470), and when a tag that it has begun to send turns out to be one
    (pkg/reasoning/extractor.go). With `takes_tags_back`, such a beginning waits for the next delta.
    """

    def __init__(self, takes_tags_back: bool, note: Note) -> None:
        self.sent: dict[Field, list[str]] = {"reasoning": [], "content": []}
        self._takes_tags_back = takes_tags_back
        self._note = note
        self._held: dict[Field, str] = {"reasoning": "", "content": ""}

    def mend(self, delta: Delta) -> None:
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

    def finish(self) -> Delta:
        return Delta(self._held["reasoning"], self._held["content"])

    def _is_all_so_far(self, text: str) -> bool:
        """LocalAI's own record of the content may lack the tags, or have the doubled token."""
        so_far = squeezed("".join(self.sent["content"]))
        return bool(so_far) and (self._takes_tags_back or squeezed(text) == so_far)

    def _settled(self, field: Field, text: str, is_last: bool) -> str:
        held = self._held[field]
        if text and len(held) > 2:
            before = "".join(self.sent[field]).strip()
            if before and text.lstrip().startswith(before):
                self._note(Repair.REPEATED_TEXT)
                held, text = "", text.lstrip()[len(before) :]
        text = held + text
        begun = None if is_last else _BEGUN_TAG.search(text, max(0, len(text) - 18))
        self._held[field] = begun[0] if begun else ""
        return text[: begun.start()] if begun else text


class OneReasoning:
    """Reasoning that comes both in its own field and between tags in the content goes out once."""

    def __init__(self, note: Note) -> None:
        self._note = note
        self._source: Field | None = None
        self._said: list[str] = []
        self._unmatched: str | None = None  # of what was said, without white space
        self._held: list[str] | None = []

    def feed(self, source: Field, text: str) -> str:
        self._source = self._source or source
        if self._held is None:
            return text
        if source == self._source:
            if self._unmatched is None:
                self._said.append(text)
            else:
                self._unmatched += squeezed(text)
            return text

        unmatched = squeezed("".join(self._said)) if self._unmatched is None else self._unmatched
        if unmatched.startswith(echo := squeezed(text)):
            self._unmatched = unmatched[len(echo) :]
            self._held.append(text)
            return ""
        held, self._held = "".join(self._held), None
        return held + text

    def finish(self) -> None:
        if self._held and squeezed("".join(self._held)):
            self._note(Repair.REPEATED_TEXT)


class Echo:
    """Holds one field's text where it looks like the JSON of a call, which the backend may be about to report too."""

    def __init__(self, names: Collection[str]) -> None:
        self.has_passed_text = False
        openings = ['{"arguments":', *(f'{{"{key}":{json.dumps(name)}' for name in names for key in _NAME_KEYS)]
        self._openings = tuple(bracket + opening for opening in openings for bracket in ("", "["))
        self._held: list[str] = []
        self._is_sure = False
        self._at_line_start = True

    def feed(self, text: str) -> str:
        if self._is_sure:
            self._held.append(text)
            return ""
        if self._held or (self._at_line_start and text.lstrip()[:1] in ("{", "[")) or text.startswith('{"'):
            text = self.release() + text
            beginning = squeezed(text[:1024])
            self._is_sure = beginning.startswith(self._openings)
            if self._is_sure or (len(text) < 1024 and any(each.startswith(beginning) for each in self._openings)):
                self._held.append(text)
                return ""
        self.has_passed_text = self.has_passed_text or not text.isspace()
        if kept := text.rstrip(" "):
            self._at_line_start = kept.endswith("\n")
        return text

    def release(self) -> str:
        text, self._held, self._is_sure = "".join(self._held), [], False
        return text


_NAME_KEYS = ("name", "function")


def calls_in(text: str) -> Iterator[tuple[str, Any, int]]:
    """The name, the arguments and the end of each call with which `text` begins, as bare JSON."""
    decoder, end = json.JSONDecoder(strict=False), 0
    with suppress(ValueError, RecursionError):
        while True:
            value, end = decoder.raw_decode(text, len(text) - len(text[end:].lstrip()))
            for call in value if isinstance(value, list) else [value]:
                name = next((call[key] for key in _NAME_KEYS if key in call), None) if isinstance(call, dict) else None
                if not isinstance(name, str):
                    return
                yield name, call.get("arguments", call.get("parameters")), end
