"""The record that describes one API for clients. Its routes, its label and its errors all come from here."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from aiohttp import web

from proxy.api.errors import ErrorBody, envelope
from proxy.api.forwarding import Forwarding
from proxy.api.replies import Reply
from proxy.api.stored.routes import Operations
from proxy.api.stored.state import StoredState
from proxy.core.errors import RequestError
from proxy.core.turn import Json, Turn
from proxy.pipeline.context import RequestContext
from proxy.runtime.settings import ReasoningFormat


class Asked(Protocol):
    """A request that has been read. An API adds what its reply needs to know."""

    @property
    def turn(self) -> Turn: ...

    @property
    def model(self) -> str: ...

    @property
    def stream(self) -> bool: ...


A = TypeVar("A", bound=Asked)


class NotTextError(RequestError):
    """The request asks for something in which the gateway has nothing to check, so the backend gets it as it is."""


@dataclass(frozen=True, slots=True)
class AnswerRoute(Generic[A]):
    """A route on which the model answers."""

    read: Callable[[Json], A]
    """It raises a `RequestError` that names the faulty field."""
    reply: Callable[[A, ReasoningFormat, str, Json], Reply]
    """It also gets the model's name, and the fields that the reply has because of the store."""
    is_kept: bool = True
    """Whether its answers may be stored and recorded."""
    bypass: Callable[[Forwarding, web.Request, Json], Awaitable[web.StreamResponse | None]] | None = None
    """It sees the fields first, and answers a request that asks for no turn of the model's."""


class PlainRoute(NamedTuple):
    """A route on which no model writes."""

    method: str
    path: str
    handler: Callable[[Forwarding, web.Request], Awaitable[web.StreamResponse]]


async def _as_given(context: RequestContext, name: str) -> str:
    return name


@dataclass(frozen=True, slots=True)
class CountRoute:
    """A route that counts the tokens of a request's prompt."""

    read: Callable[[Json], Asked]
    reply: Callable[[int], Json]


@dataclass(frozen=True, slots=True, kw_only=True)
class ClientApi:
    """One API for clients. Its routes are given by their paths, each of which is served under every prefix."""

    label: str
    """Its `route` in the metrics."""
    answers: Mapping[str, AnswerRoute[Any]]
    counts: Mapping[str, CountRoute] = field(default_factory=dict)
    stored: Mapping[str, Operations] = field(default_factory=dict)
    """The routes that read and change what it has stored."""
    plain: Sequence[PlainRoute] = ()
    prefixes: tuple[str, ...] = ("/v1", "")
    stream_type: str = "text/event-stream"
    """The content type of a stream. The reply does the framing."""
    error: ErrorBody = envelope
    model_name: Callable[[RequestContext, str], Awaitable[str]] = _as_given
    """It returns the name by which the gateway and its backend know the model that a client has named."""
    recall: type[StoredState[Any]] = StoredState
    """What writes out all that a request names in the store, and stores its answer."""
    passes_other_methods: bool = False
    """Whether the backend gets a request to an answer's path that is no POST. Otherwise that is refused."""
