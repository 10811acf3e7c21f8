"""Dialects: how each model family marks reasoning, content and tool calls. One YAML file a family."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import msgspec

from proxy.dialects.description import Dialect, Start
from proxy.dialects.markup import Marker, Pattern
from proxy.errors import SetupError
from proxy.reading import explain, load_yaml

__all__ = ["Dialect", "Start", "catalog", "detect", "load", "shipped"]


def load(name: str, source: bytes) -> Dialect:
    try:
        fields = msgspec.convert(load_yaml(source), dict[str, Any])
        return msgspec.convert(fields | {"name": name}, Dialect, strict=False, dec_hook=_markup)
    except msgspec.ValidationError as error:
        raise SetupError(": ".join(filter(None, (f"dialect {name}", *explain(error))))) from None
    except ValueError as error:
        raise SetupError(f"dialect {name}: {error}") from None


@cache
def shipped() -> dict[str, Dialect]:
    paths = sorted(files(__name__).iterdir(), key=lambda path: path.name)
    sources = {path.name.removesuffix(".yaml"): path.read_bytes() for path in paths if path.name.endswith(".yaml")}
    return {name: load(name, source) for name, source in sources.items()}


def catalog(folder: Path | None) -> dict[str, Dialect]:
    """The shipped dialects, with an operator's own added or in their place."""
    paths = sorted(folder.glob("*.yaml")) if folder else []
    return shipped() | {path.stem: load(path.stem, path.read_bytes()) for path in paths}


def detect(template: str, among: Mapping[str, Dialect] | None = None) -> Dialect:
    """The dialect of a chat template. `plain` matches every one."""
    matching = (dialect for dialect in (among or shipped()).values() if dialect.detect.matches(template))
    return max(matching, key=lambda dialect: dialect.detect.rank)


def _markup(kind: type, value: Any) -> Marker | Pattern:
    if kind is Pattern:
        return Pattern(msgspec.convert(value, str))
    return Marker(*msgspec.convert(value if isinstance(value, list) else [value], list[str]))
