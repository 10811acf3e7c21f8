"""Any server with OpenAI's chat route. The adapters of most known servers are this one, with their differences."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar, Self

from proxy.backends.adapter import Adapter, RelayedRequest
from proxy.backends.chat.media import part_for
from proxy.backends.chat.wire import DeltaDecoder
from proxy.backends.published import UnpublishedError, published_as
from proxy.backends.safeguards.fields import fields_of, sampling_fields
from proxy.backends.survey import Survey
from proxy.backends.templates import TemplateSources
from proxy.core.repairs import Note
from proxy.core.turn import AnswerSchema, Call, Json, Message, Thinking, Tool, Turn, parts_of
from proxy.prompt.history import as_object
from proxy.prompt.spelling import for_template
from proxy.transport.server import BackendClient


@dataclass(frozen=True, kw_only=True)
class OpenAICompatible(Adapter):
    """A server of which nothing is known but that it speaks Chat Completions."""

    kind = "an OpenAI-compatible server"
    provider = "plain"
    chat_path = "/v1/chat/completions"
    owner: ClassVar[str] = ""
    """The `owned_by` in `/v1/models` by which a subclass knows its server."""
    reasoning_fields: ClassVar[tuple[str, ...]] = ("reasoning_content", "reasoning")
    """Where the history has its reasoning. LocalAI before v4.7.0 and recent vLLM read only the second."""

    @classmethod
    async def detect(cls, survey: Survey) -> Self | None:
        listing = await survey.listing()
        return cls(names=listing.names) if not cls.owner or cls.owner in listing.owners else None

    def lookups(self, model: str) -> dict[str, Json]:
        return {"/v1/models": {"data": [{"id": model, "owned_by": self.owner}]}}

    async def loaded_models(self, client: BackendClient) -> Mapping[str, int]:
        """Return those that the listing calls loaded, as that of llama-server's router does."""
        statuses = {str(model.get("id")): model.get("status") for model in (await Survey(client).listing()).data}
        return {name: 0 for name, each in statuses.items() if isinstance(each, dict) and each.get("value") == "loaded"}

    async def name_for(self, client: BackendClient, asked: str) -> str:
        return only_name(self.names, asked)

    async def likely_template(self, name: str) -> TemplateSources | None:
        """Return that of the folder or the cached repository by whose name mlx-lm and Transformers list a model."""
        if name not in self.names or "/" not in name:
            return None
        with suppress(UnpublishedError):
            return (await published_as(name, may_download=False)).sources
        return None

    @classmethod
    def chat_decoder(cls) -> DeltaDecoder:
        return DeltaDecoder()

    def chat_body(self, request: RelayedRequest) -> Json:
        turn = request.turn
        body = self._sampling(request) | {"stream": self._streams(request)}
        body["messages"] = [self._message(message, request.note) for message in turn.messages]
        if request.model:
            body["model"] = request.model
        if body["stream"]:
            body["stream_options"] = {"include_usage": True}
        if turn.max_tokens is not None:
            body["max_tokens"] = turn.max_tokens  # LocalAI knows the newer name only from v4.3.2
        if turn.stop:
            body["stop"] = list(turn.stop)
        if turn.top_logprobs is not None:
            body |= {"logprobs": True, "top_logprobs": max(turn.top_logprobs, 1)}
        prefill = self.quirks.prefill_fields if turn.begun_answer else {}
        if is_continued := prefill and all(body.get(name, value) == value for name, value in prefill.items()):
            body |= prefill
        if tools := turn.offered_tools:
            body |= {"tools": list(map(self._tool, tools)), **self._tool_choice(turn)}
        elif turn.answer and not (body.get("grammar") or is_continued):
            # A format binds from the first token, so it would rule out a call, or the rest of a value.
            body["response_format"] = self._format(turn.answer)
        return body | self._thinking(turn)

    def _streams(self, request: RelayedRequest) -> bool:
        """Tell whether to ask for a stream. Most faults are in streams alone."""
        return not request.is_held

    def _sampling(self, request: RelayedRequest) -> Json:
        return sampling_fields(fields_of(request.turn), request.grammar)

    def _message(self, message: Message, note: Note) -> Json:
        optional: Json = {"name": message.name, "tool_call_id": message.call_id}
        optional |= dict.fromkeys(self.reasoning_fields, message.reasoning)
        optional["tool_calls"] = [_call(call, note) for call in message.calls]
        content = list(map(part_for, parts_of(message))) if message.media else message.content
        return {"role": message.role, "content": content} | {key: value for key, value in optional.items() if value}

    def _tool(self, tool: Tool) -> Json:
        described = for_template(tool)
        described["function"] |= {"strict": True} if tool.strict else {}
        return described

    def _tool_choice(self, turn: Turn) -> Json:
        choice, (first, *others) = turn.tool_choice, turn.offered_tools
        fields: Json = {} if choice.parallel else {"parallel_tool_calls": False}
        if not choice.required:
            return fields
        return fields | {"tool_choice": "required" if others or choice.parallel else named_choice(first)}

    def _format(self, answer: AnswerSchema) -> Json:
        if answer.is_any_object:
            return {"type": "json_object"}
        described = {"name": answer.name, "schema": answer.schema} | ({"strict": True} if answer.strict else {})
        described |= {"description": answer.description} if answer.description else {}
        return {"type": "json_schema", "json_schema": described}

    def _thinking(self, turn: Turn) -> Json:
        thinking, budget_field = without_budget(turn.thinking), self.quirks.budget_field
        budget = {budget_field: thinking.budget} if budget_field and (thinking.budget or 0) > 0 else {}
        return thinking_fields(thinking, dict(turn.template_variables)) | budget


def only_name(names: frozenset[str], asked: str) -> str:
    """Return the only model's name for any other, except a repository's or a path, which some servers load."""
    return min(names) if len(names) == 1 and asked and "/" not in asked else asked


def named_choice(tool: Tool) -> Json:
    """Return the `tool_choice` that forces a call to `tool`."""
    return {"type": "function", "function": {"name": tool.name}}


def without_budget(thinking: Thinking) -> Thinking:
    """Return what to ask of a server other than llama-server, for which a budget of 0 turns thinking off."""
    return Thinking(False) if thinking.budget == 0 else thinking


def thinking_fields(thinking: Thinking, variables: Json) -> Json:
    """Return the usual fields for the effort, the switch and the other variables of the template."""
    if thinking.enabled is not None:
        variables = {"enable_thinking": thinking.enabled, "thinking": thinking.enabled} | variables
    fields = {"reasoning_effort": thinking.effort, "chat_template_kwargs": variables}
    return {name: value for name, value in fields.items() if value}


def _call(call: Call, note: Note) -> Json:
    arguments = as_object(call.arguments, note)
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}
