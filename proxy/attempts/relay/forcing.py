"""Making a model call a tool where its backend ignores `tool_choice`.

No chat route takes both tools and a grammar. So the tools are described in words, and the grammar asks for calls in a
syntax of ordinary characters, which no tokenizer hides and no backend's parser claims.
"""

from dataclasses import replace
from functools import lru_cache

import msgspec

from proxy.core.turn import Message, ToolChoice, Turn
from proxy.dialects import Dialect
from proxy.dialects.blocks import Calls, Members, Section
from proxy.dialects.markup import Pattern
from proxy.prompt.spelling import describe_tools, for_template

_SYNTAX = Calls(
    section=Section(open=Pattern("<calls>["), separator=Pattern(", "), close=Pattern("]")),
    members=Members(name=("name",), arguments=("arguments",)),
)


@lru_cache(maxsize=16)
def with_forced_syntax(dialect: Dialect) -> Dialect:
    """Return the dialect with the syntax of forced calls in place of its own."""
    return msgspec.structs.replace(dialect, calls=_SYNTAX, siblings=(), variants=())


def with_tools_in_words(turn: Turn) -> Turn:
    """Return the turn with its tools described in the system text, and none declared."""
    tools = list(map(for_template, turn.offered_tools))
    messages = (Message("system", describe_tools(tools, _SYNTAX)), *turn.messages)
    return replace(turn, messages=messages, tools=(), tool_choice=ToolChoice())
