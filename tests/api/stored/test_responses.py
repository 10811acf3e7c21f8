"""Stored responses, item references and conversations, as the backend and the client see them."""

import json

import openai
import pytest

from proxy.api.recording.format import load
from proxy.commands.replay.rerun import run_again
from tests.support.canned import Reply, chunk, frame, localai_routes, stream, whole
from tests.support.storing import CALLING, TOOLS, asked, bytes_stored, respond, stopped_clock, texts_sent


def said(text):
    return {"role": "user", "content": text}


def reference_to(item):
    return {"type": "item_reference", "id": item["id"]}


def sdk_of(client):
    return openai.AsyncOpenAI(base_url=str(client.make_url("/v1")), api_key="k", max_retries=0)


async def last_event(client, **fields):
    text = await (await client.post("/v1/responses", json={"stream": True} | fields)).text()
    return json.loads(text.rpartition("data: ")[2])


async def test_a_chain_continues_and_branches_without_its_instructions(canned):
    client = await canned(*(whole(content=text) for text in "ABC"))
    first = await respond(client, "one", instructions="Be brief.")
    second = await respond(client, "two", previous_response_id=first["id"])
    assert (second["previous_response_id"], second["store"]) == (first["id"], True)
    await respond(client, "three", previous_response_id=second["id"], instructions="Be long.")
    assert texts_sent(client) == ["Be long.", "one", "A", "two", "B", "three"]
    await respond(client, "again", previous_response_id=first["id"])
    assert texts_sent(client) == ["one", "A", "again"]


async def test_a_stream_is_stored_with_its_repairs_and_one_that_fails_is_not(canned):
    client = await canned(stream("<think>Hm</think>", "A"), Reply((frame(chunk("Half")),)), whole(content="B"))
    done = (await last_event(client, input="one"))["response"]
    failed = (await last_event(client, input="two", previous_response_id=done["id"]))["response"]
    assert (await asked(client, f"GET /responses/{done['id']}"))["output"] == done["output"]
    past = client.received[-1]["messages"][1]
    assert (past["reasoning_content"], past["content"], failed["status"]) == ("Hm", "A", "failed")
    await respond(client, "three", 404, previous_response_id=failed["id"])


async def test_a_reference_stands_for_its_item(canned):
    client = await canned(CALLING, whole(content="A"))
    thought, made = (await respond(client, "Hi", tools=TOOLS))["output"]
    result = {"type": "function_call_output", "call_id": made["call_id"], "output": "Rain."}
    await respond(client, [said("Hi"), thought, made, result])
    await respond(client, [said("Hi"), reference_to(thought), {"id": made["id"]}, result])
    assert client.received[-1] == client.received[-2]
    assert client.received[-1]["messages"][1]["tool_calls"][0]["id"] == made["call_id"]


async def test_input_items_are_listed_in_pages_and_can_be_referred_to(canned):
    client = await canned()
    responses = sdk_of(client).responses
    first = await responses.create(input=[said(str(number)) for number in range(20)])
    second = await responses.create(input="last", previous_response_id=first.id)
    listed = [item async for item in responses.input_items.list(second.id, limit=7, order="asc")]
    assert [item.content[0].text for item in listed] == [*map(str, range(20)), "A", "last"]
    for item in listed:
        type(item).model_validate(item.to_dict())
    newest = await responses.input_items.list(second.id)
    assert (newest.data, newest.has_more) == (listed[:-21:-1], True)
    await responses.create(input=[{"type": "item_reference", "id": listed[3].id}])
    assert texts_sent(client) == ["3"]
    with pytest.raises(openai.BadRequestError, match="limit"):
        await responses.input_items.list(second.id, limit=0)
    with pytest.raises(openai.NotFoundError, match="no such item"):
        await responses.input_items.list(second.id, after="item_1")


