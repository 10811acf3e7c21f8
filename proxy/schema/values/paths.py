"""Values in JSON by their paths. Text that is not replaced stays as the model wrote it."""

import json
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

import msgspec

from proxy.core.reading import refuse_constant, without_lone_surrogates
from proxy.core.turn import JsonPath

MISSING: Any = object()
"""What `value_at` gives where there is no value."""

_BETWEEN = re.compile(r"[\s,:]*")
_PLAIN_KEY = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_SKIPPER = json.JSONDecoder(parse_int=float)
_ENCODER = msgspec.json.Encoder(decimal_format="number")


def decoded_exactly(text: str) -> Any:
    """Return the value of JSON text, with fractions as decimals. Raises ValueError."""
    try:
        document = without_lone_surrogates(text.encode()).decode()
        return json.loads(document, parse_float=Decimal, parse_constant=refuse_constant)
    except (ArithmeticError, RecursionError) as error:
        raise ValueError(str(error)) from None


def encoded_exactly(value: Any) -> str:
    """Return the JSON text of a value that may hold decimals."""
    return _ENCODER.encode(value).decode()


def written_path(path: JsonPath) -> str:
    """Return a path as in `.lines[0]['unit price']`."""
    return "".join(f".{step}" if _PLAIN_KEY.fullmatch(str(step)) else f"[{step!r}]" for step in path)


def value_at(value: Any, path: JsonPath) -> Any:
    """Return the part of `value` to which `path` leads, or `MISSING`."""
    for step in path:
        is_there = step in value if isinstance(value, dict) else isinstance(value, list) and step in range(len(value))
        if not is_there:
            return MISSING
        value = value[step]
    return value


def by_first_step(values: Mapping[JsonPath, Any]) -> dict[str | int, dict[JsonPath, Any]]:
    """Return the entries under the first step of their paths, each with the rest of its path."""
    groups: dict[str | int, dict[JsonPath, Any]] = {}
    for path, value in values.items():
        groups.setdefault(path[0], {})[path[1:]] = value
    return groups


def with_values(text: str, values: Mapping[JsonPath, Any]) -> str:
    """Return valid JSON text with other values at some paths. A key that its object lacks is added at the end."""
    if () in values:
        return encoded_exactly(values[()])
    groups = by_first_step(values)
    spans = {step: (start, end) for step, start, end in _parts(text)}  # of a key that is repeated, the last counts
    pieces, copied = [], 0
    for step in sorted(groups.keys() & spans.keys(), key=spans.__getitem__):
        start, end = spans[step]
        pieces += [text[copied:start], with_values(text[start:end], groups[step])]
        copied = end
    last = max((end for _, end in spans.values()), default=len(text) - len(text.lstrip()) + 1)
    added = [f"{encoded_exactly(key)}: {encoded_exactly(each[()])}" for key, each in groups.items() if key not in spans]
    separator = ", " if spans and added else ""
    return "".join([*pieces, text[copied:last], separator, ", ".join(added), text[last:]])


def _parts(text: str) -> Iterator[tuple[str | int, int, int]]:
    """Yield the key or the index of each part of an object or an array, and where its text begins and ends."""

    def after_gap(position: int) -> int:
        gap = _BETWEEN.match(text, position)
        assert gap, "a gap may be empty"
        return gap.end()

    opening = after_gap(0)
    start, index = after_gap(opening + 1), 0
    while text[start] not in "]}":
        step: str | int = index
        if text[opening] == "{":
            end = _SKIPPER.raw_decode(text, start)[1]
            step, start = decoded_exactly(text[start:end]), after_gap(end)
        end = _SKIPPER.raw_decode(text, start)[1]
        yield step, start, end
        start, index = after_gap(end), index + 1
