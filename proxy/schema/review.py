"""One JSON text beside its schema: what is wrong with it, what is only misspelt, and how to ask for the rest.

Any of this can take any length of time: see `workers`.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any

import msgspec

from proxy.core.repairs import Repair
from proxy.core.turn import FREE_TEXT, TEXT_KEY, Json, JsonPath
from proxy.parse.shapes import Shape, types_of
from proxy.parse.shapes.ecma import compile_pattern
from proxy.parse.shapes.places import Places
from proxy.schema.document import Document
from proxy.schema.findings import Fault, Holes, Review
from proxy.schema.loosening import loosened
from proxy.schema.outline import outline
from proxy.schema.spellings import containers_in, spellings_of
from proxy.schema.validation import DRAFTS, faults_in
from proxy.schema.values.names import is_code
from proxy.schema.values.paths import by_first_step, decoded_exactly, encoded_exactly, value_at, with_values

_MAY_BE_WHOLE = re.compile(r"\d(?:\.0+(?![\d])|[eE][+]?\d)")
_FIRST_KEY = re.compile(r'"(?:[^"\\]|\\.)*"')
_OF_CONTAINERS = ("enum", "const", "minItems", "maxItems", "uniqueItems", "contains")
_NOT_OF_A_SHAPE = ("$ref", "$id", "id", "$schema", "$anchor", "$defs", "definitions", "allOf", "anyOf", "oneOf")
_LONGEST_FIXED = 200  # characters of a value that the model is made to write again
_MOST_DIGITS = 64


def review(text: str, schema: bytes, draft: str) -> Review:
    """Return the text with each value respelt that fits in exactly one other spelling, and the faults that remain."""
    faults = faults_in(text, schema, draft)
    if not (faults or _MAY_BE_WHOLE.search(text)):
        return Review(text)
    try:
        value, reading = decoded_exactly(text), _reading(schema, draft)
    except ValueError:
        return Review(text, faults)
    if faults and reading.document.root == FREE_TEXT and _is_one_text(value):
        renamed = _FIRST_KEY.sub(f'"{TEXT_KEY}"', text, count=1)
        return Review(renamed, faults_in(renamed, schema, draft), frozenset({Repair.RENAMED_ARGUMENT}))
    faults = [reading.explained(fault, value) for fault in faults]
    respelt = dict(reading.whole_numbers(value))
    respelt |= {fault.path: fault.spellings[0] for fault in faults if len(fault.spellings) == 1}
    if not respelt:
        return Review(text, faults)
    text = with_values(text, respelt)
    value = decoded_exactly(text)
    faults = [reading.explained(fault, value) for fault in faults_in(text, schema, draft)]
    return Review(text, faults, frozenset({Repair.RESPELT_VALUE}))


def _is_one_text(value: Any) -> bool:
    return isinstance(value, dict) and [type(each) for each in value.values()] == [str]


def is_sound_at(text: str, path: JsonPath, schema: bytes, draft: str) -> bool:
    """Tell whether the value at `path` would be delivered as it is, whatever is wrong around it."""
    try:
        whole = _reading(schema, draft).whole_numbers(decoded_exactly(text)) if _MAY_BE_WHOLE.search(text) else ()
        places = [*(place for place, _ in whole), *(fault.path for fault in faults_in(text, schema, draft))]
    except ValueError:
        return False
    return not any(place[: len(path)] == path for place in places)


def guide_for(text: str, holes: Holes, schema: bytes, draft: str) -> Json:
    """Return the schema of the same value once more, in which only the `holes` may differ, within their limits.

    A hole that has values may be only one of these, and one with None is a gap: it has no limits, and may be null.
    """
    reading = _reading(schema, draft)
    guide = reading.guide(decoded_exactly(text), reading.root, holes)
    plain: Json = msgspec.json.decode(encoded_exactly(guide))
    return reading.standalone(plain)


def places_of(schema: bytes, draft: str) -> Places:
    """Return the places of a schema."""
    return _reading(schema, draft).places


def outline_without_nulls(schema: bytes, draft: str) -> str:
    """Return the schema in words that do not say which values may be null or left out."""
    return outline(_reading(schema, draft).document, says_null=False)


@lru_cache(maxsize=32)
def _reading(schema: bytes, draft: str) -> "_Reading":
    return _Reading(Document(msgspec.json.decode(schema)), draft)


class _Reading:
    """One schema, with the shapes that it gives to each part of a value."""

    def __init__(self, document: Document, draft: str) -> None:
        self.document = document
        self._draft = draft
        self._resolver = document.shapes
        self.root = self._resolver.of([document.root])

    @cached_property
    def places(self) -> Places:
        try:
            return Places(self._resolver, self.document.root)
        except (AttributeError, TypeError, ValueError):  # a reference can lead to a place that is not checked
            return Places(self._resolver, True)

    def whole_numbers(self, value: Any) -> Iterator[tuple[JsonPath, int]]:
        """Yield the integers that are written as `3.0`, which is valid, but which a typed client cannot read."""
        for path, part, place in self.places.walk(value):
            is_wanted_whole = "integer" in place.types and "number" not in place.types
            if is_wanted_whole and isinstance(part, Decimal) and part.adjusted() < _MOST_DIGITS and part == int(part):
                yield path, int(part)

    def explained(self, fault: Fault, root: Any) -> Fault:
        """Return the fault with all that decides what is done about it."""
        value, shapes = root, self.root
        for step in fault.path:
            value, shapes = value[step], self._shapes_of_part(value, shapes, step)
        if isinstance(value, dict | list):
            return replace(fault, value=value, is_of_value=fault.keyword in _OF_CONTAINERS)
        hole = msgspec.json.encode(self.standalone(_schema_of(shapes)))

        def fits(each: Any) -> bool:
            return not faults_in(encoded_exactly(each), hole, self._draft)

        spellings = list(filter(fits, containers_in(value))) if fault.path and shapes else []
        if not any(shape.possible_types() - {"object", "array", "null"} for shape in shapes):
            return replace(fault, spellings=spellings)
        spellings = spellings or spellings_of(value, shapes, fits)
        is_label = all(shape.values() is not None or shape.types() == ["null"] for shape in shapes)
        listed = [each for shape in shapes for each in shape.values() or () if each is not None]
        is_other_code = is_label and all(map(is_code, (value, *listed)))
        return replace(
            fault, value=value, is_of_value=True, spellings=spellings, is_label=is_label, is_stated=is_other_code
        )

    def guide(self, value: Any, shapes: list[Shape], holes: Holes) -> Json:
        """Return the schema of `value` with its holes, whose paths begin at it."""
        if () in holes:
            return self._hole(shapes, holes[()])
        if not isinstance(value, dict | list):
            return {"const": value[:_LONGEST_FIXED] if isinstance(value, str) else value}
        groups = by_first_step(holes)

        def part(step: str | int) -> Json:
            inner = self._shapes_of_part(value, shapes, step) if step in groups else []
            return self.guide(value_at(value, (step,)), inner, groups.get(step, {}))

        if isinstance(value, list):
            count = max(map(int, groups)) + 1 if groups else len(value)
            first = "prefixItems" if self._draft == "2020-12" else "items"
            items = {first: list(map(part, range(count)))} if count else {}
            return {"type": "array", **items, "minItems": count, "maxItems": count}
        short = [key for key, each in value.items() if key in groups or len(encoded_exactly(each)) <= _LONGEST_FIXED]
        members = {key: part(key) for key in (*short, *groups)}
        return {"type": "object", "properties": members, "required": list(members), "additionalProperties": False}

    def _hole(self, shapes: list[Shape], values: Sequence[Any] | None) -> Json:
        if values is not None:
            return {"enum": list(values)} if values else _schema_of(shapes)
        # A stated value is wanted here, which limits would garble.
        is_nullable = any("null" in shape.possible_types() for shape in shapes)
        nullable = _schema_of(shapes if is_nullable else [*shapes, Shape(({"type": "null"},))])
        loose: Json = loosened(nullable, DRAFTS[self._draft].uri, has_slack=True)
        return loose

    def standalone(self, schema: Json) -> Json:
        """Return a schema that is made of this one's parts, with the definitions to which they may refer."""
        root = self.document.root if isinstance(self.document.root, dict) else {}
        refers = b'"$ref"' in msgspec.json.encode(schema)
        definitions = {name: root[name] for name in ("$defs", "definitions") if refers and name in root}
        return schema | definitions | ({} if self._draft == "2020-12" else {"$schema": DRAFTS[self._draft].uri})

    def _shapes_of_part(self, value: Any, shapes: list[Shape], step: str | int) -> list[Shape]:
        fitting = [shape for shape in shapes if types_of(value)[0] in shape.types()]
        if isinstance(step, int):
            layouts = (shape.items() for shape in fitting)
            schemas = [leading[step] if step < len(leading) else rest for leading, rest in layouts]
        else:
            fitting = [shape for shape in fitting if fitting[1:] and self._has_tags(value, shape)] or fitting
            schemas = [shape.member(step, lambda pattern: compile_pattern(pattern)(step)) for shape in fitting]
        return [shape for each in schemas for shape in self._resolver.of(each)]

    def _has_tags(self, value: Json, shape: Shape) -> bool:
        """Tell whether an object has the required keys and the constant members of one alternative of a union."""
        for key, schemas in shape.members().items():
            listings = [option.values() for option in self._resolver.of(schemas)]
            if key in value and len(listings) == 1 and len(listings[0] or ()) == 1 and listings != [[value[key]]]:
                return False
        return value.keys() >= set(shape.required())


def _schema_of(shapes: list[Shape]) -> Json:
    """Return one schema for some shapes. Where two parts of a shape have one keyword, validation has the last word."""
    merged = [{k: v for part in shape.parts for k, v in part.items() if k not in _NOT_OF_A_SHAPE} for shape in shapes]
    return merged[0] if len(merged) == 1 else {"anyOf": merged or [{}]}
