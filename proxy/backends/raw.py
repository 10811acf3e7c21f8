"""The interface of a server that takes a finished prompt, and gives back the model's text as it was written."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, ClassVar, Literal, TypeVar

import msgspec

from proxy.backends.templates import Templates
from proxy.core.turn import Json, Turn
from proxy.prompt.control_text import ControlText, Segment
from proxy.transport.feed import Decoder
from proxy.transport.server import BackendClient, Scope

R = TypeVar("R")

Encoded = Any
"""A prompt in the form that one server takes, which only its own route looks into."""


class NoRawRouteError(Exception):
    """A server's raw route cannot be used for one model. The message says why."""


class Steering(Enum):
    """When a server is given our grammar."""

    ALWAYS = auto()
    WHERE_NEEDED = auto()
    """Only for JSON, a forced call or a further try, since a grammar around free text takes it seconds to compile."""
    AFTER_REASONING = auto()
    """The same, on a server that begins to apply a grammar only when it has seen the reasoning end."""
    NEVER = auto()


class Piece(msgspec.Struct, gc=False):
    """One event of a raw stream: some text, a report, or the end. The counts are of the tokens so far."""

    text: str = ""
    completion: int = 0
    prompt: int = 0
    cached: int = 0
    end: Literal["stop", "length"] | None = None
    logprobs: Sequence[Json] | None = None
    """One entry for each token of the text, in the form of Chat Completions."""
    progress: Json | None = None
    timings: Json | None = None
    """This and `progress` are a server's own reports, which a client that asks for them gets as they are."""
    tokens: Sequence[int] = ()
    """The ids of the text's tokens, where the server names them."""
    was_scored_again: bool = False
    """Whether the `logprobs` have taken a request of their own."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RawRequest:
    """One request for raw text. Of the turn, only the decoding, the options and the log probabilities still matter."""

    turn: Turn
    prompt: Encoded
    grammar: str | None
    """It is in GBNF."""
    markers: Sequence[str]
    """The control tokens that must show in the text."""
    max_tokens: int | None
    may_hang_up: bool
    """Whether the gateway may end the answer itself, and so needs the counts before the last event."""


@dataclass(frozen=True)
class RawRoute(ABC):
    """The way to one model's raw text. Its methods raise GatewayError."""

    path: ClassVar[str]

    templates: Templates
    control_text: ControlText
    scope: Scope
    steering: Steering = field(default=Steering.ALWAYS, kw_only=True)

    def takes(self, turn: Turn) -> bool:
        """Tell whether it can do all that a turn of text asks for."""
        return True

    def lookups(self) -> dict[str, Json]:
        """Return what recordings must keep beside `Adapter.lookups`."""
        return {}

    def primer_in(self, prompt: str, turn: Turn) -> str:
        """Return the beginning of a prompt that `prime` is to be given first. Most servers need none."""
        return ""

    async def prime(self, client: BackendClient, primer: Encoded, turn: Turn) -> int | None:
        """Have the server read the beginning of a prompt. Return how many of its tokens were in the cache."""
        return None

    @abstractmethod
    async def encode(self, client: BackendClient, prompt: Sequence[Segment]) -> Encoded:
        """Return a prompt in the server's form, in which no part of a `Quoted` becomes a special token."""

    @abstractmethod
    async def count(self, client: BackendClient, prompt: Encoded) -> int:
        """Return the number of tokens in a prompt."""

    @abstractmethod
    async def body(self, client: BackendClient, request: RawRequest) -> Json:
        """Return the body for `path`, which asks for a stream."""

    @classmethod
    @abstractmethod
    def decoder(cls, maybe_end: frozenset[str] = frozenset()) -> Decoder[Piece]:
        """Return a decoder for one reply, which leaves out a token of `maybe_end` that has ended the turn."""

    def complete(
        self, client: BackendClient, body: Json, handle: Callable[[list[Piece]], R | None]
    ) -> AsyncGenerator[R]:
        """Stream the model's text through `handle`, as `BackendClient.stream` does."""
        return client.within(self.scope).stream(self.path, body, self.decoder(self.templates.maybe_end), handle)
