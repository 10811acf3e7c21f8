"""Every spelling of an answer and of a failure becomes ours."""

import json

import pytest

from tests.support.canned import (
    CHAT,
    DONE,
    EMPTY,
    ROLE,
    Reply,
    call,
    calling,
    chunk,
    counts,
    frame,
    outcome,
    stream,
    thought,
    whole,
)
from tests.support.chat import Answer, chunks_in, events_of, request_for
from tests.support.faults import (
    FORMAT,
    GET_OSLO,
    GET_ROME,
    OLD,
    OSLO,
    REPEATED,
    ROME,
    TOOLS,
    called,
    cases,
    check,
)


def calls_stream(*parts):
    return stream(*map(calling, parts), finish="tool_calls")


BOTH = called(GET_OSLO, GET_ROME)


@cases(
    ("reasoning_content", None, stream({"reasoning_content": "Hm"}, "A"), {}, Answer("A", "Hm"), ""),
    (
        "both names",
        None,
        stream({"reasoning_content": "Hm", "reasoning": "Hm", "content": "A"}),
        {},
        Answer("A", "Hm"),
        "",
    ),
    (
        "parts",
        None,
        whole(content=[{"type": "thinking", "thinking": [{"text": "Hm"}]}, {"type": "text", "text": "A"}]),
        {},
        Answer("A", "Hm"),
        "",
    ),
    ("no ids", None, calls_stream(call("get", OSLO), call("get", ROME, 1)), TOOLS, BOTH, FORMAT),
    ("one index", None, calls_stream(call("get", OSLO, 0, "a"), call("get", ROME, 0, "b")), TOOLS, BOTH, ""),
    (
        "no index",
        None,
        calls_stream(call("get", "{", None, "a"), call(None, OSLO[1:], None), call("get", ROME, None, "b")),
        TOOLS,
        BOTH,
        "",
    ),
    (
        "interleaved",
        None,
        calls_stream(
            call("get", "{", 3, "a"), call("get", "{", 7, "b"), call(None, OSLO[1:], 3), call(None, ROME[1:], 7)
        ),
        TOOLS,
        BOTH,
        "",
    ),
    ("a repeated name", None, calls_stream(*(call("get", each, 0, "a") for each in OSLO)), TOOLS, called(GET_OSLO), ""),
    (
        "changing ids",
        None,
        calls_stream(*(call("get", c, 0, f"i{n}") for n, c in enumerate(OSLO))),
        TOOLS,
        called(GET_OSLO),
        "",
    ),
    (
        "a name in pieces",
        None,
        calls_stream(call("g", "", 0, "a"), call("et", ""), call(None, OSLO)),
        TOOLS,
        called(GET_OSLO),
        "",
    ),
    (
        "an object",
        None,
        calls_stream(call("get", {"days": 2**70}, 0, "a")),
        TOOLS,
        called(("get", {"days": 2**70})),
        FORMAT,
    ),
    ("encoded twice", None, calls_stream(call("get", json.dumps(OSLO), 0, "a")), TOOLS, called(GET_OSLO), FORMAT),
    ("no arguments", None, calls_stream(call("now", "", 0, "a")), TOOLS, called(("now", {})), ""),
    (
        "a raw newline",
        None,
        calls_stream(call("get", '{"city": "a\nb"}', 0, "a")),
        TOOLS,
        called(("get", {"city": "a\nb"})),
        "unescaped_control",
    ),
    (
        "all so far each time",
        None,
        calls_stream(call("get", OSLO[:5], 0, "a"), call(None, OSLO[:9]), call(None, OSLO)),
        TOOLS,
        called(GET_OSLO),
        FORMAT,
    ),
    (
        "sent twice",
        None,
        calls_stream(call("get", OSLO, 0, "a"), call("get", OSLO, 1, "a")),
        TOOLS,
        called(GET_OSLO),
        f"{FORMAT} {REPEATED}",
    ),
    (
        "arguments twice",
        None,
        calls_stream(call("get", OSLO, 0, "a"), call(None, OSLO)),
        TOOLS,
        called(GET_OSLO),
        f"{FORMAT} {REPEATED}",
    ),
    (
        "twins",
        None,
        calls_stream(call("get", OSLO, 0, "a"), call("get", OSLO, 1, "b")),
        TOOLS,
        called(GET_OSLO, GET_OSLO),
        "",
    ),
    (
        "one index, whole",
        OLD,
        whole("tool_calls", tool_calls=[call("get", OSLO, 0, "r"), call("get", ROME, 0, "r")]),
        TOOLS,
        BOTH,
        FORMAT,
    ),
    (
        "the old field",
        None,
        whole("function_call", function_call={"name": "get", "arguments": OSLO}),
        TOOLS,
        called(GET_OSLO),
        f"finish_reason {FORMAT}",
    ),
    (
        "an unknown tool",
        None,
        calls_stream(call("rm", "{}", 0, "a")),
        TOOLS,
        called(("rm", {})),
        "",
    ),
    (
        "a cut call",
        None,
        stream(calling(call("get", OSLO[:9], 0, "a")), finish="length"),
        TOOLS,
        Answer(finish="length"),
        "cut_off_call",
    ),
    ("calls, but none", None, stream("A", finish="tool_calls"), TOOLS, Answer("A"), "finish_reason"),
    ("another word", None, stream("A", finish="max_tokens"), {}, Answer("A", finish="length"), "finish_reason"),
    ("a filter", None, stream("A", finish="content_filter"), {}, Answer("A", finish="content_filter"), ""),
    ("no reason", None, Reply((frame(chunk("A")), DONE)), {}, Answer("A"), "finish_reason"),
    ("no [DONE]", None, Reply((frame(chunk("A", "stop")),)), {}, Answer("A"), ""),
    (
        "the limit",
        OLD,
        stream(ROLE, EMPTY, "A", "B"),
        {"max_tokens": 2},
        Answer("AB", finish="length"),
        "finish_reason",
    ),
    ("stop is ignored", None, stream(thought("x;"), "A", ";B"), {"stop": ";"}, Answer("A", "x;"), ""),
)
async def test_any_wire_format_becomes_ours(relay_to, version, reply, fields, answer, repairs):
    await check(relay_to, version, reply, fields, answer, repairs)


