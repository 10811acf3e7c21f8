"""LocalAI's other faults. Numbers are those of its issues."""

import pytest

from tests.support.canned import (
    CHAT,
    EMPTY,
    ROLE,
    Reply,
    call,
    calling,
    chunk,
    counts,
    error_of,
    outcome,
    stream,
    thought,
    whole,
)
from tests.support.chat import Answer, chunks_in, request_for
from tests.support.faults import (
    DOUBLED,
    FORMAT,
    GET_OSLO,
    GET_ROME,
    HERMES,
    LEAKED,
    NEW,
    OFF,
    OLD,
    OSLO,
    REPEATED,
    ROME,
    TOOLS,
    announced,
    called,
    cases,
    check,
)


def restarting(usage):
    attempt = [thought("So"), thought(" then"), thought(" we"), *([chunk(EMPTY, usage=counts(9, 3))] if usage else [])]
    return stream(ROLE, EMPTY, *attempt * 6)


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
    ("11135 near the limit", NEW, stream(ROLE, EMPTY, thought("Hm")), OFF | {"max_tokens": 2}, Answer("", "Hm"), ""),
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
        "twins in a whole reply",
        NEW,
        whole("tool_calls", **calling(*[call("now", "{}", 0, "r")] * 2)),
        TOOLS,
        called(("now", {}), ("now", {})),
        FORMAT,
    ),
    (
        "a long call that is cut off",
        NEW,
        stream(*announced("get", '{"city": "' + "x" * 2000), finish="length"),
        TOOLS,
        Answer("", finish="length"),
        "cut_off_call",
    ),
    (
        "10059",
        "v4.3.0",
        stream(calling(call(HERMES, None, 0, "r")), finish="tool_calls"),
        TOOLS,
        called(GET_OSLO),
        f"{FORMAT} lost_answer",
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
async def test_localais_other_faults(relay_to, version, reply, fields, answer, repairs):
    await check(relay_to, version, reply, fields, answer, repairs)


async def test_11135_streams_live_once_it_has_been_seen(relay_to):
    client = await relay_to(NEW, stream(ROLE, EMPTY, thought("A"), thought("B")))
    await outcome(client, **OFF)
    response = await client.post(CHAT, json=request_for("Hi", stream=True, **OFF))
    deltas = [each["choices"][0]["delta"] for each in chunks_in(await response.text())]
    assert deltas == [{"role": "assistant"}, {"content": "A"}, {"content": "B"}, {}]


async def test_11135_is_mended_from_the_second_answer_on_where_thinking_is_off_by_default(relay_to):
    client = await relay_to(NEW, stream(ROLE, EMPTY, thought("A")))
    assert [(await outcome(client))[0] for _ in range(2)] == [Answer("", "A"), Answer("A")]


async def test_9988_an_answer_that_the_stream_lost_is_asked_for_whole(relay_to):
    client = await relay_to("v4.3.0", stream(thought("Hm"), ROLE, '{"'), whole(reasoning="So", content='{"a": 1}'))
    assert await outcome(client, **TOOLS) == (Answer('{"a": 1}', "Hm"), {"lost_answer"})
    assert [body["stream"] for body in client.backend.received] == [True, False]


async def test_9290_an_answer_that_cannot_be_had_is_an_error(relay_to):
    response = await (await relay_to(OLD, whole(reasoning="Hm", content=""))).post(
        CHAT, json=request_for("Hi", **TOOLS)
    )
    assert (response.status, (await response.json())["error"]["code"]) == (422, "empty_answer")


@pytest.mark.parametrize(("name", "arguments"), [("get", "{}"), ("ge", "{}"), ("get", '{"city": "Os"}'), ("get", None)])
async def test_a_call_that_was_reported_before_its_end_is_asked_for_whole_and_so_is_the_next(relay_to, name, arguments):
    guess = stream(ROLE, '{"name', '": "', calling(call(name, arguments, 0, "r")), finish="tool_calls")
    client = await relay_to(NEW, guess, whole("tool_calls", **calling(call("get", OSLO, 0, "r"))))
    assert await outcome(client, **TOOLS) == (called(GET_OSLO), {"lost_answer"})
    assert await outcome(client, **TOOLS) == (called(GET_OSLO), set())
    assert [body["stream"] for body in client.received] == [True, False, False]


async def test_such_a_call_is_dropped_if_the_limit_has_cut_the_real_one_off(relay_to):
    client = await relay_to(NEW, stream(ROLE, calling(call("get", "{}", 0, "r")), finish="length"))
    assert await outcome(client, **TOOLS) == (Answer(finish="length"), {"cut_off_call"})


async def test_a_constraint_on_which_the_backend_throws_is_left_out_unless_it_is_the_clients_grammar(relay_to):
    thrown = Reply((b'{"error": {"message": "rpc error: desc = Unexpected error in RPC handling"}}',), 500)
    client = await relay_to(NEW, thrown, whole(content="{}"), thrown)
    asked = {"streamed": False, "response_format": {"type": "json_object"}} | OFF
    assert await outcome(client, **asked) == (Answer("{}"), {"refused_field"})
    assert ["grammar" in body for body in client.received] == [True, False]
    assert (await client.post(CHAT, json=request_for("Hi", grammar='root ::= "a"'))).status == 502
    assert len(client.received) == 3


@pytest.mark.parametrize(("prompt", "finish"), [(60, "length"), (59, "stop")])
async def test_an_answer_that_fills_the_context_is_not_called_complete(relay_to, prompt, finish):
    client = await relay_to(NEW, whole(usage=counts(prompt, 4), content="And th"))
    client.backend.lookups["/api/show"] = {"model_info": {"general.context_length": 64}}
    assert (await outcome(client, streamed=False))[0] == Answer("And th", finish=finish)


@pytest.mark.parametrize(
    "pieces",
    [
        ["<tool_call>", "\n<function=get>\n<p"],
        ["<tool_call>\n<function=get>\n<parameter=city>\nOs"],
        ["<tool_call>", "get\n<arg_key>"],
        [f"<tool_call>\n{HERMES}\n</tool_call>", calling(call("get", OSLO, 0, "r"))],
    ],
)
async def test_a_call_at_which_the_stream_falls_silent_arrives_once_and_whole(relay_to, pieces):
    client = await relay_to(NEW, stream(ROLE, *pieces), whole("tool_calls", **calling(call("get", '{"city":"Oslo"}'))))
    assert (await outcome(client, **TOOLS))[0] == called(GET_OSLO)


@pytest.mark.parametrize("text", ["Write `<function=get>` first.", "<function=other> begins it.", "A <tool_call> tag."])
async def test_text_that_only_mentions_a_call_is_not_asked_for_again(relay_to, text):
    client = await relay_to(NEW, stream(ROLE, text))
    assert (await outcome(client, **TOOLS), len(client.received)) == ((Answer(text), set()), 1)


@pytest.mark.parametrize("rest", ["<p", "<parameter=city>\nOs", "<parameter=city>\nOslo\n</parameter>\n"])
async def test_the_beginning_of_a_call_that_also_came_as_text_is_left_out(relay_to, rest):
    client = await relay_to(OLD, stream(ROLE, "<tool_call>", f"\n<function=get>\n{rest}", *announced("get", OSLO)))
    assert ((await outcome(client, **TOOLS))[0], len(client.received)) == (called(GET_OSLO), 1)


async def test_an_answer_that_was_taken_for_a_call_goes_on_from_what_the_client_has_or_fails(relay_to):
    guess = stream(ROLE, '{"name": ', '"Oslo", ', calling(call("Oslo", "{}", 0, "r")), finish="tool_calls")
    client = await relay_to(NEW, guess, whole(content='{"name": "Oslo", "a": 1}'), guess, whole(content="Other."))
    assert await outcome(client, **TOOLS) == (Answer('{"name": "Oslo", "a": 1}'), {"lost_answer"})
    error, sent = await error_of(client, **TOOLS)
    assert ("broke its answer off" in error["message"], "Other" in sent) == (True, False)
