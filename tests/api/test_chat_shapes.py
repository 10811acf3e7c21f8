"""The less common shapes of Chat Completions, and the fields that its replies must have."""

import json
from random import Random

import openai
import pytest
from openai.types.chat import (
    ChatCompletion,
    ChatCompletionChunk,
    ChatCompletionMessageParam,
    ChatCompletionToolUnionParam,
)
from openai.types.chat.completion_create_params import CompletionCreateParamsBase

from proxy.api.bodies import decoded
from proxy.api.chat.request import PART_TYPES, read_request
from proxy.core.turn import Call, Message
from tests.support.canned import CHAT, call, calling, counts, stream, thought, whole
from tests.support.chat import chunks_in, request_for, tool, user
from tests.support.sdk_types import example_of, validated, values_at

GRAMMAR = {"type": "grammar", "grammar": {"syntax": "regex", "definition": "SELECT .+"}}
SQL = {"type": "custom", "custom": {"name": "sql", "description": "Ask the database.", "format": GRAMMAR}}
QUERY = 'SELECT "é" \\ 100%\nFROM jars'
ARGUMENTS = json.dumps({"input": QUERY}, ensure_ascii=False)


def turn_of(messages="Hi", **fields):
    return read_request(decoded(json.dumps(request_for(messages, **fields)).encode())).turn


def in_pieces(name, arguments, index=0):
    return [calling(call(name, "", index, f"id{index}")), *(calling(call(None, each, index)) for each in arguments)]


@pytest.mark.parametrize(
    ("path", "decided"),
    [
        ("messages.role", {"system", "developer", "user", "assistant", "tool", "function"}),
        ("messages.content.type", PART_TYPES),
        ("messages.tool_calls.type", {"function", "custom"}),
        ("tools.type", {"function", "custom"}),
        ("tools.custom.format.type", {"text", "grammar"}),
        ("tool_choice.type", {"function", "custom", "allowed_tools"}),
        ("response_format.type", {"text", "json_object", "json_schema"}),
    ],
)
def test_every_type_in_the_sdk_has_been_decided_on(path, decided):
    assert values_at(CompletionCreateParamsBase, path=path) - set(decided) == set()


def test_whatever_the_sdk_allows_in_a_history_or_among_the_tools_is_taken():
    random = Random(1)
    for _ in range(200):
        message, given = (
            example_of(shape, random) for shape in (ChatCompletionMessageParam, ChatCompletionToolUnionParam)
        )
        turn = turn_of([message], tools=[given])
        assert (len(turn.messages), [each.name for each in turn.tools]) == (1, ["word"])


async def test_a_custom_tool_is_offered_called_and_read_back(canned):
    pieces = [*in_pieces("sql", ARGUMENTS), *in_pieces("now", "{  }", 1), *in_pieces("sql", '{"input": ""}', 2)]
    client = await canned(stream(*pieces, finish="tool_calls"), call_hold_bytes=11, probe=False)
    sdk = openai.AsyncOpenAI(base_url=str(client.make_url("/v1")), api_key="k", max_retries=0).chat.completions
    request = request_for("Hi", tools=[SQL, tool("now")])

    message = validated(ChatCompletion, (await sdk.create(**request)).to_dict()).choices[0].message
    first, second, third = message.tool_calls
    assert (first.custom.name, first.custom.input, second.function.name, third.custom.input) == (
        "sql",
        QUERY,
        "now",
        "",
    )
    function = client.received[0]["tools"][0]["function"]
    assert function["description"] == "Ask the database.\n\n`input` follows this regex grammar:\nSELECT .+"
    assert function["parameters"]["required"] == ["input"]

    parts = [
        part
        async for chunk in await sdk.create(**request, stream=True)
        for part in chunk.choices[0].delta.tool_calls or ()
    ]
    assert [(part.index, part.type) for part in parts if part.id] == [(0, "custom"), (1, "function"), (2, "custom")]
    assert [part.custom for part in parts if part.index != 1] == [first.custom.to_dict(), third.custom.to_dict()]
    assert "".join(part.function.arguments for part in parts if part.index == 1) == second.function.arguments

    assert turn_of([*user("Hi"), message.to_dict()]).messages[1].calls[0] == Call(first.id, "sql", ARGUMENTS)


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_custom_call_that_the_limit_cuts_is_not_sent(canned, streamed):
    client = await canned(stream(*in_pieces("sql", ARGUMENTS[:-5]), finish="length"), call_hold_bytes=11, probe=False)
    body = await (await client.post(CHAT, json=request_for("Hi", tools=[SQL], stream=streamed))).text()
    assert '"finish_reason":"length"' in body
    assert "tool_calls" not in body


