"""Rolling updates, kept connections, long histories and awkward bodies."""

import asyncio
import json
import sys
import zlib
from types import SimpleNamespace

import brotli
import pytest
from aiohttp import web
from aiohttp.client_proto import ResponseHandler

from proxy.backends import backend
from proxy.core.repairs import Repair
from proxy.core.turn import Call, Message, Tool, Turn
from proxy.pipeline.attempts.rendering import render
from proxy.runtime.offload import workers
from proxy.transport import reuse
from proxy.transport.feed import Feed
from tests.support.canned import CHAT, PLAIN, Canned, Reply, frame, outcome, repairs_so_far, stream
from tests.support.chat import answer_in, chunks_in, request_for, user
from tests.support.families import prompter_for

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

END = frame({"stop": True, "stop_type": "eos"})
APIS = {CHAT: "messages", "/v1/messages": "messages", "/v1/responses": "input"}


def llama(name):
    return PLAIN | {"/props": {"chat_template": name + "{{ messages[-1].content }}", "total_slots": 2}}


def says(text, *then):
    return Reply((frame({"content": text}), *then, END))


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


class TestAnotherModel:
    @pytest.fixture(autouse=True)
    def forgetful(self, monkeypatch):
        monkeypatch.setattr(backend, "_LIFETIME", 0)

    async def test_is_noticed_while_a_stream_is_open(self, canned):
        client = await canned(
            says("a", gate := asyncio.Event()), says("b"), routes=llama("old:"), path="/completion", relay="never"
        )
        old = await client.post(CHAT, json=request_for("q", stream=True))
        client.backend.lookups = llama("new:")
        await outcome(client, "q")
        gate.set()
        assert answer_in(chunks_in(await old.text())).content == "a"
        assert [sent["prompt"] for sent in client.received] == ["old:q", "new:q"]

    async def test_is_noticed_by_a_request_that_has_waited_in_the_queue(self, canned):
        replies = says("a", gate := asyncio.Event()), says("b")
        client = await canned(*replies, routes=llama("old:"), path="/completion", relay="never", max_in_flight=1)
        await client.post(CHAT, json=request_for("q", stream=True))
        waiting = asyncio.create_task(outcome(client, "q"))
        await until(lambda: client.pool.admission.queued)
        client.backend.lookups = llama("new:")
        gate.set()
        await waiting
        assert client.received[1]["prompt"] == "new:q"

    async def test_gets_no_retry_that_was_written_for_the_old_one(self, canned):
        client = await canned(
            says("a", gate := asyncio.Event()), routes=llama("old:"), path="/completion", relay="never"
        )
        asking = asyncio.create_task(client.post(CHAT, json=request_for("q", response_format={"type": "json_object"})))
        await until(lambda: client.received)
        client.backend.lookups = llama("new:")
        gate.set()
        response = await asking
        assert (response.status, len(client.received)) == (503, 1)
        assert "changed its model" in await response.text()

    async def test_a_server_that_is_too_busy_to_say_is_taken_for_the_same(self, gateway_before, monkeypatch):
        monkeypatch.setattr(backend, "_BUSY_PATIENCE", 0.01)
        behind = Canned(llama("old:"), "/completion", says("a", gate := asyncio.Event()), says("b"))

        @web.middleware
        async def block_lookups(request, handler):
            if request.method == "GET" and behind.received:
                await gate.wait()
            return await handler(request)

        behind.app.middlewares.append(block_lookups)
        client = await gateway_before(behind.app, relay="never")
        await client.post(CHAT, json=request_for("q", stream=True))
        assert (await outcome(client, "q"))[0].content == "b"
        gate.set()


