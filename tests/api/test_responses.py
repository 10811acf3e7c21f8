"""The Responses API, through the openai SDK."""

import json
from functools import partial

import aiohttp
import openai
import pytest
from pydantic import BaseModel

from tests.support.agents import IMAGE, LONG, PATCH, WEATHER, served
from tests.support.canned import Reply, chunk, frame, stream, whole

TOOL = {"type": "function", "name": "weather", "parameters": WEATHER, "strict": True}
OFF = {"reasoning": {"effort": "none"}}


class Place(BaseModel):
    city: str


@pytest.fixture(scope="module", params=["raw", "relay"])
def server(request, tmp_path_factory):
    with served(tmp_path_factory.mktemp("responses"), request.param) as running:
        yield running


def summary(response):
    def said(item):
        if item.type in ("reasoning", "message"):
            return item.content[0].text
        return item.name, item.input if item.type == "custom_tool_call" else item.arguments.replace(" ", "")

    return response.status, [(item.type, said(item)) for item in response.output]


def both(server, given, **fields):
    """The whole response, which the stream must equal. Each event is checked against the SDK's types."""
    request = {"model": "any", "input": given, "temperature": 0, "max_output_tokens": 900} | fields
    response = server.client.responses.parse(**request)
    with server.client.responses.stream(**request) as events:
        found = list(events)
    if "text_format" not in fields:
        for event in server.client.responses.create(**request, stream=True):
            type(event).model_validate(event.to_dict())
    assert [event.sequence_number for event in found] == list(range(len(found)))
    assert (found[-1].type, summary(found[-1].response)) == (f"response.{response.status}", summary(response))
    response.__dict__["events"] = found
    return response


def test_reasoning_and_text_with_the_full_sequence_of_events(server):
    response = both(server, server.cues["text"], instructions="Be brief.")
    assert summary(response) == ("completed", [("reasoning", "Hm."), ("message", 'One; two: "three"')])
    names = [event.type.removeprefix("response.") for event in response.events]

    def item(stem):
        inner = ["content_part.added", f"{stem}.delta", f"{stem}.done", "content_part.done"]
        return ["output_item.added", *inner, "output_item.done"]

    once = [name for name, before in zip(names, [None, *names], strict=False) if name != before]
    assert once == ["created", "in_progress", *item("reasoning_text"), *item("output_text"), "completed"]
    usage = response.usage
    assert usage.total_tokens == usage.input_tokens + usage.output_tokens > usage.input_tokens > 0
    assert (usage.output_tokens_details.reasoning_tokens > 0) == (server.path == "raw")
    counted = server.client.responses.input_tokens.count(
        input=server.cues["text"], model="any", instructions="Be brief."
    )
    assert counted.input_tokens == usage.input_tokens


def test_a_format_is_enforced_and_echoed(server):
    response = both(server, server.cues["json"], text_format=Place)
    assert (response.output_parsed, response.text.format.name) == (Place(city="Oslo"), "Place")
    only = {"type": "json_schema", "name": "only", "schema": {"const": [7]}}
    assert json.loads(both(server, server.cues["bare"], text={"format": only}, **OFF).output_text) == [7]


def test_a_tool_loop(server):
    history = [{"role": "user", "content": server.cues["calls"]}]
    first = both(server, history, tools=[TOOL, {"type": "web_search"}])
    calls = [("function_call", ("weather", f'{{"city":"{city}"}}')) for city in ("Oslo", "Rome")]
    assert summary(first) == ("completed", [("reasoning", "Both."), *calls])
    history += first.output
    history += (
        {"type": "function_call_output", "call_id": c.call_id, "output": server.cues["thanks"]}
        for c in first.output[1:]
    )
    assert both(server, history, tools=[TOOL]).output_text == "Sunny."
    assert server.log.count("tools of the type 'web_search' are left out") == 1


def test_a_custom_tool_in_a_namespace(server):
    tools = [{"type": "namespace", "name": "files", "description": "", "tools": [{"type": "custom", "name": "patch"}]}]
    response = both(server, server.cues["patch"], tools=tools)
    assert summary(response)[1][1] == ("custom_tool_call", ("patch", PATCH))
    assert response.output[1].namespace == "files"
    assert [event.delta for event in response.events if event.type.endswith("input.delta")] == [PATCH]


def test_the_token_limit_makes_it_incomplete(server):
    response = both(server, server.cues["bare"], max_output_tokens=1, **OFF)
    assert (summary(response), response.output[0].status) == (("incomplete", [("message", "At ")]), "incomplete")
    assert response.incomplete_details.reason == "max_output_tokens"


def test_a_call_that_is_cut_is_marked(server):
    if server.path == "raw":
        (call,) = both(
            server, server.cues["long"], tools=[TOOL | {"strict": False}], max_output_tokens=400, **OFF
        ).output
        assert (call.status, LONG.startswith(call.arguments.removeprefix('{"city": "'))) == ("incomplete", True)
    else:  # LocalAI sends no call before its end
        assert both(server, server.cues["long"], tools=[TOOL], **OFF).output[0].status == "completed"


@pytest.fixture
def connect(canned):
    async def build(*replies, **settings):
        client = await canned(*replies, **settings)
        client.sdk = openai.AsyncOpenAI(base_url=str(client.make_url("/v1")), api_key="k", max_retries=0).responses
        return client

    return build


