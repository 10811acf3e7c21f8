"""The two notations of a dialect file. Both are written exactly as the chat template writes the text."""

import re
from dataclasses import dataclass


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


@dataclass(frozen=True, slots=True)
class Field:
    name: str


class Pattern:
    """Markup: fixed words with `{fields}` between them. `{name}` is a tool's name, `{key}` an argument's.

    A word ends at white space or after `>`. Between words, any white space or none is accepted.
    """

    _PART = re.compile(r"\{(\w+)\}|((?:(?!\{\w+\})[^\s>])*>|(?:(?!\{\w+\})[^\s>])+)")

    def __init__(self, text: str) -> None:
        self.text = text
        self.parts: tuple[str | Field, ...] = tuple(word or Field(name) for name, word in self._PART.findall(text))
        self.words = tuple(part for part in self.parts if isinstance(part, str))
        self.fields = tuple(part.name for part in self.parts if isinstance(part, Field))
        self.lead = text[: len(text) - len(text.lstrip())]
        self.trail = text[len(text.rstrip()) :]
        for part, following in zip(self.parts, (*self.parts[1:], None), strict=False):
            if isinstance(part, Field) and part.name != "name" and not isinstance(following, str):
                raise ValueError(f"{{{part.name}}} needs fixed text after it")

    def __bool__(self) -> bool:
        return bool(self.parts)


def fill(text: str, **values: str) -> str:
    """`text` with values in place of its fields."""
    return re.sub(r"\{(\w+)\}", lambda field: values.get(field[1], ""), text)
