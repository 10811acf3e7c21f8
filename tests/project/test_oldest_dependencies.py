"""The gateway works with the oldest version of each dependency that pyproject.toml allows."""

import subprocess
import sys
import tomllib
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement

from tests.support import tools
from tests.support.cases import TEMPLATES, staged
from tests.support.chat import ask
from tests.support.servers import backend, serving
from tests.support.storing import running_valkey


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    folder, uv = tmp_path_factory.mktemp("oldest"), [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    wanted = f"{tools.ROOT}[models,otel,redis]"
    subprocess.run(
        [*uv, "pip", "install", "--python", folder, "--resolution", "lowest-direct", "-e", wanted], check=True
    )
    assert list(folder.glob("lib/*/site-packages/msgspec-0.21.0.dist-info"))
    return [folder / "bin" / "truestream", "serve"]


@pytest.mark.parametrize("template", TEMPLATES)
def test_the_core_cases(serve, template, tmp_path):
    cases = staged(template, tmp_path / "m.gguf")
    with backend(tmp_path / "m.gguf") as llama, serving([*serve, "--backend", llama.url]) as server:
        for name, request, answer in cases:
            assert ask(server, **request) == answer, name


def test_the_relay_path_with_redis_and_traces(serve, tmp_path):
    _, request, _ = staged(tools.QWEN25, tmp_path / "m.gguf")[0]
    with running_valkey(tmp_path) as valkey, backend(tmp_path / "m.gguf") as llama:
        variables = {"TRUESTREAM_STORE": valkey.url, "OTEL_EXPORTER_OTLP_ENDPOINT": llama.url}
        with serving([*serve, "--backend", llama.url, "--relay", "always"], env=variables) as server:
            response = server.client.responses.create(input=request["messages"])
            assert server.client.responses.retrieve(response.id).output == response.output != []
            assert "OTEL_" not in server.log


def test_aiohttp_is_held_to_the_minor_release_whose_insides_are_tested():
    project = tomllib.loads((tools.ROOT / "pyproject.toml").read_text())["project"]
    (allowed,) = (each.specifier for each in map(Requirement, project["dependencies"]) if each.name == "aiohttp")
    major, minor, *_ = version("aiohttp").split(".")
    assert (version("aiohttp") in allowed, f"{major}.{int(minor) + 1}" in allowed) == (True, False)
