"""The triggers of a lazy grammar. llama.cpp feeds the grammar what a trigger matched, and aborts if it does not fit.

Patterns are compiled by C++'s std::regex, which backtracks and recurses, and whose errors old builds do not catch.
"""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import msgspec

from proxy.backends.safeguards.grammar.stacks import Matcher
from proxy.backends.safeguards.grammar.syntax import GrammarError, parse

_MOST_CHARACTERS = 8192  # of all triggers together, since b6441 joins them in one pattern
_MOST_STATES = 20_000
_WORD, _ANYWHERE, _WHOLE = 1, 2, 3

_ESCAPE = r"\\(?:x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}|c[ -~]|[^xuc])"
_NAMED_CLASS = r"\[:(?:alnum|alpha|blank|cntrl|digit|graph|lower|print|punct|space|upper|xdigit|[dsw]):\]"
_MEMBER = rf"{_ESCAPE}|{_NAMED_CLASS}|\[(?![:.=])|[^\]\[\\]"
_RANGE = re.compile(rf"({_MEMBER})(?:-({_MEMBER}))?")
_PART = re.compile(
    r"(?P<open>\((?:\?[:=!]|(?!\?)))"
    r"|(?P<count>[*+?]|\{(?P<least>[0-9]{1,9})(?P<comma>,(?P<most>[0-9]{1,9})?)?\})\??"
    r"|(?P<assertion>[$^]|\\[bB])"
    r"|\\(?P<reference>[1-9][0-9]{0,8})"
    rf"|\[\^?+(?P<members>(?:{_MEMBER})*+)\]"
    r"|(?P<text>\\[^A-Za-z0-9]|[^\\\[{()|.])"
    rf"|{_ESCAPE}|[)|.]"
)
_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_CONTROLS = {"t": "\t", "n": "\n", "v": "\v", "f": "\f", "r": "\r", "b": "\b", "0": "\0"}


class Trigger(msgspec.Struct, frozen=True):
    """One entry of `grammar_triggers`: llama.cpp's number for its kind, and the word or pattern that it looks for."""

    type: int
    value: str


@dataclass(frozen=True, slots=True)
class _Shape:
    """The properties that matter in a part of a pattern."""

    states: int = 1
    is_nullable: bool = False
    is_loop: bool = False
    """Whether a text can match through one unlimited repetition and nothing else."""


@lru_cache(16)
def check_triggers(grammar: str, triggers: tuple[Trigger, ...]) -> None:
    """Raise GrammarError for a trigger that kills a build, as far as that can be told without the model's output."""
    if sum(len(trigger.value) + 1 for trigger in triggers) > _MOST_CHARACTERS:
        raise GrammarError(f"Together they may have {_MOST_CHARACTERS} characters")
    root, matcher = parse(grammar).root, Matcher()
    for trigger in triggers:
        if "\0" in trigger.value:
            raise GrammarError("A trigger holds a NUL character, at which llama.cpp stops reading")
        beginning, matches_at_once = trigger.value, trigger.type == _WORD and not trigger.value
        if trigger.type in (_ANYWHERE, _WHOLE):
            parts = _parts(trigger.value)
            shape = _shape(parts)
            beginning, matches_at_once = _beginning(parts), shape.is_nullable and trigger.type == _ANYWHERE
        if matches_at_once:
            raise GrammarError("A trigger matches empty text, so the grammar would be fed whatever comes first")
        if matcher.refuses(root, beginning):
            raise GrammarError(f"The grammar is fed its trigger, and it cannot begin with {beginning[:64]!r}")


def _parts(pattern: str) -> list[re.Match[str]]:
    parts, at = [], 0
    while at < len(pattern):
        part = _PART.match(pattern, at)
        if not part or not all(_is_range(*ends) for ends in _RANGE.findall(part["members"] or "")):
            raise GrammarError(f"A pattern is not in the syntax of C++'s std::regex, at {pattern[at : at + 16]!r}")
        parts.append(part)
        at = part.end()
    return parts


