"""Changes to a copy of a schema, so that the validator takes it as its author means it. All are made in place."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from proxy.core.turn import Json
from proxy.parse.shapes.ecma import compile_pattern

OWN_PATTERN = "ecma262Pattern"

_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "dependencies", "definitions", "$defs")
_DATA = ("const", "enum", "default", "examples")
_AFTER_DRAFT_4 = frozenset({"const", "contains", "propertyNames", "if"})
_MOVED = "x-patternProperties"  # where references still find them
_SYNTAX = re.compile(r"[\\^$.*+?()[\]{}|]")
_INTO_PATTERNS = re.compile(r"(?<!/properties)(?<!/definitions)(?<!/\$defs)/patternProperties/")


def escape_uris(root: Any) -> None:
    """Percent-encode references and ids. Generators write ones such as `#/$defs/Page[User]`, which are no URIs."""
    for schema in _schemas_in(root):
        for keyword in ("$ref", "$id", "id"):
            uri = schema.get(keyword)
            if isinstance(uri, str):
                schema[keyword] = quote(uri, safe="#%/:?@!$&'()*+,;=")


def take_over_patterns(root: Any, keys: Collection[str]) -> None:
    """Rename each `pattern` to our own keyword, and replace those of `patternProperties` by the `keys` that they match.

    The validator could be given another `patternProperties`, but `additionalProperties` and `unevaluatedProperties`
    would go on matching by themselves.
    """
    for schema in list(_schemas_in(root)):
        uri = schema.get("$ref")
        if isinstance(uri, str):
            schema["$ref"] = _INTO_PATTERNS.sub(f"/{_MOVED}/", uri)
        if isinstance(schema.get("pattern"), str):
            schema[OWN_PATTERN] = schema.pop("pattern")
        patterns = schema.get("patternProperties")
        if isinstance(patterns, dict):
            schema[_MOVED] = patterns
            schema["patternProperties"] = {
                _listing(pattern, keys, number): part for number, (pattern, part) in enumerate(patterns.items())
            }


def _listing(pattern: str, keys: Collection[str], number: int) -> str:
    """Return a pattern that lists those of `keys` which `pattern` matches.

    The first alternative matches nothing, and keeps two equal lists apart.
    """
    spelled = [rf"[^\s\S]{number}"]
    with suppress(ValueError):  # `Document` has seen that no such pattern is used
        spelled += (_SYNTAX.sub(r"\\\g<0>", key) for key in filter(compile_pattern(pattern), keys))
    return f"^(?:{'|'.join(spelled)})$"


def upgrade_draft_4(root: Any) -> bool:
    """Rewrite a schema for draft 7 if it has keywords that draft 4 would ignore, and return whether it has."""
    schemas = list(_schemas_in(root))
    if all(map(_AFTER_DRAFT_4.isdisjoint, schemas)):
        return False
    for schema in schemas:
        schema.pop("$id", None)
        if isinstance(schema.get("id"), str):
            schema["$id"] = schema.pop("id")
        for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
                schema[exclusive] = schema.pop(bound)
    return True


def _schemas_in(root: Any) -> Iterator[Json]:
    """Yield each object that may be a schema. A reference can lead under any keyword, even an unknown one."""
    waiting = [root]
    while waiting:
        value = waiting.pop()
        if isinstance(value, list):
            waiting += value
        elif isinstance(value, dict):
            yield value
            for keyword, part in value.items():
                if keyword in _BY_NAME and isinstance(part, dict):
                    waiting += part.values()
                elif keyword not in _DATA:
                    waiting.append(part)
