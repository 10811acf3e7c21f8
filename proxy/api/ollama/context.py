"""The `context` of `/api/generate`, which a client sends back in order to continue a conversation.

Ollama's holds tokens, which only it can read. The gateway's holds the earlier prompts and answers, four characters of
JSON to a number. Clients do not look into either.
"""

import json
import struct
from collections.abc import Sequence
from contextlib import suppress

import msgspec

_OURS = 0x74727565  # no vocabulary has so many tokens


def context_for(texts: Sequence[str]) -> list[int]:
    """Return the context that holds these prompts and answers."""
    data = json.dumps(texts).encode()  # in ASCII, so that no number is negative
    return [_OURS, *(number for (number,) in struct.iter_unpack("<i", data + b" " * (-len(data) % 4)))]


def texts_in(context: Sequence[int]) -> list[str] | None:
    """Return what `context_for` was given, or None if the context is not of its making."""
    if not context:
        return []
    with suppress(ValueError, struct.error):
        if context[0] == _OURS:
            return msgspec.json.decode(struct.pack(f"<{len(context) - 1}i", *context[1:]), type=list[str])
    return None
