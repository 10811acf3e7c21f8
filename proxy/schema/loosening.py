"""A schema without its limits: what a grammar may enforce without making the model write another value.

Under `maximum: 10000`, a grammar lets a model that means 25000 write 2500 and no more. So the first try is steered
only by keys and types, and the limits are left to validation.
"""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from proxy.core.turn import Json
from proxy.parse.json_text import encode
from proxy.parse.shapes import References, Shape, types_of
from proxy.parse.shapes.places import LIMITS
from proxy.parse.shapes.references import subschemas
from proxy.schema.formats import FORMATS
from proxy.schema.patterns import longest_match

_DROPPED = ("enum", "const", *dict.fromkeys(keyword for keywords in LIMITS.values() for keyword in keywords))
_CHANGED = frozenset({*_DROPPED, "patternProperties", "oneOf", "$ref"})
# With fewer limits under `not` or `if`, a schema would allow less.
_DESCENDED = (
    *("$defs", "definitions", "allOf", "anyOf", "oneOf", "then", "else", "dependentSchemas", "dependencies"),
    *("properties", "patternProperties", "additionalProperties", "unevaluatedProperties"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems"),
)
_SLACK_IN_CHARACTERS, _SLACK_IN_ITEMS = 64, 4
_INTO_ONE_OF = re.compile(r"/oneOf(?=/\d)")


def loosened(schema: Any, metaschema: str, has_slack: bool = False) -> Any:
    """Return a copy of a schema in which each limit has become a part of its description.

    With `has_slack`, a string or an array may outgrow the longest that fits only by a little. That is enough to see
    that it does not fit, and stops a model that would never end it.
    """
    root = msgspec.json.decode(msgspec.json.encode(schema))
    references = References(root, metaschema)
    parts = list(_parts(root, references))
    tags = {id(tag) for part in parts for tag in _tags(part, references)}
    for part in parts:
        if id(part) not in tags and _may_be_limited(part):
            _loosen(part, has_slack)
    return root


def _parts(root: Any, references: References) -> Iterator[Json]:
    waiting, seen = [root], set()
    while waiting:
        part = waiting.pop()
        if isinstance(part, dict) and id(part) not in seen:
            seen.add(id(part))
            yield part
            waiting += (each for _, _, each in subschemas(part, _DESCENDED))
            waiting += [references.target_of(part)] if "$ref" in part else []


def _tags(part: Json, references: References) -> Iterator[Json]:
    """Yield the constant members that tell the alternatives of a union apart. They are its syntax."""
    for _, _, alternative in subschemas(part, ("anyOf", "oneOf")):
        if isinstance(alternative, dict):
            target = references.target_of(alternative) if "$ref" in alternative else alternative
            members = subschemas(target, ("properties",)) if isinstance(target, dict) else ()
            yield from (each for _, _, each in members if isinstance(each, dict) and _is_constant(each))


def _is_constant(schema: Json) -> bool:
    return "const" in schema or (isinstance(schema.get("enum"), list) and len(schema["enum"]) == 1)


def _may_be_limited(part: Json) -> bool:
    return not _CHANGED.isdisjoint(part) or "integer" in str(part.get("type"))


def _loosen(part: Json, has_slack: bool) -> None:
    listed = [value for listing in Shape((part,)).listings() for value in listing]
    if any(isinstance(value, dict | list) for value in listed):  # these are the only structure that it has
        return
    slack = _slack_of(Shape((part,))) if has_slack else {}
    limits = {keyword: part.pop(keyword) for keyword in _DROPPED if keyword in part}
    if listed and "type" not in part:
        names = list(dict.fromkeys(types_of(value)[0] for value in listed))
        part["type"] = names if names[1:] else names[0]
    types = part.get("type")
    if types == "integer":
        limits["type"], part["type"] = types, "number"
    elif isinstance(types, list) and "integer" in types:
        limits["type"] = types
        part["type"] = list(dict.fromkeys("number" if name == "integer" else name for name in types))
    if limits:
        words = ", ".join(f"{keyword}: {encode(value)}" for keyword, value in limits.items())
        part["description"] = f"{part.get('description') or ''} ({words})".lstrip()
    part |= slack
    if "patternProperties" in part:
        part["additionalProperties"] = True
    if "oneOf" in part and "anyOf" not in part:  # without their limits, several alternatives may fit
        renamed = {"anyOf" if keyword == "oneOf" else keyword: value for keyword, value in part.items()}
        part.clear()
        part |= renamed
    if isinstance(part.get("$ref"), str):
        part["$ref"] = _INTO_ONE_OF.sub("/anyOf", part["$ref"])


def _slack_of(shape: Shape) -> Json:
    patterns = [*shape.each("pattern"), *(FORMATS[name] for name in shape.each("format") if name in FORMATS)]
    listed = [len(value) for value in shape.values() or () if isinstance(value, str)]
    lengths = [shape.counts("Length")[1], max(listed, default=None), *map(longest_match, patterns)]
    length = min((each for each in lengths if each is not None), default=None)
    items = shape.counts("Items")[1]
    slack = {} if length is None else {"maxLength": length + _SLACK_IN_CHARACTERS}
    return slack if items is None else slack | {"maxItems": items + _SLACK_IN_ITEMS}
