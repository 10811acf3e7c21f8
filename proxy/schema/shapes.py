"""Schemas with `$ref`, `allOf`, `anyOf` and `oneOf` multiplied out into a list of plain shapes.

A shape allows at least what its part of the schema does: `oneOf` is read as `anyOf`, and keywords such as `not`
and `if` are passed over.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from proxy.core.turn import Json
from proxy.schema.numbers import Bound

if TYPE_CHECKING:
    from proxy.schema.document import Document

Schemas = Sequence[Any]
"""Schemas that all apply to one value."""

TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_MOST_SHAPES = 128
_IMPLYING = {"object": ("properties", "required", "additionalProperties"), "array": ("items", "prefixItems")}
_CONSTRAINTS = frozenset(
    {"pattern", "format", "patternProperties", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
    | {bound + noun for bound in ("min", "max") for noun in ("Length", "Items", "Properties")}
)
_TYPES_OF = {dict: ["object"], list: ["array"], str: ["string"], bool: ["boolean"], type(None): ["null"]}


class ExtraMembers(NamedTuple):
    """Members beyond the listed ones. Without a pattern, any other key will do."""

    key_pattern: str | None
    schemas: Schemas


@dataclass(frozen=True)
class Shape:
    """One alternative of a schema, as the plain schemas that all apply to its value."""

    parts: tuple[Json, ...] = ()

    def each(self, keyword: str) -> list[Any]:
        """Return the value of `keyword` in each part that has it."""
        return [part[keyword] for part in self.parts if keyword in part]

    def types(self) -> list[str]:
        """Return the JSON types that the shape states or implies, or else all of them."""
        return self._types

    def values(self) -> list[Any] | None:
        """Return the values that the shape lists, or None if it has no `enum` or `const`."""
        return self._values

    @cached_property
    def _types(self) -> list[str]:
        if not (stated := [[names] if isinstance(names, str) else names for names in self.each("type")]):
            return [name for name, keywords in _IMPLYING.items() if any(map(self.each, keywords))] or list(TYPES)
        allowed = set.intersection(*({*names, "integer"} if "number" in names else set(names) for names in stated))
        return [name for name in TYPES if name in allowed]

    @cached_property
    def _values(self) -> list[Any] | None:
        if not (lists := [*self.each("enum"), *([value] for value in self.each("const"))]):
            return None
        types = set(self.types() if self.each("type") else TYPES)
        return [v for v in lists[0] if types.intersection(types_of(v)) and all(v in other for other in lists[1:])]

    def possible_types(self) -> set[str]:
        """Return the types of the shape's values where it lists any, and otherwise its `types`."""
        values = self.values()
        return set(self.types() if values is None else (name for value in values for name in types_of(value)))

    def counts(self, noun: str) -> tuple[int, int | None]:
        """Return the lower and upper bounds on `Length`, `Items` or `Properties`."""
        most = min(self.each(f"max{noun}"), default=None)
        return int(max(self.each(f"min{noun}"), default=0)), None if most is None else int(most)

    def bounds(self) -> tuple[Bound | None, Bound | None]:
        """Return the tightest lower and upper bounds on a number."""
        low = max(self._bounds("minimum", "exclusiveMinimum"), default=None)
        high = min(self._bounds("maximum", "exclusiveMaximum"), key=lambda b: (b.value, not b.exclusive), default=None)
        return low, high

    def _bounds(self, inclusive: str, exclusive: str) -> Iterator[Bound]:
        for part in self.parts:
            for keyword in (inclusive, exclusive):
                if type(value := part.get(keyword)) is int or (type(value) is float and math.isfinite(value)):
                    yield Bound(Decimal(str(value)), keyword == exclusive or part.get(exclusive) is True)  # draft 4

    def items(self) -> tuple[list[Schemas], Schemas]:
        """Return the schemas of the first items, one by one, and of the rest."""
        layouts = [
            (part["items"], part.get("additionalItems", True))
            if isinstance(part.get("items"), list)
            else (part.get("prefixItems", []), part.get("items", True))
            for part in self.parts
        ]
        size = max((len(first) for first, _ in layouts), default=0)
        leading: list[Schemas] = [
            [first[n] if n < len(first) else rest for first, rest in layouts] for n in range(size)
        ]
        return leading, [rest for _, rest in layouts]

    def required(self) -> list[str]:
        """Return the keys that an object must have."""
        return [key for keys in self.each("required") for key in keys]

    def members(self) -> dict[str, Schemas]:
        """Return the schemas of every key that the schema names, in its order, even if only under a condition."""
        conditional = [*self.each("then"), *self.each("else")]
        for keyword in ("dependentSchemas", "dependencies"):
            conditional += (schema for schemas in self.each(keyword) for schema in schemas.values())
        listings = [part.get("properties", ()) for part in (*self.parts, *conditional) if isinstance(part, dict)]
        keys = dict.fromkeys([*(key for listing in listings for key in listing), *self.required()])
        return {
            key: [part.get("properties", {}).get(key, _for_other_keys(part)) for part in self.parts] for key in keys
        }

    def extras(self, only_stated: bool) -> list[ExtraMembers]:
        """Return the members allowed beyond the listed ones. With `only_stated`, the schema has to state them."""
        patterns = [
            ExtraMembers(key, [schema]) for each in self.each("patternProperties") for key, schema in each.items()
        ]
        stated = [*self.each("additionalProperties"), *self.each("unevaluatedProperties")]
        if any(schema is False for schema in stated) or (only_stated and not stated):
            return patterns
        return [ExtraMembers(None, [True] if patterns else [_for_other_keys(part) for part in self.parts])]


