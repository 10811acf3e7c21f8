"""The fields of a chat request that a server may refuse in one form, and take in another."""

import re
from collections.abc import Iterable

from proxy.backends.quirks import Quirks
from proxy.core.turn import Json

# The gateway checks the answer itself, so no guarantee depends on these fields.
_ON_ANY_SERVER = {
    "tool_choice": r"tool.choice",
    "response_format": r"response_format|json_object",
    "reasoning_effort": r"(?i)reasoning.effort",
}
_ANY_OBJECT = {"type": "json_schema", "json_schema": {"name": "answer", "schema": {"type": "object"}}}


def optional_part(body: Json, quirks: Quirks) -> Json:
    """Return the fields of a body that it can do without."""
    return {name: body[name] for name in _optional(quirks) if name in body}


def blamed_fields(refusal: str, sent: Json, quirks: Quirks) -> tuple[str, ...]:
    """Return the fields that a refusal speaks of, and that have a plainer form than the one that was `sent`."""
    named = (name for name, words in _optional(quirks).items() if re.search(words, refusal))
    return tuple(name for name in named if plainer(sent, [name], quirks) != sent)


def plainer(body: Json, refused: Iterable[str], quirks: Quirks) -> Json:
    """Return the body with each field one step plainer for each time that it was refused. The last step drops it."""
    body = dict(body)
    for name in refused:
        value = body.pop(name, None)
        if name == "tool_choice" and isinstance(value, dict):
            body[name] = "required"  # no other tool is offered
        elif value == {"type": "json_object"}:
            body[name] = _ANY_OBJECT
        elif name in quirks.plainest_fields:
            body[name] = quirks.plainest_fields[name]
    return body


def _optional(quirks: Quirks) -> dict[str, str]:
    return {**_ON_ANY_SERVER, **quirks.optional_fields}
