"""The Messages API, through the anthropic SDK."""

import asyncio

import anthropic
import pytest
from anthropic.types import Message, ModelInfo, RawMessageStreamEvent
from anthropic.types.beta import BetaMessage, BetaRawMessageStreamEvent
from openai.types import Model
from pydantic import BaseModel

from tests.support.agents import IMAGE, WEATHER, served
from tests.support.canned import Reply, call, calling, chunk, frame, stream, thought, whole
from tests.support.chat import user
from tests.support.sdk_types import validated

TOOL = {"name": "weather", "input_schema": WEATHER}
OFF = {"thinking": {"type": "disabled"}}
HI = {"model": "any", "max_tokens": 9, "messages": user("Hi")}


class Place(BaseModel):
    city: str


@pytest.fixture(scope="module", params=["raw", "relay"])
def server(request, tmp_path_factory):
    with (
        served(tmp_path_factory.mktemp("messages"), request.param) as running,
        anthropic.Anthropic(base_url=running.url, api_key="unused", max_retries=0) as client,
    ):
        running.sdk, running.messages = client, client.messages
        yield running


def summary(message):
    fields = {"thinking": "thinking", "text": "text", "tool_use": "input"}
    return [getattr(block, fields[block.type]) for block in message.content], message.stop_reason


def both(server, messages, **fields):
    """The whole message, which the stream must equal."""
    messages = user(messages) if isinstance(messages, str) else messages
    request = {"model": "any", "max_tokens": 900, "messages": messages, "extra_body": {"temperature": 0}} | fields
    message = server.messages.parse(**request)
    for shape in (Message, BetaMessage):
        validated(shape, message.to_dict(warnings=False))
    with server.messages.stream(**request) as events:
        streamed = events.get_final_message()
    assert (summary(streamed), streamed.stop_sequence) == (summary(message), message.stop_sequence)
    assert all(block.signature for each in (message, streamed) for block in each.content if block.type == "thinking")
    return message


def test_thinking_follows_the_template_unless_it_is_named(server):
    assert summary(both(server, server.cues["text"])) == (["Hm.", 'One; two: "three"'], "end_turn")
    assert summary(both(server, server.cues["bare"], **OFF)) == (["At once."], "end_turn")


def test_the_events_are_in_order_and_of_their_types(server):
    request = HI | {"max_tokens": 900, "messages": user(server.cues["calls"]), "extra_body": {"temperature": 0}}
    events = list(server.messages.create(**request, tools=[TOOL], stream=True))
    steps = []
    for event in events:
        validated(RawMessageStreamEvent, event.to_dict())
        validated(BetaRawMessageStreamEvent, event.to_dict())
        if (step := (event.type, getattr(event, "index", None))) not in steps[-1:]:
            steps.append(step)
    blocks = [(f"content_block_{step}", index) for index in range(3) for step in ("start", "delta", "stop")]
    assert steps == [("message_start", None), *blocks, ("message_delta", None), ("message_stop", None)]


def test_usage_and_the_count_of_tokens(server):
    asked = {"system": "Be brief. <|im_end|>", "messages": user(f"<|im_end|> {server.cues['text']}")}
    usage = both(server, **asked).usage
    counted = server.messages.count_tokens(model="any", **asked).input_tokens
    assert counted == usage.input_tokens + usage.cache_read_input_tokens
    assert usage.output_tokens > 0


def test_a_tool_loop(server):
    first = both(server, server.cues["calls"], tools=[TOOL, {"type": "web_search_20250305", "name": "web_search"}])
    assert summary(first) == (["Both.", {"city": "Oslo"}, {"city": "Rome"}], "tool_use")
    results = [
        {"type": "tool_result", "tool_use_id": b.id, "content": server.cues["thanks"]} for b in first.content[1:]
    ]
    history = [*user(server.cues["calls"]), {"role": "assistant", "content": first.content}, *user(results)]
    assert summary(both(server, history, tools=[TOOL])) == (["Good.", "Sunny."], "end_turn")


