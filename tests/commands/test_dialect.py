"""`truestream dialect`, on a template, a GGUF file and a running server."""

import pytest

from tests.prompt.test_doubt import HERMES, NEW, template
from tests.support.scripted_model import write_model
from tests.support.servers import backend, command


def test_a_template_a_gguf_file_and_a_server_give_a_file_that_the_gateway_takes(tmp_path):
    source = template(NEW, "<muse>{{ m.reasoning_content }}</muse>").source
    (tmp_path / "t.jinja").write_text(source, "utf-8-sig")
    write_model(tmp_path / "m.gguf", source, ["a"])
    with backend(tmp_path / "m.gguf") as server:
        runs = [command("dialect", each) for each in (tmp_path / "t.jinja", tmp_path / "m.gguf", f"{server.url}/v1")]
    assert {(run.returncode, run.stdout) for run in runs} == {(0, runs[0].stdout)}
    assert 'open: "<act {name}>"' in runs[0].stdout

    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "acme.yaml").write_text(runs[0].stdout)
    again = command("dialect", tmp_path / "t.jinja", "--dialect-dir", tmp_path / "own")
    assert again.stdout.startswith("acme, one of your own dialects.\nThe template has '<act' and")


@pytest.mark.parametrize(
    ("content", "status", "words"),
    [
        (template(HERMES).source.encode(), 0, "hermes, a shipped dialect.\nThe template has '<tool_call>'"),
        (template("<act>{{ call.arguments.values() | join }}").source.encode(), 1, "none can be inferred: its calls"),
        (b"{% if", 2, "line 1"),
        (b"GGUF\x03\0\0\0" + b"\xff" * 20, 2, "Error: "),
        (None, 2, "No such file"),
    ],
    ids=["shipped", "unreadable", "no Jinja", "damaged GGUF", "missing"],
)
def test_what_it_says_and_its_exit_status(content, status, words, tmp_path):
    if content:
        (tmp_path / "file").write_bytes(content)
    run = command("dialect", tmp_path / "file")
    assert (run.returncode, words in run.stdout + run.stderr, "Traceback" in run.stderr) == (status, True, False), run
