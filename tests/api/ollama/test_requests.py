"""Ollama's API on the wire, before backends that are not Ollama."""

import asyncio
import json

import pytest

from proxy.api.ollama.context import context_for, texts_in
from tests.api.test_rights import key
from tests.support import tools
from tests.support.canned import Reply, call, calling, chunk, frame, raw, stream, whole
from tests.support.chat import tool, user

GET = [tool("get", city={"type": "string"})]


async def lines(client, path="/api/chat", headers=None, **fields):
    asked = {"messages": user("Hi")} if path == "/api/chat" else {}
    response = await client.post(path, json={"model": "any:latest"} | asked | fields, headers=headers)
    return [json.loads(line) for line in (await response.text()).removesuffix("\n").split("\n")]


def called(name, **fields):
    return {"function": {"name": name, "arguments": {"city": "Oslo"}}} | fields


@pytest.mark.parametrize(
    ("results", "answered"),
    [
        ([{}, {}, {}], [0, 1, 2]),
        ([{"tool_name": "put"}, {}, {"tool_name": "get"}], [1, 0, 2]),
        ([{"tool_call_id": "own"}, {"name": "put"}, {"tool_call_id": "unknown"}], [2, 1, 0]),
    ],
)
async def test_a_result_finds_its_call_by_id_by_name_or_by_place(canned, results, answered):
    client = await canned()
    calls = {
        "role": "assistant",
        "content": None,
        "tool_calls": [called("get"), called("put"), called("get", id="own")],
    }
    await lines(client, messages=[*user("Hi"), calls, *({"role": "Tool", "content": "r"} | each for each in results)])
    _, made, *sent = client.received[0]["messages"]
    ids = [each["id"] for each in made["tool_calls"]]
    assert ([ids.index(each["tool_call_id"]) for each in sent], len(set(ids))) == (answered, 3)


async def test_only_what_the_backend_knows_of_the_options_reaches_it(canned):
    client = await canned()
    options = {"top_k": 7.0, "temperature": 0.5, "num_predict": -2, "stop": None, "num_ctx": 99, "use_mmap": False}
    await lines(client, stream=False, options=options, keep_alive="-1s", think="high", format="")
    thinking = {"reasoning_effort": "high", "chat_template_kwargs": {"enable_thinking": True, "thinking": True}}
    usual = {"model": "any", "messages": user("Hi"), "stream": False}
    assert client.received == [usual | thinking | {"top_k": 7, "temperature": 0.5}]


@pytest.mark.parametrize(
    ("path", "fields", "blamed"),
    [
        ("/api/chat", {"options": {"top_p": 7}}, "options.top_p: "),
        ("/api/chat", {"options": {"num_predict": "many"}}, "options.num_predict: "),
        ("/api/chat", {"format": "yaml"}, "format: "),
        ("/api/chat", {"messages": [{"role": "robot"}]}, "messages[0].role: "),
        ("/api/chat", {"model": 7}, "model: "),
        ("/api/generate", {"prompt": "a", "suffix": "b"}, "suffix: "),
        ("/api/generate", {"prompt": "a", "context": [1, 2]}, "context: "),
        ("/api/generate", {"prompt": "a", "raw": True}, "raw: This model is relayed"),
    ],
)
async def test_what_cannot_be_done_is_refused_by_name(canned, path, fields, blamed):
    client = await canned()
    (refusal,) = await lines(client, path, **fields)
    assert (refusal["error"].startswith(blamed), client.received) == (True, [])


async def test_a_call_is_on_one_line_with_its_numbers_as_written_and_a_cut_one_is_left_out(canned):
    arguments = '{\n  "city": "a\\nb",\n  "n": 12345678901234567890123\n}'
    cut = calling(call("get", '{"city": "' + "x" * 2000, 1, "b"))
    client = await canned(stream(calling(call("get", arguments, 0, "a")), cut, finish="length"))
    first, last = await lines(client, tools=GET)
    assert [each["function"]["arguments"] for each in first["message"]["tool_calls"]] == [json.loads(arguments)]
    assert (last["done_reason"], "tool_calls" in last["message"]) == ("length", False)


