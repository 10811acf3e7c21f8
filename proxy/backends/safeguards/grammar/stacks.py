"""A model of llama.cpp's matcher, which keeps one stack for each way in which the text so far can be parsed.

It is run on a few short texts, within a fixed number of steps, so it finds only growth for which there is a text.
"""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from proxy.backends.safeguards.grammar.syntax import Rule
from proxy.backends.safeguards.grammar.terminals import TOKEN, Terminal

_BUDGET = 200_000  # steps, for all the texts together
_RUN = 32  # characters, as in one long token
_LETTERS_TRIED = 8
_STACKS_KEPT = 64  # the deepest, which stand for the rest
# A parse multiplies if its stacks become both more and deeper so many times, and it can be reached in so many ways.
_GROWTHS, _WAYS = 8, 4096


class _BudgetSpentError(Exception):
    """The question stays open, and the grammar gets the benefit of the doubt."""


@dataclass(frozen=True, slots=True, eq=False)
class _Stack:
    """A place in a sequence, or a count of a rule's repetitions, above what follows it. Equal stacks are one object."""

    top: Rule | list[Rule | Terminal]
    done: int
    below: "_Stack | None"
    depth: int


_Parses = Counter[_Stack]
"""The stacks that wait for a terminal, each with the number of ways that lead to it."""


class Matcher:
    """A simulation of llama.cpp's matcher, with one budget of steps for all the questions that it is asked."""

    def __init__(self) -> None:
        self._stacks: dict[tuple[int, int, _Stack | None], _Stack] = {}
        self._steps = 0

    def refuses(self, rule: Rule, beginning: str) -> bool:
        """Tell whether it is certain that no text of `rule` begins with `beginning`."""
        with suppress(_BudgetSpentError):
            parses = self._start(rule)
            for character in beginning:
                if any(_terminal(stack) is TOKEN for stack in parses):
                    break
                matching = self._matching(parses, ord(character))
                if not matching:
                    return True
                parses = self._advance(matching)
        return False

    def multiplies(self, rule: Rule) -> bool:
        """Tell whether a run of letters, digits or spaces is found on which the parses of `rule` grow exponentially.

        Brackets are not tried. Many useful grammars double their stacks with each level, and models nest only a few.
        """
        with suppress(_BudgetSpentError):
            parses, share, growths, deepest = self._start(rule), 1.0, 0, 0
            for _ in range(_RUN):
                kept = sorted(parses, key=lambda stack: -stack.depth)[:_STACKS_KEPT]
                share *= len(kept) / max(len(parses), 1) or 1
                parses = Counter({stack: parses[stack] for stack in kept})
                letters = Counter(letter for stack in kept for letter in _letters(_terminal(stack)))
                options = (self._matching(parses, letter) for letter, _ in letters.most_common(_LETTERS_TRIED))
                following = max(map(self._advance, options), key=_size, default=parses)
                if following.keys() == parses.keys():
                    break
                parses, (count, depth) = following, _size(following)
                if count > len(kept) and depth > deepest:
                    growths, deepest = growths + 1, depth
                    if growths >= _GROWTHS and parses.total() / share > _WAYS:
                        return True
        return False

    def _start(self, rule: Rule) -> _Parses:
        return Counter(self._expand(self._push(rule, 0, None)))

    def _matching(self, parses: _Parses, point: int) -> list[tuple[_Stack, int]]:
        self._spend(sum(len(_terminal(stack)) for stack in parses))
        return [each for each in parses.items() if any(low <= point <= high for low, high in _terminal(each[0]))]

    def _advance(self, matching: Iterable[tuple[_Stack, int]]) -> _Parses:
        following = _Parses()
        for stack, ways in matching:
            for each in self._expand(self._rest(stack)):
                following[each] += ways
        return following

    def _expand(self, start: _Stack | None) -> list[_Stack]:
        """Return the stacks with a terminal on top to which `start` leads without reading anything."""
        found, seen, waiting = [], set(), [start]
        while waiting:
            self._spend(1)
            stack = waiting.pop()
            if stack is None or stack in seen:
                continue
            seen.add(stack)
            rule = stack.top
            if isinstance(rule, Rule):
                if stack.done >= rule.least:
                    waiting.append(stack.below)
                if stack.done != rule.most:
                    done = min(stack.done + 1, rule.most or rule.least)
                    after = stack.below if done == rule.most else self._push(rule, done, stack.below)
                    waiting += [self._push(each, 0, after) if each else after for each in rule.alternatives]
            elif isinstance(item := rule[stack.done], Rule):
                waiting.append(self._push(item, 0, self._rest(stack)))
            else:
                found.append(stack)
        return found

    def _rest(self, stack: _Stack) -> _Stack | None:
        assert isinstance(stack.top, list)
        return self._push(stack.top, stack.done + 1, stack.below) if stack.done + 1 < len(stack.top) else stack.below

    def _push(self, top: Rule | list[Rule | Terminal], done: int, below: _Stack | None) -> _Stack:
        key = (id(top), done, below)
        if key not in self._stacks:
            self._stacks[key] = _Stack(top, done, below, below.depth + 1 if below else 1)
        return self._stacks[key]

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _BUDGET:
            raise _BudgetSpentError


def _terminal(stack: _Stack) -> Terminal:
    assert isinstance(stack.top, list)
    terminal = stack.top[stack.done]
    assert isinstance(terminal, tuple)
    return terminal


def _size(parses: _Parses) -> tuple[int, int]:
    return len(parses), max((stack.depth for stack in parses), default=0)


def _letters(terminal: Terminal) -> list[int]:
    return [letter for low, high in terminal[:_LETTERS_TRIED] if (letter := _first_letter(low, high))]


@lru_cache(1024)
def _first_letter(low: int, high: int) -> int | None:
    points = range(max(low, 1), min(high, low + 128) + 1)
    return next((point for test in (str.isalnum, str.isspace) for point in points if test(chr(point))), None)
