"""A Turn as a Chat Completions request, in the words that one kind of backend understands."""

import json
from typing import Any

from proxy.backends import Kind, Model
from proxy.backends.chat.history import chat_messages
from proxy.core.events import Note
from proxy.core.turn import AnswerSchema, Json, Thinking, Tool, Turn
from proxy.prompt.spelling import for_template
from proxy.safeguards.fields import sampling_fields


def chat_body(turn: Turn, model: Model, name: str, grammar: str | None, stream: bool, note: Note) -> Json:
    backend_steers = bool(model.props and (turn.offered_tools or turn.answer))
    body = {**turn.chat_fields, **sampling_fields(turn.sampling, grammar, backend_steers), "stream": stream}
    body["messages"] = chat_messages(turn, model, note)
    if name:
        body["model"] = name
    if stream:
        body["stream_options"] = {"include_usage": True}
    if turn.max_tokens is not None:
        body["max_tokens"] = turn.max_tokens  # LocalAI knows the newer name only from v4.3.2
    if turn.top_logprobs is not None:
        body |= {"logprobs": True, "top_logprobs": max(turn.top_logprobs, 1)}
    if tools := turn.offered_tools:
        body |= {"tools": list(map(_tool, tools)), **_tool_choice(turn, model)}
    elif turn.answer and not body.get("grammar"):  # beside tools, a format would make calls impossible
        body["response_format"] = _format(turn.answer, model)
    return body | _thinking(turn, model)


def _tool(tool: Tool) -> Json:
    described = for_template(tool)
    described["function"] |= {"strict": True} if tool.strict else {}
    return described


def _tool_choice(turn: Turn, model: Model) -> Json:
    choice, (first, *others) = turn.tool_choice, turn.offered_tools
    fields: Json = {"parallel_tool_calls": choice.parallel} if model.props or not choice.parallel else {}
    if not choice.required:
        return fields
    # llama-server takes a named choice for `auto`. It is offered no other tool, so `required` says the same.
    is_named = not (others or choice.parallel or model.props)
    return fields | {"tool_choice": {"type": "function", "function": {"name": first.name}} if is_named else "required"}


def _format(answer: AnswerSchema, model: Model) -> Json:
    if answer.is_any_object:
        return {"type": "json_object"}
    if model.identity.kind is Kind.LLAMA_CPP_PYTHON:
        return {"type": "json_object", "schema": answer.schema}
    described = {"name": answer.name, "schema": answer.schema} | ({"strict": True} if answer.strict else {})
    described |= {"description": answer.description} if answer.description else {}
    return {"type": "json_schema", "json_schema": described}


def _thinking(turn: Turn, model: Model) -> Json:
    thinking = turn.thinking
    if thinking.budget == 0 and not model.props:
        thinking = Thinking(False)
    variables = model.templates.prompter(turn).variables(turn) if model.templates else dict(turn.template_variables)
    fields: Json = {"reasoning_effort": thinking.effort} if thinking.effort else {}

    if model.identity.kind is Kind.LOCALAI:
        if thinking.enabled is not None:
            variables["enable_thinking"] = thinking.enabled
        if thinking.enabled is False:  # or the core goes on looking for the end of reasoning that never began
            fields["reasoning_effort"] = "none"
        metadata = {**turn.chat_fields.get("metadata", {}), **variables}
        return fields | ({"metadata": {key: _as_text(value) for key, value in metadata.items()}} if metadata else {})

    if thinking.enabled is not None:
        variables = {"enable_thinking": thinking.enabled, "thinking": thinking.enabled} | variables
    if model.props:
        fields["reasoning_format"] = "deepseek"
        if thinking.effort not in (None, "none"):
            variables.setdefault("reasoning_effort", thinking.effort)
        # The backend aborts if it has to force the end of reasoning against a client's grammar.
        if thinking.budget is not None and not turn.sampling.get("grammar"):
            fields |= dict.fromkeys(("reasoning_budget_tokens", "thinking_budget_tokens"), thinking.budget)
    return fields | ({"chat_template_kwargs": variables} if variables else {})


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