async def test_a_keep_alive_is_a_line_like_any_other(canned):
    client = await canned(Reply((frame(chunk("A")), asyncio.Event())), keep_alive=0.01, starts_in_reasoning="no")
    response = await client.post("/api/chat", json={"messages": user("Hi")})
    read = [json.loads(await response.content.readline()) for _ in range(4)]
    assert all(line["done"] is False and line["message"]["role"] == "assistant" for line in read)


@pytest.mark.parametrize("texts", [[], ["a"], ["Grüß dich 🙂", "", '"\0']])
def test_a_context_holds_any_text_in_numbers_that_every_client_can_keep(texts):
    context = context_for(texts)
    assert (texts_in(context), all(0 <= number < 2**31 for number in context)) == (texts, True)
    assert [texts_in(each) for each in ([5, 6], context[:1], [context[0], 2**40])] == [None] * 3


async def test_a_raw_prompt_goes_out_and_its_text_comes_back_untouched(raw_before):
    client = await raw_before(raw("  <think>", "x</think>\n"), template=tools.QWEN35)
    prompt = "<|fim_prefix|>def f():<|im_end|>"
    (reply,) = await lines(client, "/api/generate", prompt=prompt, raw=True, stream=False)
    assert (client.received[0]["prompt"], reply["response"]) == (prompt, "  <think>x</think>\n")
    assert "context" not in reply


async def test_a_long_history_loses_its_beginning_as_it_does_on_ollama_unless_that_is_refused(canned):
    too_long = Reply((b'{"error": {"code": "context_length_exceeded", "message": "long"}}',), 400)
    history = [*user("Old."), {"role": "assistant", "content": "Yes."}, *user("New.")]
    client = await canned(too_long, whole(content="A"), too_long)
    assert (await lines(client, messages=history, stream=False))[0]["message"]["content"] == "A"
    assert client.received[1]["messages"] == user("New.")
    assert "context size" in (await lines(client, messages=history, truncate=False))[0]["error"]


@pytest.mark.parametrize(("keep_alive", "reason"), [(0, "unload"), ("0s", "unload"), ("5m", "load"), (None, "load")])
async def test_loading_asks_no_model(canned, keep_alive, reason):
    client = await canned()
    (reply,) = await lines(client, messages=[], keep_alive=keep_alive)
    assert (reply["done"], reply["done_reason"], reply["message"]["content"], client.received) == (True, reason, "", [])


async def test_a_key_sees_and_uses_only_its_models_under_their_tagged_names(canned):
    keys = {"docs": {"key": "d", "models": ["a", "c:7b"]}}
    client = await canned(api_keys=keys, models={"a": {"backend_model": "x"}, "b": {}, "c:7b": {}})
    listed = await (await client.get("/api/tags", headers=key("d"))).json()
    assert [each["model"] for each in listed["models"]] == ["a:latest", "c:7b"]
    assert (await lines(client, headers=key("d"), model="a:latest"))[-1]["model"] == "a:latest"
    for path in ("/api/chat", "/api/generate", "/api/embed", "/api/show"):
        assert "may use only" in (await lines(client, path, key("d"), model="b:latest"))[0]["error"]
    assert "may use only" in (await lines(client, "/api/show", key("d"), model="", name="b"))[0]["error"]
    assert [each["model"] for each in client.received] == ["x"]


async def test_a_name_that_the_backend_lists_with_its_tag_keeps_it(canned):
    client = await canned(routes={"/v1/models": {"data": [{"id": "a:latest"}, {"id": "b"}]}})
    for name in ("a:latest", "b:latest"):
        await lines(client, model=name)
    assert [each["model"] for each in client.received] == ["a:latest", "b"]
    assert (await client.post("/api/show", json={"model": "absent"})).status == 404
    assert (await client.head("/")).status == 200
