"""Copies of the first token, and real repeats that must survive."""

import asyncio

import pytest

from tests.support.canned import (
    CHAT,
    EMPTY,
    ROLE,
    Reply,
    chunk,
    counts,
    frame,
    outcome,
    stream,
    thought,
)
from tests.support.chat import Answer, request_for
from tests.support.faults import (
    ARRAY,
    DOUBLED,
    NEW,
    OBJECT,
    OLD,
    TOOLS,
    cases,
    check,
)
from tests.support.grammars import schema_format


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
async def test_the_first_token(relay_to, version, reply, fields, answer, repairs):
    await check(relay_to, version, reply, fields, answer, repairs)


async def test_the_first_copy_is_sent_at_once(relay_to):
    go_on = asyncio.Event()
    client = await relay_to(OLD, Reply((frame(chunk(ROLE)), frame(chunk("{")), go_on, *stream("{", '"a": 1}').pieces)))
    response = await client.post(CHAT, json=request_for("Hi", stream=True, reasoning_effort="none"))
    async with asyncio.timeout(20):
        await response.content.readuntil(b'"content":"{"')
    go_on.set()
    assert b'"content":"{"' not in await response.content.read()


async def test_what_one_stream_has_shown_is_used_where_there_is_no_sign(relay_to):
    client = await relay_to(OLD, stream(ROLE, "Hi", "Hi"), stream(ROLE, "1", "1", "1"))
    await outcome(client)
    assert (await outcome(client, **TOOLS))[0] == Answer("11")


async def test_a_backend_with_no_slot_is_never_suspected_again(relay_to):
    client = await relay_to(OLD, stream(ROLE, "Hi", "!"), stream(ROLE, "1", "1"))
    await outcome(client)
    assert (await outcome(client))[0] == Answer("11")


async def test_a_backend_that_was_upgraded_is_no_longer_suspected(relay_to):
    client = await relay_to(OLD, stream(ROLE, "Hi", "Hi"), stream(ROLE, EMPTY, "Hi"), stream(ROLE, "1", "1"))
    await outcome(client), await outcome(client)
    assert (await outcome(client, **TOOLS))[0] == Answer("11")


@pytest.mark.parametrize(("version", "setting", "content"), [(None, "yes", "Hi"), (OLD, "no", "HiHi")])
async def test_the_setting_decides(relay_to, version, setting, content):
    client = await relay_to(version, stream(ROLE, "Hi", "Hi"), doubled_first_token=setting)
    assert (await outcome(client))[0] == Answer(content)


@pytest.mark.parametrize(("starts", "reasoning"), [("no", "11"), ("yes", "1")])
async def test_reasoning_is_doubled_only_where_the_prompt_opened_it(relay_to, starts, reasoning):
    reply = stream(thought("1"), thought("1"), ROLE, "A")
    client = await relay_to(OLD, reply, doubled_first_token="yes", starts_in_reasoning=starts)
    assert (await outcome(client, **TOOLS))[0] == Answer("A", reasoning)