async def test_deleting_a_response_frees_all_of_it_and_ends_its_chain(canned):
    client = await canned(CALLING)
    first = await respond(client, "Hi", tools=TOOLS)
    second = await respond(client, "More", tools=TOOLS, previous_response_id=first["id"])
    await asked(client, f"GET /responses/{first['id']}/input_items")
    await asked(client, f"POST /responses/{first['id']}/cancel", status=400)
    assert (await asked(client, f"DELETE /responses/{first['id']}"))["deleted"]
    await asked(client, f"GET /responses/{first['id']}", status=404)
    refusal = await respond(client, "Why?", 404, previous_response_id=second["id"])
    assert "a response before it was deleted" in refusal["error"]["message"]
    await asked(client, f"DELETE /responses/{second['id']}")
    assert bytes_stored() == 0


@pytest.mark.parametrize(
    ("settings", "owner", "same", "other"),
    [
        ({"api_keys": ["a", "b"]}, {"Authorization": "Bearer a"}, {"X-Api-Key": "a"}, {"X-Api-Key": "b"}),
        ({}, {"Authorization": "Bearer a"}, {"Authorization": "bearer a", "Cookie": "pod=1"}, {}),
        ({}, {"Cookie": "session=1"}, {"Cookie": "session=1"}, {"Cookie": "session=2"}),
    ],
)
async def test_an_entry_belongs_to_the_credentials_that_made_it(canned, settings, owner, same, other):
    client = await canned(**settings)
    response = await respond(client, "Hi", headers=owner)
    conversation = (await asked(client, "POST /conversations", {}, headers=owner))["id"]
    for route, body in [
        ("POST /responses", {"input": "Why?", "previous_response_id": response["id"]}),
        ("POST /responses", {"input": [said("Hi"), reference_to(response["output"][0]), said("Why?")]}),
        ("POST /responses", {"input": "Why?", "conversation": conversation}),
        (f"GET /responses/{response['id']}", None),
        (f"GET /responses/{response['id']}/input_items", None),
        (f"DELETE /responses/{response['id']}", None),
        (f"GET /conversations/{conversation}/items", None),
        (f"POST /conversations/{conversation}/items", {"items": [said("Hi")]}),
        (f"DELETE /conversations/{conversation}", None),
    ]:
        await asked(client, route, body, 404, other)
        await asked(client, route, body, 200, same)


async def test_what_has_expired_says_so(canned, monkeypatch):
    clock = stopped_clock(monkeypatch)
    client = await canned(store_ttl=60)
    response, conversation = await respond(client, "Hi"), await asked(client, "POST /conversations")
    clock.now += 61
    for param, fields in {
        "previous_response_id": {"input": "Why?", "previous_response_id": response["id"]},
        "conversation": {"input": "Why?", "conversation": conversation["id"]},
        "input[1]": {"input": [said("Hi"), reference_to(response["output"][0])]},
    }.items():
        error = (await asked(client, "POST /responses", fields, 404))["error"]
        assert (error["param"], "it has expired" in error["message"], "60 s" in error["message"]) == (param, True, True)


@pytest.mark.parametrize(
    ("settings", "fields", "reason"), [({}, {"store": False}, "not stored"), ({"store": "off"}, {}, "store is off")]
)
async def test_nothing_is_stored_if_the_client_or_the_operator_says_so(canned, settings, fields, reason):
    client = await canned(CALLING, **settings)
    response = await respond(client, "Hi", tools=TOOLS, **fields)
    chat = {"messages": [said("Hi")], "tools": [{"type": "function", "function": {"name": "weather"}}]}
    await asked(client, "POST /chat/completions", chat | fields)
    messages = {"messages": [said("Hi")], "tools": [{"name": "weather", "input_schema": {}}], "max_tokens": 9}
    await asked(client, "POST /messages", messages | {"thread": {"type": "create"}} | fields)
    assert (response["store"], bytes_stored()) == (False, 0)
    assert reason in (await respond(client, "Why?", 404, previous_response_id=response["id"]))["error"]["message"]


@pytest.mark.parametrize("given", ["a" * 70000, [said(f"{number:0900}") for number in range(70)]], ids=["one", "many"])
async def test_a_response_too_large_to_store_is_given_and_says_so(canned, given):
    client = await canned(whole(content="A"), stream("B"), store_max_bytes=65536)
    for response in (await respond(client, given), (await last_event(client, input=given))["response"]):
        assert (response["status"], response["store"], bytes_stored()) == ("completed", False, 0)
        assert "room" in (await asked(client, f"GET /responses/{response['id']}", status=404))["error"]["message"]


