"""The interface behind which each kind of server stands."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Self

from proxy.backends.chat.delta import Delta
from proxy.backends.chat.filter import AnswerFilter, Outlook
from proxy.backends.config import ModelConfig
from proxy.backends.memory import Findings, Memory
from proxy.backends.quirks import Quirks
from proxy.backends.raw import RawRoute
from proxy.backends.survey import Survey
from proxy.backends.templates import TemplateSources
from proxy.core.events import Usage
from proxy.core.repairs import Note
from proxy.core.turn import Json, Turn
from proxy.runtime.settings import ModelSettings
from proxy.transport.feed import Decoder
from proxy.transport.server import BackendClient

_KEPT_FREE = 64  # the tokens at the end of its context that a server may leave unused


@dataclass(frozen=True, slots=True, kw_only=True)
class RelayedRequest:
    """One request for a chat route, in no server's words yet."""

    turn: Turn
    """Its `stop` has only the strings that the server is to match."""
    model: str
    """What the server calls the model. It may be empty."""
    settings: ModelSettings
    grammar: str | None = None
    """It is given only to a server that `takes_grammar`."""
    is_held: bool = False
    """Whether nobody sees the answer before it has ended, so that it need not be streamed."""
    note: Note = lambda _: None


@dataclass(frozen=True, kw_only=True)
class Adapter(ABC):
    """One kind of server, with what was found out about one server of that kind.

    An adapter is a value. When another look at the server gives an unequal one, all that was learned is forgotten.
    Its methods raise GatewayError where the server is down or refuses the client.
    """

    kind: ClassVar[str]
    """The server's name in the log and in recordings."""
    provider: ClassVar[str]
    """The server's name in the metrics."""
    chat_path: ClassVar[str]
    raw: ClassVar[type[RawRoute] | None] = None
    """The kind of its way to raw text, if it has one."""
    health_paths: ClassVar[tuple[str, ...]] = ()
    """The routes that tell whether it can answer, the best first."""

    version: str = ""
    names: frozenset[str] = frozenset()
    """The models that it lists."""
    quirks: Quirks = field(default=Quirks(), compare=False)

    def __str__(self) -> str:
        return f"{self.kind} {self.version}".rstrip()

    # Detecting the server.

    @classmethod
    @abstractmethod
    async def detect(cls, survey: Survey) -> Self | None:
        """Return an adapter if the server is of this kind. This must neither load nor wake a model."""

    async def is_unchanged(self, client: BackendClient) -> bool:
        """Tell whether the server is still the one that was detected."""
        return await self.detect(Survey(client)) == self

    @abstractmethod
    def lookups(self, model: str) -> dict[str, Json]:
        """Return the answers, by path, that would make another server pass for this one. Recordings keep them."""

    async def advice(self, client: BackendClient) -> list[str]:
        """Return what `truestream check` is to tell the server's operator, beside its faults."""
        return []

    # Describing a model.

    async def loaded_models(self, client: BackendClient) -> Mapping[str, int]:
        """Return the models that are known to be in memory, each with its context size, or 0 if that is not said."""
        return {}

    async def name_for(self, client: BackendClient, asked: str) -> str:
        """Return what to call the model in a request that has asked for this name."""
        return asked

    async def model_name(self, client: BackendClient, asked: str) -> str:
        """Return the name of the model that answers to `asked`."""
        return asked or (min(self.names) if len(self.names) == 1 else "default")

    async def for_model(self, client: BackendClient, name: str) -> "Adapter":
        """Return the adapter that speaks for one model. This may load the model."""
        return self

    @property
    def takes_images(self) -> bool:
        """Whether the server says that the model can see."""
        return False

    @property
    def slots(self) -> int:
        """The number of requests that the model works on at once, or 0 if the server does not say."""
        return 0

    @property
    def context_size(self) -> int:
        """The tokens that one request's prompt and answer may have together, or 0 if the server does not say."""
        return 0

    async def context_size_of(self, client: BackendClient, name: str) -> int:
        """Return the same for a model that may not have been described. This must not load it."""
        return self.context_size

    def has_filled_context(self, turn: Turn, usage: Usage) -> bool:
        """Tell whether an answer was cut off by the context, if the client's limit has not done that."""
        return 0 < self.context_size <= usage.prompt + usage.completion + _KEPT_FREE

    async def parameters(self, client: BackendClient) -> int:
        """Return the number of the model's weights, or 0 if the server does not say."""
        return 0

    async def raw_route(self, client: BackendClient, name: str, config: ModelConfig) -> RawRoute | None:
        """Return the way to the model's raw text, if the server has one. Raises TemplateError or NoRawRouteError."""
        return None

    async def likely_template(self, name: str) -> TemplateSources | None:
        """Return the template that a server without a raw route renders with, where that can be told."""
        return None

    # Asking its chat route.

    @abstractmethod
    def chat_body(self, request: RelayedRequest) -> Json:
        """Return the body for `chat_path`, which says in `stream` whether it asks for one. Raises RequestError."""

    @classmethod
    @abstractmethod
    def chat_decoder(cls) -> Decoder[Delta]:
        """Return a decoder for one reply of `chat_path`."""

    def findings_in(self, memory: Memory, turn: Turn) -> Findings:
        """Return what is known of the model's answers to requests like this one."""
        return memory.findings(turn.thinking.enabled, tools=False)

    async def probe(self, client: BackendClient, model: str, outlook: Outlook, needs_start: bool) -> None:
        """Fill in the findings by a request of the gateway's own, where the server's faults make that worthwhile."""
        return

    def answer_filter(self, outlook: Outlook, note: Note) -> AnswerFilter:
        """Return the filter that takes this server's own faults out of one answer."""
        return AnswerFilter(outlook, note)
