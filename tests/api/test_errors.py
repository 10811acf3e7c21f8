"""Bad requests, and a stand-in backend that misbehaves as a real one cannot be made to."""

import json
from functools import reduce

import pytest
from aiohttp import web

from tests.support.canned import Reply
from tests.support.chat import events_of, request_for, tool
from tests.support.grammars import schema_format

SCHEMA = "response_format.json_schema.schema"
TOKEN = b'data: {"content": "Hi", "tokens_predicted": 1}\n\n'
END = b'data: {"stop": true, "stop_type": "eos"}\n\n'
FAILURE = b'{"code": 500, "message": "out of memory"}'


@pytest.fixture
def connect(canned):
    """A client of a gateway whose backend answers `/completion` with these pieces of bytes."""

    def build(*pieces, status=200, template="{{ messages[0].content }}"):
        routes = {"/props": {"chat_template": template}, "/v1/models": {"data": [{"id": "m"}]}}
        return canned(Reply(pieces, status), routes=routes, path="/completion", relay="never")

    return build


async def error_of(response):
    error = (await response.json())["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return error


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": None}, "messages"),
        ({"messages": []}, "messages"),
        ({"messages": "Hi"}, "messages"),
        ({"messages": ["Hi"]}, "messages[0]"),
        ({"messages": [{"content": "Hi"}]}, "messages[0].role"),
        ({"messages": [{"role": "robot", "content": "Hi"}]}, "messages[0].role"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        ({"messages": [{"role": "user", "content": 3}]}, "messages[0].content"),
        ({"messages": [{"role": "user", "content": [{"type": "text"}]}]}, "messages[0].content[0].text"),
        ({"messages": [{"role": "user", "content": [{"type": "smell"}]}]}, "messages[0].content[0].type"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages[0].content[0].image_url"),
        (
            {"messages": [{"role": "user", "content": [{"type": "file", "file": {"a": 1}}]}]},
            "messages[0].content[0].type",
        ),
        ({"messages": [{"role": "assistant", "tool_calls": [3]}]}, "messages[0].tool_calls[0]"),
        ({"tools": [{"type": "custom"}]}, "tools[0].custom"),
        ({"tools": [{"type": "function", "function": {}}]}, "tools[0].function.name"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type"),
        ({"tools": [tool("f"), tool("f")]}, "tools[1].function.name"),
        ({"tool_choice": "sometimes"}, "tool_choice"),
        ({"tools": [tool("a\nb")]}, "tools[0].function.name"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": [tool("f")], "tool_choice": {"type": "function", "function": {"name": "g"}}}, "tool_choice"),
        ({"response_format": {"type": "xml"}}, "response_format.type"),
        ({"response_format": {"type": "json_schema"}}, SCHEMA),
        (schema_format({"properties": {"a": {"minLength": -1}}}), f"{SCHEMA}.properties.a.minLength"),
        (schema_format({"anyOf": [{"pattern": "("}]}), f"{SCHEMA}.anyOf[0].pattern"),
        (schema_format({"items": {"$ref": "#/$defs/missing"}}), f"{SCHEMA}.items.$ref"),
        (schema_format({"$ref": "#/title", "title": "t"}), f"{SCHEMA}.$ref"),
        (schema_format({"allOf": [{"$ref": "#"}]}), f"{SCHEMA}.allOf[0]"),
        (schema_format(reduce(lambda inner, _: {"items": inner}, range(100), {})), SCHEMA),
        (schema_format({"title": "x" * (1 << 20)}), SCHEMA),
        ({"tools": [tool(f"f{n}", a={"title": "x" * 900_000}) for n in range(5)]}, "tools"),
        (
            {"tools": [{"function": {"name": "f", "strict": True, "parameters": {"required": "a"}}}]},
            "tools[0].function.parameters.required",
        ),
        ({"functions": [{"name": "f"}], "function_call": {"name": "g"}}, "tool_choice"),
        ({"stream": "yes"}, "stream"),
        ({"stream_options": {"include_usage": 1}}, "stream_options.include_usage"),
        ({"max_tokens": "9"}, "max_tokens"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_completion_tokens": -5}, "max_completion_tokens"),
        ({"n": 0}, "n"),
        ({"stop": [1]}, "stop[0]"),
        ({"temperature": "hot"}, "temperature"),
        ({"top_p": 2}, "top_p"),
        ({"seed": 1.5}, "seed"),
        ({"mirostat": "on"}, "mirostat"),
        ({"top_logprobs": 3}, "top_logprobs"),
        ({"metadata": {"enable_thinking": "maybe"}}, "metadata.enable_thinking"),
        ({"chat_template_kwargs": []}, "chat_template_kwargs"),
        ({"reasoning": {"max_tokens": -2}}, "reasoning.max_tokens"),
    ],
)
async def test_a_malformed_request_is_a_400_that_names_the_field(connect, fields, param):
    response = await (await connect()).post("/v1/chat/completions", json=request_for("Hi") | fields)
    error = await error_of(response)
    assert (response.status, error["type"], error["param"]) == (400, "invalid_request_error", param)
    assert error["message"].startswith(f"{param}: ")


async def test_null_content_and_unknown_message_fields_are_tolerated(connect):
    client = await connect(TOKEN, END, template="[{{ messages[0].content }}]")
    response = await client.post("/chat/completions", json=request_for([{"role": "user", "content": None, "id": 1}]))
    assert (response.status, client.received[0]["prompt"]) == (200, "[]")


async def test_a_remote_reference_is_never_fetched(connect, aiohttp_raw_server):
    fetched = []

    async def serve_schema(request):
        fetched.append(request.path)
        return web.json_response({})

    url = str((await aiohttp_raw_server(serve_schema)).make_url("/schema.json"))
    client = await connect(TOKEN.replace(b"Hi", b"{}"), END)
    for keyword in ("$ref", "$dynamicRef"):
        response = await client.post("/chat/completions", json=request_for("Hi", **schema_format({keyword: url})))
        assert response.status == 400
    assert not fetched


async def test_the_schema_is_shown_with_its_description_and_a_retry_says_what_was_wrong(connect):
    template = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
    client = await connect(TOKEN.replace(b"Hi", b"{}"), END, template=template)
    messages = [{"role": "system", "content": "s"}, {"role": "user", "content": "u"}]
    asked = schema_format({"required": ["é"]})
    asked["response_format"]["json_schema"]["description"] = "A letter."
    await client.post("/chat/completions", json=request_for(messages, **asked))
    first, second, _ = (sent["prompt"] for sent in client.received)
    assert (
        first == '[system]s[user]Answer with a JSON object with these keys:\n- "é" (value of any type)\nA letter.\n\nu'
    )
    assert second.startswith(first + "[assistant]{}[user]")
    assert '"é" is a required property' in second


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"[]",
        b'{"a": "\xff"}',
        b'{"a": "\\ud800"',
        b'{"a": ' + b"[" * 100_000,
        b'{"a": ' + b"[" * 256 + b"]" * 256 + b"}",
    ],
    ids=lambda b: repr(b[:15]),
)
async def test_a_body_that_is_not_a_json_object_is_a_400(connect, body):
    response = await (await connect()).post("/v1/chat/completions", data=body)
    assert (response.status, "body" in (await error_of(response))["message"]) == (400, True)


async def test_a_wrong_method_is_refused_in_the_envelope(connect):
    response = await (await connect()).get("/v1/chat/completions")
    assert (response.status, response.headers["Allow"]) == (405, "POST")
    assert "/v1/chat/completions" in (await error_of(response))["message"]


async def test_unknown_fields_are_passed_on_but_cannot_change_the_raw_request(connect):
    client = await connect(TOKEN, END)
    ours = {"prompt": "other", "response_fields": [], "preserved_tokens": ["x"], "n_cmpl": 4, "stop": ["z"]}
    await client.post("/v1/chat/completions", json=request_for("Hi", next_years_sampler=2, dry_base=1.5, **ours))
    (sent,) = client.received
    assert (sent["next_years_sampler"], sent["dry_base"]) == (2, 1.5)
    assert not any(sent[name] == value for name, value in ours.items())


@pytest.mark.parametrize(
    "rest",
    [b"", b"data: {", b"data: <html>\n\n", b'data: {"error": ' + FAILURE + b"}\n\n", b"error: " + FAILURE + b"\n\n"],
)
async def test_a_stream_that_breaks_keeps_its_text_and_ends_in_an_error(connect, rest):
    client = await connect(TOKEN + rest)
    response = await client.post("/v1/chat/completions", json=request_for("Hi", stream=True))
    *chunks, last = events_of(await response.text())
    assert [(c["choices"][0]["delta"], c["choices"][0]["finish_reason"]) for c in chunks] == [
        ({"role": "assistant"}, None),
        ({"content": "Hi"}, None),
    ]
    assert last["error"]["type"] == "backend_error"
    for n in (1, 2):
        response = await client.post("/v1/chat/completions", json=request_for("Hi", n=n))
        assert (response.status, await error_of(response)) == (502, last["error"])


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (200, b"error: " + FAILURE + b"\n\n", 502),
        (500, b'{"error": ' + FAILURE + b"}", 502),
        (500, b"out of memory", 502),
        (503, b'{"error": {"message": "out of memory"}}', 503),
        (400, b'{"error": {"message": "out of memory"}}', 400),
    ],
)
async def test_an_error_before_the_first_token_keeps_its_status_in_a_stream(connect, status, body, expected):
    response = await (await connect(body, status=status)).post("/chat/completions", json=request_for("Hi", stream=True))
    assert (response.status, "out of memory" in (await error_of(response))["message"]) == (expected, True)


