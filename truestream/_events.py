"""What the parser finds in a model's text."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Reasoning:
    """The next piece of the model's reasoning."""

    text: str


@dataclass(frozen=True, slots=True)
class Content:
    """The next piece of the answer."""

    text: str


@dataclass(frozen=True, slots=True)
class Call:
    """One whole call to a tool. `arguments` is the text of a JSON object, whichever syntax the model has used."""

    name: str
    arguments: str


Event = Reasoning | Content | Call
