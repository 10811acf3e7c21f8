"""Reading what people write (requests, settings, dialect files) with errors that name the field."""

import re
from collections.abc import Hashable
from typing import Any

import msgspec
import yaml

_PLACE = re.compile(r"(?P<reason>.*?)(?: - at (?:`key` in )?`\$\.?(?P<path>[^`]*)`)?", re.DOTALL)
_MEMBER = re.compile(r"Object (?P<fault>missing required|contains unknown) field `(?P<name>.*)`", re.DOTALL)


def explain(error: msgspec.ValidationError) -> tuple[str, str]:
    """The path of the offending field, such as `messages[0].role`, and what is wrong with it."""
    place = _PLACE.fullmatch(str(error))
    assert place, "the pattern matches any text"
    path, reason = place["path"] or "", place["reason"]
    if member := _MEMBER.fullmatch(reason):
        path = f"{path}.{member['name']}".removeprefix(".")
        reason = "Required, but missing" if member["fault"] == "missing required" else "Unknown key"
    return path, reason


class _Loader(yaml.SafeLoader):
    """Leaves scalars as they were typed, for the field's own type to convert, and refuses a repeated key.

    YAML's guesses would turn `[--flash-attn, off]` into a boolean and `010` into 8.
    """

    yaml_implicit_resolvers = {
        first: [resolver for resolver in resolvers if resolver[0].endswith(":null")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def load_yaml(data: bytes) -> Any:
    """Raises ValueError, with the line where there is one."""
    try:
        return yaml.load(data, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ValueError(f"{line}{error.problem}") from None
    except yaml.YAMLError as error:
        raise ValueError(f"not YAML in UTF-8 or UTF-16: {error}") from None
