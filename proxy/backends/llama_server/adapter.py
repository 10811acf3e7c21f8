"""How llama-server is detected, and how its chat route is asked."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self
from urllib.parse import quote

import msgspec

from proxy.backends.adapter import Adapter, RelayedRequest
from proxy.backends.config import ModelConfig
from proxy.backends.llama_server.checkpoints import Checkpoints
from proxy.backends.llama_server.raw_route import CompletionRoute
from proxy.backends.openai_compatible import OpenAICompatible, thinking_fields
from proxy.backends.quirks import Quirks
from proxy.backends.safeguards.fields import fields_of, sampling_fields
from proxy.backends.survey import Survey
from proxy.backends.templates import TemplateSources
from proxy.core.errors import BackendUnavailableError, GatewayError, RequestError
from proxy.core.turn import Json, Turn
from proxy.transport.server import DIRECT, BackendClient, Scope

_QUIRKS = Quirks(serves_one_model=True, stores_responses="no", takes_grammar=True, splits_reasoning=True)
_ROUTER_QUIRKS = Quirks(fronts_other_servers=True, stores_responses="no", parameters=("autoload",))
_DRAFTING = (
    "If this llama-server is b9222 or later, start it with `--spec-type ngram-mod`. It then drafts from its prompt, "
    "and takes about half the time for text that it writes again, as agents do."
)


class _Slot(msgspec.Struct):
    speculative: bool


class _Meta(msgspec.Struct):
    n_params: int


class _Sized(msgspec.Struct):
    meta: _Meta


class _Sizes(msgspec.Struct):
    data: list[_Sized]


class _Generation(msgspec.Struct, frozen=True):
    n_ctx: int = 0


class _Modalities(msgspec.Struct, frozen=True):
    vision: bool = False


class Props(TemplateSources, frozen=True):
    """The part of `/props` that stays the same for as long as the model does."""

    model_path: str = ""
    total_slots: int = 0
    role: str = ""
    build_info: str = ""
    modalities: _Modalities = _Modalities()
    default_generation_settings: _Generation = _Generation()


@dataclass(frozen=True, kw_only=True)
class LlamaServer(OpenAICompatible):
    """One llama-server with its one model. It may stand behind a router or llama-swap."""

    kind = "llama-server"
    provider = "llama.cpp"
    raw = CompletionRoute
    health_paths = ("/health",)
    reasoning_fields = ("reasoning_content",)
    quirks: Quirks = _QUIRKS

    props: Props
    scope: Scope = DIRECT
    """What leads a request to this server, where it is one of several."""

    @classmethod
    async def detect(cls, survey: Survey) -> Self | None:
        try:
            props = await survey.ask("/props", Props)
        except BackendUnavailableError:
            raise
        except GatewayError:  # other servers may fail in any way on a route that they lack
            listing = await survey.listing()
            if "llamacpp" in listing.owners or not listing.data:  # llama-server lists its models without a key
                raise
            return None
        return cls(props=props) if props and props.chat_template and props.role != "router" else None

    @classmethod
    async def behind(cls, client: BackendClient, scope: Scope, props_path: str) -> Self | None:
        """Return the adapter for the llama-server that `scope` leads to, if it leads to one. This loads the model."""
        props = await client.within(scope).look_up(props_path, Props, patient=True)
        return cls(props=props, scope=scope) if props and props.chat_template else None

    def lookups(self, model: str) -> dict[str, Json]:
        sources = {name: getattr(self.props, name) for name in TemplateSources.__struct_fields__}
        if self.context_size:
            sources["default_generation_settings"] = {"n_ctx": self.context_size}
        return super().lookups(model) | {"/props": sources}

    async def advice(self, client: BackendClient) -> list[str]:
        with suppress(GatewayError):  # a server may hide its slots
            slots = await client.look_up("/slots", list[_Slot])
            if slots and not slots[0].speculative:
                return [_DRAFTING]
        return []

    async def loaded_models(self, client: BackendClient) -> Mapping[str, int]:
        is_sleeping = (await client.look_up("/props", Json) or {}).get("is_sleeping")
        return {} if is_sleeping else {await self.model_name(client, ""): 0}

    async def model_name(self, client: BackendClient, asked: str) -> str:
        return min((await Survey(client).listing()).names, default="default")

    @property
    def takes_images(self) -> bool:
        return self.props.modalities.vision

    @property
    def slots(self) -> int:
        return self.props.total_slots

    @property
    def context_size(self) -> int:
        return self.props.default_generation_settings.n_ctx

    async def parameters(self, client: BackendClient) -> int:
        listing = await Survey(client.within(self.scope)).try_to_ask("/v1/models", _Sizes)
        return listing.data[0].meta.n_params if listing and len(listing.data) == 1 else 0

    async def raw_route(self, client: BackendClient, name: str, config: ModelConfig) -> CompletionRoute:
        checkpoints = Checkpoints(may_have=bool(self.props.build_info))  # the built-in engine names no build
        return await CompletionRoute.learn(client, self.scope, self.props, config, self.slots, checkpoints)

    def _streams(self, request: RelayedRequest) -> bool:
        """Ask for a stream wherever the server takes one, since it would not notice otherwise that the client left."""
        return request.turn.top_logprobs is None or not request.turn.offered_tools

    def _sampling(self, request: RelayedRequest) -> Json:
        turn = request.turn
        backend_steers = bool(turn.offered_tools or turn.answer)
        return sampling_fields(fields_of(turn, self.slots), request.grammar, backend_steers)

    def _tool_choice(self, turn: Turn) -> Json:
        """Never name a tool, which the server takes for `auto`. No other is offered, so `required` says the same."""
        choice = turn.tool_choice
        return {"parallel_tool_calls": choice.parallel} | ({"tool_choice": "required"} if choice.required else {})

    def _thinking(self, turn: Turn) -> Json:
        thinking, variables = turn.thinking, dict(turn.template_variables)
        if thinking.effort not in (None, "none"):
            variables.setdefault("reasoning_effort", thinking.effort)
        fields = thinking_fields(thinking, variables) | {"reasoning_format": "deepseek"}
        # The server aborts if it has to force the end of reasoning against a client's grammar.
        if thinking.budget is not None and not turn.decoding.grammar:
            fields |= dict.fromkeys(("reasoning_budget_tokens", "thinking_budget_tokens"), thinking.budget)
        return fields


@dataclass(frozen=True, kw_only=True)
class LlamaRouter(OpenAICompatible):
    """llama-server in router mode, which starts one llama-server for each model."""

    kind = "llama-server in router mode"
    provider = "router"
    health_paths = ("/health",)
    quirks: Quirks = _ROUTER_QUIRKS

    @classmethod
    async def detect(cls, survey: Survey) -> Self | None:
        props = await survey.try_to_ask("/props", Props)
        return cls() if props and props.role == "router" else None

    async def for_model(self, client: BackendClient, name: str) -> Adapter:
        if not name:
            return self
        server = await LlamaServer.behind(client, Scope(model=name), f"/props?model={quote(name, safe='')}")
        if client.query and not server:  # that says nothing of the model to clients who let it load
            raise RequestError("model: it is not found, or not loaded while autoload is off", param="model")
        return server or self
