"""Tools and past calls written out as text, for templates that cannot show them."""

import json
from collections.abc import Sequence

from proxy.dialects.description import Calls
from proxy.dialects.markup import fill
from proxy.turn import Call, Json


def spell_calls(calls: Sequence[Call], syntax: Calls) -> str:
    """As the model would have written them. Each call's arguments must be a JSON object."""
    spelled = (_spell(call, str(index), syntax) for index, call in enumerate(calls))
    return syntax.section.open.text + syntax.section.separator.text.join(spelled) + syntax.section.close.text


def spell_result(text: str) -> str:
    return f"<tool_response>\n{text}\n</tool_response>"


def describe_tools(tools: Sequence[Json], syntax: Calls) -> str:
    listing = "\n".join(_dumps(tool["function"]) for tool in tools)
    example = spell_calls([Call("", "TOOL_NAME", '{"ARGUMENT": "VALUE"}')], syntax).strip()
    return (
        f"You can use these tools. Each is given with the JSON Schema of its arguments.\n{listing}\n\n"
        f"To use a tool, reply in exactly this form, then wait for its result:\n{example}"
    )


def _spell(call: Call, index: str, syntax: Calls) -> str:
    body = call.arguments
    if members := syntax.members:
        body = f'{{"{members.name[0]}": {_dumps(call.name)}, "{members.arguments[0]}": {body}}}'
    elif tags := syntax.tags:
        values = {key: value if isinstance(value, str) else _dumps(value) for key, value in json.loads(body).items()}
        body = "".join(fill(tags.open.text, key=key) + value + tags.close.text for key, value in values.items())
    return fill(syntax.open.text, name=call.name, index=index, id=call.id) + body + syntax.close.text


def _dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
