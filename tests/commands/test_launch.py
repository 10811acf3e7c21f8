"""`truestream launch`, with a program in each agent's place that prints what it was told.

tests/gateway/with_agents.py has the real ones.
"""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from proxy.commands.launch.agents import AGENTS
from tests.support import tools
from tests.support.ollama import ollama
from tests.support.servers import TRUESTREAM, backend, command, gateway, localai, scripted

AGENT = """
import json, os, pathlib, sys, time
files = {word: pathlib.Path(word).read_text() for word in sys.argv[1:] if "truestream-" in word}
print(json.dumps({"words": sys.argv[1:], "variables": dict(os.environ), "files": files}), flush=True)
time.sleep(60 * ("wait" in sys.argv))
sys.exit(7)
"""
MODEL = 'odd "$key" name'


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    path = tmp_path_factory.mktemp("launch") / "m.gguf"
    scripted(path, tools.template(tools.QWEN25), {"text": "Hi"})
    with backend(path, "--alias", MODEL) as server:
        server.path = path
        yield server


@pytest.fixture(scope="module")
def server(llama):
    with gateway("--backend", llama.url, "--api-keys", "sesame") as server:
        yield server


@pytest.fixture
def variables(tmp_path):
    for name in AGENTS:
        (tmp_path / name).write_text(f"#!{sys.executable}\n{AGENT}")
        (tmp_path / name).chmod(0o755)
    return {"PATH": str(tmp_path), "TRUESTREAM_KEY": "sesame", "ANTHROPIC_API_KEY": "for-the-cloud"}


def told(ended):
    assert ended.returncode == 7, ended.stderr
    return json.loads(ended.stdout)


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_is_told_all_and_the_key_stays_out_of_its_arguments(name, server, variables):
    ended = command("launch", name, "--url", server.url + "/v1", "--", "--model", "a 'b' $c", env=variables)
    got = told(ended)
    everything = json.dumps(got).replace("\\", "")
    assert [each for each in (server.url, MODEL, "16384", "sesame") if each not in everything] == []
    assert (got["words"][-2:], "sesame" in str(got["words"])) == (["--model", "a 'b' $c"], False)
    assert [file for file in got["files"] if Path(file).exists()] == []
    assert ("for-the-cloud" in everything) == (name != "claude")
    assert "Agents need 32768 or more" in ended.stderr


def test_numbers_are_numbers_in_json_and_text_in_variables(server, variables):
    settings = told(command("launch", "opencode", "--url", server.url, "--context-size", 60000, env=variables))
    provider = json.loads(settings["variables"]["OPENCODE_CONFIG_CONTENT"])["provider"]["truestream"]
    assert provider["models"] == {MODEL: {"limit": {"context": 60000, "output": 10000}}}
    (file,) = told(command("launch", "claude", "--url", server.url, env=variables))["files"].values()
    assert json.loads(file)["env"]["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] == "2730"


def test_a_signal_reaches_the_agent_and_its_file_goes(server, variables):
    arguments = [*TRUESTREAM, "launch", "claude", "--url", server.url, "--", "wait"]
    with subprocess.Popen(arguments, env=variables, stdout=subprocess.PIPE) as process:
        (file,) = json.loads(process.stdout.readline())["files"]
        assert Path(file).parent.stat().st_mode & 0o077 == 0
        process.terminate()
        assert (process.wait(), Path(file).exists()) == (128 + signal.SIGTERM, False)


def test_whatever_is_missing_is_named_with_its_remedy(server, llama, variables):
    def complaint(*flags, **changes):
        ended = command("launch", "codex", *flags, env=variables | changes)
        assert (ended.returncode, ended.stdout) == (1, "")
        return ended.stderr

    assert "npm install -g @openai/codex" in complaint("--url", server.url, PATH="")
    assert "truestream serve" in complaint("--url", f"http://127.0.0.1:{tools.free_port()}")
    assert "set TRUESTREAM_KEY" in complaint("--url", server.url, TRUESTREAM_KEY="wrong")
    with gateway("--backend", llama.url, "--models", "{a: {}, b: {}}") as several:
        assert "choose a model with --model. The gateway lists: a, b" in complaint("--url", several.url)
    with localai(llama) as hiding, gateway("--backend", hiding.url) as unsized:
        assert "give it with --context-size" in complaint("--url", unsized.url)
    with gateway("--backend", f"http://127.0.0.1:{tools.free_port()}", ready="/healthz") as alone:
        assert "the backend cannot be reached" in complaint("--url", alone.url)


def test_ollama_is_made_to_load_the_model_so_that_its_size_is_known(llama, variables, tmp_path):
    with ollama(tmp_path) as behind, gateway("--backend", behind.url) as server:
        behind.create("tiny", llama.path, num_ctx=3072)
        words = told(command("launch", "codex", "--url", server.url, "--model", "tiny", env=variables))["words"]
    assert "--config=model_context_window=3072" in words
