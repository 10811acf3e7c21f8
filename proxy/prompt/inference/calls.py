"""The markup around calls. What repeats from call to call belongs to the call, and the rest to the section."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from proxy.core.turn import Json
from proxy.prompt.inference.arguments import CallBody, bodies_in
from proxy.prompt.inference.samples import ARGUMENTS, IDS, NAMES
from proxy.prompt.words import closes, common_end, common_start, words

_FIELDS = {"{name}": "\ue000", "{id}": "\ue001", "{index}": "\ue002"}  # one character each, so that no word is cut
_NAME, _ID, _INDEX = _FIELDS.values()
_CLOSING_PUNCTUATION = re.compile(r"\s+|[\]})]|`+")
_NUMBERED_NAME = re.compile(r"[\w.]*\{name\}\W\{index\}")


class Syntax(NamedTuple):
    """One reading of a template's calls."""

    calls: Json
    """The `calls` block of a dialect file."""
    beyond: str
    """The text that follows the model's last call, as far as it is the same for every call."""


def syntaxes_of(write: Callable[[int, Json], str], count: int, ends: Sequence[str], lead: str = "") -> Iterator[Syntax]:
    """Yield the readings of the calls that `write` renders, given their number and their arguments.

    A turn has up to `count` calls, and ends at one of `ends`. `lead` is the white space between content and calls.
    """
    for body in bodies_in(write(count, ARGUMENTS), lambda arguments: write(1, arguments)):
        if len(body.around) == count + 1:
            yield _syntax(body, ends, lead)


def _syntax(body: CallBody, ends: Sequence[str], lead: str) -> Syntax:
    before, *betweens, after = _with_fields(body.around)
    before = before.lstrip()
    if betweens:
        opener = common_end(before, betweens[0]).lstrip()
        section_opener, joint = before.removesuffix(opener), betweens[0].removesuffix(opener)
        closer = common_start(joint, after)
        separator, after = joint.removeprefix(closer), after.removeprefix(closer)
        section_closer = _closing(after, section_opener, ends)
        beyond = after.removeprefix(section_closer)
    else:
        closer = _closing(after, before, ends)
        beyond = after.removeprefix(closer)
        section_opener, opener, separator, section_closer = "", before, "", ""
        if listed := re.fullmatch(rf"(.*\[\s*)({_NAME}?)", before, re.DOTALL):  # a list, of which one item is shown
            section_opener, opener, separator, section_closer, closer = listed[1], listed[2], ", ", closer, ""

    if section_opener:
        section_opener = lead + section_opener
    elif opener:
        opener = lead + opener
    section = _patterns(open=section_opener, separator=separator, close=section_closer)
    calls = ({"section": section} if section else {}) | _patterns(open=opener) | body.blocks | _patterns(close=closer)
    if numbered := _NUMBERED_NAME.search(str(calls.get("open", ""))):
        calls["history_id"] = numbered[0]
    return Syntax(calls, re.split(r"[\ue000-\ue002\d]", beyond)[0])


def _with_fields(around: list[str]) -> list[str]:
    """Return the texts with a field for each name and id, and for a number that counts the calls."""
    around = [re.sub("|".join(IDS), _ID, re.sub("|".join(NAMES), _NAME, text)) for text in around]
    if len(set(around[1:-1])) > 1:
        for first in (0, 1):
            counted = [re.sub(rf"(?<!\d){n}(?!\d)", _INDEX, text) for n, text in enumerate(around[:-1], first)]
            if len(set(counted[1:])) == 1:
                return [*counted, around[-1]]
    return around


def _closing(text: str, opening: str, ends: Sequence[str]) -> str:
    """Return the beginning of `text` that the model still writes.

    A turn with calls may end on a token of its own. Then only what answers to `opening` is taken for markup.
    """
    if found := [text.index(end) for end in ends if end and end in text]:
        return text[: min(found)].rstrip()
    own = takewhile(lambda word: _CLOSING_PUNCTUATION.fullmatch(word) or closes(word, opening), words(text))
    return "".join(own).rstrip()


def _patterns(**texts: str) -> Json:
    """Return those of the texts that are not blank, in the notation of a dialect file."""
    fields = {ord(character): field for field, character in _FIELDS.items()}
    return {key: text.translate(fields) for key, text in texts.items() if text.strip()}
