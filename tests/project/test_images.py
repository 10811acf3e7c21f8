"""The llama.cpp build that each image names knows the models of the examples.

The newest installed build that is not newer stands for an image's own.
"""

import re
import subprocess

import gguf
import pytest

from tests.support import tools

ARCHITECTURES = {"unsloth/Qwen3.5-4B-GGUF": "qwen35"}
"""As the repositories' GGUF files have them."""


def knows(build, architecture, folder):
    """A file without weights fails in any build, and the error tells whether the architecture is the reason."""
    writer = gguf.GGUFWriter(folder / "empty.gguf", architecture)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    command = [tools.llama_server(build), "-m", folder / "empty.gguf", "--port", str(tools.free_port())]
    said = subprocess.run(command, capture_output=True, text=True, timeout=60).stderr
    assert "error loading model" in said, said
    return "unknown model architecture" not in said


def test_every_model_of_the_examples_is_listed():
    files = [tools.ROOT / "README.md", *(tools.ROOT / "docs").rglob("*.md"), *(tools.ROOT / "deploy").rglob("*.yaml")]
    named = {name for file in files for name in re.findall(r"[\w-]+/[\w.-]+-GGUF\b", file.read_text())}
    assert named == ARCHITECTURES.keys()


@pytest.mark.parametrize("argument", ["LLAMA_CPU", "LLAMA_CUDA"])
@pytest.mark.parametrize("architecture", ARCHITECTURES.values())
def test_an_images_build_knows_an_examples_architecture(argument, architecture, tmp_path):
    number = int(re.search(rf"^ARG {argument}=\D*(\d+)", (tools.ROOT / "Dockerfile").read_text(), re.MULTILINE)[1])
    assert knows([build for build in tools.BUILDS if int(build[1:]) <= number][-1], architecture, tmp_path)


def test_an_old_build_does_not(tmp_path):
    assert not knows("b7880", "qwen35", tmp_path)