async def test_events_may_be_cut_anywhere_and_mixed_with_comments(connect):
    stream = b": ping\n\n" + TOKEN.replace(b"Hi", "晴\u2028".encode()) + END
    client = await connect(*(bytes([byte]) for byte in stream))
    reply = json.loads(await (await client.post("/chat/completions", json=request_for("Hi"))).read())
    assert reply["choices"][0]["message"]["content"] == "晴\u2028"


@pytest.mark.parametrize(
    ("template", "reason"),
    [("", "no raw path, since it is an OpenAI-compatible"), ("{% if %}", "not valid Jinja2: line 1")],
)
async def test_a_backend_that_must_not_be_relayed_and_has_no_raw_path_says_why(connect, template, reason):
    response = await (await connect(template=template)).post("/chat/completions", json=request_for("Hi"))
    assert (response.status, reason in (await error_of(response))["message"]) == (502, True)


@pytest.mark.parametrize("is_raw", [True, False])
async def test_a_backend_that_sends_only_pings_counts_as_silent(canned, raw_before, is_raw):
    pings = Reply((b": ping\n\n", *[None] * 20) * 3000)
    client = await (raw_before if is_raw else canned)(pings, silence_timeout=0.2)
    response = await client.post("/v1/chat/completions", json=request_for("Hi", stream=True))
    assert response.status == 504
