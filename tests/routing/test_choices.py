"""Each of a request's choices takes a slot of its own."""

import asyncio

import pytest

from tests.routing.test_models_and_replicas import until
from tests.support import tools
from tests.support.canned import CHAT, raw, raw_routes
from tests.support.chat import request_for


@pytest.mark.parametrize(
    ("settings", "at_once"),
    [
        ({}, 4),
        ({"max_in_flight": 2}, 2),
        ({"max_in_flight": 2, "queue_size": 0}, 2),
        ({"api_keys": {"solo": {"key": "key-solo", "max_in_flight": 1}}}, 1),
    ],
)
async def test_choices_keep_within_every_limit_and_all_are_given(canned, settings, at_once):
    routes, go_on = raw_routes(tools.template(tools.QWEN25)), asyncio.Event()
    routes["/props"]["total_slots"] = 4
    client = await canned(raw(go_on, "Hi"), routes=routes, path="/completion", **settings)
    asking = asyncio.ensure_future(client.post(CHAT, json=request_for("Hi", n=6), headers={"X-Api-Key": "key-solo"}))
    await until(lambda: len(client.received) + client.pool.admission.queued == 4)
    assert len(client.received) == at_once
    go_on.set()
    assert [choice["message"]["content"] for choice in (await (await asking).json())["choices"]] == ["Hi"] * 6
