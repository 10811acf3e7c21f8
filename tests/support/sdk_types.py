"""What the installed SDKs allow and require, read from their own types."""

import json
from typing import Literal, get_args, get_origin

from pydantic import TypeAdapter
from typing_extensions import get_type_hints, is_typeddict


def _leaves(hint):
    """The alternatives of a hint, through unions and lists."""
    if get_origin(hint) in (None, Literal):
        return [hint]
    return [leaf for argument in get_args(hint) for leaf in _leaves(argument)]


def shapes_at(*roots, path=""):
    """The request types that the dotted `path` leads to from any of `roots`."""
    found = {leaf for root in roots for leaf in _leaves(root)}
    for name in filter(None, path.split(".")):
        hints = (get_type_hints(shape).get(name) for shape in found if is_typeddict(shape))
        found = {leaf for hint in hints if hint for leaf in _leaves(hint)}
    return found


def values_at(*roots, path):
    """The literal values that the field at `path` may have."""
    values = {value for hint in shapes_at(*roots, path=path) for value in get_args(hint)}
    assert values, path
    return values


def validated(shape, body):
    """`body` as `shape`, with nothing coerced. The SDKs themselves check nothing."""
    return TypeAdapter(shape).validate_json(json.dumps(body), strict=True)
