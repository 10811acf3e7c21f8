"""A schema in words, for the prompt: a list of its keys, each with its type, its limits and its description.

Small models copy whatever looks like JSON, so that a schema shown as it is comes back as `{"type": "object", …` or
with its `title` for a value. docs/figures.md compares the forms.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from proxy.parse.json_text import encode
from proxy.parse.shapes import TYPES, Schemas, Shape, types_of
from proxy.schema.document import Document
from proxy.schema.formats import FORMATS

# The keywords that the outline says in its own way, or that tell a model nothing. Any other is quoted.
_UNQUOTED = frozenset(
    {"type", "enum", "const", "properties", "required", "additionalProperties", "items", "description", "title"}
    | {"allOf", "anyOf", "oneOf", "definitions", "discriminator", "id"}
)
_USE_NULL, _LEAVE_OUT = "Use null for what is not known.", "Leave out what is not known."
_SAFE_INTEGER = 2**53 - 1  # Zod bounds every integer by it


class _NoOutline(Exception):
    """The schema is clearer as it is."""


class _Words(NamedTuple):
    kind: str
    description: str
    lines: list[str]


def outline(document: Document, says_null: bool = True) -> str:
    """Return the words that go after "Answer with". Unless it `says_null`, no key seems optional or nullable."""
    as_json = encode(document.root)
    outliner = _Outliner(document, says_null, room=4 * len(as_json) + 1000)
    try:
        kind, description, lines = outliner.value([document.root], "the answer")
    except (
        _NoOutline,
        RecursionError,
        AttributeError,
        TypeError,
        ValueError,
    ):  # a reference can lead to unchecked places
        return f"JSON that follows this JSON Schema:\n{as_json}"
    heading = f"a JSON {kind}" if kind.startswith(TYPES) else f"JSON: {kind}"
    heading += f"{',' * (', ' in kind)} with these keys:" if lines else "."
    return "\n".join(filter(None, (heading, *lines, description, outliner.advice)))


class _Outliner:
    """The writer of one outline. A definition is written out wherever it is used, so `room` bounds the characters."""

    def __init__(self, document: Document, says_null: bool, room: int) -> None:
        self.advice = ""
        """The sentence on what to do about a value that is not known. Without it, a small model makes one up."""
        self._shapes = document.shapes
        self._says_null = says_null
        self._room = room
        self._open: dict[tuple[int, ...], str] = {}  # the containers that are being described, with their labels

    def value(self, schemas: Schemas, label: str) -> _Words:
        shapes = self._shapes.of(schemas)
        shapes = [shape for shape in shapes if self._says_null or shape.possible_types() != {"null"}] or shapes
        own = [text for each in schemas if isinstance(each, dict) for text in _descriptions(Shape((each,)), label)]
        described = [_descriptions(shape, label) for shape in shapes]
        shared = [text for texts in described[:1] for text in texts if all(text in others for others in described)]
        common = dict.fromkeys([*own, *shared])
        options = []
        for shape, texts in zip(shapes, described, strict=True):
            kind, of_items, lines = self._shape(shape, label)
            options.append(_Words(kind, " ".join([*(t for t in texts if t not in common), of_items]).strip(), lines))
        if len(options) == 1:
            ((kind, of_items, lines),) = options
            return _Words(kind, " ".join([*common, of_items]).strip(), lines)
        if sum(bool(option.lines) for option in options) > 1:
            lines = [line for option in options for line in _entry("either", option)]
            return _Words(_any_of(option.kind for option in options), " ".join(common), lines)
        kinds = (f"{kind} ({description})" if description else kind for kind, description, _ in options)
        return _Words(_any_of(kinds), " ".join(common), [line for option in options for line in option.lines])

    def _shape(self, shape: Shape, label: str) -> _Words:
        """Put one shape in words. The description that it returns is that of an array's items or a mapping's values."""
        identity = tuple(id(part) for part in shape.parts if {"properties", "items", "additionalProperties"} & {*part})
        if identity in self._open:
            return _Words(f"{_any_of(shape.types())} of the same form as {self._open[identity]}", "", [])
        self._open |= {identity: label} if identity else {}
        values = shape.values()
        if values is not None:
            forms = [_Words(_listing(self._without_null(values, None)), "", [])]
        elif len(types := shape.types()) == len(TYPES):
            forms = [_Words("value of any type", "", [])]
        else:
            names = (name for name in self._without_null(types, "null") if name != "integer" or "number" not in types)
            forms = [self._of_type(shape, name, label) for name in names]
        self._open.pop(identity, None)
        kind = ", ".join([_any_of(form.kind for form in forms), *_quoted(shape)])
        self._spend(kind, label, *_descriptions(shape, label))
        return _Words(kind, " ".join(form.description for form in forms), [line for f in forms for line in f.lines])

    def _of_type(self, shape: Shape, name: str, label: str) -> _Words:
        if name == "array" and any(isinstance(each, dict) and each for each in shape.items()[1]):
            kind, description, lines = self.value(shape.items()[1], label)
            return _Words(f"array of {_plural(kind)}", description, lines)
        if name != "object":
            return _Words(name, "", [])
        lines, required = [], set(shape.required())
        for key, schemas in shape.members().items():
            options = self._shapes.of(schemas)
            if not options:
                continue
            words = self.value(schemas, encode(key))
            if key not in required and self._says_null:
                words, self.advice = words._replace(kind=f"{words.kind}, optional"), self.advice or _LEAVE_OUT
            if self._says_null and any(option.each("type") and "null" in option.possible_types() for option in options):
                self.advice = _USE_NULL
            lines += _entry(encode(key), words)
        others = [each for each in shape.each("additionalProperties") if isinstance(each, dict) and each]
        if not others:
            return _Words(name, "", lines)
        words = self.value(others, label)
        if lines:
            return _Words(name, "", lines + _entry("any other key", words))
        return words._replace(kind=f"object whose values are {_plural(words.kind)}")

    def _without_null(self, options: list[Any], null: Any) -> list[Any]:
        return [each for each in options if self._says_null or each != null] or options

    def _spend(self, *texts: str) -> None:
        self._room -= sum(map(len, texts))
        if self._room < 0:
            raise _NoOutline


def _listing(values: list[Any]) -> str:
    """Return the words for an enum. After "one of", a model itself puts a listed value in the place of a stated one."""
    listed = ", ".join(map(encode, values))
    if len(values) < 2:
        return listed
    return f"{_any_of(types_of(value)[-1] for value in values)}, such as {listed}"


def _entry(label: str, words: _Words) -> list[str]:
    line = f"- {label} ({words.kind})" + (f": {words.description}" if words.description else "")
    return [line, *(f"  {each}" for each in words.lines)]


def _descriptions(shape: Shape, label: str) -> list[str]:
    """Return the descriptions of a shape.

    A title stands in for a description, unless it is only the key again, or the name of a class.
    """
    titles = [title for title in shape.each("title") if " " in title and _letters(title) != _letters(label)]
    return shape.each("description") or titles


def _quoted(shape: Shape) -> Iterator[str]:
    has_format = any(name in FORMATS for name in shape.each("format"))
    for part in shape.parts:
        for keyword, value in part.items():
            is_tuple = keyword == "items" and isinstance(value, list)
            if (keyword in _UNQUOTED and not is_tuple) or keyword.startswith("$"):
                continue
            if value in (None, _SAFE_INTEGER, -_SAFE_INTEGER) or (keyword == "pattern" and has_format):
                continue
            text = value if isinstance(value, str) else encode(value)
            if '"$ref"' in text:
                raise _NoOutline
            # After "pattern:", a small model gives the pattern itself as the value.
            yield f"checked later by the regex pattern {text}" if keyword == "pattern" else f"{keyword}: {text}"


def _any_of(kinds: Iterable[str]) -> str:
    return " or ".join(dict.fromkeys(kinds))


def _plural(kind: str) -> str:
    noun, rest = re.split(r"\b(?=[ ,]|$)", kind, maxsplit=1) if kind.startswith((*TYPES, "value")) else ("", kind)
    return f"{noun}s{rest}" if noun else f"values, each {kind}"


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text)).casefold()