@pytest.mark.parametrize("way", ["instructions", "tools", "input"])
@pytest.mark.parametrize("continues", [False, True])
async def test_what_an_agent_repeats_is_stored_once_and_goes_with_the_last_response(canned, way, continues):
    client, long, responses = await canned(), "Be thorough. " * 4000, []
    repeated = {"instructions": {"instructions": long}, "tools": {"tools": [TOOLS[0] | {"description": long}]}}
    for turn in range(10):
        earlier = responses[-1]["id"] if continues and responses else None
        given = [said(long)] * (way == "input" and not earlier) + [said(f"Step {turn}.")]
        responses.append(await respond(client, given, previous_response_id=earlier, **repeated.get(way, {})))
    assert len(long) < bytes_stored() < 2 * len(long)
    for response in reversed(responses):
        assert await asked(client, f"GET /responses/{response['id']}") == response
        listed = await asked(client, f"GET /responses/{response['id']}/input_items?order=asc")
        assert (long in json.dumps(listed)) == (way == "input")
        await asked(client, f"DELETE /responses/{response['id']}")
    assert bytes_stored() == 0


async def test_no_credential_of_a_tool_is_stored(canned):
    client, server = await canned(), {"type": "mcp", "server_label": "wiki", "authorization": "s3cret"}
    given = [{"type": "additional_tools", "role": "developer", "tools": [server]}, said("Hi")]
    response = await respond(client, given, tools=[server | {"server_url": "https://wiki.example/s3cret"}])
    conversation = await asked(client, "POST /conversations", {"items": given})
    routes = (
        f"responses/{response['id']}",
        f"responses/{response['id']}/input_items",
        f"conversations/{conversation['id']}/items",
    )
    for route in routes:
        kept = json.dumps(await asked(client, f"GET /{route}"))
        assert ("wiki" in kept, "s3cret" in kept) == (True, False)


async def test_a_short_request_cannot_name_more_than_a_body_may_hold(canned):
    client = await canned(whole(content="a" * 30000), max_body_bytes=100000)
    (item,) = (await respond(client, "Hi"))["output"]
    assert (await respond(client, [reference_to(item)] * 4, 413))["error"]["code"] == "body_too_large"


async def test_an_error_names_the_place_in_the_request_as_it_was_sent(canned):
    client = await canned()
    previous = {"previous_response_id": (await respond(client, "Hi"))["id"]}
    error = (await respond(client, [{"role": "robot", "content": "a"}], 400, **previous))["error"]
    assert (error["param"], error["message"].partition(":")[0]) == ("input[0].role", "input[0].role")
    assert (await respond(client, "Hi", 400, conversation="c", **previous))["error"]["param"] == "conversation"
    assert (await respond(client, "Hi", 400, previous_response_id=7))["error"]["param"] == "previous_response_id"


async def test_a_conversation_is_edited_and_grows_with_each_response(canned):
    client = await canned()
    sdk = sdk_of(client)
    made = await sdk.conversations.create(items=[said("one")], metadata={"topic": "roofs"})
    response = await sdk.responses.create(input="two", conversation={"id": made.id})
    (added,) = (await sdk.conversations.items.create(made.id, items=[said("three")])).data
    assert await sdk.conversations.items.retrieve(added.id, conversation_id=made.id) == added
    listed = (await sdk.conversations.items.list(made.id, order="asc")).data
    assert [item.content[0].text for item in listed] == ["one", "two", "A", "three"]
    assert (response.conversation.id, listed[2].id) == (made.id, response.output[0].id)

    await sdk.conversations.items.delete(listed[0].id, conversation_id=made.id)
    await sdk.conversations.items.delete(added.id, conversation_id=made.id)
    await sdk.responses.create(input="unstored", conversation=made.id, store=False)
    await sdk.responses.create(input="four", conversation=made.id)
    assert texts_sent(client) == ["two", "A", "four"]

    with pytest.raises(openai.BadRequestError, match=r"items\[0\]\.role"):
        await sdk.conversations.items.create(made.id, items=[{"role": "robot", "content": "a"}])
    with pytest.raises(openai.NotFoundError, match=r"items\[0\]"):
        await sdk.conversations.items.create(made.id, items=[{"type": "item_reference", "id": "msg_1"}])
    await sdk.conversations.update(made.id, metadata={"topic": "walls"})
    assert (await sdk.conversations.retrieve(made.id)).metadata == {"topic": "walls"}
    assert (await sdk.conversations.delete(made.id)).deleted
    with pytest.raises(openai.NotFoundError):
        await sdk.conversations.retrieve(made.id)