def _is_range(low: str, high: str) -> bool:
    """Return whether std::regex takes this member or range of a class.

    std::regex compares signed bytes, so only a range of ASCII characters is sound.
    """
    if not high:
        return low != r"\B" and not re.fullmatch(r"\\[1-9]", low)
    first, last = _code_point(low), _code_point(high)
    return 0 <= first <= last < 128


def _code_point(member: str) -> int:
    """Return the code point of a class's member, or -1 for a member that itself stands for a class."""
    if len(member) == 1:
        return ord(member)
    if member[1] in "xu":
        return int(member[2:], 16)
    return -1 if len(member) > 2 or member[1] in "dDsSwWB123456789" else ord(_CONTROLS.get(member[1], member[1]))


def _shape(parts: list[re.Match[str]]) -> _Shape:
    """Return the shape of a whole pattern. Raises GrammarError if it does not compile or takes exponential time."""
    groups: list[tuple[str, list[list[_Shape]]]] = [("", [[]])]  # the opener, and the alternatives so far
    may_repeat, captures = False, 0
    for part in parts:
        opener, alternatives = groups[-1]
        is_orphan = (part["count"] and not may_repeat) or (part[0] == ")" and not opener)
        if is_orphan or int(part["reference"] or 0) > captures:
            raise GrammarError(f"A pattern has {part[0]} with nothing for it to refer to")
        may_repeat = not (part["open"] or part["assertion"] or part[0] == "|")
        if part["open"]:
            groups.append((part[0], [[]]))
        elif part["count"]:
            alternatives[-1].append(_repeated(alternatives[-1].pop(), part))
        elif part[0] == "|":
            alternatives.append([])
        elif part[0] == ")":
            groups.pop()
            shape, may_repeat = _either(alternatives), opener in ("(", "(?:")
            groups[-1][1][-1].append(shape if may_repeat else _Shape(shape.states))
            captures += opener == "("
        else:
            alternatives[-1].append(_Shape())
    if len(groups) > 1:
        raise GrammarError("A pattern has a group that is not closed")
    return _either(groups[0][1])


def _repeated(shape: _Shape, count: re.Match[str]) -> _Shape:
    counts = _COUNTS.get(count["count"])
    if not counts:
        limit = count["most"] if count["comma"] else count["least"]
        counts = int(count["least"]), int(limit) if limit else None
    least, most = counts
    if most is not None and most < least:
        raise GrammarError(f"In a pattern's {count[0]}, the least count is above the most")
    is_long = most is None or most > 8
    if shape.is_loop and is_long:
        raise GrammarError("A pattern repeats a repetition, which takes exponential time")
    states = _bounded((shape.states + 1) * (most or least + 1))
    return _Shape(states, shape.is_nullable or not least, shape.is_loop or most is None)


def _either(alternatives: list[list[_Shape]]) -> _Shape:
    states, is_nullable, is_loop = 2, False, False
    for sequence in alternatives:
        required = [shape for shape in sequence if not shape.is_nullable]
        states += 1 + sum(shape.states for shape in sequence)
        is_nullable |= not required
        is_loop |= len(required) <= 1 and any(shape.is_loop for shape in required or sequence)
    return _Shape(_bounded(states), is_nullable, is_loop)


def _bounded(states: int) -> int:
    if states > _MOST_STATES:
        raise GrammarError(f"Written out, a pattern has more than {_MOST_STATES} states")
    return states


def _beginning(parts: list[re.Match[str]]) -> str:
    """Return text with which the grammar's input is sure to begin. That input starts at the first group, if any."""
    written = [part[0] for part in parts]
    if "|" in written or any(before[0] == ")" and part["count"] for before, part in pairwise(parts)):
        return ""
    start = written.index("(") + 1 if "(" in written else int(written[:1] == ["^"])
    text: list[str] = []
    for part in parts[start:]:
        if not part["text"]:
            return "".join(text[:-1] if part["count"] else text)
        text.append(part["text"][-1])
    return "".join(text)