async def test_a_long_call_streams_live_and_text_waits_for_its_end(relay_to):
    text = "word " * 400
    parts = [call("now", "{}", 0, "a"), call("get", '{"city": "', 1, "b"), *[call(None, "word ", 1)] * 400]
    client = await relay_to(
        None, stream(*map(calling, parts), "So.", calling(call(None, '"}', 1)), finish="tool_calls")
    )
    assert await outcome(client, **TOOLS) == (called(("now", {}), ("get", {"city": text}), content="So."), set())
    found = chunks_in(await (await client.post(CHAT, json=request_for("Hi", stream=True, **TOOLS))).text())
    assert len(found) > 150
    assert found[-2]["choices"][0]["delta"] == {"content": "So."}


@pytest.mark.parametrize("include_usage", [False, True])
async def test_8546_usage_comes_once_and_only_when_asked_for(relay_to, include_usage):
    zero = counts(0, 0)
    reply = stream(chunk(ROLE, usage=zero), chunk("A", usage=zero), chunk(EMPTY, usage=counts(9, 2)), chunk(usage=zero))
    request = request_for("Hi", stream=True, stream_options={"include_usage": include_usage})
    found = chunks_in(await (await (await relay_to(OLD, reply)).post(CHAT, json=request)).text())
    usage = counts(9, 2) | {"prompt_tokens_details": {"cached_tokens": 0}}
    usage["completion_tokens_details"] = {"reasoning_tokens": 0}
    assert [(each["choices"], each["usage"]) for each in found if "usage" in each] == [([], usage)] * include_usage


