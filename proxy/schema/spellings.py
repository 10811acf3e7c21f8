"""The other spellings of a value that fit a schema. None of them says anything that the value does not."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from proxy.parse.shapes import Shape
from proxy.schema.automata import Automaton
from proxy.schema.gbnf import Inexpressible
from proxy.schema.patterns import State, matching
from proxy.schema.values.moments import moments_of, spellings_of_moment
from proxy.schema.values.names import SEPARATORS, abbreviations, is_same_text, standard_names
from proxy.schema.values.numbers import number_of
from proxy.schema.values.paths import decoded_exactly, encoded_exactly

_CONSTANTS = {"true": True, "yes": True, "false": False, "no": False, "null": None, "none": None, "n/a": None}
_LONGEST = 200  # characters; anything longer is prose
_LONGEST_CODE = 3
_MOST_WAYS = 8

_Ways = dict[State, tuple[int, list[str]]]
"""For each state of a pattern, the least cost of reaching it, and the texts that do."""


def spellings_of(value: Any, shapes: list[Shape], fits: Callable[[Any], bool]) -> list[Any]:
    """Return the nearest spellings of a scalar that fit. If there are several, only the model can choose."""
    text = value if isinstance(value, str) else encoded_exactly(value)
    if value is None or len(text) > _LONGEST:
        return []
    for group in _groups(text, shapes):
        if fitting := list(dict.fromkeys(filter(fits, group))):
            return fitting
    return []


def containers_in(value: Any) -> Iterator[Any]:
    """Yield the array or the object whose JSON a string is, if it is that."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError):
            yield decoded_exactly(value)


def _groups(text: str, shapes: list[Shape]) -> Iterator[list[Any]]:
    """Yield groups of spellings, the nearest first."""
    yield [text]
    listed = [value for shape in shapes for value in shape.values() or () if isinstance(value, str)]
    yield [value for value in listed if is_same_text(value, text)]
    if text.lower() in _CONSTANTS:
        yield [_CONSTANTS[text.lower()]]
    number = number_of(text)
    if number is not None:
        yield from _of_number(number, text)
    moments = moments_of(text)
    for groups in zip(*map(spellings_of_moment, moments), strict=False):
        yield [spelling for group in groups for spelling in group]
    if moments and not text.isdigit():
        return  # its digits in other groups would be another date
    for pattern in (pattern for shape in shapes for pattern in shape.each("pattern")):
        yield [each for each in _punctuated(text, pattern) if is_same_text(each, text)]
    if number is not None:
        return
    if listed:
        yield [value for value in listed if any(is_same_text(value, name) for name in standard_names(text))]
        yield abbreviations(text, listed)
    elif len(text) > _LONGEST_CODE and any(map(_may_want_code, shapes)):
        codes = [name for name in standard_names(text) if len(name) <= _LONGEST_CODE]
        yield from (codes, [code.swapcase() for code in codes])


def _may_want_code(shape: Shape) -> bool:
    return bool(shape.each("pattern")) or shape.counts("Length")[1] in range(_LONGEST_CODE + 1)


def _of_number(number: Decimal, text: str) -> Iterator[list[Any]]:
    yield [int(number) if number == number.to_integral_value() else number]
    if not text.startswith("0") or text.startswith("0."):  # in a string, leading zeros are a part of the value
        as_texts = (f"{number:f}", f"{number:.0f}", f"{number:.2f}")
        yield from ([each] for each in as_texts if Decimal(each) == number)


def _punctuated(text: str, pattern: str) -> list[str]:
    """Return the texts that match a pattern with the fewest changes to the case and to the separators of `text`."""
    with suppress(Inexpressible):
        automaton = matching(pattern)
        ways: _Ways = {automaton.start: (0, [""])}
        for character in text:
            ways = _after(automaton, _with_separators(automaton, ways), _stand_ins(character))
        ends = [way for state, way in _with_separators(automaton, ways).items() if automaton.exit(state) is not None]
        least = min((cost for cost, _ in ends), default=0)
        return [each for cost, texts in ends if cost == least for each in texts]
    return [text.upper(), text.lower()]


def _stand_ins(character: str) -> dict[str, int]:
    """Return what may be written for a character, with its cost."""
    if character in SEPARATORS:
        return {"": 3} | dict.fromkeys(SEPARATORS, 2) | {character: 0}
    return {character.swapcase()[0]: 1} | {character: 0}


def _with_separators(automaton: Automaton[State], ways: _Ways) -> _Ways:
    """Return the ways with up to two separators added, as in `(555) 867`."""
    for _ in range(2):
        ways = _after(automaton, ways, {"": 0} | dict.fromkeys(SEPARATORS, 3))
    return ways


def _after(automaton: Automaton[State], ways: _Ways, stand_ins: dict[str, int]) -> _Ways:
    following: _Ways = {}
    for state, (cost, texts) in ways.items():
        for stand_in, price in stand_ins.items():
            for target in _targets(automaton, state, stand_in):
                least, known = following.get(target, (cost + price, []))
                if cost + price <= least:
                    found = [*(known if cost + price == least else ()), *(text + stand_in for text in texts)]
                    following[target] = cost + price, list(dict.fromkeys(found))[:_MOST_WAYS]
    return following


def _targets(automaton: Automaton[State], state: State, character: str) -> list[State]:
    if not character:
        return [state]
    point = ord(character)
    return [target for ranges, target in automaton.moves(state) if any(low <= point <= high for low, high in ranges)]
