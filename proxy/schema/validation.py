"""Validation against the client's own schema. It has the last word, since a backend may ignore a grammar.

jsonschema-rs does the work, with decimal numbers of any size. Its regular expressions are only close to ECMA-262's,
so all matching is done here. Any of this can take any length of time: see `workers`.
"""

import ipaddress
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import jsonschema_rs
import msgspec

from proxy.core.turn import Json
from proxy.parse.shapes.ecma import compile_pattern
from proxy.schema.findings import Fault, SchemaError
from proxy.schema.formats import FORMATS
from proxy.schema.rewriting import OWN_PATTERN, escape_uris, take_over_patterns, upgrade_draft_4
from proxy.schema.values.paths import decoded_exactly, encoded_exactly, written_path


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
_NO_ALTERNATIVE = (jsonschema_rs.ValidationErrorKind.AnyOf, jsonschema_rs.ValidationErrorKind.OneOfNotValid)


def draft_of(schema: Json | bool) -> str:
    """Return the draft that `schema` names, or else the newest under which it is valid. Raises SchemaError."""
    if isinstance(schema, bool):
        return "2020-12"
    named = str(schema.get("$schema")).removesuffix("#")
    drafts = [name for name, draft in DRAFTS.items() if draft.uri == named] or ["2020-12", "2019-09", "7", "4"]
    errors = []
    for name in drafts:
        error = next(_metaschema(name).iter_errors(schema), None)
        if not error:
            return name
        errors.append(error)
    raise _schema_error(errors[0])


@cache
def _metaschema(draft: str) -> jsonschema_rs.Validator:
    return DRAFTS[draft].validator({"$ref": DRAFTS[draft].uri}, validate_formats=False, offline=True)


def faults_in(text: str, schema: bytes, draft: str) -> list[Fault]:
    """Return where and why `text` is not valid."""
    try:
        instance = decoded_exactly(text)
    except ValueError as error:
        return [Fault((), f"not JSON ({error})")]
    try:
        keys = frozenset(_keys_in(instance) if b'"patternProperties"' in schema else ())
        errors = validator_for(schema, draft, keys).iter_errors(instance)
        return [_fault_of(cause) for error in errors for cause in _causes(error)]
    except (ValueError, SchemaError, RecursionError) as error:
        return [Fault((), f"it cannot be checked against the schema ({shortened(str(error))})")]


def _keys_in(instance: Any) -> Iterator[str]:
    waiting = [instance]
    while waiting:
        value = waiting.pop()
        if isinstance(value, dict):
            yield from value
            waiting += value.values()
        elif isinstance(value, list):
            waiting += value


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
        raise _schema_error(error) from None


def shortened(reason: str) -> str:
    """Cut a reason in the middle, since it quotes the whole value first and names the fault last."""
    half = _LONGEST_REASON // 2
    return reason if len(reason) <= _LONGEST_REASON else f"{reason[:half]} … {reason[-half:]}"


def _schema_error(error: jsonschema_rs.ValidationError) -> SchemaError:
    fault = _fault_of(_causes(error)[0])
    return SchemaError(written_path(fault.path), fault.reason)


def _fault_of(error: jsonschema_rs.ValidationError) -> Fault:
    reason = error.message
    if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Enum):  # whose message names only three values
        reason = f"{encoded_exactly(error.instance)} is not one of {encoded_exactly(error.kind.options)}"
    return Fault(tuple(error.instance_path), shortened(reason), error.kind.name)


def _causes(error: jsonschema_rs.ValidationError) -> list[jsonschema_rs.ValidationError]:
    """Return the error or, where no alternative fits, the errors of the one that came closest."""
    if not isinstance(error.kind, _NO_ALTERNATIVE):
        return [error]

    def distance(errors: list[jsonschema_rs.ValidationError]) -> tuple[bool, int, int, int]:
        here = [each.kind.name for each in errors if each.instance_path == error.instance_path]
        tags = sum(each.kind.name == "const" for each in errors)
        return "type" in here, tags, len(here), len(errors)

    ranked = sorted(filter(None, error.kind.context), key=distance)
    is_tie = len(ranked) > 1 and distance(ranked[0]) == distance(ranked[1])
    has_parts = bool(ranked) and any(each.instance_path != error.instance_path for each in ranked[0])
    if not ranked or (is_tie and not has_parts):
        return [error]
    return [cause for each in ranked[0] for cause in _causes(each)]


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
