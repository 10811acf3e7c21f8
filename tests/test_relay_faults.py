"""Each fault of a chat route, with the answer that the client must get. Numbers are those of LocalAI's issues."""

import asyncio
import json

import pytest

from tests.support import tools
from tests.support.canned import (
    CHAT,
    DONE,
    EMPTY,
    PLAIN,
    ROLE,
    Canned,
    Reply,
    call,
    calling,
    chunk,
    counts,
    frame,
    localai_routes,
    outcome,
    stream,
    thought,
    whole,
)
from tests.support.chat import Answer, chunks_in, events_of, request_for, tool
from tests.support.grammars import schema_format

TOOLS = {"tools": [tool("get", city={"type": "string"}, days={"type": "integer"}), tool("now")]}
OSLO, ROME = '{"city": "Oslo"}', '{"city": "Rome"}'
GET_OSLO, GET_ROME = ("get", {"city": "Oslo"}), ("get", {"city": "Rome"})
HERMES = '{"name": "get", "arguments": {"city": "Oslo"}}'
OFF = {"reasoning_effort": "none"}
OBJECT = {"response_format": {"type": "json_object"}}
ARRAY = schema_format({"type": "array"})
OLD, NEW = "v4.1.3", "v4.9.0"


def called(*calls, content="", reasoning=""):
    return Answer(content, reasoning, list(calls), "tool_calls")


def announced(name, arguments, index=0, id="r"):
    """As LocalAI sends a call that its backend has parsed."""
    return calling(call(name, "", index, id)), calling(call(None, arguments, index, id))


@pytest.fixture
def connect(gateway_before):
    """`version` is LocalAI's. None is a plain server."""

    async def build(version, *replies, **settings):
        backend = Canned(localai_routes(version) if version else PLAIN, CHAT, *replies)
        client = await gateway_before(backend.app, **{"probe": False} | settings)
        client.backend = backend
        return client

    return build


def cases(*rows):
    return pytest.mark.parametrize(
        ("version", "reply", "fields", "answer", "repairs"), [pytest.param(*row, id=name) for name, *row in rows]
    )


async def check(connect, version, reply, fields, answer, repairs):
    is_stream = reply.pieces[0].startswith(b"data:")
    assert await outcome(await connect(version, reply), streamed=is_stream, **fields) == (answer, set(repairs.split()))


DOUBLED = "doubled_first_token"


@cases(
    ("a word", OLD, stream(ROLE, "Hi", "Hi", "!"), {}, Answer("Hi!"), DOUBLED),
    ("in reasoning", OLD, stream(ROLE, *map(thought, ["So", "So", "."]), "A"), {}, Answer("A", "So."), DOUBLED),
    ("the only token", OLD, stream(ROLE, "Yes", "Yes"), {}, Answer("Yes"), DOUBLED),
    ("five times", OLD, stream(ROLE, *["Hi"] * 5, "!"), {}, Answer("Hi!"), "first_token_run"),
    ("real brackets", OLD, stream(ROLE, "[", "[", "[", "a]]"), {}, Answer("[[a]]"), DOUBLED),
    ("real stars", OLD, stream(ROLE, "*", "*", "*", "a**"), {}, Answer("**a**"), DOUBLED),
    ("real digits", OLD, stream(ROLE, "1", "1", "1"), {}, Answer("11"), DOUBLED),
    ("an empty slot", OLD, stream(ROLE, EMPTY, "ha", "ha", "ha"), {}, Answer("hahaha"), ""),
    ("later repeats", OLD, stream(ROLE, "A", "A", " ha", " ha", " ha"), {}, Answer("A ha ha ha"), DOUBLED),
    ("no slot before v4.1.2", "v4.1.1", stream(ROLE, "1", "1"), {}, Answer("11"), ""),
    ("counted tokens", NEW, stream(ROLE, *(chunk("1", usage=counts(3, n)) for n in (1, 2))), {}, Answer("11"), ""),
    ("tools and no evidence", OLD, stream(ROLE, "1", "1"), TOOLS, Answer("11"), ""),
    ("a plain server", None, stream(ROLE, "ha", "ha", "ha"), {}, Answer("hahaha"), ""),
    ("braces", None, stream(*["{"] * 5, '"a": 1}'), OBJECT, Answer('{"a": 1}'), DOUBLED),
    ("braces and a quote", None, stream(*['{"'] * 3, "a", '": 1}'), OBJECT, Answer('{"a": 1}'), DOUBLED),
    ("a brace as a key", None, stream('{"', '{"', ": 1}"), OBJECT, Answer('{"{": 1}'), ""),
    ("brackets", None, stream(*["["] * 6, "1]", ", [2]]"), ARRAY, Answer("[[1], [2]]"), DOUBLED),
    ("nested arrays", None, stream("[", "[", "1]", "]"), ARRAY, Answer("[[1]]"), ""),
    ("cut arrays", None, stream("[", "[", "1]", finish="length"), ARRAY, Answer("[[1]", finish="length"), ""),
    ("quotes", None, stream('"', '"', "a", '"'), schema_format({"type": "string"}), Answer('"a"'), DOUBLED),
    ("a number", None, stream("1", "1"), schema_format({"type": "integer"}), Answer("11"), ""),
    ("both rules", OLD, stream(ROLE, *["["] * 5, "1]"), ARRAY, Answer("[1]"), DOUBLED),
)
async def test_the_first_token(connect, version, reply, fields, answer, repairs):
    await check(connect, version, reply, fields, answer, repairs)


