"""One alternative of a schema, and what its keywords say together.

A shape allows at least what its part of the schema does: `if`, and any `not` beyond a type or a list of values, are
passed over. A tool's schema need not be valid, so a keyword that is null, or a type that is unknown, says nothing.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

from proxy.core.turn import Json

Schemas = Sequence[Any]
"""Schemas that all apply to one value."""

TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_SPELLINGS = {
    "object": "dict map",
    "array": "list tuple set",
    "string": "str",
    "number": "float double decimal",
    "integer": "int long int32 int64 uint",
    "boolean": "bool",
    "null": "none",
}  # in tools that were derived from a function's signature
_TYPE_NAMED = {word: name for name, others in _SPELLINGS.items() for word in (name, *others.split())}
_LONGEST_NAME = 20  # characters
_ANNOTATIONS = frozenset({"title", "description", "$comment"})
_IMPLYING = {"object": ("properties", "required", "additionalProperties"), "array": ("items", "prefixItems")}
_TYPES_OF = {dict: ["object"], list: ["array"], str: ["string"], bool: ["boolean"], type(None): ["null"]}


class Bound(NamedTuple):
    """A lower or upper limit on a number."""

    value: Decimal
    exclusive: bool = False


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
        return [part[keyword] for part in self.parts if part.get(keyword) is not None]

    def types(self) -> list[str]:
        """Return the JSON types that the shape states or implies, or else all of them."""
        return self._types

    def values(self) -> list[Any] | None:
        """Return the values that the shape lists, or None if it has no `enum` or `const`."""
        return self._values

    def listings(self) -> list[list[Any]]:
        """Return each `enum` and `const`, as a list of values."""
        return [*self.each("enum"), *([part["const"]] for part in self.parts if "const" in part)]

    @cached_property
    def is_typed(self) -> bool:
        """Whether the shape states or implies a type, or lists values."""
        return bool(self._stated or self._implied or self.listings())

    @cached_property
    def _stated(self) -> list[set[str]]:
        return list(filter(None, map(_types_named, self.each("type"))))

    @cached_property
    def _implied(self) -> list[str]:
        return [name for name, keywords in _IMPLYING.items() if any(map(self.each, keywords))]

    @cached_property
    def _types(self) -> list[str]:
        allowed = set.intersection(*self._stated) if self._stated else set(self._implied or TYPES)
        for negated in self.each("not"):
            allowed -= _types_within(negated)
        return [name for name in TYPES if name in allowed]

    @cached_property
    def _values(self) -> list[Any] | None:
        lists = self.listings()
        if not lists:
            return None
        types = set(self.types() if self._stated or not self._implied else TYPES)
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
                value = part.get(keyword)
                if type(value) is int or (type(value) is float and math.isfinite(value)):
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
        return [key for keys in self.each("required") if isinstance(keys, list) for key in keys]

    def conditional(self) -> list[Json]:
        """Return the schemas that apply only under a condition."""
        schemas = [*self.each("then"), *self.each("else")]
        for keyword in ("dependentSchemas", "dependencies"):
            schemas += (schema for by_key in self.each(keyword) for schema in by_key.values())
        return [schema for schema in schemas if isinstance(schema, dict)]

    def members(self) -> dict[str, Schemas]:
        """Return the schemas of every key that the schema names, in its order, even if only under a condition."""
        listings = Shape((*self.parts, *self.conditional())).each("properties")
        keys = dict.fromkeys([*(key for listing in listings for key in listing), *self.required()])
        return {key: self.member(key) for key in keys}

    def member(self, key: str, matches: Callable[[str], object] | None = None) -> Schemas:
        """Return the schemas of the member `key`.

        `matches` tells whether a pattern matches the key. Without it, any pattern may, and allows any value.
        """
        schemas = []
        for part in self.parts:
            listed, patterns = part.get("properties") or {}, part.get("patternProperties") or {}
            own = [listed[key]] if key in listed else []
            own += (schema for pattern, schema in patterns.items() if matches(pattern)) if matches else ()
            schemas += own or [part.get("additionalProperties", True) if matches else _for_other_keys(part)]
        return schemas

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


def _types_named(names: Any) -> set[str]:
    """Return the types that the value of a `type` keyword allows."""
    words = (each for each in (names if isinstance(names, list) else [names]) if isinstance(each, str))
    known = {name for word in words if (name := _TYPE_NAMED.get(word[:_LONGEST_NAME].lower().partition("[")[0]))}
    return known | {"integer"} if "number" in known else known


def _types_within(schema: Any) -> set[str]:
    """Return the types whose every value fits a schema, if that says no more than a type or a list of values."""
    if not isinstance(schema, dict) or len(schema) > len(_ANNOTATIONS) + 1:
        return set()
    keywords = schema.keys() - _ANNOTATIONS
    if keywords == {"type"}:
        return _types_named(schema["type"])
    lists_null = keywords in ({"const"}, {"enum"}) and any(None in each for each in Shape((schema,)).listings())
    return {"null"} if lists_null else set()


def _for_other_keys(part: Json) -> Any:
    return True if "patternProperties" in part else part.get("additionalProperties", True)
