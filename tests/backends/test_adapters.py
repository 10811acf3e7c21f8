"""What each kind of backend is asked, and how its kind is found out."""

import asyncio

import pytest

from proxy.backends import backend as backend_module
from tests.support.canned import (
    CHAT,
    EMPTY,
    PLAIN,
    ROLE,
    Reply,
    call,
    localai_routes,
    outcome,
    stream,
    thought,
    whole,
)
from tests.support.chat import Answer, request_for, tool
from tests.support.grammars import accepts, schema_format
from tests.support.servers import wait_until

LOCALAI = localai_routes("v4.1.3")
PYTHON = {"/v1/models": {"data": [{"id": "any", "owned_by": "me"}]}}
LLAMA = {"/props": {"chat_template": "{{ messages[0].content }}"}, "/v1/models": {"data": [{"id": "m"}]}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA==", "detail": "low"}}
NUMBER = schema_format({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]})
OFF = {"chat_template_kwargs": {"enable_thinking": False}}
NAMED = {"tools": [tool("f"), tool("g")], "tool_choice": {"type": "function", "function": {"name": "g"}}}


@pytest.fixture
def connect(canned):
    return lambda routes, *replies, **flags: canned(*replies or [whole(content='{"n": 1}')], routes=routes, **flags)


@pytest.fixture
def sent(connect):
    async def body(routes, messages="Hi", settings=None, **fields):
        client = await connect(routes, **{"probe": False, "retries": 0} | (settings or {}))
        await client.post(CHAT, json=request_for(messages, **fields))
        return client.backend.received[0]

    return body


async def test_fields_that_the_gateway_does_not_know_go_on(sent):
    fields = {"top_k": 3, "next_years": {"a": [1]}, "user": "u", "metadata": {"a": "b"}, "stop": ["x"], "seed": 7}
    body = await sent(PLAIN, max_tokens=None, max_completion_tokens=9, **fields)
    assert body == request_for("Hi", stream=False, max_tokens=9, **fields)