async def test_the_first_copy_is_sent_at_once(connect):
    go_on = asyncio.Event()
    client = await connect(OLD, Reply((frame(chunk(ROLE)), frame(chunk("{")), go_on, *stream("{", '"a": 1}').pieces)))
    response = await client.post(CHAT, json=request_for("Hi", stream=True))
    async with asyncio.timeout(20):
        await response.content.readuntil(b'"content":"{"')
    go_on.set()
    assert b'"content":"{"' not in await response.content.read()


async def test_what_one_stream_has_shown_is_used_where_there_is_no_sign(connect):
    client = await connect(OLD, stream(ROLE, "Hi", "Hi"), stream(ROLE, "1", "1", "1"))
    await outcome(client)
    assert (await outcome(client, **TOOLS))[0] == Answer("11")


async def test_a_backend_with_no_slot_is_never_suspected_again(connect):
    client = await connect(OLD, stream(ROLE, "Hi", "!"), stream(ROLE, "1", "1"))
    await outcome(client)
    assert (await outcome(client))[0] == Answer("11")


async def test_a_backend_that_was_upgraded_is_no_longer_suspected(connect):
    client = await connect(OLD, stream(ROLE, "Hi", "Hi"), stream(ROLE, EMPTY, "Hi"), stream(ROLE, "1", "1"))
    await outcome(client), await outcome(client)
    assert (await outcome(client, **TOOLS))[0] == Answer("11")


@pytest.mark.parametrize(("version", "setting", "content"), [(None, "yes", "Hi"), (OLD, "no", "HiHi")])
async def test_the_setting_decides(connect, version, setting, content):
    client = await connect(version, stream(ROLE, "Hi", "Hi"), doubled_first_token=setting)
    assert (await outcome(client))[0] == Answer(content)


@pytest.mark.parametrize(("starts", "reasoning"), [("no", "11"), ("yes", "1")])
async def test_reasoning_is_doubled_only_where_the_prompt_opened_it(connect, starts, reasoning):
    reply = stream(thought("1"), thought("1"), ROLE, "A")
    client = await connect(OLD, reply, doubled_first_token="yes", starts_in_reasoning=starts)
    assert (await outcome(client, **TOOLS))[0] == Answer("A", reasoning)


LEAKED = "leaked_reasoning"
TAGGED = "<tool_call>\n<function=get>\n<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>"
KIMI = "<|tool_calls_section_begin|><|tool_call_begin|>functions.get:0<|tool_call_argument_begin|>" + OSLO
HARMONY = "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>A"
FOUND = "finish_reason leaked_call"