async def test_a_turn_that_a_conversation_has_no_room_for_is_an_error_and_changes_nothing(canned):
    client = await canned(stream("A"), store_max_bytes=65536)
    name = (await asked(client, "POST /conversations", {"items": [said("a" * 40000)]}))["id"]
    failed = (await last_event(client, input="b" * 40000, conversation=name))["response"]
    assert (failed["status"], "store_max_bytes" in failed["error"]["message"]) == ("failed", True)
    assert len((await asked(client, f"GET /conversations/{name}/items"))["data"]) == 1


@pytest.mark.parametrize(
    ("settings", "fields"),
    [
        ({}, {"previous_response_id": "resp_0b6f3c1e-52d1-4c53-9f0a-7d2f6a1e8c44"}),
        ({}, {"input": [{"type": "item_reference", "id": "msg_0b6f3c1e-52d1-4c53-9f0a-7d2f6a1e8c44"}]}),
        ({}, {"background": True}),
        ({"store": "off"}, {"store": True}),
    ],
)
async def test_localai_gets_what_only_it_can_have(canned, settings, fields):
    client = await canned(Reply((b'"theirs"',)), routes=localai_routes("v4.9.0"), path="/v1/responses", **settings)
    assert await (await client.post("/v1/responses", json={"input": "Hi"} | fields)).text() == '"theirs"'
    assert client.received == [{"input": "Hi"} | fields]


async def test_before_localai_each_id_goes_to_whoever_made_it(canned):
    client = await canned(routes=localai_routes("v4.9.0") | {"/v1/responses/resp_1": {"id": "theirs"}}, probe=False)
    ours = await respond(client, "Hi", store=True)
    assert await asked(client, f"GET /responses/{ours['id']}") == ours
    assert await asked(client, "GET /responses/resp_1") == {"id": "theirs"}


async def test_a_backend_that_stores_nothing_gives_clear_errors(canned):
    client = await canned()
    unknown = await respond(client, "Hi", 404, previous_response_id="resp_1")
    assert unknown["error"]["code"] == "previous_response_not_found"
    await asked(client, "DELETE /responses/resp_1", status=404)
    assert (await respond(client, "Hi", 400, background=True))["error"]["code"] == "not_stored"
    counted = await asked(client, "POST /responses/input_tokens", {"previous_response_id": "resp_1"}, 400)
    assert counted["error"]["param"] == "previous_response_id"


@pytest.mark.parametrize("api", ["responses", "messages"])
async def test_a_recording_holds_the_whole_conversation_and_runs_again(canned, tmp_path, api):
    client = await canned(whole(content="A"), whole(content="<think>Hm</think>B"), record_dir=str(tmp_path))
    if api == "responses":
        await respond(client, "two", previous_response_id=(await respond(client, "one"))["id"])
    else:
        thread = {"type": "create"}
        for text in ("one", "two"):
            last = await asked(client, "POST /messages", {"messages": [said(text)], "thread": thread, "max_tokens": 9})
            thread = {"type": "continue", "previous_message_id": last["id"]}
    await client.close()
    (recording,) = map(load, tmp_path.glob("*.json"))
    again = await run_again(recording)
    assert (again.got, again.got.choices[0].content) == (recording.got, "B")
    assert [message["content"] for message in again.exchanges[0].sent["messages"]] == ["one", "A", "two"]
