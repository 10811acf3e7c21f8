"""Whether a value comes from the conversation, or is the model's own choice.

A limit may guide a choice. It must not replace what somebody has said, so a doubt counts as a statement.
"""

import re
from collections.abc import Iterator
from datetime import date
from decimal import Decimal
from functools import cached_property
from itertools import permutations
from typing import Any

from proxy.core.turn import Turn
from proxy.schema.values.moments import dates_in, moments_of
from proxy.schema.values.numbers import number_of, numbers_in

_WORD = re.compile(r"[^\W_]+")
_DIGITS = re.compile(r"\d{3,}")
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]")  # scripts in which no space parts the words
_FACTORS = (7, 12, 24, 60, 100, 1000, 3600)  # between usual units
_MOST_OPERANDS = 6  # from more, nearly any small number can be made
_SHORTEST_PART, _TELLING = 4, 64  # characters


class Statements:
    """What the messages of one turn say. The *question* is all that has come since the model last answered."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn

    def has(self, value: Any, is_of_length: bool = False) -> bool:
        """Tell whether the conversation states a value. `is_of_length` says that only its length is at fault."""
        if isinstance(value, list):
            return bool(value) and 2 * sum(map(self.has, value)) > len(value)
        if isinstance(value, dict):
            return any(map(self.has, value.values()))
        if isinstance(value, str):
            return self._has_copy(value) if is_of_length else self._has_text(value)
        return value is not None and not isinstance(value, bool) and self._has_number(Decimal(value))

    def quotes(self, value: Any) -> bool:
        """Tell whether the question itself holds a string or a number, in any spelling."""
        if not isinstance(value, str):
            return type(value) in (int, Decimal) and Decimal(value).copy_abs() in self.numbers
        days = {moment.day for moment in moments_of(value)}
        return not days.isdisjoint(self.dates) or is_among(value, self.question)

    def is_bent_into(self, value: Any) -> bool:
        """Tell whether a value has digits of the question with some added or cut off, as `8310` has those of `831`."""
        given = set(_DIGITS.findall(self.question))
        made = set(_DIGITS.findall(value)) - given if isinstance(value, str) and not self._has_text(value) else ()
        return any(run in other or other in run for run in made for other in given)

    @cached_property
    def question(self) -> str:
        texts: list[str] = []
        for message in reversed(self._turn.messages):
            if message.role == "assistant" and not message.calls and texts:
                break
            if message.role in ("user", "tool"):
                texts.append(message.content)
        return "\n".join(reversed(texts))

    @cached_property
    def numbers(self) -> set[Decimal]:
        """The numbers of the question."""
        return numbers_in(self.question)

    @cached_property
    def dates(self) -> set[date]:
        """The dates of the question."""
        return dates_in(self.question)

    def _has_number(self, number: Decimal) -> bool:
        """Look for a number, which may also be in a picture, or follow from those of the question."""
        size = number.copy_abs()
        return bool(self._turn.first_media) or size in self._all_numbers or size in self._results

    def _has_text(self, text: str) -> bool:
        if moments_of(text):
            return True
        if number_of(text) is not None and self._turn.first_media:
            return True
        letters = "".join(_words(text))
        is_loose = _UNSPACED.search(text) or sum(map(str.isdigit, text)) >= _SHORTEST_PART
        if is_loose and letters in self._letters:
            return True
        if len(text) > _TELLING:  # a grammar may have cut it
            return bool(letters) and _spaced(text[:_TELLING]).rstrip() in self._spaced
        return bool(letters) and _spaced(text) in self._spaced

    def _has_copy(self, text: str) -> bool:
        """Look for a text as it stands, since a title that is made of the user's words differs in its case."""
        if len(_words(text)) > 1:
            return text.strip() in self._text
        return self._has_text(text) or (len(text) >= _SHORTEST_PART and _spaced(text).rstrip() in self._spaced)

    @cached_property
    def _text(self) -> str:
        messages = self._turn.messages
        return "\n".join(text for each in messages for text in (each.content, *(call.arguments for call in each.calls)))

    @cached_property
    def _spaced(self) -> str:
        return _spaced(self._text)

    @cached_property
    def _letters(self) -> str:
        return self._spaced.replace(" ", "")

    @cached_property
    def _all_numbers(self) -> set[Decimal]:
        return numbers_in(self._text)

    @cached_property
    def _results(self) -> set[Decimal]:
        operands = {number for number in self.numbers if number and number != 1 and abs(number.adjusted()) < 20}
        return set(_results_of(operands)) if len(operands) <= _MOST_OPERANDS else set()


def is_among(part: str, text: str) -> bool:
    """Tell whether `text` has the words of `part` in a row, whatever their case and the marks between them."""
    if _UNSPACED.search(part):
        return part in text
    return bool(_words(part)) and _spaced(part) in _spaced(text)


def _words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _spaced(text: str) -> str:
    return f" {' '.join(_words(text))} "


def _results_of(operands: set[Decimal]) -> Iterator[Decimal]:
    """Yield what one step of arithmetic, or a change of unit, makes of some numbers."""
    if operands:
        yield sum(operands, Decimal(0))
    for first, second in permutations(operands, 2):
        yield from (first + second, abs(first - second), first * second, first / second)
    for number in operands:
        yield from (result for factor in _FACTORS for result in (number * factor, number / factor))