async def test_media_keep_their_place_and_the_history_is_mended(sent):
    text = [{"type": "text", "text": each} for each in ("a", "b\n", "c")]
    parts = [IMAGE, text[0], IMAGE, IMAGE, text[1], IMAGE, text[2]]
    made = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"a'}}
    messages = [
        {"role": "system", "content": "s"},
        {"role": "developer", "content": "d"},
        {"role": "user", "content": parts},
        {"role": "assistant", "content": None, "reasoning_content": "Hm", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": "1", "content": "r"},
    ]
    made_whole = made | {"function": {"name": "f", "arguments": '{"arguments": "{\\"a"}'}}
    assert (await sent(LOCALAI, messages))["messages"] == [
        {"role": "system", "content": "s\n\nd"},
        messages[2],
        messages[3] | {"content": "", "reasoning": "Hm", "tool_calls": [made_whole]},
        messages[4],
    ]


@pytest.mark.parametrize(
    ("routes", "asked", "expected"),
    [
        (LOCALAI, OFF, {"metadata": {"enable_thinking": "false"}, "reasoning_effort": "none"}),
        (LOCALAI, {"reasoning_budget": 0}, {"metadata": {"enable_thinking": "false"}, "reasoning_effort": "none"}),
        (
            LOCALAI,
            {"metadata": {"enable_thinking": True, "n": 1}, "chat_template_kwargs": {"keep": True}},
            {"metadata": {"enable_thinking": "true", "n": "1", "keep": "true"}},
        ),
        (
            PLAIN,
            {"reasoning": {"effort": "low"}},
            {"chat_template_kwargs": {"enable_thinking": True, "thinking": True}, "reasoning_effort": "low"},
        ),
        (PLAIN, {}, {}),
    ],
)
async def test_the_thinking_switch_is_translated(sent, routes, asked, expected):
    body = await sent(routes, **asked)
    assert {key: body[key] for key in body.keys() - request_for("", stream=False).keys()} == expected


@pytest.mark.parametrize(("routes", "choice"), [(PLAIN, NAMED["tool_choice"]), (LLAMA, "required")])
async def test_a_named_tool_is_the_only_one_offered(sent, routes, choice):
    body = await sent(routes, settings={"relay": "always"}, **NAMED)
    assert ([each["function"]["name"] for each in body["tools"]], body["tool_choice"]) == (["g"], choice)
    assert "tools" not in await sent(routes, settings={"relay": "always"}, **NAMED | {"tool_choice": "none"})


@pytest.mark.parametrize(
    ("routes", "settings", "fields", "allowed"),
    [
        (LOCALAI, {}, OFF, '{"n": 1}'),
        (LOCALAI, {"starts_in_reasoning": "yes"}, {}, 'Hm\n</think>\n\n{"n": 1}'),
        (LOCALAI, {"starts_in_reasoning": "no"}, {}, '<think>Hm</think>{"n": 1}'),
        (PYTHON, {}, {}, '{"n": 1}'),
        (LOCALAI, {}, {}, None),
        (LOCALAI, {"grammar": False}, OFF, None),
        (PLAIN, {}, OFF, None),
    ],
)
async def test_our_grammar_goes_where_it_is_taken_and_the_start_is_known(sent, routes, settings, fields, allowed):
    body = await sent(routes, settings=settings, **NUMBER, **fields)
    assert ("grammar" in body, "response_format" in body) == (bool(allowed), not allowed)
    if allowed:
        assert accepts(body["grammar"], allowed)
        assert not accepts(body["grammar"], allowed.replace("1", '"1"'))


async def test_an_invalid_answer_is_tried_again_and_then_refused(connect):
    client = await connect(PLAIN, whole(content="{}"), whole(content='```json\n{"n": 1}\n```'), stream("{}"))
    assert (await outcome(client, streamed=False, **NUMBER))[0] == Answer('{"n": 1}')
    assert '"n" is a required property' in client.backend.received[1]["messages"][-1]["content"]
    response = await client.post(CHAT, json=request_for("Hi", stream=True, **NUMBER))
    assert "invalid_answer" in (await response.text()).split("\n\n")[-2]


@pytest.mark.parametrize("streamed", [False, True])
async def test_9508_an_ignored_tool_choice_is_enforced_by_a_grammar(connect, streamed):
    forced = '<calls>[{"name": "g", "arguments": {}}]'
    client = await connect(LOCALAI, whole(content="No."), whole(content=forced), probe=False)
    assert (await outcome(client, streamed=streamed, **NAMED, **OFF))[0] == Answer("", "", [("g", {})], "tool_calls")
    first, second = client.backend.received
    assert ("tools" in first, "grammar" in first, "tools" in second) == (True, False, False)
    assert accepts(second["grammar"], forced)
    assert not accepts(second["grammar"], "No.")
    assert '"name": "g"' in second["messages"][0]["content"]


async def test_9508_a_call_that_was_not_allowed_is_an_error(connect):
    client = await connect(LOCALAI, whole("tool_calls", tool_calls=[call("f", "{}")]), retries=0)
    response = await client.post(CHAT, json=request_for("Hi", **NAMED | {"tool_choice": "none"}))
    assert (response.status, (await response.json())["error"]["code"]) == (422, "tool_choice_ignored")


@pytest.mark.parametrize(
    ("probed", "content"),
    [
        (stream(ROLE, "red", "red", " green"), "1"),
        (stream(ROLE, EMPTY, "red", " green"), "11"),
        (Reply((b"",), 500), "11"),
    ],
)
async def test_a_probe_is_made_once_and_decides_where_there_is_no_sign(connect, probed, content):
    client = await connect(LOCALAI, probed, stream(ROLE, "1", "1"))
    for _ in range(2):
        assert (await outcome(client, tools=[tool("f")]))[0] == Answer(content)
    assert ["grammar" in body for body in client.backend.received] == [True, False, False]


async def test_a_probe_shows_a_backend_without_a_slot_before_it_costs_a_digit(connect):
    client = await connect(LOCALAI, stream(ROLE, "red", " green"), stream(ROLE, "1", "1"))
    assert (await outcome(client))[0] == Answer("11")


async def test_a_probe_that_a_client_may_not_make_is_not_remembered(connect):
    probed = stream(ROLE, thought("red"), thought("red"), thought(" green"), "blue")
    client = await connect(LOCALAI, Reply((b"",), 401), probed, whole(reasoning="Hm", content='{"n": 1}'))
    assert (await client.post(CHAT, json=request_for("Hi", **NUMBER))).status == 401
    await outcome(client, streamed=False, **NUMBER)
    assert accepts(client.backend.received[-1]["grammar"], 'Hm</think>{"n": 1}')


async def test_a_whole_answer_needs_no_probe(connect):
    client = await connect(LOCALAI)
    await outcome(client, streamed=False)
    assert len(client.backend.received) == 1


@pytest.mark.parametrize(
    ("routes", "kind"),
    [
        (LLAMA, "llama-server"),
        ({"/props": {"role": "router"}}, "llama-server in router mode"),
        ({"/v1/models": {"data": [{"id": "m", "owned_by": "llama-swap"}]}}, "llama-swap"),
        (LOCALAI, "LocalAI"),
        (PLAIN | {"/version": {"version": "v3.9.0 (abc)"}}, "LocalAI"),
        (PLAIN | {"/version": {"version": "0.11.0"}}, "an OpenAI-compatible server"),
        ({"/v1/models": {"data": [{"id": "m", "owned_by": "vllm"}]}, "/version": {"version": "0.35.0"}}, "vLLM"),
        ({"/v1/models": {"data": [{"id": "m", "owned_by": "sglang"}]}}, "SGLang"),
        (PYTHON, "llama-cpp-python"),
        ({"/props": ["?"], "/v1/models": "?"}, "an OpenAI-compatible server"),
    ],
)
async def test_the_kind_of_server(connect, routes, kind):
    (backend,) = (await connect(routes)).pool.services.backends
    assert (await backend.adapter(backend.server.client())).kind == kind


async def test_what_was_learned_is_dropped_when_the_model_changes(connect, monkeypatch):
    monkeypatch.setattr(backend_module, "_LIFETIME", 0)
    client = await connect(PLAIN, whole(content="Hm</think>A"), stream("Hm</think>", "A"), stream("Plain"))
    await outcome(client, streamed=False)
    assert (await outcome(client))[0] == Answer("A", "Hm")
    client.backend.lookups["/v1/models"] = {"data": [{"id": "any"}, {"id": "another"}]}
    assert (await outcome(client))[0] == Answer("Plain")


@pytest.mark.parametrize("template", ["{% if %}", "{{ messages[0].content }}{% for call in messages[1:] %}{% endfor"])
async def test_a_template_that_jinja2_cannot_read_is_relayed_and_that_is_said_once(connect, caplog, template):
    client = await connect(LLAMA | {"/props": {"chat_template": template}}, stream("A"))
    assert [(await outcome(client))[0] for _ in range(2)] == [Answer("A")] * 2
    assert caplog.text.count("is relayed to the backend's own parser") == 1


async def test_the_fields_before_tools_are_answered_in_kind(connect):
    client = await connect(PLAIN, whole("tool_calls", tool_calls=[call("f", '{"a": 1}', 0, "1")]))
    made = {"name": "f", "arguments": '{"a": 1}'}
    history = [{"role": "assistant", "function_call": made}, {"role": "function", "name": "f", "content": "r"}]
    request = request_for(history, functions=[{"name": "f"}], function_call={"name": "f"})
    (choice,) = (await (await client.post(CHAT, json=request)).json())["choices"]
    assert (choice["message"]["function_call"], choice["finish_reason"]) == (made, "function_call")
    asked, answered = client.backend.received[0]["messages"]
    assert (asked["tool_calls"][0]["id"], answered["role"]) == (answered["tool_call_id"], "tool")


async def test_a_request_for_speech_is_passed_through(connect):
    client = await connect(PLAIN, Reply((b"sound",)))
    request = request_for("Hi", modalities=["audio"], audio={"voice": "v"})
    assert await (await client.post(CHAT, json=request)).read() == b"sound"
    assert client.backend.received == [request]


async def test_each_of_two_requests_that_are_refused_at_once_for_a_late_system_message_is_made_again(connect):
    both_asked = asyncio.Event()
    refusal = Reply((both_asked, b'{"error": "System message must be at the beginning."}'), 500)
    client = await connect(PLAIN, refusal, refusal, stream("A"))
    late = [{"role": "user", "content": "Hi"}, {"role": "system", "content": "Be brief."}]
    answers = asyncio.gather(outcome(client, late), outcome(client, late))
    await asyncio.to_thread(wait_until, lambda: len(client.received) == 2)
    both_asked.set()
    assert [answer for answer, _ in await answers] == [Answer("A")] * 2
