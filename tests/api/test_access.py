"""Keys, origins and limits."""

import asyncio

import pytest
from aiohttp import web
from yarl import URL

from tests.support.canned import CHAT, Reply, chunk, frame, stream
from tests.support.chat import events_of, request_for, tool

ORIGIN = "https://chat.example.org"


@pytest.mark.parametrize("public_metrics", [False, True])
async def test_keys_guard_every_route_but_the_probes(canned, public_metrics):
    client = await canned(api_keys="one,two", public_metrics=public_metrics)
    guarded = [CHAT, "/v1/models", "/v1/messages", "/props", "/", "/backend/metrics", "/healthz/", "//healthz"]
    for headers in ({}, {"Authorization": "Bearer on"}, {"Authorization": "Bearer "}, {"x-api-key": "oné"}):
        for path in guarded:
            response = await client.session.get(f"http://127.0.0.1:{client.port}{path}", headers=headers)
            assert (response.status, response.headers["WWW-Authenticate"]) == (401, "Bearer"), path
    assert [(await client.get(path)).status for path in ("/healthz", "/readyz", "/health")] == [200] * 3
    assert (await client.get("/metrics")).status == (200 if public_metrics else 401)
    assert not client.backend.received


async def test_the_gateways_key_goes_no_further_but_another_does(canned):
    client = await canned(api_keys="one,two")
    for headers in ({"Authorization": "bearer one"}, {"x-api-key": "two", "Authorization": "Bearer theirs"}):
        assert (await client.post(CHAT, json=request_for("Hi"), headers=headers)).status == 200
    seen = [(headers.get("Authorization"), headers.get("x-api-key")) for headers in client.backend.headers]
    assert seen == [(None, None), ("Bearer theirs", None)]


@pytest.fixture
def before_a_witness(gateway_before):
    """A client of a gateway before a backend that notes each request that is passed on to it."""

    async def build(**flags):
        seen = []

        async def note(request):
            seen.append(request)
            return web.json_response({})

        app = web.Application()
        app.router.add_route("*", "/{path:.*}", note)
        client = await gateway_before(app, **flags)
        client.seen = seen
        return client

    return build


async def test_the_gateways_keys_reach_the_backend_under_no_name(before_a_witness):
    client = await before_a_witness(api_keys="s3cret=1,s3cret-2", metrics_key="s3cret-3")
    headers = {
        "Authorization": "Bearer s3cret=1",
        "api-key": "s3cret=1",
        "x-goog-api-key": "s3cret-2",
        "X-Auth": "Token s3cret-3",
        "Cookie": "theme=dark; token=s3cret=1",
        "X-Title": "Notes",
    }
    for path in ("/props", "/v1/models"):
        await client.get(path, params={"key": "s3cret=1", "model": "m"}, headers=headers)
        assert "s3cret" not in f"{client.seen[-1].headers} {client.seen[-1].raw_path}"
        assert (client.seen[-1].headers["X-Title"], client.seen[-1].query_string) == ("Notes", "model=m")


@pytest.mark.parametrize("path", ["/truestream%2Fpage.js", "/truestream%2f", "/%2Fhealthz", "/metrics%2F"])
async def test_a_path_that_only_decodes_to_an_open_one_needs_a_key(before_a_witness, path):
    client = await before_a_witness(api_keys="s3cret", public_metrics=True)
    response = await client.session.get(URL(f"http://127.0.0.1:{client.port}{path}", encoded=True))
    assert (response.status, client.seen) == (401, [])


async def test_a_path_that_only_decodes_to_a_harmless_one_is_an_admins(before_a_witness):
    client = await before_a_witness(api_keys={"docs": "s3cret"})
    url = URL(f"http://127.0.0.1:{client.port}/v1%2Fchat%2Fcompletions", encoded=True)
    response = await client.session.post(url, json={}, headers={"x-api-key": "s3cret"})
    assert (response.status, client.seen) == (403, [])


@pytest.mark.parametrize(
    ("flags", "headers", "setting"),
    [
        *(
            ({"host": host}, {"Origin": origin}, "cors_origins")
            for host in ("127.0.0.1", "0.0.0.0")
            for origin in (
                "https://evil.example",
                "null",
                "http://localhost.evil.example",
                "http://[",
                "http://10.0.0.7",
            )
        ),
        *(
            ({"host": host}, {"Host": name, "Origin": f"http://{name}"}, "allowed_hosts")
            for host in ("127.0.0.1", "localhost", "::1")
            for name in ("evil.example:8000", "EVIL.example.", "127.0.0.1.evil.example", "local.evil.example")
        ),
        ({}, {"Host": "evil.example", "Authorization": "Bearer any"}, "allowed_hosts"),
        ({"host": "0.0.0.0", "allowed_hosts": "llm.example"}, {"Host": "evil.example"}, "allowed_hosts"),
    ],
)
async def test_without_keys_a_foreign_page_is_refused_on_every_route(before_a_witness, flags, headers, setting):
    client = await before_a_witness(**flags)
    for method, path in [("POST", CHAT), ("POST", "/api/pull"), ("GET", "/truestream/status"), ("GET", "/metrics")]:
        response = await client.request(method, path, headers=headers)
        assert response.status == 403
        assert setting in (await response.json())["error"]["message"]
    assert not client.seen
    assert (await client.get("/healthz", headers=headers)).status == 200