@pytest.mark.parametrize("arguments", ['{"input": [5]}', "{}"])
async def test_a_custom_call_without_text_is_an_error(canned, arguments):
    client = await canned(stream(*in_pieces("sql", [arguments]), finish="tool_calls"), probe=False, retries=0)
    assert (await client.post(CHAT, json=request_for("Hi", tools=[SQL]))).status == 422


async def test_half_a_character_in_a_custom_call_is_replaced(canned):
    client = await canned(stream(*in_pieces("sql", ['{"input": "a\\ud800"}']), finish="tool_calls"), probe=False)
    reply = await (await client.post(CHAT, json=request_for("Hi", tools=[SQL]))).json()
    assert reply["choices"][0]["message"]["tool_calls"][0]["custom"]["input"] == "a\ufffd"


def test_tool_choice_names_a_custom_tool():
    named = {"type": "custom", "custom": {"name": "sql"}}
    for choice in (named, {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [named]}}):
        turn = turn_of(tools=[tool("now"), SQL], tool_choice=choice)
        assert (turn.tool_choice.required, turn.tool_choice.names) == (True, {"sql"})


@pytest.mark.parametrize(
    ("given", "read"),
    [
        ({"content": None, "refusal": "I will not."}, Message("assistant", "I will not.")),
        ({"content": "Well.", "refusal": "No."}, Message("assistant", "Well.\nNo.")),
        ({"content": [{"type": "refusal", "refusal": "No."}], "refusal": "No."}, Message("assistant", "No.")),
        ({"content": "Hey", "name": "critic", "audio": {"id": "a"}}, Message("assistant", "Hey", name="critic")),
        ({"tool_calls": [{"id": "1", "function": {"name": ""}}]}, Message("assistant", calls=(Call("1", "", ""),))),
        ({"tool_calls": [{"id": "1"}]}, Message("assistant", calls=(Call("1", "", ""),))),
    ],
)
def test_an_assistants_message_is_read_back(given, read):
    assert turn_of([{"role": "assistant"} | given]).messages == (read,)


@pytest.mark.parametrize(
    ("part", "obstacle"),
    [
        ({"type": "file", "file": {"filename": "a.txt", "file_data": "data:text/plain;base64,QQ=="}}, ""),
        ({"type": "file", "file": {"file_id": "file-1"}}, ""),
        ({"type": "smell"}, "The type 'smell' is unknown"),
    ],
)
def test_a_file_or_an_unknown_part_becomes_media(part, obstacle):
    media = turn_of(user([part])).first_media
    assert (media.obstacle, media.path) == (obstacle, "messages[0].content[0].type")


def test_web_search_is_a_hosted_tool():
    assert [each.name for each in turn_of(web_search_options={}).hosted_tools] == ["web_search"]


@pytest.mark.parametrize("schema", [{}, {"schema": {"type": "object"}}, {"schema": {"required": ["a"]}}])
async def test_a_formats_description_reaches_the_model(canned, schema):
    client = await canned(whole(content='{"a": 1}'), probe=False)
    asked = {"type": "json_schema", "json_schema": {"name": "jars", "description": "Count in dozens."} | schema}
    assert (await client.post(CHAT, json=request_for("Hi", response_format=asked))).status == 200
    assert "Count in dozens." in client.received[0]["messages"][0]["content"]


@pytest.mark.parametrize("fields", [{"tools": [tool("now")], "n": 2}, {"functions": [{"name": "now"}]}])
async def test_replies_have_the_fields_that_the_spec_requires(canned, fields):
    usage = {"choices": [], "usage": counts(3, 4)}
    client = await canned(
        stream(thought("Hm."), "So.", *in_pieces("now", "{}"), usage, finish="tool_calls"), probe=False
    )
    reply = await (await client.post(CHAT, json=request_for("Hi", **fields))).json()
    validated(ChatCompletion, reply)
    # The SDK lets a field be absent that the spec requires and allows to be null.
    assert all(
        {"logprobs"} <= each.keys() and {"content", "refusal"} <= each["message"].keys() for each in reply["choices"]
    )

    asked = request_for("Hi", **fields, stream=True, stream_options={"include_usage": True})
    for chunk in chunks_in(await (await client.post(CHAT, json=asked)).text()):
        validated(ChatCompletionChunk, chunk)
        assert all("finish_reason" in choice for choice in chunk["choices"])
