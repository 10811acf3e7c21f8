"""Text in a field that clients send back untouched, such as a signature. It is encoded, and no secret."""

import base64
import re
from contextlib import suppress

_PREFIX = "truestream:"
_CIPHERTEXT = re.compile(r"gAAAAA[\w=-]*|[\w+/=-]{100,}", re.ASCII)  # OpenAI's are Fernet tokens


def encode_text(text: str) -> str:
    """Return text in the form that the gateway gives to such a field."""
    return _PREFIX + base64.b64encode(text.encode()).decode()


def decode_text(encrypted: str) -> str | None:
    """Return the text that `encode_text` was given, or None if this is not of its making."""
    if encrypted.startswith(_PREFIX):
        with suppress(ValueError):
            return base64.b64decode(encrypted.removeprefix(_PREFIX)).decode()
    return None


def readable_text(encrypted: str) -> str:
    """Return what the model is shown: the text, or a note if it is really encrypted.

    Codex puts into this field whatever the model wrote, which from a local model is plain text.
    """
    text = decode_text(encrypted)
    if text is not None:
        return text
    return "[Another service encrypted this, so it cannot be read.]" if _CIPHERTEXT.fullmatch(encrypted) else encrypted
