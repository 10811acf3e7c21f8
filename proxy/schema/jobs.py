"""What the gateway asks of a worker about schemas, and what it gets back.

The jobs import their libraries only when they run, which saves the gateway's own process their memory.
"""

from dataclasses import dataclass

import msgspec

from proxy.dialects.blocks import Calls
from proxy.offload import workers
from proxy.shapes import types_of

workers.preload("proxy.schema.compiler")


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
    """Whether the schema is held to in full. If not, the grammar of arguments holds only their syntax, and that of an
    answer allows unstated keys.
    """
    syntax: Calls | None = None
    """The syntax in which the arguments are written, if that is not JSON."""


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
    outline: str
    """An answer's schema in words."""
    keys: frozenset[str]
    """The keys that the schema lists for the outermost object."""

    def resembles(self, text: str) -> bool:
        """Tell by its type and its keys alone whether `text` is JSON that was written for this schema."""
        try:
            value = msgspec.json.decode(text)
        except (ValueError, RecursionError):
            return False
        has_other_keys = isinstance(value, dict) and bool(self.keys) and not self.keys.issuperset(value)
        return not (has_other_keys or self.types.isdisjoint(types_of(value)))


def compile_all(sources: list[SchemaSource]) -> list[CompiledSchema | SchemaError]:
    """Return each schema compiled, or its error. This is to be run in a worker."""
    from proxy.schema.compiler import compile_schema

    return list(map(compile_schema, sources))


def validate(text: str, schema: bytes, draft: str) -> str | None:
    """Return where and why `text` breaks the schema, or None if it is valid. This is to be run in a worker."""
    from proxy.schema.validation import fault_in

    return fault_in(text, schema, draft)
