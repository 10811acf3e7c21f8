"""Reading the YAML of settings and dialect files, with errors that name the line."""

import re
from collections.abc import Hashable, Iterable
from typing import Any

import yaml

# A key that begins with * or ! is taken for an alias or a tag, which PyYAML's message would quote.
_QUOTED_VALUE = re.compile(r"(alias|tag|tag handle) ['\"].*")
_USE_QUOTES = r"\1: put quotes around a value that begins with * or !"


class _Loader(yaml.SafeLoader):
    """A loader that leaves scalars as typed, for the field's own type to convert, and refuses a repeated key.

    YAML's guesses would turn `[--flash-attn, off]` into a boolean and `010` into 8.
    """

    yaml_implicit_resolvers = {
        first: [resolver for resolver in resolvers if resolver[0].endswith(":null")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (AttributeError, LookupError, ValueError):  # as from `!!bool maybe`
            raise yaml.MarkedYAMLError(problem=f"this is no {node.tag}", problem_mark=node.start_mark) from None


def load_yaml(data: bytes) -> Any:
    """Parse YAML, leaving every scalar but null as text. Raises `ValueError`, which names the line."""
    try:
        return yaml.load(data, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ValueError(line + _QUOTED_VALUE.sub(_USE_QUOTES, str(error.problem))) from None
    except yaml.reader.ReaderError as error:
        number = data.count(b"\n", 0, error.position) + 1
        raise ValueError(f"line {number}: not YAML in UTF-8 or UTF-16: {error.reason}") from None
    except RecursionError:
        raise ValueError("line 1: it is nested too deeply") from None


def line_of(steps: Iterable[str], data: bytes) -> int:
    """Return the line of the field that `steps` lead to in well-formed YAML, or of the nearest one around it."""
    name, _ = _field_at(steps, data)
    return name.start_mark.line + 1 if name else 1


def is_spelt_null(steps: Iterable[str], data: bytes) -> bool:
    """Tell whether the field that `steps` lead to is null in so many words, and not because nothing is written."""
    _, value = _field_at(steps, data)
    return value is not None and value.tag.endswith(":null") and value.value != ""


def _field_at(steps: Iterable[str], data: bytes) -> tuple[yaml.Node | None, yaml.Node | None]:
    name, node = None, yaml.compose(data, _Loader)
    for step in steps:
        children = {}
        if isinstance(node, yaml.MappingNode):
            children = {str(key.value): (key, value) for key, value in node.value}
        elif isinstance(node, yaml.SequenceNode):
            children = {str(index): (item, item) for index, item in enumerate(node.value)}
        if step not in children:
            break
        name, node = children[step]
    return name, node


def load_own_yaml(data: bytes) -> Any:
    """Parse YAML that is known to be sound, ten times as quickly as `load_yaml`. Every scalar is text."""
    return yaml.load(data, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
