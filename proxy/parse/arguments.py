"""Slips that show only in a call's arguments as a whole. The values that are kept stay as the model wrote them."""

import json
import re
from collections.abc import Collection

from proxy.core.turn import Json
from proxy.parse.json_text import decode, encode, with_surrogates_escaped
from proxy.parse.parameters import Parameters, Path
from proxy.parse.reader import Malformed

_WRAPPERS = ("arguments", "parameters", "args", "params", "input", "kwargs")
_FIRST_KEY = re.compile(rb'\{\s*"(\w+)"')
_PUNCTUATION = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder(parse_int=float)


class Signature:
    """The arguments that a tool declares."""

    def __init__(self, name: str, schema: Json) -> None:
        self.parameters = Parameters(schema)
        self.required = self.parameters.required()
        self.keys = self.parameters.keys_at(()) | self.required
        self._name = name
        self._takes_any_key = schema.get("additionalProperties", "properties" not in schema) is True

    def declares(self, key: str) -> bool:
        """Return whether the schema says anything of an argument."""
        return key in self.keys or bool(self.parameters.types_at([key]))

    def takes(self, keys: Collection[str]) -> bool:
        """Return whether arguments with these keys have all that is required, and nothing that is not declared."""
        return self.required.issubset(keys) and all(map(self.declares, keys))

    def may_be_wrapped(self, beginning: bytes) -> bool:
        """Return whether arguments that begin so may turn out to be a wrapper."""
        key = _FIRST_KEY.match(beginning)
        return key is not None and self._is_wrapper(key[1].decode())

    def unwrapped(self, text: str) -> str | None:
        """Return the arguments inside a wrapper that the tool does not declare, if they are just what it takes."""
        if not any(f'"{key}"' in text for key in _WRAPPERS):
            return None
        members = _members(text)
        if not self.declares("name"):
            members = [member for member in members if member != ("name", encode(self._name))]
        if len(members) != 1 or not self._is_wrapper(members[0][0]):
            return None
        inner = members[0][1]
        try:
            inner = with_surrogates_escaped(decode(inner).strip()) if inner.startswith('"') else inner
            given = decode(inner)
        except Malformed:
            return None
        return inner if isinstance(given, dict) and self.takes(given) else None

    def _is_wrapper(self, key: str) -> bool:
        return key in _WRAPPERS and not self.declares(key) and bool(self.required or not self._takes_any_key)

    def gathered(self, path: Path, text: str) -> str:
        """Return the object at `path` with one member for each key that it repeats, where that loses nothing.

        The same value counts once, and several make a list, unless the schema wants no list there.
        """
        values: dict[str, list[str]] = {}
        for key, value in _members(text):
            values.setdefault(key, []).append(value)
        for key, given in values.items():
            types = self.parameters.types_at([*path, key]) if given[1:] else None
            is_whole = types and ("array" not in types or given[0].startswith("["))
            if is_whole and len(set(given)) == 1:
                del given[1:]
            elif given[1:] and (not types or "array" in types):
                items = (value[1:-1].strip() if types and value.startswith("[") else value for value in given)
                given[:] = [f"[{', '.join(filter(None, items))}]"]
        return "{" + ", ".join(f"{encode(key)}: {value}" for key, given in values.items() for value in given) + "}"


def _members(text: str) -> list[tuple[str, str]]:
    """Return each key of a valid JSON object, with the text of its value."""
    pieces, end = [], 1
    while (gap := _PUNCTUATION.match(text, end)) and text[gap.end()] != "}":
        try:
            end = _DECODER.raw_decode(text, gap.end())[1]
        except RecursionError:
            raise Malformed from None
        pieces.append(text[gap.end() : end])
    return list(zip(map(decode, pieces[::2]), pieces[1::2], strict=True))
