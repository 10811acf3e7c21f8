"""What a named key may do, and names of models that nobody serves."""

import asyncio
import json
import logging

import aiohttp
import pytest
from prometheus_client import REGISTRY

from proxy.runtime.settings.loading import load_settings
from tests.routing.test_models_and_replicas import until
from tests.support.canned import CHAT, Reply, counts, whole
from tests.support.chat import request_for, user

KEYS = {"ops": {"key": "o", "admin": True}, "docs": "d", "small": {"key": "s", "models": ["qwen", "theirs"]}}
MODELS = {"qwen": {"backend_model": "q4", "aliases": ["quick"]}, "big": {}}
ROUTES = {"/v1/models": {"data": [{"id": "theirs"}, {"id": "secret"}]}, "/slots": [], "/props": {}, "/models/jobs": []}
EMBED = "/v1/embeddings"
ASKING = {
    CHAT: {"messages": user("Hi")},
    "/v1/responses": {"input": "Hi"},
    "/v1/responses/compact": {"input": "Hi"},
    "/v1/responses/input_tokens": {"input": "Hi"},
    "/v1/messages": {"messages": user("Hi"), "max_tokens": 9},
    "/v1/messages/count_tokens": {"messages": user("Hi")},
    EMBED: {"input": "Hi"},
}


def key(value):
    return {"Authorization": f"Bearer {value}"}


@pytest.fixture
def team(canned):
    def build(path=CHAT, **flags):
        reply = whole(content="A", usage=counts(5, 2))
        return canned(reply, routes=ROUTES, path=path, **{"api_keys": KEYS, "models": MODELS} | flags)

    return build


async def test_the_name_is_logged_and_counted_and_the_key_is_not(team, caplog):
    def tokens():
        labels = ({"key": "docs", "model": "qwen", "kind": kind} for kind in ("prompt", "completion"))
        return [REGISTRY.get_sample_value("truestream_key_tokens_total", each) or 0 for each in labels]

    client, before = await team(api_keys={"docs": "s3cret"}), tokens()
    with caplog.at_level(logging.INFO, "proxy"):
        await (await client.post(CHAT, json=request_for("Hi", model="qwen"), headers=key("s3cret"))).read()
        exposed = await (await client.get("/metrics", headers=key("s3cret"))).text()
    assert tokens() == [before[0] + 5, before[1] + 2]
    assert caplog.records[-1].fields["key"] == "docs"
    assert "s3cret" not in f"{exposed} {caplog.records[-1].fields} {client.backend.headers}"


@pytest.mark.parametrize("path", ASKING)
async def test_a_limited_key_gets_only_its_models_on_every_route(team, path):
    client = await team(EMBED if path == EMBED else CHAT)
    for name, status in {
        "big": 403,
        "secret": 403,
        "q4": 403,
        "": 403,
        "qwen": 200,
        "quick": 200,
        "theirs": 200,
    }.items():
        response = await client.post(path, json=ASKING[path] | {"model": name}, headers=key("s"))
        assert response.status == status, (name, await response.text())
    assert [body["model"] for body in client.received] == ["q4", "q4", "theirs"]


async def test_a_backend_sees_no_name_but_the_one_that_was_checked(team):
    client = await team(EMBED)
    form = aiohttp.FormData({"model": "secret"}, default_to_multipart=True)
    refused = [
        {"data": json.dumps({"model": "secret"})},
        {"data": form, "params": {"model": "qwen"}},
        {"json": {"model": "qwen"}, "params": {"model": "secret"}},
        {"json": {"input": "a"}, "params": [("model", "qwen"), ("model", "secret")]},
    ]
    for options in refused:
        assert (await client.post(EMBED, headers=key("s"), **options)).status == 403, options
    await client.post(EMBED, headers=key("s"), data='{"model": "secret", "model": "theirs", "Model": "secret"}')
    await client.post(EMBED, headers=key("s"), json={"model": ["secret"]}, params={"model": "theirs"})
    assert client.received == [{"model": "theirs"}] * 2


