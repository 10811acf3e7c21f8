"""The shapes of a grammar that parses, and on which llama.cpp still aborts or never finishes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from proxy.backends.safeguards.grammar.stacks import Matcher
from proxy.backends.safeguards.grammar.syntax import MOST_DEPTH, Grammar, GrammarError, Rule
from proxy.backends.safeguards.grammar.terminals import Terminal

MOST_PATHS = 30_000  # llama.cpp compares each of its stacks with every other


class _Beginning(NamedTuple):
    """A summary of what llama.cpp meets between the start of something and its first terminal."""

    paths: int
    """The number of paths that end at a terminal."""
    empty_paths: int
    """The number of paths that pass through it without reading anything."""
    depth: int
    can_match: bool
    is_short: bool = False
    """Whether one terminal can be all of it."""


_NOTHING = _Beginning(0, 1, 0, False)
_TERMINAL = {can_match: _Beginning(1, 0, 0, can_match, is_short=True) for can_match in (False, True)}


def check_structure(grammar: Grammar) -> None:
    """Raise GrammarError for a loop that reads nothing, a dead end, or more parses than llama.cpp can keep."""
    nullable = _nullable(grammar.rules)
    reachable, recursive = _depth_first([grammar.root], _children)
    # llama.cpp looks for left recursion in every rule, used or not.
    ordered, loops = _depth_first(grammar.rules, lambda rule: _leftmost(rule, nullable))
    if loops:
        raise GrammarError(f"The rule {loops[0].name} can begin with itself")
    beginnings: dict[Rule, _Beginning] = {}
    for rule in ordered:
        beginnings[rule] = _of_rule(rule, beginnings, nullable)

    used = set(reachable)
    for rule in grammar.rules:
        is_empty_loop = rule.most is None and all(item in nullable for item in rule.alternatives[0])
        if is_empty_loop and (
            rule in used or any(each.least == 0 or [] in each.alternatives for each in _children(rule))
        ):
            raise GrammarError(f"The rule {rule.name} repeats without limit something that can be empty")
    _check_continuations(grammar.root, [grammar.root], 0, beginnings)
    for rule in reachable:
        for sequence in rule.alternatives:
            _check_continuations(rule, sequence, 1, beginnings)

    matcher = Matcher()
    for rule in dict.fromkeys([*recursive, grammar.root]):
        if matcher.multiplies(rule):
            raise GrammarError(f"The rule {rule.name} is ambiguous, so that its parses multiply with each character")


def _check_continuations(
    rule: Rule, sequence: list[Rule | Terminal], start: int, beginnings: dict[Rule, _Beginning]
) -> None:
    """Check what may follow each item of a sequence. An alternative that cannot begin is merely never taken."""
    rest = _NOTHING
    for item in reversed(sequence[start:]):
        first = _of_item(item, beginnings)
        if not (first.can_match or first.empty_paths):
            raise GrammarError(f"The rule {rule.name} needs what no token matches, such as NUL or an end token")
        rest = _joined(rule, first, rest) if first.empty_paths else first


def _of_item(item: Rule | Terminal, beginnings: dict[Rule, _Beginning]) -> _Beginning:
    return beginnings[item] if isinstance(item, Rule) else _TERMINAL[bool(item)]


def _of_rule(rule: Rule, beginnings: dict[Rule, _Beginning], nullable: set[Rule]) -> _Beginning:
    paths = empty_paths = depth = 0
    can_match = is_short = False
    for sequence in rule.alternatives:
        each = _NOTHING
        for item in sequence:
            first = _of_item(item, beginnings)
            each = first if each is _NOTHING else _joined(rule, each, first)
            if not each.empty_paths:
                break
        paths, empty_paths = paths + each.paths, empty_paths + each.empty_paths
        depth, can_match = max(depth, each.depth), can_match or each.can_match
        required = [item for item in sequence if item not in nullable]
        is_short |= len(required) <= 1 and any(_of_item(item, beginnings).is_short for item in required or sequence)
    if depth >= MOST_DEPTH:
        raise GrammarError(f"More than {MOST_DEPTH} rules each begin with the next, from {rule.name} on")
    if empty_paths and (copies := rule.most or 1) > 1:
        # Any copy may read the next character, each leads on to all the later ones, and their stacks are compared.
        detours = empty_paths ** min(copies - 1, 64)
        # If several copies fit in one token, llama.cpp tries each choice of them. Both costs are fitted to timings.
        paths = detours * max(paths * max(copies, copies**3 // 20), is_short * copies**4 // 6)
        empty_paths *= detours * (copies - max(rule.least, 1) + 1)
    is_short &= rule.least <= 1 or empty_paths > 0
    return _bounded(rule, _Beginning(paths, empty_paths + (rule.least == 0), depth + 1, can_match, is_short))


def _joined(rule: Rule, first: _Beginning, second: _Beginning) -> _Beginning:
    """Return the beginning of a sequence whose first part can be empty."""
    paths, empty_paths = first.paths + first.empty_paths * second.paths, first.empty_paths * second.empty_paths
    return _bounded(
        rule, _Beginning(paths, empty_paths, max(first.depth, second.depth), first.can_match or second.can_match)
    )


def _bounded(rule: Rule, beginning: _Beginning) -> _Beginning:
    if beginning.paths + beginning.empty_paths > MOST_PATHS:
        raise GrammarError(f"The rule {rule.name} has more than {MOST_PATHS} ways to reach its next character")
    return beginning


def _nullable(rules: list[Rule]) -> set[Rule]:
    """Return the rules that match empty text. Each sequence counts down its items that are not yet known to."""
    found = [rule for rule in rules if rule.least == 0 or [] in rule.alternatives]
    remaining: list[int] = []
    uses = defaultdict[Rule | Terminal, list[tuple[Rule, int]]](list)
    for rule in rules:
        for sequence in rule.alternatives:
            if all(isinstance(item, Rule) for item in sequence):
                for item in sequence:
                    uses[item].append((rule, len(remaining)))
                remaining.append(len(sequence))
    nullable = set(found)
    while found:
        for rule, index in uses[found.pop()]:
            remaining[index] -= 1
            if not (remaining[index] or rule in nullable):
                nullable.add(rule)
                found.append(rule)
    return nullable


def _children(rule: Rule) -> Iterator[Rule]:
    return (item for each in rule.alternatives for item in each if isinstance(item, Rule))


def _leftmost(rule: Rule, nullable: set[Rule]) -> Iterator[Rule]:
    for sequence in rule.alternatives:
        for item in sequence:
            if not isinstance(item, Rule):
                break
            yield item
            if item not in nullable:
                break


def _depth_first(starts: Iterable[Rule], edges: Callable[[Rule], Iterator[Rule]]) -> tuple[list[Rule], list[Rule]]:
    """Return the rules reached, each after those to which it leads, and the rules at which a cycle closes."""
    ordered, cyclic = [], []
    is_open: dict[Rule, bool] = {}
    path: list[tuple[Rule | None, Iterator[Rule]]] = [(None, iter(starts))]
    while path:
        parent, children = path[-1]
        rule = next(children, None)
        if rule is None:
            path.pop()
            if parent:
                is_open[parent] = False
                ordered.append(parent)
        elif rule not in is_open:
            is_open[rule] = True
            path.append((rule, edges(rule)))
        elif is_open[rule]:
            cyclic.append(rule)
    return ordered, cyclic
