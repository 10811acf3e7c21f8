"""Validation against the client's own schema. It has the last word, since a backend may ignore a grammar."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import jsonschema
import referencing
import regex
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator

from proxy.reading import refuse_constant
from proxy.schema.formats import FORMATS

DRAFTS: dict[str, type[Validator]] = {
    "2020-12": jsonschema.Draft202012Validator,
    "2019-09": jsonschema.Draft201909Validator,
    "7": jsonschema.Draft7Validator,
    "6": jsonschema.Draft6Validator,
    "4": jsonschema.Draft4Validator,
}
_LONGEST_REASON = 300


def fault_in(text: str, schema: Any, draft: str) -> str | None:
    """Where and why `text` is not valid. This can take any length of time: see `bounded`."""
    try:
        instance = json.loads(text, parse_constant=refuse_constant)
    except (ValueError, RecursionError) as error:
        return f"$: not JSON ({error})"
    # An empty registry, since the default one downloads what a $ref names.
    validator = _validator_class(draft)(schema, registry=referencing.Registry(), format_checker=_format_checker())
    try:
        found = best_match(validator.iter_errors(instance))
    except Exception as error:  # jsonschema passes on whatever a keyword raises
        return f"$: it cannot be checked against the schema ({type(error).__name__})"
    return f"{found.json_path}: {shortened(found.message)}" if found else None


def shortened(reason: str) -> str:
    """jsonschema quotes the whole value first, and gives the reason last."""
    half = _LONGEST_REASON // 2
    return reason if len(reason) <= _LONGEST_REASON else f"{reason[:half]} … {reason[-half:]}"


@lru_cache(maxsize=512)
def compile_pattern(pattern: str) -> Any:
    """Raises ValueError. Schemas are written for JavaScript, whose \\p{L} and (?<name>) the standard library lacks."""
    with suppress(re.error, OverflowError):
        return re.compile(pattern)
    try:
        return regex.compile(pattern)
    except (regex.error, OverflowError) as error:
        raise ValueError(f"not a regular expression: {error}") from None


@cache
def _validator_class(draft: str) -> Any:
    # A schema that reads as draft 4 often has later keywords too, and its author means them.
    later = {name: DRAFTS["7"].VALIDATORS[name] for name in ("const", "contains", "propertyNames", "if")}
    return jsonschema.validators.extend(DRAFTS[draft], (later if draft == "4" else {}) | {"pattern": _pattern})  # type: ignore[no-untyped-call]


def _pattern(_: Validator, pattern: str, instance: Any, __: Any) -> Iterator[jsonschema.ValidationError]:
    if isinstance(instance, str) and not compile_pattern(pattern).search(instance):
        yield jsonschema.ValidationError(f"{instance!r} does not match {pattern!r}")


@cache
def _format_checker() -> jsonschema.FormatChecker:
    checker = jsonschema.FormatChecker(["ipv6"])
    for name, pattern in FORMATS.items():

        def conforms(instance: object, pattern: str = pattern) -> bool:
            return not isinstance(instance, str) or bool(re.fullmatch(pattern, instance, re.ASCII))

        checker.checks(name)(conforms)
    return checker
