"""A regular expression, as an automaton. What it cannot follow, such as a look-ahead, it allows."""

import re
import warnings
from collections.abc import Iterable
from functools import cache
from itertools import pairwise
from re import _parser  # type: ignore[attr-defined]
from typing import Any

from proxy.schema.automata import EVERYTHING, Automaton, all_but, merged, without
from proxy.schema.gbnf import Inexpressible, Ranges

_MOST_NODES = 4000
_LARGEST_COUNT = 256  # beyond it, a repeat is unbounded

# As JSON Schema has them, which is as in JavaScript.
_CATEGORIES: dict[str, Ranges] = {
    "DIGIT": ((0x30, 0x39),),
    "WORD": ((0x30, 0x39), (0x41, 0x5A), (0x5F, 0x5F), (0x61, 0x7A)),
    "SPACE": ((0x09, 0x0D), (0x20, 0x20), (0xA0, 0xA0)),
}

State = tuple[frozenset[int], int]
"""The nodes that the text can have reached, and its length for as long as that matters."""


def matching(pattern: str, shortest: int = 0, longest: int | None = None) -> Automaton[State]:
    """Return an automaton for the texts of such a length in which `pattern` is found. Raises `Inexpressible`."""
    graph = _Graph(pattern)
    moves_from = cache(graph.moves)

    def moves(state: State) -> Iterable[tuple[Ranges, State]]:
        nodes, length = state
        if length == longest:
            return ()
        length = length + 1 if longest is not None else min(length + 1, shortest)
        return ((ranges, (targets, length)) for ranges, targets in moves_from(nodes))

    def exit_from(state: State) -> str | None:
        nodes, length = state
        return "" if length >= shortest and graph.found in graph.closure(nodes, "AT_END") else None

    return Automaton((graph.closure([0], "AT_BEGINNING"), 0), moves, exit_from)


def longest_match(pattern: str) -> int | None:
    """Return the length of the longest text that `pattern` allows, or None if that is long, or not known."""
    if not (pattern.startswith("^") and pattern.endswith("$")):
        return None
    try:
        longest: int = _parsed(pattern).getwidth()[1]
    except Inexpressible:
        return None
    return longest if longest <= _LARGEST_COUNT else None


def _parsed(pattern: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return _parser.parse(pattern)
    except (re.error, OverflowError):
        raise Inexpressible from None


class _Graph:
    """A pattern's automaton by Thompson's construction. An edge takes a character, nothing (""), or an anchor."""

    def __init__(self, pattern: str) -> None:
        tree = _parsed(pattern)
        if tree.state.flags & (re.IGNORECASE | re.MULTILINE | re.DOTALL):
            raise Inexpressible
        self._edges: list[list[tuple[Ranges | str, int]]] = [[(EVERYTHING, 0)]]
        self.found = self._step(self._sequence(tree, self._step(0)))
        self._edges[self.found].append((EVERYTHING, self.found))

    def closure(self, nodes: Iterable[int], anchor: str = "") -> frozenset[int]:
        reached, waiting = set[int](), list(nodes)
        while waiting:
            node = waiting.pop()
            if node not in reached:
                reached.add(node)
                waiting += (target for label, target in self._edges[node] if label in ("", anchor))
        return frozenset([self.found] if self.found in reached else reached)

    def moves(self, nodes: frozenset[int]) -> list[tuple[Ranges, frozenset[int]]]:
        spans = [
            (low, high, target)
            for node in nodes
            for label, target in self._edges[node]
            if not isinstance(label, str)
            for low, high in label
        ]
        borders = sorted({border for low, high, _ in spans for border in (low, high + 1)})
        grouped: dict[frozenset[int], list[tuple[int, int]]] = {}
        for start, end in pairwise(borders):
            if targets := frozenset(target for low, high, target in spans if low <= start <= high):
                grouped.setdefault(targets, []).append((start, end - 1))
        return [(ranges, self.closure(targets)) for targets, ranges in grouped.items()]

    def _step(self, source: int, label: Ranges | str = "") -> int:
        if len(self._edges) == _MOST_NODES:
            raise Inexpressible
        self._edges.append([])
        self._edges[source].append((label, len(self._edges) - 1))
        return len(self._edges) - 1

    def _join(self, ends: list[int]) -> int:
        joint = self._step(ends[0])
        for end in ends[1:]:
            self._edges[end].append(("", joint))
        return joint

    def _sequence(self, items: Any, node: int) -> int:
        for operator, argument in items:
            match operator.name, argument:
                case "SUBPATTERN", (_, 0, 0, inner):
                    node = self._sequence(inner, node)
                case "BRANCH", (_, branches):
                    node = self._join([self._sequence(branch, self._step(node)) for branch in branches])
                case "MAX_REPEAT" | "MIN_REPEAT", (least, most, inner):
                    node = self._repeat(inner, least, most, node)
                case "AT", anchor if "BOUNDARY" not in anchor.name:
                    node = self._step(node, anchor.name.removesuffix("_STRING"))
                case "AT" | "ASSERT" | "ASSERT_NOT", _:
                    pass
                case name, _:
                    node = self._step(node, _characters(name, argument))
        return node

    def _repeat(self, inner: Any, least: int, most: int, node: int) -> int:
        for _ in range(min(least, _LARGEST_COUNT)):
            node = self._sequence(inner, node)
        if most > _LARGEST_COUNT:
            loop = self._step(node)
            self._edges[self._sequence(inner, self._step(loop))].append(("", loop))
            return self._step(loop)
        ends = [node]
        for _ in range(most - least):
            ends.append(self._sequence(inner, self._step(ends[-1])))
        return self._join(ends)


def _characters(operator: str, argument: Any) -> Ranges:
    match operator:
        case "ANY":
            return all_but("\n")
        case "NOT_LITERAL":
            return all_but(chr(argument))
        case "LITERAL" | "RANGE":
            span = argument if operator == "RANGE" else (argument, argument)
            return without(EVERYTHING, without(EVERYTHING, [span]))
        case "CATEGORY":
            ranges = _CATEGORIES[argument.name.rpartition("_")[2]]
            return without(EVERYTHING, ranges) if "NOT" in argument.name else ranges
        case "IN":
            members = [(kind.name, value) for kind, value in argument]
            ranges = merged(span for member in members if member[0] != "NEGATE" for span in _characters(*member))
            return without(EVERYTHING, ranges) if members[0][0] == "NEGATE" else ranges
    raise Inexpressible
