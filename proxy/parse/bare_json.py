"""JSON in text that has no markup around it: whether it may be whole yet, and the calls that it spells."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from proxy.core.reading import without_lone_surrogates

NAME_KEYS = ("name", "function")
"""The keys under which a call has its name."""

_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder(strict=False)


def may_be_json(beginning: str) -> bool:
    """Return whether `beginning` is JSON, or more text could make it that."""
    return (fault := _fault_in(beginning)) is None or "truncated" in fault


def is_truncated(text: str) -> bool:
    """Return whether `text` is no JSON yet, and more text could make it that."""
    return "truncated" in (_fault_in(text) or "")


def _fault_in(beginning: str) -> str | None:
    printable = " ".join(beginning.splitlines())  # a raw newline in a string is mended later
    try:
        msgspec.json.decode(without_lone_surrogates((printable.rstrip("-+.eE") or "0").encode()), type=msgspec.Raw)
    except (ValueError, RecursionError) as error:
        return str(error)
    return None


def calls_in(text: str, start: int = 0) -> Iterator[tuple[str, Any, int]]:
    """Yield the name, the arguments and the end of each call with which `text` goes on at `start`, as bare JSON."""
    end = start
    with suppress(ValueError, RecursionError):
        while (gap := _SPACE.match(text, end)) and gap.end() < len(text):
            value, end = _DECODER.raw_decode(text, gap.end())
            calls = value if isinstance(value, list) else [value]
            names = list(map(_name_of, calls))
            if not all(names):
                return
            for name, call in zip(names, calls, strict=True):
                yield name, call.get("arguments", call.get("parameters")), end


def _name_of(call: Any) -> str:
    name = next((call[key] for key in NAME_KEYS if key in call), None) if isinstance(call, dict) else None
    return name if isinstance(name, str) else ""
