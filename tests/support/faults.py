"""Tables of a chat route's faults: what the backend sends, what the client must get, and the repairs it takes."""

import pytest

from tests.support.canned import (
    call,
    calling,
    outcome,
)
from tests.support.chat import Answer, tool
from tests.support.grammars import schema_format

TOOLS = {"tools": [tool("get", city={"type": "string"}, days={"type": "integer"}), tool("now")]}
OSLO, ROME = '{"city": "Oslo"}', '{"city": "Rome"}'
GET_OSLO, GET_ROME = ("get", {"city": "Oslo"}), ("get", {"city": "Rome"})
HERMES = '{"name": "get", "arguments": {"city": "Oslo"}}'
OFF = {"reasoning_effort": "none"}
OBJECT = {"response_format": {"type": "json_object"}}
ARRAY = schema_format({"type": "array"})
OLD, NEW = "v4.1.3", "v4.9.0"
DOUBLED, LEAKED, FORMAT, REPEATED = "doubled_first_token", "leaked_reasoning", "call_format", "repeated_call"


def called(*calls, content="", reasoning=""):
    return Answer(content, reasoning, list(calls), "tool_calls")


def announced(name, arguments, index=0, id="r"):
    """As LocalAI sends a call that its backend has parsed."""
    return calling(call(name, "", index, id)), calling(call(None, arguments, index, id))


def cases(*rows):
    return pytest.mark.parametrize(
        ("version", "reply", "fields", "answer", "repairs"), [pytest.param(*row, id=name) for name, *row in rows]
    )


async def check(connect, version, reply, fields, answer, repairs):
    is_stream = reply.pieces[0].startswith(b"data:")
    assert await outcome(await connect(version, reply), streamed=is_stream, **fields) == (answer, set(repairs.split()))
