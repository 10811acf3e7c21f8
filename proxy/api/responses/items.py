"""The input items of the Responses API, turned into messages and into changes to the request's tools and settings."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from msgspec import Struct

from proxy.api.bodies import convert, invalid
from proxy.api.encoded import decode_text
from proxy.api.free_text import arguments_for
from proxy.api.responses import client_tools
from proxy.api.responses.client_tools import ClientTool
from proxy.api.responses.parts import ContentPart, read_content
from proxy.api.responses.results import RESULTS, as_text
from proxy.api.responses.summary import summary_message
from proxy.api.responses.tools import Toolbox, ToolKey, ToolUpdate, client_key, function_key
from proxy.core.turn import Call, Json, Message

TRIGGER = "compaction_trigger"
"""The type of the item that, as the last, asks for a summary in place of an answer."""

_UNFINISHED = ("in_progress", "incomplete")


class _MessageItem(Struct):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[ContentPart] | None


class _AgentMessage(Struct):
    content: str | list[ContentPart] | None
    author: str | None = None


class _ReasoningItem(Struct):
    content: list[ContentPart] | None = None
    summary: list[ContentPart] | None = None
    encrypted_content: str | None = None


class _CallItem(Struct):
    name: str | None = None
    namespace: str | None = None


class _AddedTools(Struct):
    tools: list[Json]


class _Effort(Struct):
    effort: str | None = None


class _Update(Struct):
    reasoning: _Effort | None = None
    text: Json | None = None
    tools: ToolUpdate | None = None


class InputItems:
    """What the items of one request say. Making this changes `toolbox`, and raises `RequestError` for a faulty item.

    The items are read twice, since the tools that hold at the end decide the names of all earlier calls.
    """

    def __init__(self, items: list[Json], toolbox: Toolbox) -> None:
        self.toolbox = toolbox
        self.effort: str | None = None
        """The reasoning effort that the latest update sets."""
        self.text: tuple[Json, str] | None = None
        """The `text` that the latest update sets, with its path."""
        self.found: dict[str, list[ToolKey]] = {}
        """The tools that each search has found, by the path of its result."""
        typed = [(str(item.get("type") or "message"), item, f"input[{at}]") for at, item in enumerate(items)]
        for kind, item, path in typed:
            self._configure(kind, item, path)
        if typed and not _may_be_last(typed[-1][0]):
            raise invalid(f"{typed[-1][2]}.type", "Expected a message, reasoning, a call or a call's output")
        self.messages = [_merged(run) for run in _answers(self._messages(typed))]

    def _configure(self, kind: str, item: Json, path: str) -> None:
        if kind == "additional_tools":
            self.toolbox.add(convert(item, _AddedTools, path).tools, f"{path}.tools")
        elif kind == "tool_search_output":
            self.found[path] = self.toolbox.load(item.get("tools"), f"{path}.tools")
        elif kind == "configuration_update":
            update = convert(item, _Update, path)
            self.effort = (update.reasoning and update.reasoning.effort) or self.effort
            self.text = (update.text, f"{path}.text") if update.text else self.text
            self.toolbox.update(update.tools or ToolUpdate(), f"{path}.tools")

    def _messages(self, typed: list[tuple[str, Json, str]]) -> Iterator[Message]:
        # A summary right after its trigger is of everything before it, as in a chain of stored responses.
        ends = (at for at in range(1, len(typed)) if (typed[at - 1][0], typed[at][0]) == (TRIGGER, "compaction"))
        summarized = max(ends, default=0)
        for at, (kind, item, path) in enumerate(typed):
            read = ITEMS.get(kind)
            if read and (at >= summarized or outlasts_compaction(item)) and (message := read(item, path, self)):
                yield message


def outlasts_compaction(item: Json) -> bool:
    """Return whether an item stays beside a summary: all that was said to the model, and its tools and settings."""
    kind = item.get("type") or "message"
    is_prompt = kind == "message" and item.get("role") != "assistant"
    return is_prompt or kind in ("agent_message", "additional_tools", "configuration_update")


def _may_be_last(kind: str) -> bool:
    """Return whether the model can answer after such an item. An unknown one may be the very thing to answer."""
    return kind in ITEMS or kind.endswith(("_call", "_output")) or kind.startswith("mcp_")


def _answers(messages: Iterable[Message]) -> Iterator[list[Message]]:
    """Yield the messages in runs: the items of one answer together, and any other message alone."""
    run: list[Message] = []
    for message in messages:
        if run and not _is_same_answer(run[-1], message):
            yield run
            run = []
        run.append(message)
    if run:
        yield run


def _is_same_answer(last: Message, message: Message) -> bool:
    begins_anew = last.is_finished and last.content and message.content and not message.is_finished
    return last.role == message.role == "assistant" and not (message.media or begins_anew)


def _merged(run: list[Message]) -> Message:
    if len(run) == 1:
        return run[0]
    return replace(
        run[0],
        content="\n".join(each.content for each in run if each.content),
        reasoning="\n".join(each.reasoning for each in run if each.reasoning),
        calls=tuple(call for each in run for call in each.calls),
        is_finished=run[-1].is_finished,
    )


def _message(item: Json, path: str, _: InputItems) -> Message:
    given = convert(item, _MessageItem, path)
    text, media = read_content(given.content, f"{path}.content")
    # Only an output item has these fields, and Codex sends one back without its status.
    is_output = given.role == "assistant" and any(map(item.get, ("status", "id", "phase")))
    is_finished = is_output and item.get("status") not in _UNFINISHED
    return Message("system" if given.role == "developer" else given.role, text, media=media, is_finished=is_finished)


def _agent_message(item: Json, path: str, _: InputItems) -> Message:
    given = convert(item, _AgentMessage, path)
    text, media = read_content(given.content, f"{path}.content")
    return Message("user", text, name=given.author or "", media=media)


def _reasoning(item: Json, path: str, _: InputItems) -> Message | None:
    given = convert(item, _ReasoningItem, path)
    text = None if given.content else decode_text(given.encrypted_content or "")
    text = text or "\n".join(part.text or "" for part in given.content or given.summary or ())
    return Message("assistant", reasoning=text, is_finished=item.get("status") not in _UNFINISHED) if text else None


def _named_call(item: Json, path: str, items: InputItems) -> Message:
    called = convert(item, _CallItem, path)
    name = items.toolbox.name_of(function_key(called.name, called.namespace)) if called.name else ""
    is_custom = item["type"] == "custom_tool_call"
    return _calling(item, name, arguments_for(as_text(item.get("input"))) if is_custom else item.get("arguments") or "")


def _client_call(tool: ClientTool, item: Json, _: str, items: InputItems) -> Message | None:
    if _is_hosted(item):
        return None
    return _calling(item, items.toolbox.name_of(client_key(tool)), tool.arguments_in(item))


def _calling(item: Json, name: str, arguments: Any) -> Message:
    return Message("assistant", calls=(Call(_call_id(item), name, as_text(arguments)),))


def _result(item: Json, path: str, items: InputItems) -> Message | None:
    if _is_hosted(item):
        return None
    if "output" not in item and item["type"] in ("function_call_output", "custom_tool_call_output"):
        raise invalid(f"{path}.output", "Required, but missing")
    content = RESULTS[item["type"]](item)
    parts = content if isinstance(content, str) else convert(content, list[ContentPart], f"{path}.output")
    text, media = read_content(parts, f"{path}.output")
    call_id, name = _call_id(item), as_text(item.get("name"))
    # A result without a call has only its name to say where it is from.
    name = items.toolbox.name_of(function_key(name, as_text(item.get("namespace")))) if name and not call_id else ""
    return Message("tool", text, call_id=call_id, name=name, media=media)


def _search_result(item: Json, path: str, items: InputItems) -> Message | None:
    if _is_hosted(item):
        return None
    names = ", ".join(dict.fromkeys(items.toolbox.name_of(key) for key in items.found[path] if key.type != "hosted"))
    text = f"These tools are now loaded: {names}" if names else "No tools were found."
    return Message("tool", text, call_id=_call_id(item))


def _compaction(item: Json, _: str, __: InputItems) -> Message | None:
    encrypted = as_text(item.get("encrypted_content"))
    return summary_message(encrypted) if encrypted else None


def _time(item: Json, _: str, __: InputItems) -> Message:
    return Message("system", f"The time is now {as_text(item.get('current_time'))}.")


def _reference(_: Json, path: str, __: InputItems) -> None:
    raise invalid(path, "Expected the item itself, since the gateway has not stored it")


def _call_id(item: Json) -> str:
    """Return the id that ties a call to its result. The result of `local_shell` has it as its `id`."""
    return as_text(item.get("call_id") or (item.get("id") if item["type"].startswith("local_shell") else None))


def _is_hosted(item: Json) -> bool:
    return item.get("execution") == "server"


ITEMS: dict[str, Callable[[Json, str, InputItems], Message | None] | None] = {
    "message": _message,
    "agent_message": _agent_message,
    "reasoning": _reasoning,
    "function_call": _named_call,
    "custom_tool_call": _named_call,
    **{tool.item_type: partial(_client_call, tool) for tool in client_tools.ALL},
    **dict.fromkeys(RESULTS, _result),
    "tool_search_output": _search_result,
    **dict.fromkeys(("compaction", "compaction_summary", "context_compaction"), _compaction),  # two are Codex's names
    "current_time_reminder": _time,
    "item_reference": _reference,
    # These change the request, and say nothing to the model.
    **dict.fromkeys(("additional_tools", "configuration_update", TRIGGER)),
    # These are the work of hosted tools. They are left out, as the tools are.
    **dict.fromkeys(("web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call")),
    **dict.fromkeys(("mcp_list_tools", "mcp_approval_request", "mcp_approval_response", "mcp_call")),
    **dict.fromkeys(("multi_agent_call", "multi_agent_call_output", "program", "program_output")),
    **dict.fromkeys(("clock_call", "clock_call_output", "reasoning_deadline")),
}
"""The reader of each type of item, or None if it makes no message. One of any other type makes none either."""
