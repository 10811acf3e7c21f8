"""What the benchmark asks: entries, each of which holds a conversation and says whether it ended right."""

from collections.abc import Callable
from dataclasses import dataclass

Ask = Callable[..., dict]
"""Takes the fields of a Chat Completions request, and returns the assistant's message."""


@dataclass(frozen=True)
class Entry:
    id: str
    is_held_out: bool
    """Prompts and grammars are tuned on the other entries only."""
    play: Callable[[Ask], bool]
