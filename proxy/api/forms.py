"""The model's name in a multipart form, as requests for a transcription or for editing an image have it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from aiohttp.helpers import parse_mimetype

_MODEL_PART = rb'--%b\r\n(?:[^\r\n]{1,256}\r\n){0,4}?Content-Disposition: *form-data; *name="?model"?\r\n'
_ITS_VALUE = rb"(?:[^\r\n]{1,256}\r\n){0,4}\r\n([^\r\n]{0,1024})\r\n--"


class ModelPart(NamedTuple):
    """The name, with the place in the `body` at which it stands."""

    body: bytes
    start: int
    end: int

    @property
    def name(self) -> str:
        return self.body[self.start : self.end].decode(errors="replace")

    def renamed(self, name: str) -> bytes:
        """Return the body with another name, and with every other byte as it was."""
        return self.body if name == self.name else self.body[: self.start] + name.encode() + self.body[self.end :]


def model_in_form(body: bytes, headers: Mapping[str, str]) -> ModelPart | None:
    """Return the part `model` of a body, if that is a form and has one."""
    boundary = parse_mimetype(headers.get("Content-Type", "")).parameters.get("boundary")
    if not boundary:
        return None
    pattern = _MODEL_PART % re.escape(boundary.encode(errors="replace")) + _ITS_VALUE
    found = re.search(pattern, body, re.IGNORECASE)
    return ModelPart(body, *found.span(1)) if found else None
