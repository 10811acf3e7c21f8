"""What a relayed server's first request gets, before anything has been learned of the model."""

import asyncio
import json

import pytest

from tests.support import tools
from tests.support.canned import (
    CHAT,
    EMPTY,
    Reply,
    call,
    calling,
    chunk,
    counts,
    error_of,
    frame,
    outcome,
    stream,
    thought,
    whole,
)
from tests.support.chat import Answer, request_for, user
from tests.support.faults import GET_OSLO, NEW, OBJECT, OFF, OSLO, TOOLS, called


async def arrives_early(client, word, **fields):
    """Passes only if `word` reaches the client while the backend still waits."""
    go_on = asyncio.Event()
    client.backend.replies = [Reply((*map(frame, map(chunk, fields.pop("first"))), go_on, *stream(".").pieces))]
    response = await client.post(CHAT, json=request_for("Hi", stream=True, **fields))
    async with asyncio.timeout(20):
        await response.content.readuntil(word.encode())
    go_on.set()
    return await response.content.read()


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("Hm.\n</think>\n\nYes.", Answer("Yes.", "Hm.")),
        ("Just so.", Answer("Just so.")),
        ("It ends with `</think>` there.", Answer("It ends with `</think>` there.")),
        ('{"tag": "a</think>\\nb"}', Answer('{"tag": "a</think>\\nb"}')),
    ],
)
async def test_the_first_stream_is_split_as_a_whole_answer_is(canned, text, answer):
    for reply in (stream(*text), stream(text), whole(content=text)):
        assert (await outcome(await canned(reply)))[0] == answer


async def test_text_is_held_only_while_it_is_in_doubt(canned):
    assert await arrives_early(await canned(), '"content":"Yes"', first=["Hm.\n</think>\n\n", "Yes"])
    assert await arrives_early(await canned(), "Hm", first=["<think>", "Hm"])
    assert await arrives_early(await canned(), "Yes", first=["Yes"], **OFF)
    client = await canned()
    await outcome(client)
    assert await arrives_early(client, "Yes", first=["Yes"])
    assert await arrives_early(await canned(), "Yes", first=['{"a": "Yes'], **OBJECT)


async def test_answers_that_show_nothing_are_not_held_for_ever(canned):
    client = await canned(stream("So", finish="length"))
    for _ in range(3):
        await outcome(client)
    assert await arrives_early(client, "Yes", first=["Yes"])


async def test_the_template_in_the_folder_that_the_server_lists_is_believed(canned, tmp_path):
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": tools.template(tools.QWEN35)}))
    listing = {"/v1/models": {"data": [{"id": str(tmp_path)}]}}
    client = await canned(stream("Hm", finish="length"), routes=listing)
    assert (await outcome(client))[0] == Answer("", "Hm", [], "length")
    unlisted = await canned(stream("Hm", finish="length"))
    assert (await outcome(unlisted, model=str(tmp_path)))[0] == Answer("Hm", "", [], "length")


async def test_any_name_serves_for_the_only_model(canned):
    client = await canned(routes={"/v1/models": {"data": [{"id": "only"}]}})
    for name in ("gpt-4", "org/other"):
        await outcome(client, model=name)
    assert [each["model"] for each in client.received] == ["only", "org/other"]


async def test_a_model_that_localai_has_got_since_is_not_replaced(relay_to):
    client = await relay_to(NEW)
    await outcome(client, model="new")
    client.backend.lookups["/v1/models"] = {"data": [{"id": "any"}, {"id": "new"}]}
    await outcome(client, model="new")
    assert [each["model"] for each in client.received] == ["any", "new"]


async def test_the_line_breaks_after_a_closer_are_no_content(canned):
    client = await canned(stream(thought("Hm.\n"), "\n", "\n", calling(call("get", OSLO, 0, "a"))))
    assert (await outcome(client, **TOOLS))[0] == called(GET_OSLO, reasoning="Hm.\n")
    assert (await outcome(await canned(stream(thought("Hm.\n"), "\n\n\n A"))))[0].content == "\n A"
    assert (await outcome(await canned(stream(thought("Hm."), "\nA"))))[0].content == "\nA"


@pytest.mark.parametrize("reply", [stream("\n", finish="tool_calls"), stream(chunk(EMPTY, usage=counts(5, 30)))])
async def test_a_call_that_the_backend_has_dropped_is_no_blank_success(canned, reply):
    assert (await error_of(await canned(reply), **TOOLS))[0]["code"] == "malformed_call"
    assert (await outcome(await canned(stream(chunk(EMPTY, usage=counts(5, 1)))), **TOOLS))[0] == Answer("")


async def test_arguments_that_have_lost_their_first_brace_get_it_back(canned):
    client = await canned(stream(calling(call("get", "", 0, "a")), calling(call(None, OSLO[1:])), finish="tool_calls"))
    assert await outcome(client, **TOOLS) == (called(GET_OSLO), {"call_format"})


@pytest.mark.parametrize(
    ("text", "content"),
    [
        ("Done.</think>", "Done."),
        ("Done.\n<channel|>\n", "Done."),
        ("The tag is </think>", None),
        ("A</think> b", None),
    ],
)
async def test_a_closer_that_trails_an_answer_is_removed(canned, text, content):
    assert (await outcome(await canned(stream(*text)), **OFF))[0] == Answer(content or text)


@pytest.mark.parametrize(
    ("status", "reason", "code", "words"),
    [
        (404, "Roles are in a bad order", 400, "Roles are in a bad order"),
        (404, "Not Found", 502, "has no /v1/chat/completions"),
        (400, "The prompt has 9 tokens, but the model takes at most 8", 400, "context_length_exceeded"),
    ],
)
async def test_the_reason_for_a_refusal_reaches_the_client(canned, status, reason, code, words):
    client = await canned(Reply((json.dumps({"error": reason}).encode(),), status))
    response = await client.post(CHAT, json=request_for("Hi"))
    assert (response.status, words in await response.text()) == (code, True)


async def test_a_late_system_message_is_moved_after_a_failure_without_a_reason(canned):
    client = await canned(Reply((b"Internal Server Error",), 500), whole(content="A"))
    history = [*user("a"), {"role": "assistant", "content": "b"}, {"role": "system", "content": "c"}]
    assert [(await outcome(client, history, False))[0] for _ in range(2)] == [Answer("A")] * 2
    assert [each["messages"][-1]["role"] for each in client.received] == ["system", "user", "system"]
