"""A piece of a chat route's answer, in the one shape that the relay works with."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct

from proxy.core.events import Usage
from proxy.core.turn import Json
from proxy.parse.json_text import encode

Field = Literal["reasoning", "content"]


class Fragment(Struct, frozen=True, gc=False):
    """A piece of one call."""

    index: int | None
    id: str
    name: str
    arguments: str
    was_object: bool = False

    @classmethod
    def of(cls, index: int, name: str, arguments: Any) -> "Fragment":
        """Return a whole call that was found in the text."""
        return cls(index, f"text{index}", name, encode(arguments))


class Delta(Struct, gc=False):
    """What one event of a stream adds to the answer, or a whole reply."""

    reasoning: str = ""
    content: str = ""
    calls: Sequence[Fragment] = ()
    has_role: bool = False
    finish: str = ""
    usage: Usage | None = None
    """It is None for counts of zero too, which is how LocalAI says that it has none."""
    timings: Json | None = None
    prompt_progress: Json | None = None
    logprobs: Sequence[Json] = ()
    tool_was_run: str = ""
    """The name of a tool that the backend has run itself, through MCP."""
    is_whole: bool = False
    starts_over: bool = False
    """Whether the backend has begun another attempt at the answer with it."""

    @property
    def has_text(self) -> bool:
        return bool(self.reasoning or self.content)

    @property
    def size(self) -> int:
        """The characters that the model wrote for it."""
        size = len(self.reasoning) + len(self.content)
        for fragment in self.calls:
            size += len(fragment.arguments) + 1
        return size

    @classmethod
    def joined(cls, deltas: Sequence["Delta"]) -> "Delta":
        """Return the whole reply that a stream adds up to."""

        def last(name: str) -> Any:
            return next(filter(None, (getattr(delta, name) for delta in reversed(deltas))), None)

        return cls(
            "".join(delta.reasoning for delta in deltas),
            "".join(delta.content for delta in deltas),
            [fragment for delta in deltas for fragment in delta.calls],
            finish=last("finish") or "",
            usage=last("usage"),
            timings=last("timings"),
            logprobs=[token for delta in deltas if delta.content for token in delta.logprobs],
            is_whole=True,
        )