async def test_a_limited_key_is_shown_only_its_models(team):
    client = await team()
    listing = await (await client.get("/v1/models", headers=key("s"))).json()
    assert [model["id"] for model in listing["data"]] == ["qwen", "quick", "theirs"]
    statuses = [(await client.get(f"/v1/models/{name}", headers=key("s"))).status for name in ("theirs", "big")]
    assert statuses == [200, 403]


@pytest.mark.parametrize(("keys", "given", "is_admin"), [(KEYS, "o", True), (KEYS, "d", False), (["p"], "p", True)])
async def test_admin_routes_need_a_marked_key_or_a_plain_list(team, keys, given, is_admin):
    client = await team(api_keys=keys)
    for method, path in (("GET", "/slots"), ("POST", "/slots"), ("POST", "/props"), ("DELETE", "/v1/models")):
        assert (await client.request(method, path, headers=key(given))).status == (200 if is_admin else 403), path
    assert (await client.get("/models/jobs", headers=key(given))).status == (200 if is_admin else 404)
    assert (await client.get("/props", headers=key(given))).status == 200


@pytest.mark.parametrize("path", [CHAT, EMBED])
async def test_requests_beyond_a_keys_limit_wait_while_others_go_on(team, path):
    client, go_on = await team(path, api_keys={"batch": {"key": "b", "max_in_flight": 1}, "docs": "d"}), asyncio.Event()
    client.backend.replies.insert(0, Reply((go_on, *client.backend.replies[0].pieces)))
    batch = [asyncio.create_task(client.post(path, json=ASKING[path], headers=key("b"))) for _ in range(3)]
    await until(lambda: client.pool.admission.queued == 2 and client.received)
    assert (await client.post(path, json=ASKING[path], headers=key("d"))).status == 200
    assert len(client.received) == 2
    go_on.set()
    assert [response.status for response in await asyncio.gather(*batch)] == [200] * 3


async def test_the_metrics_key_opens_nothing_else(team):
    client = await team(metrics_key="m")
    paths = ("/metrics", "/v1/models", "/truestream/status", "/backend/metrics")
    assert [(await client.get(path, headers=key("m"))).status for path in paths] == [200, 401, 401, 401]
    assert (await client.get("/metrics")).status == 401


async def test_what_a_name_has_stored_outlasts_its_key(team):
    client = await team()
    stored = await (await client.post("/v1/responses", json={"input": "Hi"}, headers=key("d"))).json()
    flags = {"backend": client.gateway.settings.backend, "api_keys": {"docs": "new", "other": "d"}}
    await client.gateway.adopt(load_settings(None, {}, flags))
    statuses = [(await client.get(f"/v1/responses/{stored['id']}", headers=key(each))).status for each in ("new", "d")]
    assert statuses == [200, 404]


@pytest.mark.parametrize("path", ASKING)
async def test_a_misspelt_model_can_be_refused_with_the_right_names(team, path):
    client = await team(EMBED if path == EMBED else CHAT, api_keys=[], unknown_model="refuse")
    response = await client.post(path, json=ASKING[path] | {"model": "qwne"})
    assert (response.status, client.received) == (404, [])
    assert "expected one of qwen, quick, big, theirs, secret" in await response.text()
    for name in ("quick", "theirs", ""):
        assert (await client.post(path, json=ASKING[path] | {"model": name})).status == 200, name


async def test_a_model_that_is_to_be_installed_is_not_refused(team):
    client = await team("/api/pull", unknown_model="refuse")
    assert (await client.post("/api/pull", json={"model": "new"}, headers=key("o"))).status == 200


async def test_the_only_listed_model_takes_no_other_name_when_they_are_refused(canned, gateway_with):
    models = {"qwen": {"backends": [(await canned()).gateway.settings.backend]}}
    for choice, status in (("serve", 200), ("refuse", 404)):
        client = await gateway_with(models=models, unknown_model=choice)
        assert (await client.post(CHAT, json=request_for("Hi", model="qwne"))).status == status
