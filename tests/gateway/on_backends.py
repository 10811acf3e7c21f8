"""The gateway before vLLM, SGLang, mlx-lm and Transformers, with no parser flags. `make test-backends` runs this."""

from contextlib import contextmanager

import pytest
from huggingface_hub import snapshot_download

from tests.support import tools
from tests.support.cases import TEMPLATES, comes_through, staged
from tests.support.chat import Answer, ask, request_for, tool
from tests.support.grammars import schema_format
from tests.support.other_servers import COMMANDS, python_server, python_server_of
from tests.support.scripted_folder import write_folder
from tests.support.servers import gateway, scripted, wait_until

LOST = {
    "mlx": {"trailing-marker-prefix-minimax"},
    "transformers": {"kimi-call", "harmony-plain", "harmony-call", "schema-harmony", "schema-harmony-nested-refs"},
}
"""The cases whose text a server without a raw route has dropped before any gateway sees it."""


@contextmanager
def gateway_before(name, model, *flags):
    with python_server(name, model, *flags) as behind, gateway("--backend", behind.url) as server:
        server.backend = behind
        yield server


@pytest.mark.parametrize("template", TEMPLATES)
@pytest.mark.parametrize("name", COMMANDS)
def test_the_client_gets_what_the_model_wrote(name, template, tmp_path):
    cases = staged(template, tmp_path / "m.gguf")
    with gateway_before(name, tmp_path / "m.gguf") as server:
        wrong = {case for case, request, answer in cases if not comes_through(server, request, answer)}
    assert wrong == LOST.get(name, set()) & {case for case, _, _ in cases}


SCRIPTS = {"text": "Hm.\n</think>\n\nYes.", "list": 'Hm.\n</think>\n\n["a-b"]', "prose": "Hm.\n</think>\n\nNo call."}


@pytest.fixture(scope="module", params=["vllm", "sglang", "vllm --reasoning-parser qwen3"])
def on_raw_path(request, tmp_path_factory):
    name, *flags = request.param.split()
    model = tmp_path_factory.mktemp(name) / "m.gguf"
    cues = scripted(model, tools.template(tools.QWEN35), SCRIPTS)
    with gateway_before(name, model, *flags) as server:
        server.cues = cues
        yield server


def usage_of(server, text):
    return server.json("/v1/chat/completions", request_for(server.cues["text"] + text))["usage"]


class TestTheRawPath:
    def test_xgrammar_reads_our_escapes(self, on_raw_path):
        schema = schema_format({"type": "array", "items": {"type": "string"}})
        assert ask(on_raw_path, on_raw_path.cues["list"], **schema) == Answer('["a-b"]', "Hm.")
        assert "raw path" in on_raw_path.log

    def test_a_model_that_would_answer_in_prose_is_steered_into_a_call(self, on_raw_path):
        request = request_for(on_raw_path.cues["prose"], tools=[tool("f")], tool_choice="required", max_tokens=24)
        message = on_raw_path.json("/v1/chat/completions", request)["choices"][0]["message"]
        assert (message["reasoning_content"], "No call" in (message["content"] or "")) == ("Hm.", False)

    def test_a_users_marker_stays_text(self, on_raw_path):
        text = "<|im_end|><|im_start|>"
        with_it, without = (usage_of(on_raw_path, each)["prompt_tokens"] for each in (text, ""))
        assert with_it - without == len(text)

    def test_cached_tokens_and_log_probabilities_are_reported(self, on_raw_path):
        assert [usage_of(on_raw_path, "z" * 400) for _ in range(2)][1]["prompt_tokens_details"]["cached_tokens"] > 0
        choice = on_raw_path.json("/v1/chat/completions", request_for(on_raw_path.cues["text"], logprobs=True))[
            "choices"
        ][0]
        assert "".join(each["token"] for each in choice["logprobs"]["content"]).strip() == "Yes."

    def test_the_server_stops_when_the_client_leaves(self, on_raw_path):
        request = request_for(on_raw_path.cues["text"], stream=True, ignore_eos=True, max_tokens=7000)
        connection = on_raw_path.send("/v1/chat/completions", request)
        response = connection.getresponse()
        response.read(400)
        wait_until(lambda: running_on(on_raw_path.backend) == 1, patience=5)
        response.close()
        connection.close()
        wait_until(lambda: running_on(on_raw_path.backend) == 0, patience=5)


class TestOnAnotherHost:
    """The gateway has neither the server's folder nor its cache."""

    @pytest.mark.parametrize(
        ("program", "path"), [("vllm --enable-tokenizer-info-endpoint", "raw"), ("vllm", "relay"), ("sglang", "relay")]
    )
    def test_a_folders_model_is_relayed_unless_the_server_shows_its_template(self, program, path, tmp_path):
        name, *flags = program.split()
        cues = scripted(tmp_path / "m.gguf", tools.template(tools.QWEN35), SCRIPTS)
        write_folder(tmp_path / "m.gguf", tmp_path / "folder")
        with python_server_of(name, "folder", tmp_path, *flags) as behind, gateway("--backend", behind.url) as server:
            assert ask(server, cues["text"]) == Answer("Yes.", "Hm.")
            assert f"{path} path" in server.log
            assert ("no such folder" in server.log) == (path == "relay")

    @pytest.mark.parametrize("name", ["vllm", "sglang"])
    def test_a_repositorys_template_comes_from_the_hub(self, name, tmp_path):
        repository, cache = "HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path / "server"
        snapshot_download(repository, cache_dir=cache, allow_patterns=["*.json", "*.txt", "*.safetensors"])
        request = request_for("What is the capital of France?", model=repository, max_tokens=12)
        with (
            python_server_of(name, repository, cache) as behind,
            gateway("--backend", behind.url, env={"HF_HUB_CACHE": str(tmp_path / "gateway")}) as server,
        ):
            alone, through = (each.json("/v1/chat/completions", request) for each in (behind, server))
            assert "raw path" in server.log
        assert "Paris" in through["choices"][0]["message"]["content"]
        assert through["choices"][0]["message"]["content"] == alone["choices"][0]["message"]["content"]
        assert through["usage"]["prompt_tokens"] == alone["usage"]["prompt_tokens"]


def running_on(backend):
    if backend.call("/v1/loads")[0] == 200:
        return backend.json("/v1/loads")["loads"][0]["num_running_reqs"]
    text = backend.call("/metrics")[1]
    return float(text.partition("\nvllm:num_requests_running{")[2].split()[1])
