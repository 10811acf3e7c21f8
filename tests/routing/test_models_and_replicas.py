"""Several models, their aliases, and the choice of a replica."""

import asyncio

import pytest

from tests.support import tools
from tests.support.canned import CHAT, PLAIN, Canned, Reply, chunk, frame, outcome, stream
from tests.support.chat import Answer, ask, events_of, request_for, user
from tests.support.servers import backend, gateway, scripted, wait_until


@pytest.fixture
def replicas(gateway_with, url_of):
    """A client of a gateway with one model, and its backends. Each says its own number unless told otherwise."""

    async def build(count=3, **settings):
        backends = [Canned(PLAIN, CHAT, stream(str(number))) for number in range(count)]
        models = {"m": {"backends": [await url_of(each.app) for each in backends]}}
        return await gateway_with(models=models, **settings), backends, models

    return build


async def replica_of(client, messages="Hi"):
    return int((await outcome(client, messages))[0].content)


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


async def test_a_conversation_stays_on_one_replica_whichever_gateway_it_reaches(replicas, gateway_with):
    client, _, models = await replicas()
    other = await gateway_with(models={"m": {"backends": models["m"]["backends"][::-1]}})
    chosen = set()
    for number in range(40):
        first = user(f"Question {number}")
        later = [{"role": "system", "content": "new"}, *first, {"role": "assistant", "content": "A"}, *user("And?")]
        (replica,) = {await replica_of(client, first), await replica_of(client, later), await replica_of(other, later)}
        chosen.add(replica)
    assert chosen == {0, 1, 2}


async def test_a_busy_replica_is_passed_over_and_a_full_queue_refuses(replicas):
    client, backends, _ = await replicas(2, max_in_flight=1, queue_size=2)
    go_on = asyncio.Event()
    for number, each in enumerate(backends):
        each.replies = [Reply((go_on, *stream(str(number)).pieces))]
    asking = [asyncio.create_task(replica_of(client)) for _ in range(4)]
    await until(lambda: client.pool.admission.queued == 2 and all(each.received for each in backends))
    assert [len(each.received) for each in backends] == [1, 1]

    refused = await client.post(CHAT, json=request_for("Hi", stream=True))
    assert (refused.status, int(refused.headers["Retry-After"]) > 0) == (429, True)
    asking.pop().cancel()
    await until(lambda: client.pool.admission.queued == 1)
    go_on.set()
    assert set(await asyncio.gather(*asking)) == {0, 1}
    assert sum(len(each.received) for each in backends) == 3
    assert await replica_of(client) in (0, 1)


@pytest.mark.parametrize("reply", [Reply((b"",), 500), Reply((b"",), 503), Reply((b"",), 429), Reply((b"\x00junk",))])
async def test_a_request_fails_over_before_its_first_byte(replicas, reply):
    client, backends, _ = await replicas()
    usual = await replica_of(client)
    backends[usual].replies = [reply]
    assert await replica_of(client) != usual


@pytest.mark.parametrize("reply", [Reply((frame(chunk("Half")),)), Reply((b"",), 400)], ids=["begun", "refused"])
async def test_but_not_after_it_nor_for_the_clients_own_fault(replicas, reply):
    client, backends, _ = await replicas()
    backends[await replica_of(client)].replies = [reply]
    response = await client.post(CHAT, json=request_for("Hi", stream=True))
    assert "error" in (events_of(await response.text())[-1] if response.ok else await response.json())
    assert sum(len(each.received) for each in backends) == 2


async def test_names_choose_the_backend_on_every_route(gateway_with, url_of):
    chat, vectors = Canned(PLAIN, CHAT, stream("A")), Canned(PLAIN, "/v1/embeddings", Reply((b"[]",)))
    defaults = {"temperature": "0.6", "top_k": "20", "stop": ["END"], "max_tokens": "50"}
    client = await gateway_with(
        models={
            "big": {
                "backends": [await url_of(chat.app)],
                "backend_model": "big-q4",
                "backend_api_key": "k",
                "defaults": defaults,
                "aliases": {"cool": {"top_k": "1"}},
            },
            "small": {"backends": [await url_of(vectors.app)], "aliases": ["vectors"]},
        }
    )
    assert [each["id"] for each in (await (await client.get("/v1/models")).json())["data"]] == [
        *("big", "cool", "small", "vectors")
    ]
    response = await client.post(CHAT, json=request_for("Hi", model="cool", max_tokens=None))
    assert (await response.json())["model"] == "cool"
    expected = {"model": "big-q4", "temperature": 0, "top_k": 1, "stop": ["END"], "max_tokens": 50}
    assert chat.received[0].items() >= expected.items()
    assert chat.headers[0]["Authorization"] == "Bearer k"

    assert (await client.post("/v1/embeddings", json={"model": "vectors", "input": 1e-7})).status == 200
    assert vectors.received == [{"model": "small", "input": 1e-7}]
    assert "Authorization" not in vectors.headers[0]
    response = await client.post(CHAT, json=request_for("Hi", model="huge"))
    assert (response.status, (await response.json())["error"]["code"]) == (404, "model_not_found")


def test_two_real_replicas_with_a_thinking_and_a_plain_alias(tmp_path):
    cue = scripted(tmp_path / "m.gguf", tools.template(tools.QWEN35), {"it": "Hm.\n</think>\n\nFour."})["it"]
    with backend(tmp_path / "m.gguf") as one, backend(tmp_path / "m.gguf") as two:
        (tmp_path / "c.yaml").write_text(f"""
        models:
          qwen:
            backends: [{one.url}, {two.url}]
            aliases:
              qwen-quick: {{chat_template_kwargs: {{enable_thinking: false}}}}
        """)
        with gateway("-c", tmp_path / "c.yaml") as server:
            assert ask(server, cue, model="qwen") == Answer("Four.", "Hm.")
            assert ask(server, cue, model="qwen-quick").reasoning == ""
            assert ask(server, cue, model="qwen-quick", reasoning_effort="high").reasoning == "Hm."

            (used,) = {line.partition(" backend=")[2].split()[0] for line in server.log.splitlines() if "via=" in line}
            dying = one if one.url.endswith(used) else two
            dying.process.kill()
            dying.process.wait()
            assert ask(server, cue) == Answer("Four.", "Hm.")
            assert server.metric(f'truestream_backend_up{{backend="{used}"}}') == 0
            assert server.call("/readyz")[0] == 200
            with backend(tmp_path / "m.gguf", port=dying.port):
                wait_until(lambda: server.metric(f'truestream_backend_up{{backend="{used}"}}'))
                before = server.log.count(f"backend={used}")
                ask(server, cue)
                assert server.log.count(f"backend={used}") > before
