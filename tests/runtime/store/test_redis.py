"""Gateways that share a real Valkey, which is restarted, stopped and frozen under them."""

import asyncio
import json
import signal
import sys

import openai
import pytest

from proxy.core.errors import SetupError
from proxy.runtime.settings import Settings
from proxy.runtime.store import open_store
from tests.support import tools
from tests.support.canned import whole
from tests.support.servers import backend, gateway, scripted, wait_until
from tests.support.storing import CALLING, PASSWORD, TOOLS, asked, respond, running_valkey, without_reasoning


@pytest.fixture
def valkey(tmp_path):
    with running_valkey(tmp_path) as running:
        yield running


def test_two_gateways_share_a_conversation_through_an_outage_and_restarts(valkey, tmp_path):
    cues = scripted(tmp_path / "m.gguf", tools.template(tools.QWEN25), {"it": "Teal."})
    with backend(tmp_path / "m.gguf") as llama:
        flags = ("--backend", llama.url, "--record-dir", tmp_path / "kept", "--log-level", "debug")
        environment = {"TRUESTREAM_STORE": valkey.url}

        def go_on(server, response):
            """Only the first request has the cue."""
            return server.client.responses.create(input="Why?", previous_response_id=response.id, max_output_tokens=9)

        with gateway(*flags, env=environment) as two:
            with gateway(*flags, env=environment) as one:
                first = one.client.responses.create(input=cues["it"])
            second = go_on(two, first)
            assert second.output_text == "Teal."

            valkey.stop()
            with pytest.raises(openai.InternalServerError, match="store of conversations is down") as refused:
                go_on(two, second)
            assert two.client.responses.create(input=cues["it"]).output_text == "Teal."
            valkey.start()
            assert go_on(two, second).output_text == "Teal."

            log = two.log
            assert (log.count("the store has failed"), log.count("the store works again")) == (1, 1)
            assert two.metric("truestream_store_failures_total") == 2
            (recording,) = wait_until(lambda: list((tmp_path / "kept").glob("*.json")))
            assert PASSWORD not in log + refused.value.response.text + recording.read_text() + two.call("/metrics")[1]


async def test_a_restart_between_two_requests_fails_neither(canned, valkey):
    client = await canned(store=valkey.url)
    first = await respond(client, "Hi")
    valkey.stop()
    valkey.start()
    assert await asked(client, f"GET /responses/{first['id']}") == first


async def test_a_failover_fails_no_request(canned, valkey, tmp_path_factory):
    """The address is a link to a socket, which is moved to the new primary as a Service's would be."""
    address = valkey.socket.with_name("primary")
    address.symlink_to(valkey.socket)
    client = await canned(store=f"unix://:{PASSWORD}@{address}")
    first = await respond(client, "Hi")
    with running_valkey(tmp_path_factory.mktemp("heir")) as heir:
        heir.client.replicaof("127.0.0.1", valkey.port)
        wait_until(lambda: heir.client.info("replication")["master_link_status"] == "up")
        wait_until(lambda: valkey.client.info("replication")["slave0"]["state"] == "online")
        valkey.client.execute_command("FAILOVER")
        wait_until(lambda: heir.client.info("replication")["role"] == "master")
        wait_until(lambda: valkey.client.info("replication")["master_failover_state"] == "no-failover")
        address.unlink()
        address.symlink_to(heir.socket)
        second = await respond(client, "Why?", previous_response_id=first["id"])
        assert second["store"]
        assert await asked(client, f"GET /responses/{second['id']}") == second


async def test_replicas_share_reasoning_and_no_key_is_stored(canned, valkey):
    one = await canned(CALLING, store=valkey.url, api_keys=["key-one"])
    two = await canned(store=valkey.url, api_keys=["key-two", "key-one"])
    key = {"X-Api-Key": "key-one"}
    await respond(two, without_reasoning(await respond(one, "Hi", headers=key, tools=TOOLS)), headers=key)
    assert two.received[-1]["messages"][1]["reasoning_content"] == "Look it up."
    stored = {name: valkey.client.get(name) for name in valkey.client.keys()}  # noqa: SIM118 (it is no dict)
    assert "key-one" not in str(stored)
    assert {json.loads(value)["version"] for value in stored.values()} == {2}


@pytest.mark.parametrize("fault", ["stopped", "frozen", "another password"])
async def test_a_store_that_is_down_fails_only_what_needs_it(canned, valkey, fault, monkeypatch, caplog):
    client = await canned(CALLING, CALLING, whole(content="A"), store=valkey.url)
    first = await respond(client, "Hi", tools=TOOLS)
    monkeypatch.setattr("proxy.runtime.store.redis._TIMEOUT", 0.2)
    monkeypatch.setattr("proxy.runtime.store.redis._PATIENCE", 0.05)
    if fault == "stopped":
        valkey.stop()
    elif fault == "frozen":
        valkey.process.send_signal(signal.SIGSTOP)
    else:
        valkey.client.config_set("requirepass", "changed")
        valkey.client.client_kill_filter(_type="normal")

    assert (await respond(client, "Hi", tools=TOOLS))["output"][-1]["name"] == "weather"
    assert (await respond(client, without_reasoning(first)))["status"] == "completed"
    assert (await client.get("/readyz")).status == 200
    refusal = await respond(client, "Why?", 503, previous_response_id=first["id"])
    assert refusal["error"]["code"] == "store_unavailable"
    thread = {"type": "continue", "previous_message_id": "msg_1"}
    lost = await asked(client, "POST /messages", {"thread": thread, "messages": []}, 404)
    assert lost["error"]["details"] == {"error_code": "thread_not_found"}
    assert "the store has failed" in caplog.text
    assert PASSWORD not in f"{caplog.text} {refusal} {lost}"


async def test_a_store_that_is_known_to_be_slow_is_not_waited_for_and_catches_up(canned, valkey, monkeypatch):
    client = await canned(store=valkey.url)
    monkeypatch.setattr("proxy.runtime.store.redis._TIMEOUT", 600)
    valkey.process.send_signal(signal.SIGSTOP)
    async with asyncio.timeout(60):
        for patience in (0.01, 600):
            monkeypatch.setattr("proxy.runtime.store.redis._PATIENCE", patience)
            last = await respond(client, "Hi")
        valkey.process.send_signal(signal.SIGCONT)
        while (await client.get(f"/v1/responses/{last['id']}")).status == 404:
            pass
    assert last["store"] is False
    assert await asked(client, f"GET /responses/{last['id']}") == last | {"store": True}


async def test_a_full_store_still_gives_what_it_has(canned, valkey):
    client = await canned(store=valkey.url)
    first = await respond(client, "Hi")
    valkey.client.config_set("maxmemory", 1)
    second = await respond(client, "Why?", previous_response_id=first["id"])
    assert second["store"] is False
    await asked(client, f"GET /responses/{second['id']}", status=404)


@pytest.mark.parametrize("option", ["colour=teal", "socket_timeout=soon"])
def test_a_faulty_url_is_refused_without_being_quoted(option):
    with pytest.raises(SetupError, match="the URL has an option") as error:
        open_store(Settings(store=f"redis://:{PASSWORD}@127.0.0.1?{option}"))
    assert PASSWORD not in str(error.value)


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "proxy.runtime.store.redis", None)
    with pytest.raises(SetupError, match=r"truestream\[redis\]"):
        open_store(Settings(store="redis://127.0.0.1"))