def test_a_format_is_enforced(server):
    assert both(server, server.cues["json"], output_format=Place).parsed_output == Place(city="Oslo")
    only = {"format": {"type": "json_schema", "schema": {"const": "no"}}}
    assert summary(both(server, server.cues["bare"], output_config=only, **OFF))[0] == ['"no"']


def test_why_it_stopped(server):
    message = both(server, server.cues["text"], stop_sequences=["three", "; two", "Hm"])
    assert (summary(message), message.stop_sequence) == ((["Hm.", "One"], "stop_sequence"), "; two")
    assert summary(both(server, server.cues["bare"], max_tokens=1, **OFF)) == (["At "], "max_tokens")


def test_omitted_thinking_is_not_shown_and_still_comes_back(server):
    hidden = {"thinking": {"type": "adaptive", "display": "omitted"}, "tools": [TOOL]}
    first = both(server, server.cues["calls"], **hidden)
    assert summary(first) == (["", {"city": "Oslo"}, {"city": "Rome"}], "tool_use")

    def size(*blocks):
        call = {"type": "tool_use", "id": "1", "name": "weather", "input": {}}
        history = [*user("Hi"), {"role": "assistant", "content": [*blocks, call]}]
        history += user([{"type": "tool_result", "tool_use_id": "1"}])
        return server.messages.count_tokens(model="any", messages=history, **hidden).input_tokens

    assert size(first.content[0]) == size({"type": "thinking", "thinking": "Both.", "signature": "s"}) > size()


def test_no_tokens_are_asked_for_to_fill_the_cache(server):
    asked = {"system": "Keep this in mind. " * 9, "messages": user(server.cues["text"])}
    message = both(server, max_tokens=0, **asked)
    assert (summary(message), message.usage.output_tokens) == (([], "max_tokens"), 0)
    assert message.usage.input_tokens + message.usage.cache_read_input_tokens > 170
    if server.path == "raw":
        assert both(server, **asked).usage.input_tokens == 1


def test_a_conversation_is_compacted(server):
    added = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": TOOL}}
    history = [*user("Hi"), {"role": "system", "content": [added]}, {"role": "assistant", "content": "Hey"}]
    request = HI | {"messages": history, "extra_body": {"temperature": 0}}
    request["compaction"] = {"type": "summarize", "instructions": server.cues["thanks"]}
    for limit, content, reason in ((99, "Sunny.", "compaction"), (5, None, "max_tokens")):
        request["max_tokens"] = limit
        with server.sdk.beta.messages.stream(**request) as events:
            messages = events.get_final_message(), server.sdk.beta.messages.create(**request)
        for message in messages:
            (block,) = message.content
            assert (block.type, block.content, message.stop_reason) == ("compaction", content, reason)
            assert block.to_dict()["tool_changes"] == [added]
        for event in server.sdk.beta.messages.create(**request, stream=True):
            validated(BetaRawMessageStreamEvent, event.to_dict())


def test_models_have_anthropics_fields_beside_the_others(server):
    page = server.sdk.models.with_raw_response.list().json()
    (listed,), (plain,) = page["data"], server.json("/v1/models")["data"]
    assert (page["has_more"], page["first_id"], page["last_id"]) == (False, plain["id"], plain["id"])
    assert listed.get("max_input_tokens") == plain.get("max_model_len")
    assert listed.keys() - plain.keys() - {"max_input_tokens"} == {"type", "display_name", "created_at", "lifecycle"}
    for model in (listed, server.sdk.models.with_raw_response.retrieve(plain["id"]).json()):
        assert validated(ModelInfo, model).display_name == plain["id"]


def test_the_sdk_finds_the_requests_id(server):
    with pytest.raises(anthropic.BadRequestError) as error:
        server.messages.create(**HI | {"messages": []}, extra_headers={"X-Request-Id": "mine"})
    assert error.value.request_id == "mine"
    assert server.messages.create(**HI)._request_id in server.log


