"""What a worker finds out about a schema, and about a text under it. All of it is plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from proxy.core.repairs import Repair
from proxy.core.turn import JsonPath
from proxy.parse.dialects.blocks import Calls
from proxy.parse.shapes import types_of
from proxy.parse.shapes.places import Places
from proxy.schema.values.paths import written_path

Holes = Mapping[JsonPath, Sequence[Any] | None]
"""The paths of the values that a question asks for. Each has those to choose from, if any, or None if it is a gap."""


class SchemaError(Exception):
    """A schema cannot be used. `path` leads from its root, as in `.properties.a.type`."""

    def __init__(self, path: str, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason


@dataclass(frozen=True, slots=True)
class SchemaSource:
    """A schema's JSON text with the options for compiling it, which together are its key in the cache."""

    text: bytes
    is_arguments: bool
    strict: bool = False
    """For an answer, that its grammar allows no unstated keys. For arguments, that a fault in them is an error."""
    syntax: Calls | None = None
    """The syntax in which the arguments are written, if that is not JSON."""
    forces_limits: bool = False
    """Whether the grammar holds the limits too, and not only the keys and the types."""


@dataclass(frozen=True, slots=True)
class CompiledSchema:
    """A compiled schema: its grammar rules, its outline for the prompt, and what validation needs."""

    schema: bytes
    draft: str
    types: frozenset[str]
    """The JSON types that the outermost value may have."""
    expression: str
    rules: str
    shared: tuple[str, ...]
    """Further rules, which other schemas in the same syntax have too."""
    steering: bytes | None
    """The schema to give to a backend that makes a grammar of its own, or None if that is the client's."""
    places: Places
    """Those of an answer. Few calls go live and need theirs, so `jobs.places_in` makes them then."""
    outline: str
    """An answer's schema in words."""

    def resembles(self, text: str) -> bool:
        """Tell by its type and its keys alone whether `text` is JSON that was written for this schema."""
        try:
            value = msgspec.json.decode(text)
        except (ValueError, RecursionError):
            return False
        keys = self.places.root.members.keys()
        has_other_keys = isinstance(value, dict) and bool(keys) and not keys >= value.keys()
        return not (has_other_keys or self.types.isdisjoint(types_of(value)))


@dataclass(frozen=True, slots=True)
class Fault:
    """One way in which a text breaks its schema."""

    path: JsonPath
    reason: str
    keyword: str = ""
    is_of_value: bool = False
    """Whether one `value` breaks a limit. If not, the text is no JSON, or its structure is wrong."""
    value: Any = None
    spellings: Sequence[Any] = ()
    """The spellings of the value that would fit."""
    is_label: bool = False
    """Whether the schema lists all the values that would fit."""
    is_stated: bool = False
    """Whether the value is known not to be the model's own choice, so that no other value may take its place."""

    def __str__(self) -> str:
        return f"${written_path(self.path)}: {self.reason}"


@dataclass(frozen=True, slots=True)
class Review:
    """A text, the repairs that have made it, and the faults that it still has."""

    text: str
    faults: Sequence[Fault] = ()
    repairs: frozenset[Repair] = frozenset()
