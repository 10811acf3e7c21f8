"""Dialects: how each model family marks reasoning, content and tool calls. One YAML file a family."""

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from proxy.core.errors import SetupError
from proxy.core.reading import explain
from proxy.core.yaml_files import line_of, load_own_yaml, load_yaml
from proxy.parse.dialects.blocks import Calls
from proxy.parse.dialects.description import Dialect, Start
from proxy.parse.dialects.markup import Marker, Pattern

__all__ = ["Calls", "Dialect", "Start", "catalog", "detect", "is_shipped", "load", "shipped"]


def load(name: str, source: bytes) -> Dialect:
    """Return the dialect that a YAML document describes, or raise a `SetupError` that says where it is wrong."""
    return _load(name, source, f"dialect {name}")


@cache
def shipped() -> dict[str, Dialect]:
    """Return the dialects that come with the package, by name."""
    paths = sorted((path for path in files(__name__).iterdir() if path.name.endswith(".yaml")), key=str)
    documents = {path.name.removesuffix(".yaml"): load_own_yaml(path.read_bytes()) for path in paths}
    written_out = {name: each["calls"] for name, each in documents.items() if isinstance(each.get("calls"), dict)}
    syntaxes = msgspec.convert(written_out, dict[str, Calls], strict=False, dec_hook=_markup)
    return {name: _dialect(name, document, syntaxes) for name, document in documents.items()}


def is_shipped(dialect: Dialect) -> bool:
    """Return whether a dialect comes with the package, and is not an operator's own of the same name."""
    return dialect is shipped().get(dialect.name)


def catalog(folder: Path | None) -> dict[str, Dialect]:
    """Return the shipped dialects, with an operator's own from `folder` added or in their place.

    Raises `SetupError` if a file cannot be read or is invalid.
    """
    own: dict[str, Dialect] = {}
    try:
        for path in sorted(folder.iterdir()) if folder else ():
            if path.suffix in (".yaml", ".yml"):
                if path.stem in own:
                    raise SetupError(f"{path}: {path.stem}.yaml is the same dialect")
                own[path.stem] = _load(path.stem, path.read_bytes(), str(path))
    except OSError as error:
        raise SetupError(f"{error.filename}: {error.strerror}") from None
    return shipped() | own


def detect(template: str, among: Mapping[str, Dialect] | None = None) -> Dialect:
    """Return the dialect of a chat template, which is `plain` if no other matches.

    In a tie an operator's own wins, and then the shipped one that asks most of the template.
    """

    def precedence(dialect: Dialect) -> tuple[int, bool, int]:
        is_own = not is_shipped(dialect)
        return dialect.detect.rank, is_own, 0 if is_own else len(dialect.detect.all)

    matching = (dialect for dialect in (among or shipped()).values() if dialect.detect.matches(template))
    return max(matching, key=precedence, default=shipped()["plain"])


@lru_cache(maxsize=256)  # dialects are compared by identity, and a reload must see that a file is unchanged
def _load(name: str, source: bytes, place: str) -> Dialect:
    syntaxes = {name: dialect.calls for name, dialect in shipped().items() if dialect.calls}
    try:
        return _dialect(name, msgspec.convert(load_yaml(source), dict[str, Any]), syntaxes)
    except msgspec.ValidationError as error:
        path, reason = explain(error)
        line = line_of(re.findall(r"[^.\[\]]+", path), source)
        raise SetupError(": ".join(filter(None, (place, f"line {line}", path, reason)))) from None
    except ValueError as error:
        raise SetupError(f"{place}: {error}") from None


def _dialect(name: str, document: dict[str, Any], syntaxes: Mapping[str, Calls]) -> Dialect:
    """Build a dialect. In `calls` and `siblings`, the name of a shipped dialect stands for its call syntax."""

    def resolved(value: Any, path: str) -> Any:
        if isinstance(value, str) and value not in syntaxes:
            raise msgspec.ValidationError(f"No shipped dialect with calls is named {value} - at `$.{path}`")
        return syntaxes[value] if isinstance(value, str) else value

    fields = document | {"name": name, "calls": resolved(document.get("calls"), "calls")}
    siblings = document.get("siblings")
    if isinstance(siblings, list):
        fields["siblings"] = [resolved(each, f"siblings[{index}]") for index, each in enumerate(siblings)]
    return msgspec.convert(fields, Dialect, strict=False, dec_hook=_markup)


def _markup(kind: type, value: Any) -> Marker | Pattern:
    texts = value if isinstance(value, list) and kind is Marker else [value]
    if not all(isinstance(text, str) for text in texts):
        raise TypeError("Expected text, or a list of texts" if kind is Marker else "Expected text")
    return Marker(*texts or [""]) if kind is Marker else Pattern(value)
