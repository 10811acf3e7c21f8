"""The programs and files that `make test` puts into .tools."""

import os
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
MODELS = ROOT / ".tools" / "cache"
BUILDS = ("b6441", "b7880", "b8224", "b8646", "b9222")
NEWEST = BUILDS[-1]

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
