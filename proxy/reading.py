"""Reading what people write (requests, settings, dialect files) with errors that name the field."""

import gc
import re
from collections.abc import Hashable
from typing import Any, NoReturn

import msgspec
import yaml

_PLACE = re.compile(r"(?P<reason>.*?)(?: - at (?:`key` in )?`\$\.?(?P<path>[^`]*)`)?", re.DOTALL)
_MEMBER = re.compile(r"Object (?P<fault>missing required|contains unknown) field `(?P<name>.*)`", re.DOTALL)
_HIGH, _LOW = rb"\\u[dD][89abAB][0-9a-fA-F]{2}", rb"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_LONE_SURROGATE = re.compile(rb"%b(?!%b)|%b(?<!%b%b)" % (_HIGH, _LOW, _LOW, _HIGH, _LOW))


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
    """Raises ValueError, with the line."""
    try:
        return yaml.load(data, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise ValueError(f"{line}{error.problem}") from None
    except yaml.reader.ReaderError as error:
        number = data.count(b"\n", 0, error.position) + 1
        raise ValueError(f"line {number}: not YAML in UTF-8 or UTF-16: {error.reason}") from None
    except RecursionError:
        raise ValueError("line 1: it is nested too deeply") from None


def line_of(path: str, data: bytes) -> int:
    """The line of the field at `path` in well-formed YAML, or of the nearest one around it."""
    node, line = yaml.compose(data, _Loader), 0
    for step in re.findall(r"[^.\[\]]+", path):
        children = {}
        if isinstance(node, yaml.MappingNode):
            children = {str(key.value): (key, value) for key, value in node.value}
        elif isinstance(node, yaml.SequenceNode):
            children = {str(index): (item, item) for index, item in enumerate(node.value)}
        if step not in children:
            break
        place, node = children[step]
        line = place.start_mark.line
    return line + 1


def load_own_yaml(data: bytes) -> Any:
    """For files that are known to be sound, ten times as quickly. Every scalar is text."""
    return yaml.load(data, getattr(yaml, "CBaseLoader", yaml.BaseLoader))


def refuse_constant(constant: str) -> NoReturn:
    """For the `parse_constant` of `json.loads`, which would take `NaN` and `Infinity`."""
    raise ValueError(f"{constant} is no number")


def without_lone_surrogates(document: bytes) -> bytes:
    """Return JSON text with the escape of U+FFFD in place of each escape of an unpaired surrogate."""
    mended = bytearray(document)
    # Once the escaped backslashes are masked, each backslash that is left begins an escape.
    for lone in _LONE_SURROGATE.finditer(document.replace(b"\\\\", b"__")):
        mended[lone.start() : lone.end()] = rb"\ufffd"
    return bytes(mended)


def is_deeper_than(levels: int, value: Any) -> bool:
    """Whether a JSON value has more levels of objects and arrays. It does not recurse."""
    level = [value]
    for _ in range(levels):
        if not (level := gc.get_referents(*level)):  # the members of all its objects and arrays, found in C
            return False
    return any(isinstance(each, dict | list) for each in level)
