"""The status page's data, and who may see what of it."""

import pytest

from proxy.core.repairs import Repair
from proxy.runtime.telemetry import activity
from proxy.runtime.telemetry.summary import Summary
from tests.api.test_rights import key
from tests.support.canned import CHAT, Reply, counts, whole
from tests.support.chat import request_for
from tests.support.grammars import schema_format

KEYS = {
    "ops": {"key": "o", "admin": True, "recordings": True},
    "watch": {"key": "w", "admin": True},
    "docs": {"key": "d", "recordings": True, "models": ["a"]},
    "builds": "b",
}
SLIP = whole(content="<think>Plums.</think>Pears.", usage=counts(5, 2))


@pytest.fixture
async def client(canned, tmp_path):
    """`docs` has asked model a, which took a repair; `builds` has asked b, and then made a bad request."""
    flags = {"api_keys": KEYS, "models": {"a": {}, "b": {}}, "record_dir": str(tmp_path)}
    client = await canned(SLIP, whole(content="Figs.", usage=counts(7, 3)), **flags)
    for name, given, body in (
        ("first", "d", request_for("Quinces?", model="a")),
        ("second", "b", request_for("Quinces?", model="b")),
        ("third", "b", {"messages": "Quinces?"}),
    ):
        await (await client.post(CHAT + "?Quinces", json=body, headers=key(given) | {"X-Request-Id": name})).read()
    return client


async def status(client, given, **query):
    return await (await client.get("/truestream/status", headers=key(given), params=query)).json()


async def test_it_tells_what_happened_and_holds_no_text(client):
    found = await status(client, "o")
    assert not [word for word in ("Plums", "Pears", "Figs", "Quinces") if word in str(found)]
    sums = {"requests": 3, "failed": 1, "repaired": 1, "prompt_tokens": 12, "completion_tokens": 5}
    assert found["hour"].items() >= sums.items()
    assert sum(minute["requests"] for minute in found["minutes"]) == 3
    assert found["repairs"] == [{"kind": "leaked_reasoning", "count": 1, "meaning": Repair.LEAKED_REASONING.value}]
    assert [(each["key"], each["outcome"]) for each in found["requests"]] == [
        *(("builds", "bad_request"), ("builds", "ok"), ("docs", "ok"))
    ]
    (backend,) = found["backends"]
    assert [(each["name"], each["path"], each["busy"]) for each in backend["models"]] == [
        ("a", "relay", 0),
        ("b", "relay", 0),
    ]


@pytest.mark.parametrize(
    ("given", "query", "ids"),
    [
        ("w", {"notable": "true"}, ["third", "first"]),
        ("w", {"model": "b"}, ["second"]),
        ("w", {"key": "builds", "notable": "true"}, ["third"]),
        ("d", {}, ["first"]),
        ("d", {"key": "builds"}, []),
    ],
)
async def test_the_filters_and_a_keys_own_view(client, given, query, ids):
    found = await status(client, given, **query)
    assert [each["id"] for each in found["requests"]] == ids
    assert found["keys"] == (["docs"] if given == "d" else ["builds", "docs"])
    assert len(found["backends"][0]["models"]) == (1 if given == "d" else 2)


async def test_a_recording_opens_only_for_a_key_that_is_allowed_to_and_sees_its_request(client, tmp_path):
    third, _, first = (each.get("recording") for each in (await status(client, "o"))["requests"])

    async def opened(name, given):
        return await client.get(f"/truestream/recordings/{name}", headers=key(given))

    assert [(await opened(first, given)).status for given in "odwbx"] == [200, 200, 403, 403, 401]
    assert [(await opened(name, "d")).status for name in (third, "..%2Fother.json")] == [404, 404]
    wrote, got = (side["text"] for side in (await (await opened(first, "d")).json())["sides"])
    assert ("<think>Plums.</think>Pears." in wrote, "[reasoning]\nPlums.\n[content]\nPears." in got) == (True, True)
    (tmp_path / first).unlink()
    assert (await opened(first, "d")).status == 404


