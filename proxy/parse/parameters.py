"""What a tool's schema says of the type of a value. In tags, `2` and `"2"` are written alike."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from proxy.core.turn import Json

Types = frozenset[str] | None
"""JSON types, with integers counted as numbers, and `=text` for each string that is listed by value.

None where the schema does not say.
"""

_Reading = Callable[[Any, int], Types]
"""A function that gives the types which a schema allows, given how deeply that schema is nested."""

_TYPE_OF = {str: "string", int: "number", float: "number", bool: "boolean", list: "array", dict: "object"}
_NAMES = {name: name for name in (*_TYPE_OF.values(), "null")} | {"integer": "number"}
_IMPLIED = {"properties": "object", "items": "array", "prefixItems": "array"}
_DEEPEST = 64


class Parameters:
    """The schema of one tool's arguments. Whatever is sloppy or cyclic in it says nothing."""

    def __init__(self, schema: Json) -> None:
        self._root = schema

    def required(self) -> set[str]:
        """Return the keys that every call must have."""
        schemas = (self._root, self._target(self._root.get("$ref")))
        lists = (schema.get("required") for schema in schemas if isinstance(schema, dict))
        return {key for keys in lists if isinstance(keys, list) for key in keys if isinstance(key, str)}

    def sole_key(self) -> str | None:
        """Return the key of the one argument that a call needs, if that is a string, or else None."""
        listed = self._root.get("properties")
        keys = list(self.required() or (listed if isinstance(listed, dict) else ()))
        return keys[0] if len(keys) == 1 and "string" in (self.types_at(keys) or ("string",)) else None

    def types_at(self, path: Sequence[str | int]) -> Types:
        """Return the types allowed at `path`, which holds keys of objects and positions in arrays."""
        reading = self._folded(lambda schema, _: _own_types(schema), is_last=True)
        for step in reversed(path):
            reading = self._stepping(step, reading)
        return reading(self._root, 0)

    def _stepping(self, step: str | int, onward: _Reading) -> _Reading:
        """Return a reading that goes down one `step`. What is listed for it outranks what is said of all the others."""
        listed = self._folded(lambda schema, depth: onward(_listed(schema, step), depth))
        others = "items" if isinstance(step, int) else "additionalProperties"
        unlisted = self._folded(lambda schema, depth: onward(schema.get(others), depth))
        return lambda schema, depth: listed(schema, depth) or unlisted(schema, depth)

    def _folded(self, own: _Reading, is_last: bool = False) -> _Reading:
        """Combine what `own` says of a schema and of the schemas that it refers to."""
        seen: dict[int, Types] = {}

        def each(schemas: Any, depth: int) -> Iterator[frozenset[str]]:
            return filter(None, (fold(part, depth + 1) for part in (schemas if isinstance(schemas, list) else ())))

        def fold(schema: Any, depth: int) -> Types:
            if not isinstance(schema, dict) or depth > _DEEPEST:
                return None
            if id(schema) not in seen:
                seen[id(schema)] = None
                parts = [
                    own(schema, depth + 1),
                    *(frozenset[str]().union(*each(schema.get(keyword), depth)) for keyword in ("anyOf", "oneOf")),
                    *each(schema.get("allOf"), depth),
                    fold(self._target(schema.get("$ref")), depth + 1),
                ]
                if known := [part for part in parts if part]:
                    nullable = {"null"} if is_last and schema.get("nullable") is True else set()
                    seen[id(schema)] = frozenset.intersection(*known) | nullable or None
            return seen[id(schema)]

        return fold

    def _target(self, reference: Any) -> Any:
        if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
            return None
        target: Any = self._root
        try:
            for step in unquote(reference).split("/")[1:]:
                key = step.replace("~1", "/").replace("~0", "~")
                target = target[int(key)] if isinstance(target, list) else target[key]
        except (LookupError, TypeError, ValueError):
            return None
        return target


def _listed(schema: Json, step: str | int) -> Any:
    if isinstance(step, int):
        leading = schema.get("prefixItems", schema.get("items"))
        return leading[step] if isinstance(leading, list) and step < len(leading) else None
    members = schema.get("properties")
    return members.get(step) if isinstance(members, dict) else None


def _own_types(schema: Json) -> Types:
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    if isinstance(values, list):
        return frozenset([*map(type_of, values), *(f"={value}" for value in values if isinstance(value, str))])
    if stated := schema.get("type"):
        names = stated if isinstance(stated, list) else [stated]
        return frozenset(_NAMES[name] for name in names if isinstance(name, str) and name in _NAMES)
    return frozenset(name for keyword, name in _IMPLIED.items() if keyword in schema)


def type_of(value: Any) -> str:
    """Return the JSON type of a decoded value, with integers counted as numbers."""
    return _TYPE_OF.get(type(value), "null")
