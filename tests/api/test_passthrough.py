"""The routes that are not the gateway's own."""

import asyncio
import gzip

import aiohttp
import pytest
from aiohttp import web
from playwright.sync_api import expect, sync_playwright

from tests.support import tools
from tests.support.programs import chromium_in
from tests.support.servers import backend, gateway, gateway_for, scripted, wait_until


def app_of(handler):
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handler)
    return app


async def mirror(request):
    seen = {"method": request.method, "target": request.raw_path, "body": (await request.read()).decode()}
    return web.json_response(seen | {"headers": {name.lower(): value for name, value in request.headers.items()}})


async def raw_exchange(client, head):
    reader, writer = await asyncio.open_connection("127.0.0.1", client.port)
    writer.write(head.encode() + b"Connection: close\r\n\r\n")
    answer = await reader.read()
    writer.close()
    return answer.decode()


async def test_the_method_target_and_body_arrive_as_they_were_sent(gateway_before):
    client = await gateway_before(app_of(mirror))
    answer = await raw_exchange(client, "DELETE /a%2Fb//c%20?x=%26&x=+&y HTTP/1.1\r\nHost: h\r\n")
    assert '"method": "DELETE", "target": "/a%2Fb//c%20?x=%26&x=+&y"' in answer
    for options in ({}, {"compress": "gzip"}, {"chunked": True}):
        assert (await (await client.post("/v1/embeddings", data="é" * 9, **options)).json())["body"] == "é" * 9


async def test_headers_for_this_hop_stay_here_and_credentials_go_on(gateway_before):
    hop = {"Connection": "keep-alive, X-Hop", "X-Hop": "1", "Proxy-Authorization": "p", "TE": "trailers"}
    credentials = {"authorization": "Bearer mine", "x-api-key": "mine", "cookie": "token=mine"}
    client = await gateway_before(app_of(mirror))
    seen = (await (await client.get("/a", headers=hop | credentials | {"Host": "public"})).json())["headers"]
    assert seen.items() >= (credentials | {"x-forwarded-host": "public", "x-forwarded-for": "127.0.0.1"}).items()
    assert not seen.keys() & {"x-hop", "proxy-authorization", "te"}

    client = await gateway_before(app_of(mirror), backend_api_key="ours")
    seen = (await (await client.get("/a", headers=credentials)).json())["headers"]
    assert {name: seen[name] for name in seen.keys() & credentials} == {"authorization": "Bearer ours"}


async def test_one_clients_cookie_never_serves_another(gateway_with, url_of):
    async def login(request):
        response = await mirror(request)
        response.set_cookie("session", "first")
        response.set_cookie("theme", "dark")
        return response

    client = await gateway_with(backend=(await url_of(app_of(login))).replace("127.0.0.1", "localhost"))
    assert len((await client.get("/login")).headers.getall("Set-Cookie")) == 2
    client.session.cookie_jar.clear()
    assert "cookie" not in (await (await client.get("/account")).json())["headers"]


async def test_a_request_cannot_choose_the_host(gateway_with, url_of):
    visits = []

    async def other(request):
        visits.append(request.path)
        return web.Response()

    other_url = await url_of(app_of(other))
    host = other_url.removeprefix("http://")

    async def redirect(request):
        return (
            web.Response(status=307, headers={"Location": other_url})
            if "away" in request.path
            else await mirror(request)
        )

    client = await gateway_with(backend=await url_of(app_of(redirect)) + "/base")
    for target in (f"{other_url}/x", f"//{host}/x", f"/@{host}/x", f"/\\{host}/x"):
        answer = await raw_exchange(client, f"GET {target} HTTP/1.1\r\nHost: {host}\r\nX-Forwarded-Host: {host}\r\n")
        assert '"target": "/base/' in answer
    for target in ("/../x", "/a/%2e%2e/%2E%2E/x", "/..%2fx"):
        assert " 400 " in await raw_exchange(client, f"GET {target} HTTP/1.1\r\nHost: h\r\n")
    assert " 200 " not in await raw_exchange(client, f"CONNECT {host} HTTP/1.1\r\nHost: {host}\r\n")
    assert (await client.get("/away", allow_redirects=False)).headers["Location"] == other_url
    with pytest.raises(aiohttp.WSServerHandshakeError):
        await client.ws_connect("/away")
    assert not visits


async def test_a_redirect_to_the_backend_leads_to_the_gateway(gateway_before):
    async def redirect(request):
        raise web.HTTPFound(f"http://{request.host}/app?x=1")

    response = await (await gateway_before(app_of(redirect))).get("/", allow_redirects=False)
    assert response.headers["Location"] == "/app?x=1"


