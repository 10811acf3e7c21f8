"""Drafting from the prompt changes no answer. The model writes a text of its prompt again, byte by byte."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from proxy.engine.launch import plan_launch
from proxy.runtime.settings import Settings
from tests.support import tools
from tests.support.canned import CHAT
from tests.support.chat import Answer, ask, request_for, tool
from tests.support.servers import gateway, scripted

TEXT = " ".join(map(str, range(100, 190)))
SCRIPTS = {"text": TEXT, "call": f'<tool_call>\n{{"name": "write", "arguments": {{"text": "{TEXT}"}}}}\n</tool_call>'}
WRITE = tool("write", text={"type": "string"})


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("drafting") / "m.gguf"
    by_byte = {name: [bytes([byte]) for byte in script.encode()] for name, script in SCRIPTS.items()}
    return path, scripted(path, tools.template(tools.QWEN25), by_byte)


@pytest.mark.parametrize("build", [*tools.BUILDS, *tools.COMPILED])
def test_each_build_that_drafts_gives_the_same_text_calls_and_log_probabilities(model, build):
    path, cues = model
    flags = ("--model", path, *tools.engine_flags(build), "--context-size", 4096, "--engine-args", "-t 1 -fa off")
    with gateway(*flags) as server, ThreadPoolExecutor(2) as pool:
        answers = pool.map(lambda cue: ask(server, f"{TEXT}. {cue}", tools=[WRITE]), cues.values())
        assert list(answers) == [Answer(TEXT), Answer("", "", [("write", {"text": TEXT})], "tool_calls")]
        reply = server.json(CHAT, request_for(f"{TEXT}. {cues['text']}", logprobs=True, top_logprobs=2))
        assert server.repairs()["lost_logprobs"] == (build == "b9222")
        cut = [ask(server, f"{TEXT}. {cues['text']}", max_tokens=limit).content for limit in (100, 137)]
    assert cut == [TEXT[:100], TEXT[:137]]
    assert bool(reply["timings"].get("draft_n_accepted")) == (build in (tools.NEWEST, *tools.COMPILED))
    tokens = reply["choices"][0]["logprobs"]["content"]
    assert ("".join(each["token"] for each in tokens), {len(each["top_logprobs"]) for each in tokens}) == (TEXT, {2})


def test_a_full_context_is_known_wherever_the_last_draft_has_begun(model):
    flags = ("--model", model[0], *tools.engine_flags(tools.NEWEST), "--context-size", 1024, "--engine-args", "-t 1")
    endless = {"tools": [WRITE], "max_tokens": 2000, "logit_bias": {str(ord("x")): 1e12}}
    with gateway(*flags) as server:
        replies = [server.call(CHAT, request_for("?" * length, **endless))[1] for length in range(1, 67)]
    assert [reply[-200:] for reply in replies if "context_length_exceeded" not in reply] == []


@pytest.mark.parametrize("own", ["--spec-type none", "-md draft.gguf", "--model-draft draft.gguf"])
def test_an_operators_own_way_of_drafting_stands_alone(model, own):
    settings = Settings(model=str(model[0]), llama_server=tools.llama_server(), engine_args=tuple(own.split()))
    assert "ngram-mod" not in plan_launch(settings).command
