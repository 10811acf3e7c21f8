"""How often llama-swap is made to load a model. A stand-in follows its scheduler, and the last test has the program."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from proxy.backends import backend, llama_swap
from tests.support import tools
from tests.support.canned import frame, outcome
from tests.support.chat import Answer, request_for, streamed
from tests.support.other_servers import real_llama_swap
from tests.support.servers import gateway, scripted


class Swap:
    """It runs one model at a time, in the order of the requests. Those in `resident` always run."""

    def __init__(self, resident=()):
        self.loads, self.resident = [], resident
        self.may_load, self.is_loading = asyncio.Event(), asyncio.Event()
        self.may_load.set()
        self._turn = asyncio.Lock()
        self.app = web.Application()
        self.app.router.add_route("*", "/upstream/{model}/{rest:.*}", self._upstream)
        self.app.router.add_get("/v1/models", self._models)
        self.app.router.add_get("/running", self._running)

    async def _models(self, _):
        return web.json_response({"data": [{"id": name, "owned_by": "llama-swap"} for name in "abc"]})

    async def _running(self, _):
        loaded = [] if self.is_loading.is_set() else self.loads[-1:]
        return web.json_response({"running": [{"model": name, "state": "ready"} for name in (*self.resident, *loaded)]})

    async def _upstream(self, request):
        model, rest = request.match_info["model"], request.match_info["rest"]
        if model not in self.resident:
            async with self._turn:
                if self.loads[-1:] != [model]:
                    self.loads.append(model)
                    self.is_loading.set()
                    await asyncio.sleep(0.02)
                    await self.may_load.wait()
                    self.is_loading.clear()
        if rest == "completion":
            return web.Response(body=frame({"content": model}) + frame({"stop": True}))
        props = {"chat_template": "{{ messages[-1].content }}"}
        return web.json_response(props) if rest == "props" else web.Response(status=404)


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """Each request looks at its model again, and no claim ends by the clock."""
    monkeypatch.setattr(backend._Cached, "is_stale", True)
    monkeypatch.setattr(backend.Route, "is_recent", True)
    monkeypatch.setattr(llama_swap, "_LONGEST_CLAIM", 600)


async def test_models_that_are_asked_for_at_once_are_loaded_once_each(gateway_before):
    swap = Swap()
    client = await gateway_before(swap.app)
    for _ in range(2):  # as models that are new, and as known ones
        before = len(swap.loads)
        answers = await asyncio.gather(*(outcome(client, model=name) for name in "abc"))
        assert [answer for answer, _ in answers] == [Answer(name) for name in "abc"]
        assert len(swap.loads) - before <= 3


async def test_a_model_that_is_running_does_not_wait_for_another_to_load(gateway_before):
    swap = Swap(resident=["c"])
    swap.may_load.clear()
    client = await gateway_before(swap.app)
    loading = asyncio.create_task(outcome(client, model="a"))
    await swap.is_loading.wait()
    assert (await outcome(client, model="c"))[0] == Answer("c")
    swap.may_load.set()
    assert (await loading)[0] == Answer("a")


async def test_a_client_that_leaves_during_a_load_holds_nobody_up(gateway_before):
    swap = Swap()
    swap.may_load.clear()
    client = await gateway_before(swap.app)
    leaving = asyncio.create_task(outcome(client, model="a"))
    await swap.is_loading.wait()
    leaving.cancel()
    swap.may_load.set()
    assert (await outcome(client, model="b"))[0] == Answer("b")


def test_the_real_program_is_on_the_raw_path_and_loads_only_what_is_asked_for(tmp_path):
    cues = scripted(tmp_path / "m.gguf", tools.template(tools.QWEN35), {"text": 'Hm.\n</think>\n\nSay "fern"'})
    with real_llama_swap(tmp_path / "m.gguf", "abc") as swap, gateway("--backend", swap.url) as server:
        assert [each["name"] for each in server.json("/api/tags")["models"]] == ["a:latest", "b:latest", "c:latest"]
        assert "tools" in server.json("/api/show", {"model": "b:latest"})["capabilities"]
        assert swap.json("/running")["running"] == []
        with ThreadPoolExecutor(3) as pool:
            answers = list(pool.map(lambda name: streamed(server, request_for(cues["text"], model=name)), "abc"))
        assert answers == [Answer('Say "fern"', "Hm.")] * 3
        assert (server.log.count("raw path"), swap.log.count("Health check passed")) == (3, 3)
        assert [each["context_length"] for each in server.json("/v1/models")["data"]] == [16384] * 3