def types_of(value: Any) -> list[str]:
    """Return the JSON Schema types of a value. A whole number has two."""
    return _TYPES_OF.get(type(value)) or (["number", "integer"] if value % 1 == 0 else ["number"])


def _for_other_keys(part: Json) -> Any:
    return True if "patternProperties" in part else part.get("additionalProperties", True)


def _syntax_of(schema: Json) -> Json:
    """Leave out what would make a model write another value than it means, such as 2500 for 25000."""
    part = {keyword: value for keyword, value in schema.items() if keyword not in _CONSTRAINTS}
    if names := part.get("type"):
        names = [names] if isinstance(names, str) else names
        part["type"] = ["number" if name == "integer" else name for name in names]
    if "patternProperties" in schema:
        part["additionalProperties"] = True
    return part


class ShapeResolver:
    """The shapes of the schemas in one document, each worked out once.

    With `syntax_only`, shapes have keys, types and listed values, but no bounds, patterns, formats or lengths.
    """

    def __init__(self, document: "Document", syntax_only: bool) -> None:
        self._document = document
        self._syntax_only = syntax_only
        self._known: dict[int, list[Shape]] = {}

    def of(self, schemas: Schemas) -> list[Shape]:
        """Return the shapes of a value to which all of `schemas` apply, or none at all where no value fits."""
        return _combined([self._of_one(schema) for schema in schemas])

    def _of_one(self, schema: Any) -> list[Shape]:
        if not isinstance(schema, dict):
            return [] if schema is False else [Shape()]
        if id(schema) not in self._known:
            self._known[id(schema)] = _combined(list(self._factors(schema)))
        return self._known[id(schema)]

    def _factors(self, schema: Json) -> Iterator[list[Shape]]:
        """Yield the lists of shapes to combine, in the schema's own order, which becomes the order of the keys."""
        if "$ref" in schema and self._document.ignores_siblings_of_ref:
            yield self._of_one(self._document.target_of(schema))
            return
        own = Shape((_syntax_of(schema) if self._syntax_only else schema,))
        if "properties" not in schema:
            yield [own]
        for keyword, value in schema.items():
            if keyword == "properties":
                yield [own]
            elif keyword == "$ref":
                yield self._of_one(self._document.target_of(schema))
            elif keyword == "allOf":
                yield from map(self._of_one, value)
            elif keyword in ("anyOf", "oneOf"):
                yield [shape for option in value for shape in self._of_one(option)]


def _combined(factors: list[list[Shape]]) -> list[Shape]:
    """Join one shape from each list, in every way. A list that would make too many is left out."""
    if len(factors) == 1 and len(factors[0]) <= 1:
        return factors[0]
    shapes = [Shape()]
    for options in factors:
        if len(shapes) * len(options) <= _MOST_SHAPES:
            joined = ({id(part): part for part in (*a.parts, *b.parts)} for a in shapes for b in options)
            shapes = list({tuple(parts): Shape(tuple(parts.values())) for parts in joined}.values())
    return shapes