@cases(
    ("9985 think tags", None, stream(*"<think>\nHm\n</think>\n\nA"), {}, Answer("A", "Hm"), LEAKED),
    ("4761 no opener", None, whole(content="Hm</think>A"), {}, Answer("A", "Hm"), LEAKED),
    ("a lone closer", None, stream("</th", "ink>\n\n", "A"), {}, Answer("A"), "stray_closer"),
    ("harmony", None, stream(*HARMONY), {}, Answer("A", "Hm"), LEAKED),
    ("a quoted closer", None, whole(content="Write `</think>`."), {}, Answer("Write `</think>`."), ""),
    ("a mentioned closer", None, whole(content="The </think> tag"), {}, Answer("The </think> tag"), ""),
    ("a closer in JSON", None, whole(content='["a</think>b"]'), {}, Answer('["a</think>b"]'), ""),
    ("a later opener", None, stream("A <think>b</think>"), {}, Answer("A <think>b</think>"), ""),
    (
        "reasoning in both fields",
        None,
        stream(thought("Hm, "), thought("so."), "<think>Hm", ", so.</think>A"),
        {},
        Answer("A", "Hm, so."),
        f"{LEAKED} repeated_text",
    ),
    (
        "both, whole",
        None,
        whole(reasoning="Hm", content="Hm</think>A"),
        {},
        Answer("A", "Hm"),
        f"{LEAKED} repeated_text",
    ),
    (
        "tags in the field",
        None,
        stream(thought("<think>Hm</think>"), "A"),
        {},
        Answer("A", "Hm"),
        "doubled_opener stray_closer",
    ),
    ("a closer in reasoning", None, stream(thought("a</think>b"), "A"), {}, Answer("A", "a</think>b"), ""),
    ("the answer in reasoning", None, stream(thought("a</think>b")), {}, Answer("b", "a"), "answer_in_reasoning"),
    (
        "hermes",
        None,
        stream(*f"So.\n<tool_call>\n{HERMES}\n</tool_call>"),
        TOOLS,
        called(GET_OSLO, content="So."),
        FOUND,
    ),
    ("tags", None, stream(*TAGGED), TOOLS, called(("get", {"days": 2})), FOUND),
    ("kimi", None, whole(content=KIMI + "<|tool_call_end|><|tool_calls_section_end|>"), TOOLS, called(GET_OSLO), FOUND),
    (
        "no opener",
        None,
        stream(*TAGGED.removeprefix("<tool_call>")),
        TOOLS,
        called(("get", {"days": 2})),
        f"{FOUND} missing_opener",
    ),
    ("a call in code", None, stream(*f"```\n{TAGGED}\n```\nSo."), TOOLS, Answer(f"```\n{TAGGED}\n```\nSo."), ""),
    ("JSON as reasoning", OLD, stream(thought('{"a": 1}')), OBJECT | TOOLS, Answer('{"a": 1}'), "answer_in_reasoning"),
    ("markup without tools", None, stream(TAGGED), {}, Answer(TAGGED), ""),
    (
        "a mention, then a call",
        None,
        stream(*f"Use <tool_call> so:\n\n{TAGGED}"),
        TOOLS,
        called(("get", {"days": 2}), content="Use <tool_call> so:"),
        FOUND,
    ),
    ("a hidden opener", None, stream(*f"[{HERMES}]"), TOOLS, called(GET_OSLO), FOUND),
    ("JSON with a name", None, stream('{"name": "get"}'), TOOLS, Answer('{"name": "get"}'), ""),
    ("JSON in prose", None, stream("Like\n", HERMES), TOOLS, Answer(f"Like\n{HERMES}"), ""),
    (
        "a call in reasoning",
        None,
        stream(thought("Hm"), thought(TAGGED)),
        TOOLS,
        called(("get", {"days": 2}), reasoning="Hm"),
        f"{FOUND} call_in_reasoning",
    ),
    ("a rehearsal", None, stream(thought(TAGGED), "No."), TOOLS, Answer("No.", TAGGED), ""),
    (
        "a cut-off call",
        None,
        stream("<tool_call>\n", HERMES[:35], finish="length"),
        TOOLS,
        Answer(finish="length"),
        "cut_off_call",
    ),
    (
        "markup, then the same call",
        NEW,
        stream(ROLE, TAGGED, *announced("get", '{"days": "2"}'), finish="function_call"),
        TOOLS,
        called(("get", {"days": 2})),
        f"{FOUND} repeated_call",
    ),
)
async def test_text_is_parsed_again(connect, version, reply, fields, answer, repairs):
    await check(connect, version, reply, fields, answer, repairs)


