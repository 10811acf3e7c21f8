"""A gateway process under faults, signals and load. bench/soak.py is the long form of the last test."""

import asyncio
import json
import signal
import sys

import aiohttp
import psutil
import pytest

from tests.support import tools
from tests.support.chat import answer_in, chunks_in, events_of, request_for, whole
from tests.support.replay import words
from tests.support.servers import gateway, gateway_for, scripted, serving, wait_until

CHAT = "/v1/chat/completions"


@pytest.fixture
def replay():
    with serving([sys.executable, "-m", "tests.support.replay"], cwd=tools.ROOT) as server:
        yield server


def begun(server, order, **fields):
    """The response to a streamed request, once its headers have come."""
    return server.send(CHAT, request_for(order, stream=True, **fields)).getresponse()


def content_of(response):
    return answer_in(chunks_in(response.read().decode())).content


def test_a_backend_that_hangs_resets_or_sends_garbage(replay):
    with gateway("--backend", replay.url, "--silence-timeout", "1") as server:
        for fault, status in (("hang", 504), ("reset", 502), ("garbage", 502)):
            assert server.call(CHAT, request_for(f"{fault} a 0", stream=True))[0] == status
            assert server.call(CHAT, request_for(f"{fault} a 2 0.05"))[0] == status
            *found, last = events_of(server.call(CHAT, request_for(f"{fault} a 2 0.05", stream=True))[1])
            assert "".join(each["choices"][0]["delta"].get("content", "") for each in found) == "a:0 a:1 "
            assert last["error"]["message"]
        # Longer in all than the time-out, but never silent for that long.
        assert whole(server, request_for("say a 15 0.1")).content == "".join(words("a", 15))
        wait_until(lambda: replay.json("/open") == 0)
        assert "Traceback" not in server.log


def test_a_blocked_health_route_does_not_mark_down_a_backend_that_writes(replay):
    replay.call("/block-health")
    with gateway("--backend", replay.url) as server:
        response = begun(server, "say a 1000 0.1")
        assert server.call("/readyz")[0] == 200
        response.close()


def test_a_reader_that_stalls_holds_up_nobody_and_loses_nothing(replay):
    with gateway("--backend", replay.url, "--max-in-flight", "1") as server:
        before = psutil.Process(server.process.pid).memory_info().rss
        stalled = begun(server, "say slow 1000 0 60000")
        assert whole(server, request_for("say quick 2")).content == "quick:0 quick:1 "
        assert psutil.Process(server.process.pid).memory_info().rss < before + 30e6  # of the 60 MB that it could read
        assert content_of(stalled) == "".join(words("slow", 1000, 60000))


def test_a_drain_loses_no_stream(replay):
    with gateway("--backend", replay.url, "--max-in-flight", "3") as server:
        responses = [begun(server, f"say s{number} 20 0.05") for number in range(3)]
        queued = server.send(CHAT, request_for("say queued 2"))
        wait_until(lambda: server.metric("truestream_requests_queued") or not replay.json("/open"))
        server.process.terminate()
        wait_until(lambda: server.call("/healthz")[0] == 0)
        for number, response in enumerate(responses):
            assert content_of(response) == "".join(words(f"s{number}", 20))
        assert json.load(queued.getresponse())["choices"][0]["message"]["content"] == "queued:0 queued:1 "
        assert server.process.wait(20) == 0


def test_the_managed_engine_outlives_the_drain(tmp_path):
    cue = scripted(tmp_path / "m.gguf", tools.template(tools.QWEN25), {"it": "Hi"})["it"]
    with gateway_for(tmp_path / "m.gguf", "built-in") as server:
        response = begun(server, cue, max_tokens=1500, logit_bias={str(ord("x")): 1e12})
        server.process.terminate()
        assert content_of(response) == "x" * 1500
        assert server.process.wait(20) == 0


@pytest.mark.parametrize("flags", [("--drain-timeout", "0.2"), ()], ids=["time-out", "second signal"])
def test_a_drain_ends_and_the_client_can_tell(replay, flags):
    with gateway("--backend", replay.url, *flags) as server:
        response = begun(server, "hang a 1")
        server.process.terminate()
        if not flags:
            wait_until(lambda: "waiting up to" in server.log)
            server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(20) == 0
        with pytest.raises(Exception, match="IncompleteRead"):
            response.read()


async def test_500_streams_at_once_and_nothing_is_left_of_those_abandoned(replay):
    async def stream(http, number):
        async with http.post(CHAT, json=request_for(f"meet s{number} 500", stream=True)) as response:
            assert answer_in(chunks_in(await response.text())).content == "".join(words(f"s{number}", 20))

    async def abandon(http):
        async with http.post(CHAT, json=request_for("hang a 1", stream=True)) as response:
            response.close()

    with gateway("--backend", replay.url) as server:
        process = psutil.Process(server.process.pid)
        whole(server, request_for("say a 1"))
        sockets, tasks = process.num_fds(), server.metric("truestream_tasks")
        async with aiohttp.ClientSession(server.url, connector=aiohttp.TCPConnector(limit=0)) as http:
            await asyncio.gather(*(stream(http, number) for number in range(500)))
            await asyncio.gather(*(abandon(http) for _ in range(50)))
        wait_until(lambda: process.num_fds() <= sockets and not replay.json("/open"))
        wait_until(lambda: server.metric("truestream_tasks") <= tasks)
        assert server.metric("truestream_requests_in_flight") == 0
        assert server.metric('truestream_requests_total{outcome="cancelled",route="chat"}') == 50
