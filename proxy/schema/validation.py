"""Validation against the client's own schema. It has the last word, since a backend may ignore a grammar.

jsonschema-rs does the work, with decimal numbers of any size. Its regular expressions are only close to ECMA-262's,
so all matching is done here. Any of this can take any length of time: see `workers`.
"""

import ipaddress
import json
import re
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import jsonschema_rs
import msgspec

from proxy.core.reading import refuse_constant, without_lone_surrogates
from proxy.core.turn import Json
from proxy.schema.formats import FORMATS
from proxy.schema.jobs import SchemaError
from proxy.schema.rewriting import OWN_PATTERN, escape_uris, take_over_patterns, upgrade_draft_4
from proxy.shapes.ecma import compile_pattern


class Draft(NamedTuple):
    """One version of JSON Schema: the URI of its metaschema, and its validator."""

    uri: str
    validator: type[jsonschema_rs.Validator]


DRAFTS = {
    "2020-12": Draft("https://json-schema.org/draft/2020-12/schema", jsonschema_rs.Draft202012Validator),
    "2019-09": Draft("https://json-schema.org/draft/2019-09/schema", jsonschema_rs.Draft201909Validator),
    "7": Draft("http://json-schema.org/draft-07/schema", jsonschema_rs.Draft7Validator),
    "6": Draft("http://json-schema.org/draft-06/schema", jsonschema_rs.Draft6Validator),
    "4": Draft("http://json-schema.org/draft-04/schema", jsonschema_rs.Draft4Validator),
}
_LONGEST_REASON = 300
_PLAIN_KEY = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def draft_of(schema: Json | bool) -> str:
    """Return the draft that `schema` names, or else the newest under which it is valid. Raises SchemaError."""
    if isinstance(schema, bool):
        return "2020-12"
    named = str(schema.get("$schema")).removesuffix("#")
    drafts = [name for name, draft in DRAFTS.items() if draft.uri == named] or ["2020-12", "2019-09", "7", "4"]
    errors = []
    for name in drafts:
        if not (error := next(_metaschema(name).iter_errors(schema), None)):
            return name
        errors.append(error)
    raise SchemaError(*_explained(errors[0]))


@cache
def _metaschema(draft: str) -> jsonschema_rs.Validator:
    return DRAFTS[draft].validator({"$ref": DRAFTS[draft].uri}, validate_formats=False, offline=True)


def fault_in(text: str, schema: bytes, draft: str) -> str | None:
    """Return where and why `text` is not valid, or None if it is."""
    keys: set[str] = set()

    def noted(members: Json) -> Json:
        keys.update(members)
        return members

    try:
        hook = noted if b'"patternProperties"' in schema else None
        document = without_lone_surrogates(text.encode())
        instance = json.loads(document.decode(), parse_float=Decimal, parse_constant=refuse_constant, object_hook=hook)
    except (ValueError, ArithmeticError, RecursionError) as error:
        return f"$: not JSON ({error})"
    try:
        validator_for(schema, draft, frozenset(keys)).validate(instance)
    except jsonschema_rs.ValidationError as error:
        return "${}: {}".format(*_explained(error))
    except (ValueError, SchemaError) as error:
        return f"$: it cannot be checked against the schema ({shortened(str(error))})"
    return None


@lru_cache(maxsize=32)
def validator_for(schema: bytes, draft: str, keys: frozenset[str] = frozenset()) -> jsonschema_rs.Validator:
    """Return a validator for values whose objects have only these `keys`. Raises SchemaError."""
    root = msgspec.json.decode(schema)
    if isinstance(root, dict):
        root.pop("$schema", None)
    escape_uris(root)
    take_over_patterns(root, keys)
    if draft == "4" and upgrade_draft_4(root):
        draft = "7"
    try:
        return DRAFTS[draft].validator(
            root,
            formats=_FORMATS,
            validate_formats=True,
            keywords=_KEYWORDS,
            retriever=lambda uri: False,  # nothing is fetched; `Document` has seen that no such reference is used
            pattern_options=jsonschema_rs.RegexOptions(size_limit=1 << 28),
        )
    except jsonschema_rs.ValidationError as error:
        raise SchemaError(*_explained(error)) from None


def shortened(reason: str) -> str:
    """Cut a reason in the middle, since it quotes the whole value first and names the fault last."""
    half = _LONGEST_REASON // 2
    return reason if len(reason) <= _LONGEST_REASON else f"{reason[:half]} … {reason[-half:]}"


def _explained(error: jsonschema_rs.ValidationError) -> tuple[str, str]:
    """Return the path and the reason. Where no alternative fits, they are those of the one that came closest."""

    def closeness(each: jsonschema_rs.ValidationError) -> tuple[int, bool]:
        return len(each.instance_path), each.kind.name != "type"

    while isinstance(
        error.kind, jsonschema_rs.ValidationErrorKind.AnyOf | jsonschema_rs.ValidationErrorKind.OneOfNotValid
    ):
        ranked = sorted((errors[0] for errors in error.kind.context if errors), key=closeness)
        if not ranked or (len(ranked) > 1 and closeness(ranked[-2]) == closeness(ranked[-1])):
            break
        error = ranked[-1]
    return "".join(map(_step, error.instance_path)), shortened(error.message)


def _step(step: str | int) -> str:
    return f".{step}" if isinstance(step, str) and _PLAIN_KEY.fullmatch(step) else f"[{step!r}]"


class _Pattern:
    def __init__(self, parent_schema: Json, value: Any, schema_path: list[str | int]) -> None:
        self._pattern = value

    def validate(self, instance: Any) -> None:
        if isinstance(instance, str) and not compile_pattern(self._pattern)(instance):
            raise ValueError(f"{json.dumps(instance, ensure_ascii=False)} does not match {self._pattern!r}")


class _Annotation(_Pattern):
    def validate(self, instance: Any) -> None:
        """Allow any value."""


def _is_ipv6(text: str) -> bool:
    with suppress(ValueError):
        return not ipaddress.IPv6Address(text).scope_id
    return False


def _has_format(name: str, text: str) -> bool:
    if name == "ipv6":
        return _is_ipv6(text)
    return name not in FORMATS or bool(re.fullmatch(FORMATS[name], text, re.ASCII))


_FORMATS: dict[str, Callable[..., bool]] = {
    name: partial(_has_format, name) for name in {*FORMATS, *jsonschema_rs.known_formats(jsonschema_rs.Draft202012)}
}
_KEYWORDS: dict[str, type[Any]] = {
    OWN_PATTERN: _Pattern,
    "contentEncoding": _Annotation,
    "contentMediaType": _Annotation,
}
