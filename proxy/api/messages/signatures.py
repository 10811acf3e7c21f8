"""The signature of a thinking block, which carries the reasoning when the block does not show it."""

import base64
import hashlib
from contextlib import suppress

_CARRIES_TEXT = "truestream:"


def signature_for(reasoning: str, is_shown: bool) -> str:
    """Return a thinking block's signature. Hidden reasoning is only encoded in it, not encrypted.

    Nothing checks the hash of shown reasoning, but pydantic-ai sends unsigned thinking back as a user's message.
    """
    data = reasoning.encode()
    return hashlib.sha256(data).hexdigest() if is_shown else _CARRIES_TEXT + base64.b64encode(data).decode()


def reasoning_in(signature: object) -> str:
    """Return the reasoning that a signature carries, or "" for any other signature, such as Anthropic's."""
    if isinstance(signature, str) and signature.startswith(_CARRIES_TEXT):
        with suppress(ValueError):
            return base64.b64decode(signature.removeprefix(_CARRIES_TEXT)).decode()
    return ""
