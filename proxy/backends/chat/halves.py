"""Characters that a backend cuts in two, between two events or at the token limit.

A part of a character is a surrogate here: either half of a pair, or a byte of UTF-8 as `surrogateescape` gives it.
"""

import re

from msgspec.structs import replace

from proxy.backends.chat.delta import Delta, Field, Fragment
from proxy.core.turn import Json

_BEGUN = re.compile(
    r"(?:[\ud800-\udbff]|(?<![\ud800-\udbff])"
    r"(?:[\udcc2-\udcdf]|[\udce0-\udcef][\udc80-\udcbf]?|[\udcf0-\udcf4][\udc80-\udcbf]{0,2}))\Z"
)
_PARTS = re.compile(r"([\ud800-\udbff][\udc00-\udfff])|([\udc80-\udcff]+)|[\ud800-\udfff]")
_LONGEST_BEGINNING = 3


class SplitCharacters:
    """Holds the beginning of a character until the next text of its field or call. What stays a part becomes U+FFFD."""

    def __init__(self) -> None:
        self.held: dict[Field | int | None, str] = {}
        """For each field, and for the index of each call."""
        self._logprobs: list[Json] = []  # of the tokens in the content that is held

    def mend(self, delta: Delta, is_last: bool) -> Delta:
        """Return `delta` with whole characters only. With `is_last`, nothing is held any longer."""
        ends_content = is_last or bool(delta.calls)
        delta.reasoning = self._joined("reasoning", delta.reasoning, ends_content or bool(delta.content))
        delta.content = self._joined("content", delta.content, ends_content)
        calls = [
            replace(each, arguments=self._joined(each.index, each.arguments, is_last=False)) for each in delta.calls
        ]
        if is_last:
            calls += [
                Fragment(key, "", "", _whole(text)) for key, text in self.held.items() if not isinstance(key, str)
            ]
            self.held.clear()
        delta.calls = calls
        if "content" in self.held and not delta.content:
            self._logprobs += delta.logprobs
        elif self._logprobs:
            delta.logprobs, self._logprobs = [*self._logprobs, *delta.logprobs], []
        return delta

    def _joined(self, key: Field | int | None, text: str, is_last: bool) -> str:
        text = self.held.pop(key, "") + text
        if not is_last and (begun := _BEGUN.search(text, max(0, len(text) - _LONGEST_BEGINNING))):
            self.held[key], text = begun[0], text[: begun.start()]
        return _whole(text)


def _whole(text: str) -> str:
    return _PARTS.sub(_characters, text)


def _characters(parts: re.Match[str]) -> str:
    if parts[1]:
        return parts[1].encode("utf-16", "surrogatepass").decode("utf-16")
    return parts[2].encode(errors="surrogateescape").decode(errors="replace") if parts[2] else "\ufffd"