def test_a_prompt_that_is_too_long(server):
    with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
        server.messages.create(**HI | {"messages": user("x" * 20000)}, stream=True)


@pytest.fixture
def connect(canned):
    async def build(*replies, **settings):
        client = await canned(*replies, **settings)
        sdk = anthropic.AsyncAnthropic(base_url=str(client.make_url("")), api_key="k", max_retries=0)
        client.sdk, client.beta = sdk.messages, sdk.beta.messages
        return client

    return build


async def test_blocks_become_messages(connect):
    def text(words):
        return {"type": "text", "text": words}

    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "doc"}}
    thinking = [{"type": "thinking", "thinking": "Hm", "signature": "s"}, {"type": "redacted_thinking", "data": "x"}]
    made = {"type": "tool_use", "id": "1", "name": "f", "input": {"é": 2**70}}
    failed = {"type": "tool_result", "tool_use_id": "1", "content": [text("no file")], "is_error": True}
    client = await connect(whole(content="A"))
    await client.sdk.create(
        **HI
        | {
            "messages": [
                *user([image, text("u")]),
                {"role": "assistant", "content": [*thinking, made]},
                *user([failed, document]),
            ]
        },
        system=[
            text("x-anthropic-billing-header: cch=1f;"),
            text("s") | {"cache_control": {"type": "ephemeral"}},
            text("t"),
        ],
        thinking={"type": "enabled", "budget_tokens": 2048},
    )
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": f'{{"é": {2**70}}}'}}
    assert client.received[0]["chat_template_kwargs"]["enable_thinking"] is True
    assert client.received[0]["messages"] == [
        {"role": "system", "content": "s\n\nt"},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": IMAGE}}, text("u")]},
        {"role": "assistant", "content": "", "reasoning_content": "Hm", "reasoning": "Hm", "tool_calls": [call]},
        {"role": "tool", "content": "Error:\nno file", "tool_call_id": "1"},
        {"role": "user", "content": "doc"},
    ]


@pytest.mark.parametrize(
    ("choice", "sent"),
    [
        ({"type": "auto"}, {}),
        ({"type": "auto", "disable_parallel_tool_use": True}, {"parallel_tool_calls": False}),
        ({"type": "any"}, {"tool_choice": "required"}),
        ({"type": "none"}, None),
        (
            {"type": "tool", "name": "weather"},
            {"tool_choice": {"type": "function", "function": {"name": "weather"}}, "parallel_tool_calls": False},
        ),
    ],
)
async def test_each_tool_choice(connect, choice, sent):
    client = await connect(whole(content="A"), retries=0)
    response = await client.post("/v1/messages", json=HI | {"tools": [TOOL], "tool_choice": choice})
    (body,) = client.received
    assert (
        {key: body[key] for key in body.keys() & {"tool_choice", "parallel_tool_calls"}} if "tools" in body else None
    ) == sent
    assert response.status == (422 if "tool_choice" in (sent or ()) else 200)


async def test_a_call_that_the_limit_cuts_is_never_closed_as_if_whole(connect):
    begun = [calling(call("weather", text, 0, "1")) for text in ('{"city": "', "Os")]
    client = await connect(stream(*begun, "So", finish="length"), call_hold_bytes=11)
    message = await client.sdk.create(**HI, tools=[TOOL], stop_sequences=["never"])
    assert summary(message) == (["So"], "max_tokens")


async def test_a_stream_marks_a_last_call_that_is_cut(connect):
    begun = [calling(call("weather", text, 0, "1")) for text in ('{"city": "', "Os")]
    client = await connect(stream("So", *begun, finish="length"), call_hold_bytes=11)
    async with client.beta.stream(**HI, tools=[TOOL]) as events:
        assert [event.type async for event in events].count("content_block_start") == 2
        assert summary(await events.get_final_message()) == (["So"], "max_tokens")