@pytest.mark.parametrize(
    ("flags", "headers", "is_origin_passed_on"),
    [
        *(
            ({}, {"Origin": origin}, True)
            for origin in ("http://localhost:3000", "https://[::1]", "http://tauri.localhost", "vscode-webview://a1")
        ),
        *(
            ({}, {"Host": name, "Origin": f"http://{name}"}, False)
            for name in ("localhost:1", "[::1]:1", "gateway", "host.docker.internal", "a.b.svc", "192.168.1.5:8000")
        ),
        ({}, {"Origin": "https://llm.example", "Sec-Fetch-Site": "same-origin"}, False),
        ({"host": "::"}, {"Host": "llm.example"}, False),
        ({"allowed_hosts": "LLM.example"}, {"Host": "llm.example:443"}, False),
        ({"allowed_hosts": "*"}, {"Host": "llm.example"}, False),
        ({"cors_origins": ORIGIN}, {"Origin": ORIGIN, "Sec-Fetch-Site": "cross-site"}, False),
        ({"api_keys": "k"}, {"Host": "llm.example", "Origin": ORIGIN, "x-api-key": "k"}, False),
    ],
)
async def test_local_listed_and_own_pages_are_served(before_a_witness, flags, headers, is_origin_passed_on):
    client = await before_a_witness(**flags)
    assert (await client.get("/props", headers=headers)).status == 200
    assert ("Origin" in client.seen[-1].headers) == is_origin_passed_on
    assert "Sec-Fetch-Site" not in client.seen[-1].headers


async def test_only_the_listed_origins_are_let_in(gateway_before):
    async def reflect(request):
        return web.json_response({}, headers={"Access-Control-Allow-Origin": request.headers.get("Origin", "")})

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", reflect)
    client = await gateway_before(app, cors_origins=ORIGIN + "/", api_keys="k")
    asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    for origin, allowed in ((ORIGIN, ORIGIN), ("https://other.example.org", None)):
        response = await client.options(CHAT, headers=asking | {"Origin": origin})
        assert (response.ok, response.headers.get("Access-Control-Allow-Origin")) == (bool(allowed), allowed)
        for path in ("/props", "/v1/models", CHAT):
            response = await client.get(path, headers={"Origin": origin, "x-api-key": "k"})
            assert response.headers.get("Access-Control-Allow-Origin") == allowed


@pytest.mark.parametrize(
    ("flags", "origin", "path", "is_let_in"),
    [
        ({}, "http://localhost:5173", CHAT, True),
        ({"api_keys": "k"}, "http://127.0.0.1:3000", "/api/chat", True),
        ({}, "tauri://localhost", "/v1/embeddings", True),
        ({}, "http://localhost:5173", "/slots", False),
        ({}, "http://localhost:5173", "/truestream/status", False),
        ({}, "http://localhost.example.org", CHAT, False),
        ({"api_keys": "k"}, ORIGIN, CHAT, False),
        ({"cors_origins": ORIGIN}, "http://localhost:5173", CHAT, False),
    ],
)
async def test_a_local_page_may_use_the_models_and_any_other_is_told_why_not(canned, flags, origin, path, is_let_in):
    client = await canned(**flags)
    response = await client.options(path, headers={"Origin": origin, "Access-Control-Request-Method": "POST"})
    assert (response.status, "cors_origins" in await response.text()) == ((204, False) if is_let_in else (403, True))
    response = await client.post(path, json=request_for("Hi"), headers={"Origin": origin})
    assert response.headers.get("Access-Control-Allow-Origin") == (origin if is_let_in else None)


async def test_a_body_that_is_too_large_is_refused_before_it_is_sent(canned):
    client = await canned(max_body_bytes=2000)
    reader, writer = await asyncio.open_connection("127.0.0.1", client.port)
    writer.write(f"POST {CHAT} HTTP/1.1\r\nHost: h\r\nContent-Length: 2001\r\n\r\n".encode())
    async with asyncio.timeout(20):
        answer = await reader.readuntil(b"}}")
    writer.close()
    assert (b" 413 " in answer, b"may have 2000 bytes, and it has 2001" in answer) == (True, True)
    for options in ({"chunked": True}, {"compress": "gzip"}):
        assert (await client.post(CHAT, json=request_for("x" * 9999), **options)).status == 413


async def test_held_text_has_a_limit_and_text_that_flows_has_none(canned):
    words = ["x" * 500] * 9
    unclosed = stream('<tool_call>{"arguments": {"a": "', *words)
    client = await canned(stream(*words), stream(*words), unclosed, max_held_characters=2000)
    assert events_of(await (await client.post(CHAT, json=request_for("Hi", stream=True))).text())[-1] == "[DONE]"
    response = await client.post(CHAT, json=request_for("Hi"))
    assert (response.status, (await response.json())["error"]["code"]) == (422, "answer_too_long")
    response = await client.post(CHAT, json=request_for("Hi", stream=True, tools=[tool("f")]))
    assert "answer_too_long" in await response.text()


async def test_keep_alives_cover_a_long_prefill_and_held_text(canned):
    prefill, call_ends = asyncio.Event(), asyncio.Event()
    opened = frame(chunk('<tool_call>{"name": "f"'))
    client = await canned(Reply((prefill, opened, call_ends, *stream("}</tool_call>").pieces)), keep_alive=0.02)
    async with asyncio.timeout(20):
        response = await client.post(CHAT, json=request_for("Hi", stream=True, tools=[tool("f")]))
        assert b'"role"' in await response.content.readuntil(b"\n\n")
        for event in (prefill, call_ends):
            for _ in range(3):
                assert b'"delta":{}' in await response.content.readuntil(b"\n\n")
            event.set()
        assert b'"finish_reason":"tool_calls"' in await response.content.read()
