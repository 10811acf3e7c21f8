"""A real model, downloaded and converted: its token ids, its answers, and what is refused."""

import json
import random
from pathlib import Path

import pytest
import tokenizers
from huggingface_hub import snapshot_download

from proxy.core.errors import SetupError
from proxy.engine.models import get_model
from proxy.runtime.settings import DEFAULT_MODEL
from tests.support import tools
from tests.support.chat import ask
from tests.support.servers import backend, gateway

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def gguf(cache):
    return get_model(REPOSITORY, str(cache)).weights


@pytest.fixture(scope="module")
def granite():
    """Converted where the tests of the default model find it again."""
    return get_model(DEFAULT_MODEL, str(tools.MODELS)).weights


@pytest.fixture(scope="module")
def folder():
    return folder_of(REPOSITORY)


def folder_of(repository):
    return Path(snapshot_download(repository, allow_patterns=["*.json", "*.jinja", "*.safetensors"]))


@pytest.mark.parametrize("engine", [tools.NEWEST, "built-in"])
def test_real_weights_answer_a_real_question(engine, gguf, cache):
    converted_at = gguf.stat().st_mtime_ns
    with gateway("--model", REPOSITORY, "--cache-dir", cache, *tools.engine_flags(engine)) as server:
        fresh = {"cache_prompt": False}  # a cached prompt rounds differently, which can tip a close choice
        answer = ask(server, "What is the capital of France?", max_tokens=8, **fresh)
        assert answer.content.startswith("The capital of France is Paris")
        # Copying from far back in the prompt works only if the rotary layout of the weights is right.
        question = "My dog is called Barnaby Quill. " + "The sky is blue. " * 20 + "What is my dog called?"
        assert "Barnaby Quill" in ask(server, question, max_tokens=20, **fresh).content
        assert [listed.id for listed in server.client.models.list()] == [REPOSITORY]
    assert [path.stat().st_mtime_ns for path in cache.rglob("*") if path.is_file()] == [converted_at]


@pytest.mark.parametrize("build", [tools.BUILDS[0], tools.NEWEST])
@pytest.mark.parametrize(("repository", "fixture"), [(REPOSITORY, "gguf"), (DEFAULT_MODEL, "granite")])
def test_token_ids_equal_the_original_tokenizers(build, repository, fixture, request):
    gguf, folder = request.getfixturevalue(fixture), folder_of(repository)
    original = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    pieces = [
        *" \n\t.,'\"-_/<>{}",
        "  ",
        "\r\n",
        "the",
        "The",
        "it's",
        "I'LL",
        "2026",
        "3.14",
        "½",
        "naïve",
        "晴れ",
        "🙂",
    ]
    pieces += ["Привет", "<|im_start|>", "<|im_end|>", "<repo_name>", "def f(x):", "\u00a0", "e\u0301"]
    pieces += ["<|start_of_role|>", "<|end_of_text|>", "<tool_call>", "<tools>", "<|fim_pad|>", "12345678", "'Ve"]
    rng = random.Random(0)
    texts = ["".join(rng.choices(pieces, k=12)) for _ in range(300)] + [
        (tools.ROOT / "proxy/commands/cli.py").read_text()
    ]
    with backend(gguf, "-c", "512", build=build) as server:
        for text in texts:
            ours = server.json("/tokenize", {"content": text, "add_special": True})["tokens"]
            assert ours == list(original.encode(text).ids), text


def copy_of(folder, target, name="config.json", **changes):
    for path in folder.iterdir():
        if path.name != name:
            (target / path.name).symlink_to(path)
    (target / name).write_text(json.dumps(json.loads((folder / name).read_bytes()) | changes))
    return str(target)


def test_a_folder_is_converted_like_the_repository(folder, gguf, tmp_path):
    other = get_model(copy_of(folder, tmp_path), str(tmp_path / "cache")).weights
    assert other != gguf
    assert other.read_bytes() == gguf.read_bytes()


@pytest.mark.parametrize(
    ("name", "changes", "reason"),
    [
        ("config.json", {"model_type": "qwen2"}, "model_type"),
        ("config.json", {"rope_scaling": {"rope_type": "llama3"}}, "rope_scaling"),
        ("config.json", {"attention_bias": True}, "biases"),
        ("config.json", {"num_hidden_layers": 2}, "unexpected tensor"),
        ("config.json", {"vocab_size": 100}, "does not fit"),
        ("tokenizer.json", {"pre_tokenizer": {"type": "Metaspace"}}, "tokenizer"),
        ("tokenizer.json", {"normalizer": {"type": "NFC"}}, "normalizer"),
        ("tokenizer.json", {"post_processor": {"type": "TemplateProcessing"}}, "tokenizer"),
        ("tokenizer_config.json", {"chat_template": None}, "no chat template"),
    ],
)
def test_what_cannot_be_converted_faithfully_is_refused(folder, tmp_path, name, changes, reason):
    with pytest.raises(SetupError, match=f"{reason}.*GGUF"):
        get_model(copy_of(folder, tmp_path, name, **changes), str(tmp_path / "cache"))
    assert not list(tmp_path.rglob("*.gguf"))


@pytest.mark.parametrize(
    "changes",
    [{"layer_types": ["mamba", "attention"]}, {"num_local_experts": 64}, {"position_embedding_type": "nope"}],
    ids=lambda changes: next(iter(changes)),
)
def test_a_granite_that_is_no_llama_is_refused(tmp_path, changes):
    with pytest.raises(SetupError, match=f"{next(iter(changes))}.*GGUF"):
        get_model(copy_of(folder_of(DEFAULT_MODEL), tmp_path, **changes), str(tmp_path / "cache"))