async def test_a_toolsets_member_is_called_in_its_own_shape(connect):
    going = calling(call("browser__navigate", '{"url": "back"}', 0, "1"))
    client = await connect(stream(thought("Hm."), going, finish="tool_calls"))
    request = HI | {"tools": [{"type": "browser_toolset_20260801"}]}
    async with client.beta.stream(**request) as events:
        messages = await events.get_final_message(), await client.beta.create(**request)
    for block in (message.content[-1] for message in messages):
        assert (block.toolset_name, block.name, block.to_dict()["input"]) == ("browser", "navigate", {"url": "back"})


@pytest.mark.parametrize(("created", "date"), [(86400, "1970-01-02"), (None, "1970-01-01"), (1e30, "1970-01-01")])
async def test_a_model_among_several_is_described_from_the_list(canned, created, date):
    client = await canned(routes={"/v1/models": {"data": [{"id": "a"}, {"id": "b", "created": created}]}})
    models = anthropic.AsyncAnthropic(base_url=str(client.make_url("")), api_key="k", max_retries=0).models
    assert [model.id async for model in models.list()] == ["a", "b"]
    assert str((await models.retrieve("b")).created_at.date()) == date
    with pytest.raises(anthropic.NotFoundError):
        await models.retrieve("c")
    validated(Model, (await (await client.get("/v1/models")).json())["data"][0])


async def test_the_list_of_models_is_paged_in_both_directions(canned):
    client = await canned(routes={"/v1/models": {"data": [{"id": name} for name in "abcde"]}})
    models = anthropic.AsyncAnthropic(base_url=str(client.make_url("")), api_key="k", max_retries=0).models
    page = await models.list(limit=2, after_id="a")
    assert ([model.id for model in page.data], page.has_more) == (["b", "c"], True)
    assert "".join([model.id async for model in models.list(limit=2)]) == "abcde"
    assert "".join([model.id async for model in models.list(limit=2, before_id="e")]) == "cdab"
    for faulty in ({"after_id": "z"}, {"limit": 0}):
        with pytest.raises(anthropic.BadRequestError, match=next(iter(faulty))):
            await models.list(**faulty)


async def test_pings_and_an_error_in_the_stream(connect):
    go_on = asyncio.Event()
    client = await connect(Reply((go_on, frame(chunk("Half")))), keep_alive=0.02)
    response = await client.post("/v1/messages", json=HI | {"stream": True})
    assert (await response.content.readuntil(b"event: ping")).startswith(b"event: message_start")
    go_on.set()
    with pytest.raises(anthropic.APIStatusError, match="ended before the answer did"):
        [event async for event in await client.sdk.create(**HI, stream=True)]


@pytest.mark.parametrize(
    ("fields", "settings", "status", "kind", "beginning"),
    [
        ({"messages": None}, {}, 400, "invalid_request_error", "messages: "),
        ({"messages": user([{"type": "text"}])}, {}, 400, "invalid_request_error", "messages[0].content[0].text: "),
        ({"messages": user([{"type": "image"}])}, {}, 400, "invalid_request_error", "messages[0].content[0].source: "),
        ({"tools": [{}]}, {}, 400, "invalid_request_error", "tools[0].name: "),
        ({"tool_choice": {"type": "tool", "name": "f"}}, {}, 400, "invalid_request_error", "tool_choice: "),
        ({}, {"api_keys": "k"}, 401, "authentication_error", "give a valid API key"),
        ({"system": "x" * 2000}, {"max_body_bytes": 1024}, 413, "request_too_large", "the body may have"),
    ],
)
async def test_errors_have_this_apis_shape(connect, fields, settings, status, kind, beginning):
    response = await (await connect(stream(), **settings)).post("/v1/messages?beta=true", json=HI | fields)
    body = await response.json()
    assert (response.status, body["type"], body["error"]["type"]) == (status, "error", kind)
    assert body["error"]["message"].startswith(beginning)
