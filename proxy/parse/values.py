"""The type of a tagged value. It comes from the tool's schema, since `2` and `"2"` are written alike."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from proxy.parse.json_text import decode, escape
from proxy.parse.reader import Malformed
from proxy.turn import Json

Types = frozenset[str] | None
"""JSON types, with integers counted as numbers, and `=text` for each string that is listed by value.

None where the schema does not say.
"""

_PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}  # several templates print these
_TYPE_OF = {str: "string", int: "number", float: "number", bool: "boolean", list: "array", dict: "object"}
_NAMES = {name: name for name in (*_TYPE_OF.values(), "null")} | {"integer": "number"}
_IMPLIED = {"properties": "object", "items": "array", "prefixItems": "array"}
_DEEPEST = 64


class Parameters:
    """The schema of one tool's arguments. Whatever is sloppy or cyclic in it says nothing."""

    def __init__(self, schema: Json) -> None:
        self._root = schema

    def types_of(self, key: str) -> Types:
        def of_member(schema: Json) -> Types:
            listed = schema.get("properties")
            member = listed.get(key) if isinstance(listed, dict) else None
            return self._fold(member, _own_types, {})

        def of_extra(schema: Json) -> Types:
            return self._fold(schema.get("additionalProperties"), _own_types, {})

        return self._fold(self._root, of_member, {}) or self._fold(self._root, of_extra, {})

    def _fold(self, schema: Any, own: Callable[[Json], Types], seen: dict[int, Types], depth: int = 0) -> Types:
        """Combine what `own` says of `schema` and of the schemas that it refers to."""
        if not isinstance(schema, dict) or depth > _DEEPEST:
            return None
        if id(schema) not in seen:
            seen[id(schema)] = None

            def each(schemas: Any) -> Iterator[frozenset[str]]:
                for part in schemas if isinstance(schemas, list) else ():
                    if types := self._fold(part, own, seen, depth + 1):
                        yield types

            unions = [frozenset[str]().union(*each(schema.get(keyword))) for keyword in ("anyOf", "oneOf")]
            parts = [own(schema), *unions, *each(schema.get("allOf")), *each([self._target(schema.get("$ref"))])]
            if known := [part for part in parts if part]:
                nullable = {"null"} if own is _own_types and schema.get("nullable") is True else set()
                seen[id(schema)] = frozenset.intersection(*known) | nullable or None
        return seen[id(schema)]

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


def _own_types(schema: Json) -> Types:
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    if isinstance(values, list):
        return frozenset([*map(_type_of, values), *(f"={value}" for value in values if isinstance(value, str))])
    if stated := schema.get("type"):
        names = stated if isinstance(stated, list) else [stated]
        return frozenset(_NAMES[name] for name in names if isinstance(name, str) and name in _NAMES)
    return frozenset(name for keyword, name in _IMPLIED.items() if keyword in schema)


def _type_of(value: Any) -> str:
    return _TYPE_OF.get(type(value), "null")


def to_json(text: str, types: frozenset[str]) -> str:
    """The JSON for a value. One that fits none of its types stays as the model wrote it, for the tool to refuse."""
    may_be_string = "string" in types
    spelled = text if may_be_string else text.strip()
    spelled = _PYTHON_CONSTANTS.get(spelled, spelled)
    with suppress(Malformed):
        found = _type_of(decode(spelled))
        is_other = found != "string" and found in types and spelled == spelled.strip() and f"={text}" not in types
        if is_other or not may_be_string:
            return spelled
    return f'"{escape(text)}"'
