"""The built package holds all that it needs."""

import shutil
import subprocess
import sys

import pytest

from tests.support import tools
from tests.support.chat import Answer, ask
from tests.support.servers import scripted, serving


def test_the_wheel_runs_outside_the_checkout_with_only_its_own_dependencies(tmp_path):
    source, python = tmp_path / "source", tmp_path / "venv" / "bin" / "python"
    for name in ("proxy", "truestream"):
        shutil.copytree(tools.ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(tools.ROOT / name, source)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    pip = [sys.executable, "-m", "pip", "--quiet", "--python", python]
    subprocess.run([*pip, "install", "--constraint", tools.ROOT / "requirements.lock", source], check=True)
    shutil.rmtree(source)

    subprocess.run(
        [python, "-c", "from truestream import Parser; Parser('', dialect='hermes')"], cwd=tmp_path, check=True
    )
    cue = scripted(tmp_path / "m.gguf", tools.template(tools.QWEN35), {"it": "a</think>b"})["it"]
    command = [python.with_name("truestream"), "serve", *tools.engine_flags(tools.NEWEST), "--model"]
    with serving([*command, "m.gguf"], cwd=tmp_path) as server:
        assert ask(server, cue) == Answer("b", "a")
    refusal = subprocess.run([*command, tmp_path], capture_output=True, text=True)
    assert "install truestream with its `models` extra" in refusal.stderr


@pytest.mark.parametrize("system", ["x86_64-pc-windows-msvc", "aarch64-apple-darwin", "x86_64-apple-darwin"])
@pytest.mark.parametrize("python", ["3.11", "3.13"])
def test_every_dependency_has_a_wheel_so_that_no_compiler_is_needed(system, python):
    target = ["--python-platform", system, "--python-version", python, "--only-binary", ":all:", "--extra", "models"]
    subprocess.run(
        [sys.executable, "-m", "uv", "pip", "compile", "--quiet", *target, tools.ROOT / "pyproject.toml"], check=True
    )