@pytest.mark.parametrize("keys", [[], ["p"]])
async def test_no_recording_opens_without_a_named_key(canned, tmp_path, keys):
    client = await canned(SLIP, api_keys=keys, record_dir=str(tmp_path))
    await (await client.post(CHAT, json=request_for("Hi"), headers=key("p"))).read()
    name = (await status(client, "p"))["requests"][0]["recording"]
    assert (await client.get(f"/truestream/recordings/{name}", headers=key("p"))).status == 403


QUOTING = Reply((b'{"error": {"message": "cannot render Quinces"}}',), 400)


@pytest.mark.parametrize(
    ("flags", "asker", "readers"),
    [
        ({"api_keys": KEYS}, "b", {"b": True, "w": False, "o": True}),
        ({"api_keys": ["p", "q"]}, "p", {"p": True, "q": False}),
        ({"host": "0.0.0.0"}, "backends", {"backends": True, "other": False}),
        ({"host": "127.gateway.test"}, "backends", {"backends": True, "other": False}),
        ({}, "unused", {"other": True}),
        ({"host": "localhost"}, "unused", {"other": True}),
        ({"host": "::1"}, "unused", {"other": True}),
    ],
)
async def test_a_reason_is_for_its_own_key_or_for_one_that_may_open_recordings(canned, flags, asker, readers):
    """Without keys and on loopback, the gateway is one person's."""
    client = await canned(QUOTING, **flags)
    await (await client.post(CHAT, json=request_for("Quinces"), headers=key(asker))).read()
    for reader, may_read in readers.items():
        found = await status(client, reader)
        cause = found["requests"][0]["cause"]
        assert (cause["status"], cause["by"], "Quinces" in str(found)) == (400, "backend", may_read)


@pytest.mark.parametrize(
    ("path", "fields", "cause"),
    [
        (CHAT, {"top_p": 7}, (400, "gateway", "top_p")),
        (
            CHAT,
            schema_format({"properties": {"Quinces": {"type": 7}}}),
            (400, "gateway", "response_format.json_schema.schema"),
        ),
        (CHAT, {"response_format": {"type": "json_object"}}, (422, "model", "")),
        ("/v1/embeddings", {}, (404, "backend", "")),
    ],
)
async def test_any_admin_sees_the_status_the_field_and_who_refused(canned, path, fields, cause):
    client = await canned(whole(content="Quinces"), api_keys=KEYS)
    await (await client.post(path, json=request_for("Hi", **fields), headers=key("b"))).read()
    found = await status(client, "w")
    assert found["requests"][0]["cause"] == dict(zip(("status", "by", "field", "reason"), (*cause, None), strict=True))
    assert "Quinces" not in str(found)


async def test_the_page_is_public_and_its_data_is_not(client):
    page = await client.get("/truestream")
    assert (page.url.path, "default-src 'none'" in page.headers["Content-Security-Policy"]) == ("/truestream/", True)
    assert (await client.get("/truestream/status")).status == 401


def summary(name="r", outcome="ok", seconds=1.0):
    return Summary(id=name, method="POST", path="/", outcome=outcome, seconds=seconds, queued=0)


def test_a_flood_pushes_out_neither_a_failure_nor_another_keys_request():
    past = activity.Activity()
    past.add(b"person", summary("own"))
    past.add(b"batch", summary("failed", "backend_error"))
    for _ in range(1000):
        past.add(b"batch", summary())
    ids = [ended.summary.id for ended in past.latest(None)]
    assert sorted(ids) == ["failed", "own", *["r"] * activity.MOST_REQUESTS]


def test_only_the_last_hour_is_kept(monkeypatch):
    past = activity.Activity()
    for minute in range(200):
        monkeypatch.setattr(activity.time, "time", lambda minute=minute: 60.0 * minute)
        for seconds in range(1, 101):
            past.add(b"", summary(seconds=seconds))
    figures = [period.figures() for period in past.last_hour().values()]
    assert (len(past._minutes), sum(each["requests"] for each in figures)) == (60, 6000)
    assert (figures[0]["seconds_p50"], figures[0]["seconds_p95"]) == pytest.approx((50, 95), rel=0.05)
    monkeypatch.setattr(activity.time, "time", lambda: 60.0 * 259)
    assert not any(period.sums for period in past.last_hour().values())