UNOPENED = stream("Hm", "\n</think>\n\n", "A")


@pytest.mark.parametrize("first", [whole(content="So\n</think>\n\nB"), UNOPENED], ids=["whole", "streamed"])
async def test_an_earlier_answer_shows_that_the_model_starts_in_reasoning(connect, first):
    client = await connect(None, first, UNOPENED, stream("Plain"), UNOPENED, stream("Plain"))
    await outcome(client, streamed=first is UNOPENED)
    assert (await outcome(client))[0] == Answer("A", "Hm")
    assert (await outcome(client, **OFF))[0] == Answer("Plain")
    assert (await outcome(client, model="another"))[0] == Answer("Hm\n</think>\n\nA")
    # A wrong guess still brings the answer, and is not made again.
    assert (await outcome(client))[0].content == "Plain"
    assert (await outcome(client))[0] == Answer("Plain")


async def test_a_closer_that_the_user_wrote_teaches_nothing(connect):
    client = await connect(None, whole(content="a</think>b"))
    assert (await outcome(client, "Repeat a</think>b", streamed=False))[0] == Answer("a</think>b")


async def test_a_setting_or_a_template_shows_it_at_once(connect, tmp_path):
    (tmp_path / "t.jinja").write_text(tools.template(tools.QWEN35))
    for settings in ({"starts_in_reasoning": "yes"}, {"models": {"any": {"chat_template": str(tmp_path / "t.jinja")}}}):
        client = await connect(None, UNOPENED, stream("A"), **settings)
        assert (await outcome(client))[0] == Answer("A", "Hm")
        assert (await outcome(client, **OFF))[0] == Answer("A")


async def test_a_named_dialect_reads_what_gives_none_away(connect):
    client = await connect(None, stream(thought("Hm"), "<response>A</response>"), dialect="granite-3")
    assert (await outcome(client))[0] == Answer("A", "Hm")


def restarting(usage):
    attempt = [thought("So"), thought(" then"), thought(" we"), *([chunk(EMPTY, usage=counts(9, 3))] if usage else [])]
    return stream(ROLE, EMPTY, *attempt * 6)


FORMAT, REPEATED = "call_format", "repeated_call"
RESTARTED = Answer("", "So then we", [], "length"), "finish_reason restarted_answer"


