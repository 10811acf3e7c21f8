"""The programs and files that `make test` puts into .tools, and ports to run them on."""

import os
import random
import socket
from contextlib import suppress
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MODELS = ROOT / ".tools" / "cache"
BUILDS = ("b6441", "b7880", "b8224", "b8646", "b9222")
NEWEST = BUILDS[-1]
"""The newest of which there is a package."""
COMPILED = [build for build in ("f5e6915",) if (ROOT / ".tools" / build / "bin" / "llama-server").exists()]
"""The newer one, once `make test-newest` or `make bench` has compiled it."""

QWEN25 = "Qwen-Qwen2.5-7B-Instruct.jinja"
QWEN3 = "Qwen-Qwen3-0.6B.jinja"
QWEN35 = "Qwen3.5-4B.jinja"
QWEN_CODER = "Qwen3-Coder.jinja"
HERMES = "NousResearch-Hermes-3-Llama-3.1-8B-tool_use.jinja"
GRANITE3 = "ibm-granite-granite-3.3-2B-Instruct.jinja"
GRANITE4 = "ibm-granite-granite-4.0.jinja"
GPT_OSS = "openai-gpt-oss-120b.jinja"
KIMI = "Kimi-K2-Thinking.jinja"
MINIMAX = "MiniMax-M2.jinja"

LEFT_OUT = "left out of the quick run"
is_quick = False
"""Whether pytest was given --quick."""
_given_ports = set()


def leave_out(*_, **__):
    pytest.skip(LEFT_OUT)


def require(present, what):
    """For what only `make test` installs. The quick run leaves the test out, even where that is present."""
    if is_quick:
        leave_out()
    _expect(present, what)


def _expect(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"{what} is missing; scripts/get-test-tools installs it, or says how to"
        )


def llama_server(build=NEWEST):
    program = ROOT / ".tools" / build / "bin" / "llama-server"
    require(program.exists(), f"llama-server {build}")
    return str(program)


def template(name):
    path = ROOT / ".tools" / "templates" / name
    _expect(path.exists(), f"the chat template {name}")
    return path.read_text("utf-8")


def engine_flags(engine):
    """The gateway's flags for the built-in engine, or for a build of llama-server."""
    if engine == "built-in":
        require(find_spec("llama_cpp"), "llama-cpp-python")
        return ["--engine", "llama-cpp-python"]
    return ["--llama-server", llama_server(engine)]


def free_port():
    """One that stays free while a server starts, even though other processes run tests meanwhile.

    It is below those that the system hands out for port 0, and each of xdist's workers has a share of its own.
    """
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    share = range(20000 + worker, 32000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))
    start = random.SystemRandom().randrange(len(share))  # other runs may be on the machine
    for port in chain(share[start:], share[:start]):
        if port not in _given_ports:
            with socket.socket() as probe, suppress(OSError):
                probe.bind(("127.0.0.1", port))
                _given_ports.add(port)
                return port
    raise OSError("no port is free")
