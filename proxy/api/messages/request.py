"""A request of Anthropic's Messages API, turned into a Turn."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from proxy.api.bodies import checked_tool_choice, convert, invalid
from proxy.api.messages.body import MessagesBody, OutputConfig, option
from proxy.api.messages.content import parts_in
from proxy.api.messages.history import read_history
from proxy.api.messages.tools import ToolCatalog
from proxy.api.options import read_sampling
from proxy.core.turn import AnswerSchema, Json, Media, Message, Thinking, ToolChoice, Turn

Purpose = Literal["answer", "compaction", "warm_up"]

THINKING_TYPES = {"enabled": True, "adaptive": True, "disabled": False, "between_tools": False}
"""Whether each type switches thinking on. Anthropic's SDK also falls back from `between_tools` to none."""

DISPLAYS = {"summarized": True, "omitted": False, "updates": False, "titles": False}
"""Whether each `thinking.display` shows the reasoning. A local model writes no updates or titles to show instead."""

# Claude Code begins its system text with this line, which changes with each request and so spoils the prompt cache.
_BILLING = "x-anthropic-billing-header:"
_SUMMARIZE = (
    "Write a summary of this conversation. It will replace the conversation, so keep all that is needed to carry on:"
    " the task, what has been found and done, exact names and numbers, and what is left to do. Write only the summary."
)


@dataclass(frozen=True, slots=True)
class MessagesRequest:
    """A Messages request: its turn, and what the reply needs to know of it."""

    turn: Turn
    model: str
    stream: bool
    purpose: Purpose
    """What the client wants: an answer, a summary of the conversation, or only to fill the backend's prompt cache."""
    shows_thinking: bool
    members: dict[str, Json]
    """The fields by which a `tool_use` block names each member of a toolset."""
    tool_changes: list[Json]
    """What the history has done to the tools, which a summary has to carry on."""


def read_request(fields: Json) -> MessagesRequest:
    """Parse the fields of a Messages request, or raise a `RequestError` that names the faulty one."""
    request, shared = convert(fields, MessagesBody), read_sampling(fields)
    tools = ToolCatalog(request)
    messages = (*_system(request), *read_history(request.messages, tools))
    choice = _tool_choice(request, tools)
    turn = replace(
        shared,
        messages=messages or (Message("user"),),
        tools=tools.offered,
        hosted_tools=tools.hosted,
        tool_choice=checked_tool_choice(choice, tools.offered),
        answer=_answer(request),
        thinking=_thinking(request, shared.thinking),
        max_tokens=request.max_tokens,
        stop=tuple(filter(None, request.stop_sequences)),
        names_stop=True,
    )
    purpose: Purpose = "answer"
    if request.max_tokens == 0:  # backends disagree on what 0 means, so one token is written and thrown away
        purpose, turn = "warm_up", replace(turn, max_tokens=1)
    elif compaction := option(request.compaction, Json, {}):
        purpose, turn = "compaction", _asking_for_summary(turn, option(compaction.get("instructions"), str, ""))
    shows_thinking = not request.thinking or DISPLAYS.get(option(request.thinking.display, str, ""), True)
    return MessagesRequest(turn, request.model, request.stream, purpose, shows_thinking, tools.members, tools.changes)


def _system(request: MessagesBody) -> Iterator[Message]:
    for part in parts_in(request.system, "system"):
        if isinstance(part, Media):
            raise invalid(part.path, "Expected text")
        text = part.partition("\n")[2] if part.startswith(_BILLING) else part
        if text:
            yield Message("system", text)


def _tool_choice(request: MessagesBody, tools: ToolCatalog) -> ToolChoice:
    choice = request.tool_choice
    if choice.type == "tool":
        return ToolChoice(True, tools.chosen(choice.name), parallel=False)
    if choice.type == "any" and not tools.offered:
        tools.load_all()
    names = frozenset[str]() if choice.type == "none" else None
    return ToolChoice(choice.type == "any", names, not choice.disable_parallel_tool_use)


def _answer(request: MessagesBody) -> AnswerSchema | None:
    path = "output_config.format" if request.output_config.format else "output_format"
    asked = request.output_config.format or request.output_format
    return AnswerSchema(asked.schema, False, f"{path}.schema") if asked else None


def _thinking(request: MessagesBody, by_template_variable: Thinking) -> Thinking:
    """Return the thinking options. The latest system message that has an effort overrides the request's."""
    asked, enabled = request.thinking, by_template_variable.enabled
    if asked and enabled is None:
        enabled = THINKING_TYPES.get(asked.type, True)
    configs = (
        request.output_config,
        *(option(each.output_config, OutputConfig, OutputConfig()) for each in request.messages if each.output_config),
    )
    effort = next((config.effort for config in reversed(configs) if config.effort), None)
    budget = asked.budget_tokens if asked else None
    return Thinking(enabled, None if enabled is False else effort, budget)


def _asking_for_summary(turn: Turn, instructions: str) -> Turn:
    messages = *turn.messages, Message("user", instructions.strip() or _SUMMARIZE)
    return replace(turn, messages=messages, tool_choice=ToolChoice(names=frozenset()), answer=None, stop=())
