"""How LocalAI is recognised and asked."""

import json
from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec

from proxy.backends.chat.filter import Outlook
from proxy.backends.localai import probe
from proxy.backends.localai.filter import LocalAIFilter, LocalAIStreamFilter
from proxy.backends.localai.release import Release
from proxy.backends.memory import Findings, Memory
from proxy.backends.openai_compatible import OpenAICompatible, named_choice, only_name, without_budget
from proxy.backends.quirks import Quirks
from proxy.backends.survey import Survey, Version
from proxy.core.repairs import Note
from proxy.core.turn import Json, Tool, Turn
from proxy.prompt.spelling import for_template
from proxy.transport.server import BackendClient

_ABOUT = "/.well-known/localai.json"  # from v4.1.1
_QUIRKS = Quirks(
    stores_responses="yes",
    takes_grammar=True,
    ignores_tool_choice=True,  # before v4.2.4 (9508), and since then `required` on a model with a Go template
    # llama.cpp throws where a constraint rules out the markup that its parser expects, as with gpt-oss.
    optional_fields=dict.fromkeys(("grammar", "response_format"), "Unexpected error in RPC handling|response_format"),
)


class _Sizes(msgspec.Struct):
    context: int = msgspec.field(name="general.context_length", default=0)


class _Shown(msgspec.Struct):
    model_info: _Sizes


@dataclass(frozen=True, kw_only=True)
class LocalAI(OpenAICompatible):
    """LocalAI's chat route, whichever of its backends runs the model."""

    kind = "LocalAI"
    provider = "localai"
    health_paths = ("/readyz",)
    quirks: Quirks = _QUIRKS
    size: int = 0
    """The context of one model."""

    @classmethod
    async def detect(cls, survey: Survey) -> Self | None:
        version = await _version(survey)
        if not version:
            return None
        return cls(version=version, names=(await survey.listing()).names)

    async def is_unchanged(self, client: BackendClient) -> bool:
        """Ask only for the version, since the list of models may differ from key to key."""
        return await _version(Survey(client)) == self.version

    def lookups(self, model: str) -> dict[str, Json]:
        shown = {"/api/show": {"model_info": {"general.context_length": self.size}}} if self.size else {}
        return super().lookups(model) | {_ABOUT: {"version": self.version}} | shown

    async def for_model(self, client: BackendClient, name: str) -> Self:
        return replace(self, size=await self.context_size_of(client, name))

    @property
    def context_size(self) -> int:
        return self.size

    async def context_size_of(self, client: BackendClient, name: str) -> int:
        """Return the size in the model's settings, which LocalAI shows on a route of Ollama's API if it has that."""
        shown = await Survey(client).try_to_ask("/api/show", _Shown, {"model": name})
        return shown.model_info.context if shown else 0

    async def name_for(self, client: BackendClient, asked: str) -> str:
        """Ask for the list again before a name is replaced, since it may have grown, or be another for this key."""
        if only_name(self.names, asked) == asked:
            return asked
        return only_name((await Survey(client).listing()).names, asked)

    def findings_in(self, memory: Memory, turn: Turn) -> Findings:
        return memory.findings(turn.thinking.enabled, self._tools_differ(turn))

    async def probe(self, client: BackendClient, model: str, outlook: Outlook, needs_start: bool) -> None:
        if probe.is_worthwhile(outlook, needs_start):
            await probe.run(self, client, model, outlook, self._tools_differ(outlook.turn))

    def answer_filter(self, outlook: Outlook, note: Note) -> LocalAIFilter:
        kind = LocalAIFilter if outlook.is_whole else LocalAIStreamFilter
        return kind(Release.of(self.version), self.size, outlook, note)

    def _tools_differ(self, turn: Turn) -> bool:
        return bool(turn.offered_tools) and Release.of(self.version).doubles_only_beside_tools

    def _tool(self, tool: Tool) -> Json:
        """Leave `strict` out. It would force a call on every turn, and hide the tools from a Jinja template."""
        return for_template(tool)

    def _tool_choice(self, turn: Turn) -> Json:
        """Name a tool wherever that says the same as `required`, which Go templates take for the name of a tool."""
        first, *others = turn.offered_tools
        named = {"tool_choice": named_choice(first)} if turn.tool_choice.required and not others else {}
        return super()._tool_choice(turn) | named

    def _thinking(self, turn: Turn) -> Json:
        thinking, variables = without_budget(turn.thinking), dict(turn.template_variables)
        fields: Json = {"reasoning_effort": thinking.effort} if thinking.effort else {}
        if thinking.enabled is not None:
            variables["enable_thinking"] = thinking.enabled
        if thinking.enabled is False:  # or the core goes on looking for the end of reasoning that never began
            fields["reasoning_effort"] = "none"
        metadata = {**turn.options.get("metadata", {}), **variables}
        return fields | ({"metadata": {key: _as_text(value) for key, value in metadata.items()}} if metadata else {})


async def _version(survey: Survey) -> str:
    for path, beginning in ((_ABOUT, ""), ("/version", "v")):  # vLLM has the second route too, and writes no "v"
        about = await survey.try_to_ask(path, Version)
        if about and about.version.startswith(beginning):
            return about.version or "unknown"
    return ""


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
