"""Deterministic automata over characters, written as GBNF with one rule a state.

Patterns, number ranges and free text all go through here. Such rules are never ambiguous, so llama.cpp
follows them with one stack, however the source was written.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Generic, TypeVar

from proxy.schema.gbnf import Inexpressible, Ranges, Rules, character_class, literal

S = TypeVar("S", bound=Hashable)
Spelling = Callable[[Ranges], list[str]]
"""A function that returns the expressions, one at least, for a character in the given ranges."""

EVERYTHING: Ranges = ((1, 0xD7FF), (0xE000, 0x10FFFF))
_MOST_STATES = 1200
_SHORT_ESCAPES = {'"': '\\"', "\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t", "\b": "\\b", "\f": "\\f"}


def single(character: str) -> Ranges:
    """Return the ranges that hold only `character`."""
    return ((ord(character), ord(character)),)


def merged(ranges: Iterable[tuple[int, int]]) -> Ranges:
    """Return the ranges sorted, with those that touch or overlap joined."""
    result: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if result and low <= result[-1][1] + 1:
            result[-1] = result[-1][0], max(high, result[-1][1])
        else:
            result.append((low, high))
    return tuple(result)


def without(ranges: Ranges, removed: Ranges) -> Ranges:
    """Return `ranges` less the code points in `removed`."""
    for start, end in removed:
        halves = (half for low, high in ranges for half in ((low, min(high, start - 1)), (max(low, end + 1), high)))
        ranges = tuple((low, high) for low, high in halves if low <= high)
    return ranges


def all_but(characters: Iterable[str]) -> Ranges:
    """Return the ranges of every character that text can hold, other than these."""
    return _all_but("".join(characters))


@lru_cache(maxsize=1024)
def _all_but(characters: str) -> Ranges:
    return without(EVERYTHING, [(ord(character), ord(character)) for character in characters])


@lru_cache(maxsize=1024)
def as_text(ranges: Ranges) -> list[str]:
    """Return the expression for one of these characters in plain text."""
    return [character_class(ranges)]


@lru_cache(maxsize=1024)
def as_json(ranges: Ranges) -> list[str]:
    """Return the expressions for the ways in which these characters are usually written in a JSON string."""
    if ranges == EVERYTHING:
        return ["char"]
    escapes = [text for c, text in _SHORT_ESCAPES.items() if any(low <= ord(c) <= high for low, high in ranges)]
    plain = without(ranges, ((0, 0x1F), *single('"'), *single("\\")))
    return [*(as_text(plain) if plain else ()), *map(literal, escapes)] or [literal(f"\\u{ranges[0][0]:04x}")]


@dataclass(frozen=True, slots=True)
class Automaton(Generic[S]):
    """A deterministic automaton, given by its first state and by functions for each state's moves and exit."""

    start: S
    moves: Callable[[S], Iterable[tuple[Ranges, S]]]
    exit: Callable[[S], str | None]
    """The function that says what may follow a state: an expression, "" for nothing, or None if the text cannot end."""

    def write(self, rules: Rules, spell: Spelling = as_text) -> str:
        """Add its rules, and return the first's name. Raises `Inexpressible` if it is too large or matches nothing."""
        edges = self._explore()
        exits = {state: expression for state in edges if (expression := self.exit(state)) is not None}
        useful = _leading_to(exits, edges)
        if self.start not in useful:
            raise Inexpressible
        steps = {
            state: [(spell(merged(ranges)), target) for target, ranges in targets.items() if target in useful]
            for state, targets in edges.items()
            if state in useful
        }
        names = {state: rules.reserve() for state in steps}
        for state, name in names.items():
            ways = [f"{rules.choice(*texts) if texts[1:] else texts[0]} {names[to]}" for texts, to in steps[state]]
            rules.define(name, ways + ([exits[state]] if state in exits else []))
        return names[self.start]

    def _explore(self) -> dict[S, dict[S, list[tuple[int, int]]]]:
        edges: dict[S, dict[S, list[tuple[int, int]]]] = {}
        waiting = [self.start]
        while waiting:
            state = waiting.pop()
            if state in edges:
                continue
            if len(edges) == _MOST_STATES:
                raise Inexpressible
            edges[state] = {}
            for ranges, target in self.moves(state):
                edges[state].setdefault(target, []).extend(ranges)
            waiting += edges[state]
        return edges


def _leading_to(goals: Iterable[S], edges: Mapping[S, Collection[S]]) -> set[S]:
    sources: dict[S, list[S]] = {}
    for state, targets in edges.items():
        for target in targets:
            sources.setdefault(target, []).append(state)
    found, waiting = set[S](), list(goals)
    while waiting:
        state = waiting.pop()
        if state not in found:
            found.add(state)
            waiting += sources.get(state, ())
    return found


def free_text(exits: Mapping[str, str | None], then: Callable[[str], str | None] = lambda _: None) -> Automaton[str]:
    """Return an automaton for any text up to one of `exits`, which leads to its expression or with None is forbidden.

    A state is the longest end of the text that begins one of them. `then` says what else may follow there.
    """
    following = _following(exits)

    def moves(state: str) -> Iterable[tuple[Ranges, str]]:
        if state in exits:
            return
        ends = [state[start:] for start in reversed(range(len(state) + 1))]
        targets = {character: end + character for end in ends for character in following.get(end, ())}
        yield from ((single(character), target) for character, target in sorted(targets.items()))
        yield all_but(targets), ""

    return Automaton("", moves, lambda state: exits[state] if state in exits else then(state))


def short_text(rules: Rules, closer: str, longest: int) -> str:
    """Return the expression for a text without `closer`, of about `longest` characters at most.

    A beginning of the closer counts as one character with the next, since an exact count would take too many rules.
    """
    steps = (f"{literal(closer[:size])} {character_class(all_but(closer[size]))}" for size in range(len(closer)))
    return rules.repeat(rules.choice(*steps), 0, longest)


def none_of(texts: Collection[str]) -> Automaton[str | None]:
    """Return an automaton for any text but these. A state is the text so far, or None once that begins none of them."""
    following = _following(texts)

    def moves(state: str | None) -> Iterable[tuple[Ranges, str | None]]:
        characters = sorted(following.get(state, ()))
        yield from ((single(character), f"{state}{character}") for character in characters)
        yield all_but(characters), None

    return Automaton("", moves, lambda state: None if state in texts else "")


def _following(texts: Iterable[str]) -> dict[str | None, set[str]]:
    """Map each beginning of one of `texts` to the characters that go on from it."""
    following: dict[str | None, set[str]] = {}
    for text in texts:
        for size, character in enumerate(text):
            following.setdefault(text[:size], set()).add(character)
    return following