class TestKeptConnections:
    @pytest.fixture
    async def client(self, gateway_before, monkeypatch):
        """Its backend notes each stream's connection, and once the first has shown that it stays, drops it on cue."""
        monkeypatch.setattr(reuse, "_TO_HANG_UP", 0)
        monkeypatch.setattr(reuse, "IDLE", 0)
        monkeypatch.setattr("proxy.transport.feed._TO_END", 30)
        monkeypatch.setattr("proxy.transport.server.IDLE", 30)
        behind, connections, drops = Canned(llama(""), "/completion", says("Hi")), [], []

        @web.middleware
        async def note(request, handler):
            if request.path != "/completion":
                return await handler(request)
            connections.append(request.transport)
            if drops and drops.pop():
                request.transport.close()
                return web.Response()
            response = await handler(request)
            await asyncio.sleep(0.02)  # the body ends after its last event
            return response

        behind.app.middlewares.append(note)
        client = await gateway_before(behind.app, relay="never")
        client.connections, client.drops = connections, drops
        client.reuse = client.pool.services.backends[0].server.reuse
        while not client.reuse.is_established:
            await outcome(client)
        del connections[:-1]
        return client

    async def test_one_serves_many_streams_and_is_wrapped_only_once(self, client, monkeypatch):
        inner, attach = [], Feed._attach
        monkeypatch.setattr(Feed, "_attach", lambda feed: attach(feed) or inner.append(feed._inner))
        for _ in range(5):
            assert (await outcome(client))[0].content == "Hi"
        assert len(set(client.connections)) == 1
        assert list(map(type, inner)) == [ResponseHandler] * 5

    async def test_one_that_is_closed_under_a_request_costs_no_answer(self, client):
        client.drops.append(True)
        assert (await outcome(client))[0].content == "Hi"
        first, dropped, fresh = client.connections
        assert first is dropped is not fresh

    async def test_none_is_used_right_after_the_server_has_changed(self, client, monkeypatch):
        monkeypatch.setattr(reuse, "IDLE", 30)
        client.reuse.forget()
        await outcome(client)
        assert len(set(client.connections)) == 2

    async def test_one_whose_long_trial_has_just_ended_is_not_tried_again(self, monkeypatch):
        server, now = reuse.Reuse(), [100.0]
        monkeypatch.setattr(reuse, "time", SimpleNamespace(monotonic=lambda: now[0]))
        assert server.ask()
        now[0] += 60
        server.note_end(SimpleNamespace(is_closing=lambda: True), began=100.0)
        assert not server.ask()


@pytest.mark.parametrize("template", ["google-gemma-4-31B-it", "deepseek-ai-DeepSeek-V3.2"])
async def test_a_long_history_is_rendered_in_a_worker_to_the_same_prompt(template, monkeypatch):
    jobs, run = [], workers.run
    monkeypatch.setattr(workers, "run", lambda call, limit: jobs.append(call) or run(call, limit))
    step = Message("assistant", calls=(Call("c", "f", "{"),)), Message("tool", "<|a|>", call_id="c")
    turn, prompter = Turn((Message("user", "q"), *step * 500), (Tool("f"),)), prompter_for(template)
    prompt = await render(prompter, turn)
    assert (prompt, len(jobs)) == (prompter.prompt(turn), 1)
    assert Repair.HISTORY_ARGUMENTS in prompt.repairs


@pytest.mark.parametrize("path", APIS)
class TestAwkwardBodies:
    async def test_half_an_emoji_is_replaced_and_counted(self, path, canned):
        client, before = await canned(), repairs_so_far()
        response = await client.post(path, json={APIS[path]: user("\ude00 😀 \\ud83d \ud83d"), "max_tokens": 9})
        assert (response.status, repairs_so_far() - before) == (200, {"lone_surrogate": 1})
        assert client.received[0]["messages"] == user("\ufffd 😀 \\ud83d \ufffd")

    async def test_a_compressed_one_is_read_or_its_fault_is_named(self, path, canned):
        client, body = await canned(), json.dumps({APIS[path]: user("é"), "max_tokens": 9}, ensure_ascii=False)
        for coding, compress in {"zstd": zstd.compress, "br": brotli.compress, "deflate": zlib.compress}.items():
            response = await client.post(path, data=compress(body.encode()), headers={"Content-Encoding": coding})
            assert (response.status, client.received.pop()["messages"]) == (200, user("é"))
        for data, coding, cause in [
            (b"\4\x22\x4d\x18", "lz4", "lz4 is none of"),
            (body.encode("latin-1"), "identity", "UTF-8"),
            (body.encode(), "zstd", "encoding that its headers name"),
        ]:
            response = await client.post(path, data=data, headers={"Content-Encoding": coding})
            assert (response.status, cause in (await response.json())["error"]["message"]) == (400, True)


@pytest.mark.parametrize("path", [*APIS, "/v1/completions"])
async def test_a_stream_to_http_10_ends_although_it_asked_for_keep_alive(path, canned):
    client = await canned(stream("Hi"), path=CHAT if path in APIS else path)
    body = json.dumps({APIS.get(path, "prompt"): user("q"), "max_tokens": 9, "stream": True})
    reader, writer = await asyncio.open_connection("127.0.0.1", client.port)
    writer.write(
        f"POST {path} HTTP/1.0\r\nConnection: keep-alive\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
    )
    async with asyncio.timeout(30):
        reply = await reader.read()
    writer.close()
    assert b"Connection: close" in reply
    assert b'"Hi"' in reply
