"""Replicas that are the addresses of one name, and the spreading of what passes through.

The pods are servers on several loopback addresses. The resolver is a stand-in, since a test cannot change DNS.
"""

import asyncio
import socket
from types import SimpleNamespace

import pytest
from aiohttp.test_utils import TestServer

from proxy.core.errors import SetupError
from proxy.runtime.settings.loading import load_settings
from tests.routing.test_models_and_replicas import replica_of, until
from tests.support.canned import CHAT, PLAIN, Canned, Reply, chunk, frame, stream
from tests.support.chat import request_for
from tests.support.tools import free_port


@pytest.fixture
async def pods(gateway_with, monkeypatch):
    """Four pods, each of which says its number, and a gateway that finds those in `listed`."""
    port, servers, real = free_port(), [], socket.getaddrinfo
    found = SimpleNamespace(listed=[0, 1], failure=None, servers=servers)

    def getaddrinfo(host, *arguments, **options):
        if host != "pods.test":
            return real(host, *arguments, **options)
        if found.failure or not found.listed:
            raise socket.gaierror(found.failure or socket.EAI_NONAME, "failed")
        both = [((f"127.0.0.{n + 2}", 0), (f"fd00::{n}", 0, 0, 0)) for n in found.listed]
        families = socket.AF_INET, socket.AF_INET6
        return [(family, 1, 6, "", address) for each in both for family, address in zip(families, each, strict=True)]

    async def start(path=CHAT, **flags):
        found.backends = [Canned(PLAIN, path, stream(str(number))) for number in range(4)]
        for number, each in enumerate(found.backends):
            servers.append(TestServer(each.app, host=f"127.0.0.{number + 2}", port=port))
            await servers[-1].start_server()
        found.client = await gateway_with(backend=f"dns+http://pods.test:{port}/v1", **flags)
        return found

    async def become(*listed):
        found.listed = listed
        await found.client.pool.look_up()

    found.become = become
    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    yield start
    for server in servers:
        await server.close()


async def choices(client):
    return [await replica_of(client, f"Question {number}") for number in range(30)]


async def test_only_the_conversations_of_a_pod_that_comes_or_goes_move(pods):
    found = await pods()
    before = await choices(found.client)
    await found.become(2, 1, 0)
    after = await choices(found.client)
    assert (set(before), set(after)) == ({0, 1}, {0, 1, 2})
    assert all(new in (old, 2) for old, new in zip(before, after, strict=True))
    await found.become(0, 1)
    assert await choices(found.client) == before


async def test_a_new_pod_takes_what_is_queued_and_one_that_leaves_finishes_its_stream(pods):
    found, go_on = await pods(max_in_flight=1), asyncio.Event()
    await found.become(0)
    found.backends[0].replies = [Reply((frame(chunk({"role": "assistant"})), go_on, *stream("0").pieces))]
    first = asyncio.create_task(found.client.post(CHAT, json=request_for("Hi", stream=True)))
    await until(lambda: found.backends[0].received)
    second = asyncio.create_task(replica_of(found.client))
    await until(lambda: found.client.pool.admission.queued)
    await found.become(3)
    assert await second == 3
    assert [label.partition(":")[0] for label in found.client.pool.health()] == ["127.0.0.5"]
    go_on.set()
    assert (await (await first).text()).endswith("[DONE]\n\n")


async def test_a_failing_name_server_keeps_the_pods_and_a_name_without_addresses_is_a_503(pods):
    found = await pods()
    found.failure = socket.EAI_AGAIN
    await found.become()
    assert await replica_of(found.client) in (0, 1)
    found.failure = None
    await found.become()
    asked = [("GET", "/readyz"), ("GET", "/v1/models"), ("POST", CHAT), ("POST", "/v1/embeddings"), ("GET", "/props")]
    for method, path in asked:
        response = await found.client.request(method, path, json=request_for("Hi"))
        assert (response.status, "no address" in await response.text()) == (503, True), path
    assert list(found.client.pool.health().values()) == [False]
    (row,) = (await (await found.client.get("/truestream/status")).json())["backends"]
    assert row["has_address"] is False


async def shares(found, path, bodies):
    for body in bodies:
        assert (await found.client.post(path, json=body)).status == 200
    return [len(each.received) for each in found.backends]


async def test_embeddings_are_spread_and_pass_over_a_pod_that_is_gone(pods):
    found = await pods("/v1/embeddings")
    await found.become(0, 1, 2, 3)
    assert await shares(found, "/v1/embeddings", [{"input": "a"}] * 8) == [2, 2, 2, 2]
    await found.servers[1].close()
    after = await shares(found, "/v1/embeddings", [{"input": "a"}] * 8)
    assert (after[1], sum(after)) == (2, 16)


async def test_two_models_that_are_asked_in_turn_are_both_spread(pods):
    found = await pods("/v1/embeddings", models={"a": {}, "b": {}})
    await shares(found, "/v1/embeddings", [{"model": name} for name in "abab"])
    assert [sorted(body["model"] for body in each.received) for each in found.backends[:2]] == [["a", "b"]] * 2


async def test_a_long_prompt_keeps_to_the_pod_that_has_it_in_its_cache(pods):
    found = await pods("/v1/completions")
    bodies = [{"prompt": "Once upon a time. " * 20 * number} for number in range(1, 7)]
    assert sorted(await shares(found, "/v1/completions", bodies)) == [0, 0, 0, 6]


async def test_a_route_that_may_keep_state_is_not_spread(pods):
    assert await shares(await pods("/v1/files"), "/v1/files", [{}] * 4) == [4, 0, 0, 0]


async def test_the_systems_resolver_finds_localhost(url_of, gateway_with):
    url = await url_of(Canned(PLAIN, CHAT, stream("7")).app)
    assert await replica_of(await gateway_with(backend="dns+" + url.replace("127.0.0.1", "localhost"))) == 7


def test_https_is_refused_with_its_reason():
    with pytest.raises(SetupError, match="no certificate"):
        load_settings(None, {}, {"backend": "dns+https://pods.test"})
