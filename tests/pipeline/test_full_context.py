"""A context that fills in the middle of an answer, on a real llama-server, and the size that clients are told."""

import json

import pytest

from proxy.api.recording.format import load
from proxy.commands.replay.rerun import run_again
from tests.support import tools
from tests.support.canned import CHAT, Canned, raw_routes
from tests.support.chat import ask, tool, user
from tests.support.servers import backend, files_in, gateway, scripted

SIZE = 1024
WAIT = tool("wait")
ASKED = {
    CHAT: {"tools": [WAIT]},
    "/v1/messages": {"tools": [{"name": "wait", "input_schema": {"type": "object"}}], "max_tokens": 32000},
    "/v1/responses": {"tools": [{"type": "function", "name": "wait"}]},
    "/api/chat": {"tools": [WAIT]},
}
CODEX = {"originator": "codex_cli_rs"}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    path = tmp_path_factory.mktemp("full") / "m.gguf"
    cues = scripted(path, tools.template(tools.QWEN25), {"long": " ".join(map(str, range(100, 1100)))})
    with backend(path, "-c", SIZE, "--alias", "tiny") as server:
        server.cue, server.path = cues["long"], path
        yield server


@pytest.fixture(scope="module", params=["auto", "always"], ids=["raw", "relay"])
def server(request, llama):
    with gateway("--backend", llama.url, "--relay", request.param) as server:
        yield server


def body_for(path, llama, **fields):
    return ASKED[path] | {"input" if "responses" in path else "messages": user(llama.cue), "temperature": 0} | fields


def last_event(text):
    return json.loads(text.rstrip().rpartition("data: ")[2])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", ASKED)
def test_an_agent_gets_the_error_on_which_it_compacts(server, llama, path, stream):
    status, text = server.call(path, body_for(path, llama, stream=stream))
    assert status == (200 if stream else 400)
    assert "exceeds the available context size" in text
    assert ("prompt is too long" in text) == (path == "/v1/messages")


def test_a_limit_stays_length_and_a_question_without_tools_keeps_its_text(server, llama):
    assert ask(server, llama.cue, tools=[WAIT], max_tokens=30).finish == "length"
    for fields in ({}, {"tools": [WAIT], "tool_choice": "none"}):
        answer = ask(server, llama.cue, **fields)
        assert (answer.content[:7], answer.finish) == ("100 101", "length")


def test_the_servers_own_limit_is_no_full_context(llama):
    with backend(llama.path, "-c", SIZE, "--n-predict", 20) as behind, gateway("--backend", behind.url) as server:
        assert ask(server, llama.cue, tools=[WAIT], max_tokens=None).finish == "length"


def test_codex_and_opencode_get_it_in_their_own_forms(server, llama):
    path = "/v1/responses"
    end = last_event(server.call(path, body_for(path, llama, stream=True), CODEX)[1])["response"]
    assert (end["incomplete_details"], end["usage"]["total_tokens"]) == ({"reason": "interrupted"}, SIZE)
    end = last_event(server.call(path, body_for(path, llama, stream=True, max_output_tokens=9), CODEX)[1])["response"]
    assert end["incomplete_details"] == {"reason": "max_output_tokens"}
    failure = last_event(server.call(CHAT, body_for(CHAT, llama, stream=True), {"User-Agent": "opencode/1.19.5"})[1])
    inner = json.loads(failure["error"]["message"])
    assert (inner["type"], inner["error"]["code"]) == ("error", "context_length_exceeded")


@pytest.mark.parametrize("headers", [{}, CODEX])
async def test_it_ends_the_same_way_when_it_is_run_again(llama, tmp_path, headers):
    with gateway("--backend", llama.url, "--record-dir", tmp_path, "--record", "all") as server:
        server.call("/v1/responses", body_for("/v1/responses", llama), headers)
        recording = load(*files_in(tmp_path, 1))
    assert bool(recording.got.error) != bool(headers)
    assert (await run_again(recording)).got == recording.got


def test_the_size_has_the_names_that_clients_read(server):
    for entry in (server.json("/v1/models")["data"][0], server.json("/v1/models/tiny")):
        assert {entry[name] for name in ("context_length", "max_model_len", "context_window")} == {SIZE}
    page = json.loads(server.call("/v1/models", None, {"anthropic-version": "2023-06-01"})[1])
    assert page["data"][0]["max_input_tokens"] == SIZE


async def test_a_listed_model_has_the_size_of_its_smallest_replica_that_answers(gateway_with, url_of):
    async def replica(size):
        routes = raw_routes("{{ messages }}")
        routes["/props"]["default_generation_settings"] = {"n_ctx": size}
        return await url_of(Canned(routes, "/completion").app)

    down = f"http://127.0.0.1:{tools.free_port()}"
    models = {"a": {"backends": [await replica(8192), await replica(4096), down], "aliases": ["b"]}}
    client = await gateway_with(models=models | {"c": {"backends": [down]}})
    listed = (await (await client.get("/v1/models")).json())["data"]
    assert {each["id"]: each.get("context_length") for each in listed} == {"a": 4096, "b": 4096, "c": None}
