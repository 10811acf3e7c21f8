"""The real servers that `make test` does not install, each around a scripted model in GGUF.

`make test-backends` installs the four that are written in Python. The others are used where a variable names them:

- TEST_LOCALAI_URL is a LocalAI on loopback with its llama.cpp backend, and TEST_LOCALAI_MODELS its folder of models.
- TEST_LLAMA_SWAP is the program llama-swap.
"""

import json
import os
import shlex
import uuid
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support import tools
from tests.support.scripted_folder import write_folder
from tests.support.servers import Server, serving

COMMANDS = {
    "vllm": "python -m vllm.entrypoints.openai.api_server --dtype float32 --enforce-eager "
    "--kv-cache-memory-bytes 600000000 --gpu-memory-utilization 0.1 --enable-prompt-tokens-details --model",
    "sglang": "sglang serve --device cpu --dtype float32 --attention-backend torch_native --max-total-tokens 8192 "
    "--disable-overlap-schedule --skip-server-warmup --enable-cache-report --model-path",
    "mlx": "mlx_lm.server --model",
    "transformers": "transformers serve --device cpu --dtype float32",
}
ON_LOOPBACK = {"VLLM_HOST_IP": "127.0.0.1", "SGLANG_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
ON_ONE_CORE = {"OMP_NUM_THREADS": "1", "VLLM_CPU_OMP_THREADS_BIND": "nobind", "TORCHDYNAMO_DISABLE": "1"}
OFFLINE = {"HF_HUB_OFFLINE": "1", "DO_NOT_TRACK": "1"}
JINJA = {"template": {"use_tokenizer_template": True}, "function": {"grammar": {"disable": True}}}


def named_by(variable):
    if tools.is_quick:
        tools.leave_out()
    return os.environ.get(variable) or pytest.skip(f"{variable} is not set")


@contextmanager
def python_server_of(name, source, cache, *flags):
    """It loads a folder, which may be relative to `cache`, or a repository that Hugging Face's `cache` holds."""
    program, *arguments = COMMANDS[name].split()
    command = [tools.ROOT / ".tools" / "backends" / name / "bin" / program, *arguments, source, *flags]
    ready, env = "/ready" if name == "sglang" else "/health", ON_LOOPBACK | ON_ONE_CORE | OFFLINE
    env["HF_HUB_CACHE"] = str(cache)  # mlx-lm fails to list its model where there is none
    with serving([*command, "--host", "127.0.0.1"], ready=ready, patience=400, env=env, cwd=cache) as server:
        server.name = str(source)
        yield server


def python_server(name, model, *flags):
    folder = write_folder(model, model.with_suffix(""))
    return python_server_of(name, folder, folder.parent, *flags)


@contextmanager
def on_localai(model, **settings):
    """Adds a model to the running LocalAI for a while, under the server's `name`."""
    server, folder = Server(None, urlsplit(named_by("TEST_LOCALAI_URL")).port, None), named_by("TEST_LOCALAI_MODELS")
    server.name = f"truestream-{uuid.uuid4().hex[:8]}"
    weights, described = Path(folder, f"{server.name}.gguf"), Path(folder, f"{server.name}.yaml")
    usual = {"name": server.name, "backend": "llama-cpp", "context_size": 16384, "threads": 1, "flash_attention": "off"}
    usual |= {"options": ["use_jinja:true"], "parameters": {"model": weights.name, "repeat_penalty": 1}}
    weights.write_bytes(model.read_bytes())
    described.write_text(json.dumps(usual | JINJA | settings))
    try:
        server.json("/models/reload", {})
        yield server
    finally:
        server.call("/backend/shutdown", {"model": server.name})
        weights.unlink()
        described.unlink()


@contextmanager
def real_llama_swap(model, names=("any",)):
    """It runs the model on llama-server under each name, one at a time."""
    flags = "--jinja -fa off -t 1 -np 1 -c 16384 --host 127.0.0.1 --port ${PORT}"
    command = f"{shlex.join([tools.llama_server(), '-m', str(model)])} {flags}"
    models = {name: {"cmd": f"{command} --alias {name}", "proxy": "http://127.0.0.1:${PORT}"} for name in names}
    port, settings = tools.free_port(), model.with_suffix(".yaml")
    settings.write_text(json.dumps({"startPort": tools.free_port(), "models": models}))
    program = [named_by("TEST_LLAMA_SWAP"), "--config", settings, "--listen", f"127.0.0.1:{port}"]
    with serving(program, port, takes_port=False) as server:
        server.name = names[0]
        yield server