@cases(
    ("10225", OLD, whole(reasoning="A", content=""), {}, Answer("A"), "answer_in_reasoning"),
    ("10225 is fixed", NEW, whole(reasoning="Hm", content=""), {}, Answer("", "Hm"), ""),
    (
        "10225 at the limit",
        OLD,
        whole(usage=counts(9, 5), reasoning="Hm"),
        {"max_tokens": 5},
        Answer("", "Hm", [], "length"),
        "finish_reason",
    ),
    ("11135", NEW, stream(ROLE, EMPTY, thought("A"), thought("B")), OFF, Answer("AB"), "answer_in_reasoning"),
    ("a model that must think", NEW, stream(ROLE, EMPTY, thought("Hm"), "A"), OFF, Answer("A", "Hm"), ""),
    ("9716 with counts", OLD, restarting(usage=True), {"max_tokens": 3}, *RESTARTED),
    ("9716 without", "v4.4.0", restarting(usage=False), {"max_tokens": 3}, *RESTARTED),
    (
        "a second attempt",
        OLD,
        stream(ROLE, thought("So"), thought("So"), chunk(EMPTY, usage=counts(9, 2)), thought("Hm"), thought("Hm"), "A"),
        {},
        Answer("A", "SoHm"),
        f"{DOUBLED} restarted_answer",
    ),
    (
        "9292",
        OLD,
        stream(
            *(calling(call("get", each, 0, "r")) for each in ("{}", '{"city": "Os"}', OSLO, OSLO)),
            *announced("get", OSLO),
        ),
        TOOLS,
        called(GET_OSLO),
        f"finish_reason {FORMAT} {REPEATED}",
    ),
    (
        "9470",
        OLD,
        stream(
            ROLE,
            "So",
            ".",
            calling(call("get", "", 0, "r")),
            calling(call(None, OSLO, 0, "r"), content="So."),
            calling(call("get", "", 1, "r")),
            calling(call(None, ROME, 1, "r"), content="So."),
            finish="tool_calls",
        ),
        TOOLS,
        called(GET_OSLO, GET_ROME, content="So."),
        f"{FORMAT} repeated_text",
    ),
    (
        "9722 two indices",
        "v4.3.0",
        stream(calling(call("get", OSLO, 0, "r")), *announced("get", '{"city":"Oslo"}', 1, "r-1"), finish="tool_calls"),
        TOOLS,
        called(GET_OSLO),
        REPEATED,
    ),
    (
        "a name alone, then the call",
        NEW,
        stream(calling(call("get", None, 0, "r")), *announced("get", OSLO, 1, "r-1"), finish="tool_calls"),
        TOOLS,
        called(GET_OSLO),
        REPEATED,
    ),
    (
        "real twins",
        NEW,
        stream(*announced("now", "{}", 0, "r-0"), *announced("now", "{}", 1, "r-1"), finish="tool_calls"),
        TOOLS,
        called(("now", {}), ("now", {})),
        "",
    ),
    (
        "10059",
        "v4.3.0",
        stream(calling(call(HERMES, None, 0, "r")), finish="tool_calls"),
        TOOLS,
        called(GET_OSLO),
        FORMAT,
    ),
    (
        "10000",
        "v4.3.0",
        stream(*announced("get", OSLO), thought(HERMES), finish="tool_calls"),
        TOOLS,
        called(GET_OSLO),
        "repeated_text",
    ),
    (
        "10052",
        "v4.3.2",
        stream(ROLE, *HERMES, *announced("get", OSLO), finish="tool_calls"),
        TOOLS,
        called(GET_OSLO),
        "repeated_text",
    ),
    (
        "10052 broken off",
        "v4.3.2",
        stream(ROLE, *HERMES[:20], *announced("get", OSLO), finish="tool_calls"),
        TOOLS,
        called(GET_OSLO),
        "repeated_text",
    ),
    (
        "10052 the answer tool",
        "v4.3.2",
        stream(ROLE, *'{"arguments": {"message": "Hi"}, "name": "answer"}', *announced("answer", '{"message": "Hi"}')),
        TOOLS,
        Answer("Hi"),
        "repeated_text undeclared_call",
    ),
    (
        "a tag that is taken back",
        NEW,
        stream(ROLE, EMPTY, "<", "think", *map(thought, ["So", " be", " it", "</", "think", "So be it"]), "A <b"),
        {},
        Answer("A <b", "So be it"),
        f"{LEAKED} repeated_text",
    ),
    (
        "a tool that LocalAI ran",
        NEW,
        stream(ROLE, *announced("search", "{}"), {"choices": None, "type": "mcp_tool_result", "name": "search"}, "A"),
        {},
        Answer("A"),
        "",
    ),
)
async def test_localais_other_faults(connect, version, reply, fields, answer, repairs):
    await check(connect, version, reply, fields, answer, repairs)


