"""Ollama's own Python client, before a real llama-server and before a real Ollama."""

import time

import ollama as sdk
import pytest

from tests.backends.test_ollama import ABLE
from tests.support import tools
from tests.support.chat import tool, user
from tests.support.ollama import ollama
from tests.support.servers import backend, gateway, scripted

SCRIPTS = {
    "thought": "<think>\nHm.\n</think>\n\nSlowly",
    "call": '<think>\nHm.\n</think>\n\n<tool_call>\n{"name": "count", "arguments": {"n": 3}}\n</tool_call>',
    "json": '{"n": 3}',
    "long": " ".join(map(str, range(100, 900))),
    "result": "It is three.",
}
COUNT = tool("count", n={"type": "integer"})
NAME = "tiny:latest"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("ollama") / "m.gguf"
    return path, scripted(path, tools.template(tools.QWEN3), SCRIPTS)


@pytest.fixture(scope="module")
def real_ollama(model):
    with ollama(model[0].parent) as server:
        server.create("tiny", model[0], template=ABLE.replace("CUE", ""))
        server.create("brief", model[0], template=ABLE.replace("CUE", ""), num_predict=9)
        yield server


@pytest.fixture(scope="module", params=["llama-server", "Ollama"])
def client(request, model):
    def before(behind):
        with gateway("--backend", behind.url) as server:
            client = sdk.Client(server.url)
            client.cues, client.server = model[1], server
            yield client

    if request.param == "Ollama":
        yield from before(request.getfixturevalue("real_ollama"))
        return
    with backend(model[0], "--alias", "tiny", "-c", 2048) as behind:
        yield from before(behind)


def test_a_conversation_with_a_tool(client):
    messages = user(client.cues["call"])
    parts = list(client.chat(NAME, messages, tools=[COUNT], think=True, stream=True))
    (made,) = (each for part in parts for each in part.message.tool_calls or ())
    assert (made.function.name, made.function.arguments) == ("count", {"n": 3})
    assert "".join(part.message.thinking or "" for part in parts).strip() == "Hm."
    last = parts[-1]
    assert (last.done_reason, min(last.eval_count, last.eval_duration, last.prompt_eval_duration) > 1) == ("stop", True)
    messages += [sdk.Message(role="assistant", tool_calls=[made]), {"role": "tool", "content": client.cues["result"]}]
    assert client.chat(NAME, messages, tools=[COUNT]).message.content == SCRIPTS["result"]


def test_a_schema_a_limit_and_log_probabilities(client):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    assert client.chat(NAME, user(client.cues["json"]), format=schema, think=False).message.content == '{"n": 3}'
    reply = client.chat(NAME, user(client.cues["result"]), options={"num_predict": 2}, logprobs=True, think=False)
    assert (reply.done_reason, "".join(each.token for each in reply.logprobs)) == ("length", reply.message.content)
    with pytest.raises(sdk.ResponseError, match="top_p") as refusal:
        client.chat(NAME, user("Hi"), options={"top_p": 7})
    assert refusal.value.status_code == 400


def test_generate_goes_on_from_its_context_and_takes_a_raw_prompt(client):
    first = client.generate(NAME, client.cues["thought"], think=True)
    assert (first.thinking.strip(), first.response) == ("Hm.", "Slowly")
    assert client.generate(NAME, "Again.", context=first.context).response == "Slowly"  # only the context has the cue
    assert client.generate(NAME, client.cues["thought"], raw=True).response.endswith("Slowly")


def test_the_lists_have_the_model_with_its_context(client):
    client.chat(NAME, user(client.cues["result"]))
    assert NAME in [each.model for each in client.list().models]
    assert [each.context_length for each in client.ps().models if each.model == NAME] == [2048]
    assert {"completion", "tools", "thinking"} <= set(client.show(NAME).capabilities)
    assert client.server.json(f"/v1/models/{NAME}")["context_length"] == 2048


def test_ollama_gets_its_own_options_and_does_what_only_it_can(real_ollama, model):
    with gateway("--backend", real_ollama.url) as server:
        ours, theirs = sdk.Client(server.url), sdk.Client(real_ollama.url)
        ours.chat("tiny", user(model[1]["result"]), options={"num_ctx": 3072}, keep_alive="9000h")
        (running,) = (each for each in theirs.ps().models if each.model == NAME)
        assert (running.context_length, running.expires_at.year > time.localtime().tm_year) == (3072, True)
        assert sorted(ours.list().models, key=str) == sorted(theirs.list().models, key=str)
        assert ours.show("tiny").modelinfo == theirs.show("tiny").modelinfo
        assert server.json("/api/version") == real_ollama.json("/api/version")
        tokens = theirs.generate("tiny", model[1]["result"]).context
        assert ours.generate("tiny", "Again.", context=tokens).response == SCRIPTS["result"]
        assert ours.generate("tiny", keep_alive=0).done_reason == "unload"
        assert (ours.copy("tiny", "twin").status, ours.delete("twin").status) == ("success", "success")


def test_a_full_context_on_ollama_is_told_from_the_modelfiles_limit(real_ollama, model):
    request = {"messages": user("z" * 1500 + model[1]["long"]), "tools": [COUNT], "temperature": 0}
    with gateway("--backend", real_ollama.url) as server:
        status, text = server.call("/v1/chat/completions", request | {"model": "tiny"})
        assert (status, "context_length_exceeded" in text) == (400, True)
        assert (
            server.json("/v1/chat/completions", request | {"model": "brief"})["choices"][0]["finish_reason"] == "length"
        )


def test_embeddings_come_from_any_backend(model):
    texts = ["One", "Another"]
    with (
        backend(model[0], "--embeddings", "--pooling", "mean", "-c", 512) as behind,
        gateway("--backend", behind.url) as server,
    ):
        wanted = [each["embedding"] for each in behind.json("/v1/embeddings", {"input": texts})["data"]]
        client = sdk.Client(server.url)
        reply = client.embed(NAME, texts)
        assert (reply.embeddings, reply.prompt_eval_count) == ([pytest.approx(each, abs=1e-6) for each in wanted], 10)
        assert client.embeddings(NAME, texts[0]).embedding == pytest.approx(wanted[0], abs=1e-6)
        assert client.embed(NAME, "").embeddings == []
        with pytest.raises(sdk.ResponseError, match="dimensions"):
            client.embed(NAME, texts, dimensions=8)
