"""What the installed SDKs allow and require, read from their own types."""

import json
from functools import cache
from types import UnionType
from typing import Literal, Union, get_args, get_origin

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


_PLAIN = {str: "word", int: 7, float: 0.5, bool: True, object: {"key": 1}, type(None): None}
_hints_of = cache(get_type_hints)


def example_of(hint, random):
    """A value of a request type, with its alternatives and optional fields chosen at random."""
    origin, arguments = get_origin(hint), get_args(hint)
    if is_typeddict(hint):
        required = {
            name for name, each in _hints_of(hint, include_extras=True).items() if "Required[" in str(each)[:30]
        }
        fields = {name: each for name, each in _hints_of(hint).items() if name in required or random.random() < 0.5}
        return {name: example_of(each, random) for name, each in fields.items()}
    if origin is Literal:
        return random.choice(arguments)
    if origin in (Union, UnionType):
        choices = [each for each in arguments if each in _PLAIN or is_typeddict(each) or get_origin(each)]
        return example_of(random.choice(choices), random)
    if origin is dict:
        return {"key": example_of(arguments[1], random)}
    if origin and arguments[0] is not bytes:
        return [example_of(arguments[0], random) for _ in range(2)]
    return _PLAIN.get(hint, "word")
