"""Tools and past calls written out as text, for templates that cannot show them."""

import json
from collections.abc import Sequence
from typing import Any

from proxy.core.turn import Call, Json, Tool
from proxy.parse.dialects import Dialect
from proxy.parse.dialects.blocks import Calls, Elements, Literals, Tags
from proxy.parse.dialects.markup import fill
from proxy.parse.json_text import encode
from proxy.parse.parameters import type_of

_EXAMPLE = Call("", "TOOL_NAME", '{"ARGUMENT": "VALUE"}')


def for_template(tool: Tool) -> Json:
    """Return a tool in OpenAI's form, which templates expect."""
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def spell_calls(calls: Sequence[Call], syntax: Calls) -> str:
    """Return calls as the model would have written them. Each call's arguments must be a JSON object."""
    spelled = (_spell(call, str(index), syntax) for index, call in enumerate(calls))
    return syntax.section.open.text + syntax.section.separator.text.join(spelled) + syntax.section.close.text


def spell_turn(calls: Sequence[Call], dialect: Dialect) -> str:
    """Return calls as `spell_calls` does, with the header of each call's message where the dialect has channels."""

    def bare(calls: Sequence[Call]) -> str:
        return spell_calls(calls, dialect.calls) if dialect.calls else calls[0].arguments

    channels = dialect.channels
    if not channels:
        return bare(calls)
    header = channels.calls[0] if channels.calls else channels.recipient + "{name}"
    messages = (channels.before_text(fill(header, name=call.name)) + bare([call]) for call in calls)
    return (channels.end.text + channels.start.text).join(messages)


def spell_result(text: str) -> str:
    """Return a tool's result as text for a user's message."""
    return f"<tool_response>\n{text}\n</tool_response>"


def describe_tools(tools: Sequence[Json], syntax: Calls) -> str:
    """Return system text that lists the tools, and shows how to call one in `syntax`."""
    return _description(tools, spell_calls([_EXAMPLE], syntax).strip())


def describe_tools_in(tools: Sequence[Json], dialect: Dialect) -> str:
    """Return system text that lists the tools, and shows how to call one in `dialect`, with any channel header."""
    return _description(tools, spell_turn([_EXAMPLE], dialect).strip())


def _description(tools: Sequence[Json], example: str) -> str:
    listing = "\n".join(encode(tool["function"]) for tool in tools)
    return (
        f"You can use these tools. Each is given with the JSON Schema of its arguments.\n{listing}\n\n"
        f"To use a tool, reply in exactly this form, then wait for its result:\n{example}"
    )


def _spell(call: Call, index: str, syntax: Calls) -> str:
    body = call.arguments
    if members := syntax.members:
        body = f'{{"{members.name[0]}": {encode(call.name)}, "{members.arguments[0]}": {body}}}'
    elif tags := syntax.tags:
        body = "".join(_pair(key, value, tags) for key, value in json.loads(body).items())
    elif syntax.elements:
        body = _elements(json.loads(body), syntax.elements)
    elif marks := syntax.literals:
        pairs = (key + marks.assign + _literal(value, marks) for key, value in json.loads(body).items())
        body = marks.open + ", ".join(pairs) + marks.close
    return fill(syntax.open.text, name=call.name, index=index, id=call.id or index) + body + syntax.close.text


def _pair(key: str, value: Any, tags: Tags) -> str:
    text = value if isinstance(value, str) else encode(value)
    if tags.quote and "<" in text:
        text = tags.quote.open.text + text + tags.quote.close.text
    kind = type_of(value)
    if tags.is_typed and kind == "string":
        kind = tags.string_type
    elif tags.is_typed and kind not in tags.other_types:
        kind = tags.other_types[0]
    return fill(tags.open.text, key=tags.spell_key(key), type=kind) + text + tags.close.text


def _elements(value: Any, tags: Elements) -> str:
    if not isinstance(value, dict | list):
        return value if isinstance(value, str) else encode(value)
    pairs = value.items() if isinstance(value, dict) else ((tags.item, item) for item in value)
    return "".join(fill(tags.open.text, key=k) + _elements(v, tags) + fill(tags.close.text, key=k) for k, v in pairs)


def _literal(value: Any, marks: Literals) -> str:
    quote = marks.raw_quote
    return quote.text + value + quote.text if quote and isinstance(value, str) else encode(value)
