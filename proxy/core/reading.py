"""Reading what people write (requests, settings, dialect files) with errors that name the field."""

import gc
import re
from typing import Any, NoReturn

import msgspec

DEEPEST_BODY = 256  # levels of JSON

_PLACE = re.compile(r"(?P<reason>.*?)(?: - at (?:`key` in )?`\$\.?(?P<path>[^`]*)`)?", re.DOTALL)
_MEMBER = re.compile(r"Object (?P<fault>missing required|contains unknown) field `(?P<name>.*)`", re.DOTALL)
_HIGH, _LOW = rb"\\u[dD][89abAB][0-9a-fA-F]{2}", rb"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_LONE_SURROGATE = re.compile(rb"%b(?!%b)|%b(?<!%b%b)" % (_HIGH, _LOW, _LOW, _HIGH, _LOW))


def explain(error: msgspec.ValidationError) -> tuple[str, str]:
    """Return the path of the offending field, such as `messages[0].role`, and what is wrong with it."""
    place = _PLACE.fullmatch(str(error))
    assert place, "the pattern matches any text"
    path, reason = place["path"] or "", place["reason"]
    if member := _MEMBER.fullmatch(reason):
        path = f"{path}.{member['name']}".removeprefix(".")
        reason = "Required, but missing" if member["fault"] == "missing required" else "Unknown key"
    return path, reason


def refuse_constant(constant: str) -> NoReturn:
    """Raise `ValueError`, as the `parse_constant` of `json.loads`, which would otherwise take `NaN` and `Infinity`."""
    raise ValueError(f"{constant} is no number")


def without_lone_surrogates(document: bytes) -> bytes:
    """Return JSON text with the escape of U+FFFD in place of each escape of an unpaired surrogate."""
    mended = bytearray(document)
    # Once the escaped backslashes are masked, each backslash that is left begins an escape.
    for lone in _LONE_SURROGATE.finditer(document.replace(b"\\\\", b"__")):
        mended[lone.start() : lone.end()] = rb"\ufffd"
    return bytes(mended)


def is_deeper_than(levels: int, value: Any) -> bool:
    """Return whether a JSON value has more than `levels` levels of objects and arrays. It does not recurse."""
    level = [value]
    for _ in range(levels):
        level = gc.get_referents(*level)
        if not level:  # the members of all its objects and arrays, found in C
            return False
    return any(isinstance(each, dict | list) for each in level)
