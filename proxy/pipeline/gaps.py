"""Values that a small model has left empty although the question states them.

Told that a value may be null, such a model writes null for stated values. Not told, it invents the absent ones. So it
is told, and is then asked for the empty places without being told. Only a value that the question holds is taken.
"""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from proxy.shapes.places import Gap, Places
from proxy.values.moments import dates_in
from proxy.values.numbers import numbers_in
from proxy.values.paths import JsonPath, decoded_exactly, encoded_exactly
from proxy.values.statements import Statements, is_among

_LONGEST_ANSWER = 4000  # characters, which the model has to write again


class GapFiller:
    """The search for the empty places of an answer that the question may fill, and the test of what fills them."""

    def __init__(self, said: Statements) -> None:
        self._said = said

    def may_fill(self, gap: Gap, answer: str = "") -> bool:
        """Tell whether the question has something of this kind that `answer` does not have yet."""
        if gap == "date":
            return bool(self._said.dates - dates_in(answer))
        if gap == "number":
            return bool(self._said.numbers - numbers_in(answer))
        return bool(self._said.question.strip())

    def find(self, answer: str, places: Places) -> list[JsonPath]:
        """Return the paths of the nulls and the missing members that are worth a question."""
        if len(answer) > _LONGEST_ANSWER:
            return []
        empty: dict[JsonPath, Gap | None] = {}
        for path, value, place in places.walk(decoded_exactly(answer), only_free=True):
            if value is None:
                empty[path] = place.gap
            elif isinstance(value, dict) and "object" in place.free:
                empty |= {(*path, key): places.part_of(place, key).gap for key in place.optional if key not in value}
        fillable = {gap for gap in set(empty.values()) if gap and self.may_fill(gap, answer)}
        return [path for path, gap in empty.items() if gap in fillable]

    def stated(self, answer: str, values: Mapping[JsonPath, Any]) -> dict[JsonPath, Any]:
        """Return the values that the question holds, and that stand nowhere else in the answer."""
        taken: dict[JsonPath, Any] = {}
        used = _texts_in(decoded_exactly(answer))
        for path, value in values.items():
            text = value if isinstance(value, str) else encoded_exactly(value)
            is_used = any(is_among(text, other) or is_among(other, text) for other in used)
            if self._said.quotes(value) and not is_used:
                taken[path] = value
                used.append(text)
        return taken


def _texts_in(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        return [text for part in (value.values() if isinstance(value, dict) else value) for text in _texts_in(part)]
    return [str(value)] if type(value) in (str, int, Decimal) else []
