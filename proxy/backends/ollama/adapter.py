"""How Ollama is detected, and what it says of its models. None of these routes loads one."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import msgspec

from proxy.backends.adapter import Adapter, RelayedRequest
from proxy.backends.ollama.request import ModelFacts, chat_body, own_options
from proxy.backends.ollama.wire import LineDecoder
from proxy.backends.quirks import Quirks
from proxy.backends.survey import Survey, Version
from proxy.core.events import Usage
from proxy.core.turn import Json, Turn
from proxy.transport.server import BackendClient

_QUIRKS = Quirks(
    has_ollama_api=True,
    stores_responses="no",
    ignores_tool_choice=True,
    ignores_tool_schemas=True,
    format_needs_reasoning=True,
    optional_fields={
        "think": "think value|does not support thinking",  # up to 0.17, only gpt-oss takes a level
        "format": "invalid JSON schema|required for format",  # the answer is validated all the same
    },
)
_LIMIT = re.compile(r"^num_predict\s+(\d+)$", re.MULTILINE)
_STOP = re.compile(r'^stop\s+(".*")$', re.MULTILINE)


class _Entry(msgspec.Struct, frozen=True):
    name: str
    digest: str = ""
    context_length: int = 0


class _Entries(msgspec.Struct):
    models: frozenset[_Entry]


class _Info(msgspec.Struct):
    count: int = msgspec.field(name="general.parameter_count", default=0)


class _Shown(msgspec.Struct):
    model_info: _Info | None = None
    capabilities: frozenset[str] | None = None
    parameters: str = ""


@dataclass(frozen=True, kw_only=True)
class Ollama(Adapter):
    """An Ollama server, or one of its models."""

    kind = "Ollama"
    provider = "ollama"
    chat_path = "/api/chat"
    health_paths = ("/api/version",)
    quirks: Quirks = _QUIRKS

    installed: frozenset[_Entry] = frozenset()
    """Its models with their digests, so that one that is made again under its name is looked at again."""
    facts: ModelFacts | None = None

    @classmethod
    async def detect(cls, survey: Survey) -> Self | None:
        """Ask for two routes, since llama-swap has only the first and SGLang only the second. LocalAI has both."""
        about = await survey.try_to_ask("/api/version", Version)
        if not (about and (tags := await survey.ask("/api/tags", _Entries))):
            return None
        names = frozenset(name for each in tags.models for name in (each.name, each.name.removesuffix(":latest")))
        return cls(version=about.version, names=names, installed=tags.models)

    def lookups(self, model: str) -> dict[str, Json]:
        capabilities = self.facts and self.facts.capabilities
        shown: Json = {"capabilities": sorted(capabilities) if capabilities else None}
        if self.facts and self.facts.limit:
            shown["parameters"] = f"num_predict {self.facts.limit}"
        return {"/api/version": {"version": self.version}, "/api/tags": {"models": []}, "/api/show": shown}

    async def loaded_models(self, client: BackendClient) -> Mapping[str, int]:
        running = await client.look_up("/api/ps", _Entries)
        return {each.name: each.context_length for each in running.models} if running else {}

    async def model_name(self, client: BackendClient, asked: str) -> str:
        return asked or (next(iter(self.installed)).name if len(self.installed) == 1 else "")

    async def for_model(self, client: BackendClient, name: str) -> Adapter:
        name = await self.model_name(client, name)
        shown = await client.look_up("/api/show", _Shown, {"model": name}) or _Shown()
        stop: list[str] = []
        for quoted in _STOP.findall(shown.parameters):
            with suppress(ValueError):  # Go has a few escapes that JSON lacks
                stop.append(json.loads(quoted))
        quirks = replace(self.quirks, splits_reasoning="thinking" in (shown.capabilities or ()))
        size = shown.model_info.count if shown.model_info else 0
        limit = max(map(int, _LIMIT.findall(shown.parameters)), default=0)
        return replace(self, facts=ModelFacts(name, shown.capabilities, tuple(stop), size, limit), quirks=quirks)

    async def context_size_of(self, client: BackendClient, name: str) -> int:
        """Return the size of a model that is loaded. Ollama chooses it then, by the memory that is free."""
        loaded = await self.loaded_models(client)
        return loaded.get(name) or loaded.get(f"{name}:latest", 0)

    def has_filled_context(self, turn: Turn, usage: Usage) -> bool:
        """Tell that by the absence of any other limit."""
        limit = own_options(turn).get("num_predict") or (self.facts.limit if self.facts else 0)
        return bool(turn.max_tokens) or limit != usage.completion

    async def parameters(self, client: BackendClient) -> int:
        return self.facts.size if self.facts else 0

    def chat_body(self, request: RelayedRequest) -> Json:
        return chat_body(request, self.facts or ModelFacts(request.model), self.version)

    @classmethod
    def chat_decoder(cls) -> LineDecoder:
        return LineDecoder()
