"""The two notations of a dialect file. Both are written exactly as the chat template writes the text."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

_FIELD = re.compile(r"\{(\w+)\}")
_WORD_END = re.compile(r"\s+|(?<=>)(?!>)|(?<=[\]`])(?=<[\w/|｜]|\[)")
_TOKEN = re.compile(r"<[^<>\s{}]+>|\[/?[A-Z_]+\]")


class Marker:
    """Fixed text that opens or closes a stretch of free text, in one spelling or several.

    The white space written around it is what the syntax owns: that much is removed where it is present,
    and any more is the model's text.
    """

    def __init__(self, text: str, *others: str) -> None:
        self.text = text
        self.words = tuple(spelling.strip() for spelling in (text, *others))
        if not all(self.words):
            raise ValueError("a marker cannot be blank")
        self.lead, _, self.trail = text.partition(self.words[0])

    @classmethod
    def after_newline(cls, words: Sequence[str], lead: str = "") -> "Marker":
        """Return a marker that counts only where it begins a line."""
        marker = cls(*words)
        marker.words = tuple(f"\n{word}" for word in words)
        marker.lead = lead.removesuffix("\n")
        return marker


@dataclass(frozen=True, slots=True)
class Field:
    """A placeholder in a pattern, such as `{name}`."""

    name: str


class Pattern:
    """Markup: fixed words with `{fields}` between them. `{name}` is a tool's name, `{key}` an argument's.

    A word ends at white space, after a run of `>`, and where a tag follows a bracket or a code fence.
    Between words, any white space or none is accepted.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        parts: list[str | Field] = []
        for index, piece in enumerate(_FIELD.split(text)):
            parts += [Field(piece)] if index % 2 else filter(None, _WORD_END.split(piece))
        self.parts = tuple(parts)
        self.words = tuple(part for part in parts if isinstance(part, str))
        self.fields = tuple(part.name for part in parts if isinstance(part, Field))
        self.head = self.words[: parts.index(Field(self.fields[0]))] if self.fields else self.words
        """The words before the first field."""
        self.before_fields = _FIELD.split(text)[0]
        self.lead = text[: len(text) - len(text.lstrip())]
        self.trail = text[len(text.rstrip()) :]
        for part, following in zip(parts, (*parts[1:], None), strict=False):
            if isinstance(part, Field) and part.name != "name" and not isinstance(following, str):
                raise ValueError(f"{{{part.name}}} needs fixed text after it")

    def __bool__(self) -> bool:
        return bool(self.parts)

    @cached_property
    def tags(self) -> tuple[str, ...]:
        """The words, with those that only make a tag together as one."""
        tags: list[str] = []
        for word in self.words:
            if tags and tags[-1].count("<") > tags[-1].count(">"):
                tags[-1] += f" {word}"
            elif tags and tags[-1].endswith(">") and not word.startswith("<"):
                tags[-1] += word
            else:
                tags.append(word)
        return tuple(tags)


def fill(text: str, **values: str) -> str:
    """Return `text` with `values` in place of its fields. A field that has no value is left out."""
    return _FIELD.sub(lambda field: values.get(field[1], ""), text)


def is_markup(word: str) -> bool:
    """Return whether `word` is a tag or the like, as against `Action:`, `>>>` or a bracket, which prose has too."""
    return len(word) > 3 and word[0] in "<[]"


def is_control_token(word: str) -> bool:
    """Return whether `word` is spelt as only control tokens are, with bars or in a namespace of brackets."""
    return is_markup(word) and any(mark in word for mark in ("|", "｜", "]<"))


def tokens_in(text: str) -> list[str]:
    """Return the parts of `text` that a vocabulary may hold as control tokens."""
    return _TOKEN.findall(text)


def squeezed(text: str) -> str:
    """Return `text` without its white space, for comparing."""
    return "".join(text.split())
