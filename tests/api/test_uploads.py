"""Bodies that stall, and the memory of all bodies together."""

import asyncio
import json

import pytest

from tests.routing.test_models_and_replicas import until
from tests.support.canned import CHAT, Reply, whole
from tests.support.chat import request_for
from tests.support.storing import respond

MIB = 1 << 20
LIMITS = {"max_body_bytes": MIB, "max_total_body_bytes": 4 * MIB, "api_keys": ["key-busy", "key-quiet"]}
BUSY, QUIET = ({"X-Api-Key": name} for name in LIMITS["api_keys"])


async def in_parts(*parts):
    """Bytes to send, or an event to wait for."""
    for part in parts:
        if isinstance(part, bytes):
            yield part
        else:
            await part.wait()


@pytest.mark.parametrize("path", [CHAT, "/v1/conversations", "/v1/audio/transcriptions"])
async def test_a_client_that_stops_halfway_is_let_go(canned, path):
    client = await canned(path=path, silence_timeout=0.1)
    response = await client.post(path, data=in_parts(b'{"a": ', asyncio.Event()))
    assert (response.status, (await response.json())["error"]["code"]) == (408, "body_stalled")


async def test_one_key_cannot_take_all_the_room_for_bodies_and_gives_it_back(canned):
    client, go_on = await canned(**LIMITS), asyncio.Event()
    body, budget = json.dumps(request_for("a" * 900_000)).encode(), client.gateway.traffic.bodies

    def post(data, key):
        return client.post(CHAT, data=data, headers=key)

    unfinished = [asyncio.ensure_future(post(in_parts(body[:-1], go_on, body[-1:]), BUSY)) for _ in range(2)]
    await until(lambda: budget._total == 2 * len(body[:-1]))
    refused = await post(in_parts(body), BUSY)
    assert (refused.status, (await refused.json())["error"]["code"]) == (429, "bodies_too_large")
    assert "Retry-After" in refused.headers
    assert (await post(json.dumps(request_for("Hi")), BUSY)).status == 200
    assert (await post(in_parts(body), QUIET)).status == 200
    go_on.set()
    assert [response.status for response in await asyncio.gather(*unfinished)] == [200, 200]
    assert (await post(in_parts(body), BUSY)).status == 200
    await until(lambda: budget._total == 0)


async def test_what_a_short_request_names_in_the_store_counts_as_its_body(canned):
    go_on = asyncio.Event()
    client = await canned(whole(content="A"), Reply((go_on, *whole(content="B").pieces)), **LIMITS)
    first = await respond(client, "a" * 900_000, headers=BUSY)
    waiting = [
        asyncio.create_task(respond(client, "Why?", headers=BUSY, previous_response_id=first["id"])) for _ in "ab"
    ]
    await until(lambda: len(client.received) == 3)
    await respond(client, "Why?", 429, BUSY, previous_response_id=first["id"])
    go_on.set()
    await asyncio.gather(*waiting)