A = json.dumps(chunk("晴\u2028", "stop"), ensure_ascii=False)


@pytest.mark.parametrize(
    "text",
    [
        f"data:{A}\n\ndata:[DONE]\n\n",
        f"data: {A}\r\n\r\ndata: [DONE]\r\n\r\n",
        f"data: {A}\r\rdata: [DONE]\r\r",
        f"\ufeffdata: {A}\n\n",
        f": ping\n\nretry: 5\n\nid: 1\nevent: message\ndata: {A}\n: so\n\ndata\n\n",
        "data: " + A.replace(", ", ",\r\ndata: ") + "\n\n",
        f"\n\ndata: {A}",
        f"data: {A}\ndata: [DONE]\n",
        " " + json.dumps({"choices": [{"message": {"content": "晴\u2028"}, "finish_reason": "stop"}]}),
    ],
    ids=["no space", "CRLF", "CR", "BOM", "other fields", "several lines", "no end", "no blank lines", "no stream"],
)
@pytest.mark.parametrize("streamed", [False, True])
async def test_any_framing(relay_to, text, streamed):
    for pieces in ([text.encode()], [bytes([byte]) for byte in text.encode()]):
        assert (await outcome(await relay_to(None, Reply(pieces)), streamed=streamed))[0] == Answer("晴\u2028")


FAILURE = {"error": {"code": "server_error", "message": "out of memory", "type": "server_error"}}


@pytest.mark.parametrize(
    "rest",
    [
        frame(FAILURE) + DONE,
        frame({"error": "out of memory"}),
        frame({"object": "error", "message": "out of memory"}),
        b'event: error\ndata: {"message": "out of memory"}\n\n',
        b"error: out of memory\n\n",
        frame(chunk(finish="error")),
        b"data: {]\n\n",
        frame({"choices": [{"delta": {"content": 3}}]}),
        b"",
    ],
)
async def test_an_error_in_the_stream_keeps_the_text_before_it(relay_to, rest):
    client = await relay_to(None, Reply((frame(chunk("Hi")) + rest,)))
    *found, last = events_of(await (await client.post(CHAT, json=request_for("Hi", stream=True))).text())
    assert [each["choices"][0]["delta"] for each in found] == [{"role": "assistant"}, {"content": "Hi"}]
    assert last["error"]["type"] == "backend_error"
    assert (b"out of memory" in rest) == ("out of memory" in last["error"]["message"])


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (Reply((json.dumps(FAILURE).encode(),)), 502),
        (Reply((frame(chunk(ROLE)), frame(FAILURE), DONE)), 502),
        (Reply((b"<html>",)), 502),
        (Reply((b"{}",)), 502),
        (Reply((b"",)), 502),
        (Reply((b"",), 500), 502),
        (Reply((b'{"error": {"code": 404, "message": "model not found"}}',), 404), 404),
        (Reply((b'{"detail": "Invalid API key"}',), 401), 401),
        (Reply((b'{"error": {"message": "request exceeds the available context size"}}',), 500), 400),
        (Reply((b"",), 429, {"Retry-After": "7"}), 429),
        (Reply((b"",), 503, {"Retry-After": "7"}), 503),
    ],
)
@pytest.mark.parametrize("streamed", [False, True])
async def test_an_error_before_any_text_gets_its_status(relay_to, reply, status, streamed):
    response = await (await relay_to(OLD, reply)).post(CHAT, json=request_for("Hi", stream=streamed))
    assert (response.status, response.headers.get("Retry-After")) == (status, (reply.headers or {}).get("Retry-After"))
    assert (await response.json())["error"]["message"]


async def test_broken_arguments_are_an_error(relay_to):
    client = await relay_to(None, whole("tool_calls", tool_calls=[call("get", OSLO[:9])]), retries=0)
    response = await client.post(CHAT, json=request_for("Hi", **TOOLS))
    assert (response.status, (await response.json())["error"]["code"]) == (422, "malformed_call")
