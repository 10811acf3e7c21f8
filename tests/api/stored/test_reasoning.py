"""The reasoning before a call, put back when the call returns without it."""

import re

import pytest

from tests.support import tools
from tests.support.canned import Reply, call, calling, repairs_so_far, stream, thought, whole
from tests.support.servers import backend, gateway, scripted
from tests.support.storing import CALLING, TOOLS, asked, respond, without_reasoning

HI = {"role": "user", "content": "Hi"}
STREAMED = stream(*map(thought, ("Look ", "it ", "up.")), calling(call("weather", "{}")), finish="tool_calls")


def chat(call_id=None, **own):
    made = {"id": call_id, "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    past = [{"role": "assistant", "tool_calls": [made]} | own, {"role": "tool", "tool_call_id": call_id, "content": ""}]
    return {"messages": [HI, *(past if call_id else ())], "tools": [{"type": "function", "function": TOOLS[0]}]}


def responses(call_id=None):
    made = {"type": "function_call", "call_id": call_id, "name": "weather", "arguments": "{}"}
    return {"input": without_reasoning({"output": [made]}) if call_id else [HI], "tools": TOOLS}


def messages(call_id=None):
    past = [
        {"role": "assistant", "content": [{"type": "tool_use", "id": call_id, "name": "weather", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": "Rain."}]},
    ]
    tools = [{"name": "weather", "input_schema": {}}]
    return {"messages": [HI, *(past if call_id else ())], "tools": tools, "max_tokens": 99}


APIS = {"chat/completions": chat, "responses": responses, "messages": messages}


async def call_ids(client, api="chat/completions", **fields):
    text = await (await client.post(f"/v1/{api}", json=APIS[api]() | fields)).text()
    return list(dict.fromkeys(re.findall(r'"((?:call|toolu)_[0-9a-f]{24})"', text)))


async def outcome(client, body, api="chat/completions", **options):
    """The reasoning of each assistant message that the backend gets, and the count of the repair."""
    before = repairs_so_far()
    await asked(client, f"POST /{api}", body, **options)
    past = [each.get("reasoning_content") for each in client.received[-1]["messages"] if each["role"] == "assistant"]
    return past, (repairs_so_far() - before)["restored_reasoning"]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("api", APIS)
async def test_it_is_restored_in_each_api_for_its_owner(canned, api, streamed):
    client = await canned(STREAMED if streamed else CALLING, whole(content="A"))
    (call_id,) = await call_ids(client, api, stream=streamed)
    assert await outcome(client, APIS[api](call_id), api) == (["Look it up."], 1)
    assert await outcome(client, APIS[api](call_id), api, headers={"X-Api-Key": "other"}) == ([None], 0)


async def test_it_is_restored_even_if_the_client_never_saw_it(canned):
    client = await canned(CALLING, whole(content="A"), reasoning_format="none")
    assert await outcome(client, chat(*await call_ids(client))) == (["Look it up."], 1)


async def test_the_clients_own_reasoning_is_left_alone(canned):
    client = await canned(CALLING, whole(content="A"))
    (call_id,) = await call_ids(client)
    assert await outcome(client, chat(call_id, reasoning_content="Mine.")) == (["Mine."], 0)
    assert (await outcome(client, chat(call_id, content="<think>Mine.</think>")))[1] == 0
    apart = chat(call_id)
    apart["messages"].insert(1, {"role": "assistant", "content": "Wait.", "reasoning_content": "Mine."})
    assert await outcome(client, apart) == (["Mine.", None], 0)


async def test_calls_that_were_made_together_get_it_once(canned):
    both = whole("tool_calls", reasoning="Both.", **calling(call("weather", "{}"), call("weather", '{"a":1}', 1)))
    client = await canned(both, whole(content="A"))
    first, second = map(chat, await call_ids(client))
    assert await outcome(client, first | {"messages": first["messages"] + second["messages"][1:]}) == (
        ["Both.", None],
        1,
    )


async def test_a_call_that_is_repeated_does_not_multiply_it(canned):
    client = await canned(CALLING, whole(content="A"))
    history = without_reasoning(await respond(client, "Hi", tools=TOOLS))
    assert await outcome(client, {"input": history + history[1:]}, "responses") == ([None, "Look it up."], 1)


async def test_that_of_an_earlier_task_is_left_to_the_template_and_not_counted(canned):
    client = await canned(CALLING, whole(content="A"))
    body = chat(*await call_ids(client))
    assert await outcome(client, body | {"messages": [*body["messages"], HI]}) == (["Look it up."], 0)


async def test_it_gives_way_if_the_backend_finds_the_prompt_too_long(canned):
    too_long = Reply((b'{"error": {"message": "the request exceeds the available context size"}}',), 400)
    client = await canned(CALLING, too_long, whole(content="A"))
    assert await outcome(client, chat(*await call_ids(client))) == ([None], 0)


def test_it_gives_way_before_it_takes_the_room_for_the_answer(tmp_path):
    called = "<tool_call>\n<function=weather>\n</function>\n</tool_call>"
    thinking = " ".join(f"Step {number} is next." for number in range(40))
    scripts = {"call": f"{thinking}\n</think>\n\n{called}", "end": "Hm.\n</think>\n\nIt rains in all of the north."}
    cues = scripted(tmp_path / "m.gguf", tools.template(tools.QWEN35), scripts)
    with backend(tmp_path / "m.gguf", "-c", 4096, "-np", 1) as llama, gateway("--backend", llama.url) as server:
        question = chat() | {"messages": [{"role": "user", "content": cues["call"]}]}
        call_id = server.json("/v1/chat/completions", question)["choices"][0]["message"]["tool_calls"][0]["id"]

        def prompt_tokens(call_id, padding):
            body = chat(call_id)
            body["messages"][-1]["content"] = "x" * padding + cues["end"]
            reply = server.json("/v1/chat/completions", body)
            assert reply["choices"][0]["message"]["content"] == "It rains in all of the north."
            return reply["usage"]["prompt_tokens"]

        bare, restored = prompt_tokens("unknown", 0), prompt_tokens(call_id, 0)
        assert restored > bare + 500
        for padding in (4096 - restored - 2, 4096 - restored + 2):
            assert prompt_tokens(call_id, padding) == bare + padding
