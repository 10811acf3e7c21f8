"""Keys, origins and limits."""

import asyncio

import pytest
from aiohttp import web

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