async def test_both_directions_stream_at_once_and_the_body_limit_does_not_apply(gateway_before):
    async def echo(request):
        response = web.StreamResponse()
        await response.prepare(request)
        async for data in request.content.iter_any():
            await response.write(data)
        return response

    heard = asyncio.Event()

    async def upload():
        yield b"first"
        await heard.wait()
        yield b"x" * 100_000

    client = await gateway_before(app_of(echo), max_body_bytes=1024)
    async with asyncio.timeout(20):
        response = await client.post("/v1/audio/transcriptions", data=upload())
        assert await response.content.readexactly(5) == b"first"
        heard.set()
        assert len(await response.content.read()) == 100_000


async def test_multipart_and_compressed_bodies(gateway_before):
    async def transcribe(request):
        sound = (await request.post())["file"].file.read()
        return web.Response(body=gzip.compress(sound), headers={"Content-Encoding": "gzip"})

    form = aiohttp.FormData()
    form.add_field("file", bytes(range(256)) * 99, filename="a.wav")
    response = await (await gateway_before(app_of(transcribe))).post("/v1/audio/transcriptions", data=form)
    assert (response.headers["Content-Encoding"], await response.read()) == ("gzip", bytes(range(256)) * 99)


async def test_a_transfer_that_breaks_is_not_passed_off_as_whole(gateway_before):
    async def die(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"some")
        request.transport.close()
        return response

    with pytest.raises(aiohttp.ClientPayloadError):
        await (await (await gateway_before(app_of(die))).get("/v1/completions")).read()


async def test_a_client_that_leaves_is_let_go_by_the_backend_too(gateway_before):
    gone = asyncio.Event()

    async def endless(request):
        await web.StreamResponse().prepare(request)
        try:
            await asyncio.Future()
        finally:
            gone.set()

    (await (await gateway_before(app_of(endless))).post("/v1/completions")).close()
    async with asyncio.timeout(20):
        assert await gone.wait()


async def test_websockets(gateway_before):
    async def realtime(request):
        if request.headers.get("Authorization") != "Bearer k":
            raise web.HTTPUnauthorized
        socket = web.WebSocketResponse(protocols=["realtime"])
        await socket.prepare(request)
        await socket.send_str(request.query["model"])
        await socket.send_bytes((await socket.receive_bytes())[::-1])
        await socket.close(code=4001, message=b"enough")
        return socket

    client = await gateway_before(app_of(realtime))
    with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
        await client.ws_connect("/v1/realtime")
    options = {"protocols": ["other", "realtime"], "headers": {"Authorization": "Bearer k"}}
    socket = await client.ws_connect("/v1/realtime?model=é", **options)
    assert (socket.protocol, await socket.receive_str()) == ("realtime", "é")
    await socket.send_bytes(b"\x00\xff")
    assert await socket.receive_bytes() == b"\xff\x00"
    assert (await socket.receive())[:3] == (aiohttp.WSMsgType.CLOSE, 4001, "enough")


async def test_the_code_of_a_tunnel_is_kept_back(gateway_before):
    async def props(_):
        return web.json_response({"connect_code": "secret", "total_slots": 1})

    assert await (await (await gateway_before(app_of(props))).get("/props")).json() == {"total_slots": 1}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("other") / "scripted.gguf"
    scripts = {"first": 'Pondering.\n</think>\n\nShe said "yes"', "second": "More.\n</think>\n\nAnd then she left."}
    return path, scripted(path, tools.template(tools.QWEN35), scripts)


def test_llama_servers_other_routes(model):
    path, cues = model
    with gateway("--model", path, *tools.engine_flags(tools.NEWEST), "--engine-args", "-fa off") as server:
        stream = server.client.completions.create(model="any", prompt=cues["second"], temperature=0, stream=True)
        assert "".join(chunk.choices[0].text for chunk in stream if chunk.choices).endswith("she left.")
        assert server.json("/tokenize", {"content": "ab"}) == {"tokens": [97, 98]}
        assert "llamacpp:prompt_tokens_total" in server.call("/backend/metrics")[1]
        assert server.call("/nothing")[0] == 404
    with backend(path, "--embeddings", "--pooling", "mean") as behind, gateway("--backend", behind.url) as server:
        ours, theirs = (each.client.embeddings.create(model="any", input="ab").data for each in (server, behind))
        assert ours == theirs


def test_llama_servers_web_ui_holds_a_chat(model):
    path, cues = model
    with gateway_for(path, "b8646") as server, sync_playwright() as playwright:
        page = chromium_in(playwright).new_page()
        page.goto(server.url)
        for cue, answer in ((cues["first"], 'She said "yes"'), (cues["second"], "And then she left.")):
            page.locator("textarea").fill(cue)
            expect(page.locator("button[type=submit]")).to_be_enabled(timeout=60_000)
            page.locator("textarea").press("Enter")
            expect(page.get_by_text(answer, exact=True)).to_be_visible(timeout=60_000)
        wait_until(lambda: 'truestream_requests_total{outcome="ok",route="chat"} 2.0' in server.call("/metrics")[1])