async def test_items_become_messages(connect):
    client = await connect(whole(reasoning="Hm é", content="A"))
    first = await client.sdk.create(input="Hi", include=["reasoning.encrypted_content"])
    items = [
        {"role": "developer", "content": "d"},
        {"role": "user", "content": [{"type": "input_text", "text": "u"}, {"type": "input_image", "image_url": IMAGE}]},
        {"type": "reasoning", "summary": [], "encrypted_content": first.output[0].encrypted_content},
        {"type": "web_search_call", "id": "ws", "status": "completed"},
        {"role": "assistant", "content": [{"type": "output_text", "text": "a"}]},
        {"type": "custom_tool_call", "call_id": "1", "name": "patch", "input": "p"},
        {"type": "custom_tool_call_output", "call_id": "1", "output": [{"type": "input_text", "text": "r"}]},
    ]
    await client.sdk.create(input=items, instructions="s", top_p=0.5, extra_body={"min_p": 0.1})
    made = {"id": "1", "type": "function", "function": {"name": "patch", "arguments": '{"input": "p"}'}}
    assert client.received[1].items() >= {"top_p": 0.5, "min_p": 0.1}.items()
    assert client.received[1]["messages"] == [
        {"role": "system", "content": "s\n\nd"},
        {
            "role": "user",
            "content": [{"type": "text", "text": "u"}, {"type": "image_url", "image_url": {"url": IMAGE}}],
        },
        {"role": "assistant", "content": "a", "reasoning_content": "Hm é", "reasoning": "Hm é", "tool_calls": [made]},
        {"role": "tool", "content": "r", "tool_call_id": "1"},
    ]


@pytest.mark.parametrize(
    ("choice", "offered", "sent"),
    [
        ("required", ["f", "g"], "required"),
        ("none", [], None),
        ({"type": "custom", "name": "g"}, ["g"], {"type": "function", "function": {"name": "g"}}),
        ({"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "f"}]}, ["f"], None),
    ],
)
async def test_each_tool_choice(connect, choice, offered, sent):
    client = await connect(whole(content="A"), retries=0)
    tools = [{"type": "function", "name": "f"}, {"type": "custom", "name": "g"}]
    response = await client.post("/v1/responses", json={"input": "Hi", "tools": tools, "tool_choice": choice})
    (body,) = client.received
    assert ([each["function"]["name"] for each in body.get("tools", [])], body.get("tool_choice")) == (offered, sent)
    assert response.status == (422 if sent else 200)


async def test_a_stream_that_breaks_raises_and_ends_as_failed(connect):
    client = await connect(Reply((frame(chunk("Half")),)))
    with pytest.raises(openai.APIError, match="ended before the answer did"):
        [event async for event in await client.sdk.create(input="Hi", stream=True)]
    last = (await (await client.post("/responses", json={"input": "Hi", "stream": True})).text()).split("\n\n")[-2]
    assert json.loads(last.removeprefix("event: response.failed\ndata: "))["response"]["status"] == "failed"


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"input": None}, "input"),
        ({"input": [{"role": "robot", "content": "a"}]}, "input[0].role"),
        ({"input": [{"type": "wish"}]}, "input[0].type"),
        ({"input": [{"type": "function_call_output"}]}, "input[0].output"),
        ({"input": [{"role": "user", "content": [{"type": "input_text"}]}]}, "input[0].content[0].text"),
        ({"input": [{"type": "additional_tools", "tools": [{"type": "custom"}]}]}, "input[0].tools[0].name"),
        ({"input": [{"role": "user", "content": [{"type": "input_image", "file_id": "f"}]}]}, "input[0].content[0]"),
        ({"tools": [{"type": "function"}]}, "tools[0].name"),
        ({"tools": [TOOL, TOOL]}, "tools[1].name"),
        ({"tool_choice": {"type": "web_search"}}, "tool_choice.type"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
        ({"text": {"format": {"type": "json_schema", "schema": {"type": 3}}}}, "text.format.schema.type"),
        ({"temperature": "hot"}, "temperature"),
        ({"max_output_tokens": 0}, "max_output_tokens"),
    ],
)
async def test_a_malformed_request_names_its_field(connect, fields, param):
    response = await (await connect(stream())).post("/v1/responses", json={"input": "Hi"} | fields)
    assert (response.status, (await response.json())["error"]["param"]) == (400, param)


@pytest.mark.parametrize("asking", [{"generate": False}, {"prompt_cache_options": {"prewarm": True}}])
@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"tools": [TOOL], "tool_choice": "required"},
        {"text": {"format": {"type": "json_schema", "name": "place", "schema": WEATHER}}},
    ],
)
def test_a_prewarm_reads_the_prompt_and_gives_no_output(server, asking, fields):
    create = partial(server.client.responses.create, model="any", input=server.cues["text"], extra_body=asking | fields)
    *_, last = create(stream=True)
    for response in (last.response, create()):
        assert (response.status, response.output, response.usage.output_tokens) == ("completed", [], 0)
    assert response.usage.input_tokens > 0


async def test_a_prewarm_asks_for_one_token(canned):
    client = await canned(whole("length", content="A"))
    await client.post("/v1/responses", json={"input": "Hi", "generate": False})
    assert [body["max_tokens"] for body in client.received] == [1]


async def test_a_websocket_is_refused_so_that_a_client_turns_to_http(canned):
    client = await canned(path="/v1/responses")
    with pytest.raises(aiohttp.WSServerHandshakeError) as refused:
        await client.ws_connect("/v1/responses")
    assert (refused.value.status, client.received) == (426, [])