async def test_11135_streams_live_once_it_has_been_seen(connect):
    client = await connect(NEW, stream(ROLE, EMPTY, thought("A"), thought("B")))
    await outcome(client, **OFF)
    response = await client.post(CHAT, json=request_for("Hi", stream=True, **OFF))
    deltas = [each["choices"][0]["delta"] for each in chunks_in(await response.text())]
    assert deltas == [{"role": "assistant"}, {"content": "A"}, {"content": "B"}, {}]


async def test_11135_is_mended_from_the_second_answer_on_where_thinking_is_off_by_default(connect):
    client = await connect(NEW, stream(ROLE, EMPTY, thought("A")))
    assert [(await outcome(client))[0] for _ in range(2)] == [Answer("", "A"), Answer("A")]


async def test_9988_an_answer_that_the_stream_lost_is_asked_for_whole(connect):
    client = await connect("v4.3.0", stream(thought("Hm"), ROLE, '{"'), whole(reasoning="So", content='{"a": 1}'))
    assert await outcome(client, **TOOLS) == (Answer('{"a": 1}', "Hm"), {"lost_answer"})
    assert [body["stream"] for body in client.backend.received] == [True, False]


async def test_9290_an_answer_that_cannot_be_had_is_an_error(connect):
    response = await (await connect(OLD, whole(reasoning="Hm", content=""))).post(CHAT, json=request_for("Hi", **TOOLS))
    assert (response.status, (await response.json())["error"]["code"]) == (422, "empty_answer")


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
        Answer('{"name": "rm", "arguments": {}}'),
        "finish_reason undeclared_call",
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
async def test_any_wire_format_becomes_ours(connect, version, reply, fields, answer, repairs):
    await check(connect, version, reply, fields, answer, repairs)


async def test_a_long_call_streams_live_and_text_waits_for_its_end(connect):
    text = "word " * 400
    parts = [call("now", "{}", 0, "a"), call("get", '{"city": "', 1, "b"), *[call(None, "word ", 1)] * 400]
    client = await connect(None, stream(*map(calling, parts), "So.", calling(call(None, '"}', 1)), finish="tool_calls"))
    assert await outcome(client, **TOOLS) == (called(("now", {}), ("get", {"city": text}), content="So."), set())
    found = chunks_in(await (await client.post(CHAT, json=request_for("Hi", stream=True, **TOOLS))).text())
    assert len(found) > 150
    assert found[-2]["choices"][0]["delta"] == {"content": "So."}


@pytest.mark.parametrize("include_usage", [False, True])
async def test_8546_usage_comes_once_and_only_when_asked_for(connect, include_usage):
    zero = counts(0, 0)
    reply = stream(chunk(ROLE, usage=zero), chunk("A", usage=zero), chunk(EMPTY, usage=counts(9, 2)), chunk(usage=zero))
    request = request_for("Hi", stream=True, stream_options={"include_usage": include_usage})
    found = chunks_in(await (await (await connect(OLD, reply)).post(CHAT, json=request)).text())
    usage = counts(9, 2) | {"prompt_tokens_details": {"cached_tokens": 0}}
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
async def test_any_framing(connect, text, streamed):
    for pieces in ([text.encode()], [bytes([byte]) for byte in text.encode()]):
        assert (await outcome(await connect(None, Reply(pieces)), streamed=streamed))[0] == Answer("晴\u2028")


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
async def test_an_error_in_the_stream_keeps_the_text_before_it(connect, rest):
    client = await connect(None, Reply((frame(chunk("Hi")) + rest,)))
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
async def test_an_error_before_any_text_gets_its_status(connect, reply, status, streamed):
    response = await (await connect(OLD, reply)).post(CHAT, json=request_for("Hi", stream=streamed))
    assert (response.status, response.headers.get("Retry-After")) == (status, (reply.headers or {}).get("Retry-After"))
    assert (await response.json())["error"]["message"]


async def test_broken_arguments_are_an_error(connect):
    client = await connect(None, whole("tool_calls", tool_calls=[call("get", OSLO[:9])]), retries=0)
    response = await client.post(CHAT, json=request_for("Hi", **TOOLS))
    assert (response.status, (await response.json())["error"]["code"]) == (422, "malformed_call")
