"""The text between two tags, as a JSON value of one of the types that it may have."""

from contextlib import suppress

from proxy.parse.json_text import decode, escape
from proxy.parse.literals import as_json
from proxy.parse.parameters import type_of
from proxy.parse.reader import Malformed, Sink

STRING = frozenset({"string"})

_PYTHON_CONSTANTS = {"True": "true", "False": "false", "None": "null"}  # several templates print these
_BEGINNINGS = {"object": ("{",), "array": ("[",), "number": tuple("-0123456789")}
_LONGEST_CONSTANT = len("false")


class ValueWriter:
    """One value being read. It streams from the moment that it can only be a string; any other is converted whole."""

    def __init__(self, sink: Sink, types: frozenset[str]) -> None:
        self._sink = sink
        self._types = types
        self._held: list[str] | None = []
        self._beginning = ""

    def add(self, text: str) -> None:
        """Add a piece of the value's text."""
        if self._held is None:
            self._sink(escape(text))
            return
        self._held.append(text)
        self._beginning = (self._beginning + text)[: _LONGEST_CONSTANT + 1]
        if self._is_string():
            self._sink('"' + escape("".join(self._held)))
            self._held = None

    def end(self) -> None:
        """Pass the rest of the value's JSON to the sink."""
        self._sink('"' if self._held is None else to_json("".join(self._held), self._types))

    def _is_string(self) -> bool:
        types, beginning = self._types, self._beginning
        if types == STRING or "string" not in types:
            return types == STRING
        return len(beginning) > _LONGEST_CONSTANT and not any(
            beginning.startswith(_BEGINNINGS.get(name, ())) for name in types
        )


def to_json(text: str, types: frozenset[str]) -> str:
    """Return `text` as JSON of one of `types`.

    A value that fits none of its types stays as the model wrote it, for the tool to refuse.
    """
    may_be_string = "string" in types
    spelled = text if may_be_string else text.strip()
    spelled = _PYTHON_CONSTANTS.get(spelled, spelled)
    with suppress(Malformed):
        found = type_of(decode(spelled))
        is_other = found != "string" and found in types and spelled == spelled.strip() and f"={text}" not in types
        if is_other or not may_be_string:
            return spelled
    if not may_be_string and spelled.startswith(("{", "[")):
        with suppress(Malformed):
            return as_json(spelled)
    return f'"{escape(text)}"'
