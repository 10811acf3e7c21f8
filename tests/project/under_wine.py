"""The gateway on Python for Windows, under Wine. `make test-windows` runs this, after scripts/get-windows-tools."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager

import psutil
import pytest

from tests.support import tools
from tests.support.chat import Answer, ask, request_for, tool
from tests.support.grammars import schema_format
from tests.support.servers import Gateway, backend, files_in, localai, scripted, serving, wait_until

WINDOWS = tools.ROOT / ".tools" / "windows"
WINE = {"WINEPREFIX": str(WINDOWS / "prefix"), "WINEDEBUG": "-all"}
TRUESTREAM = ["wine", WINDOWS / "python" / "python.exe", "-P", "-m", "proxy"]
GET = [tool("get", city={"type": "string"})]
SCRIPTS = {
    "text": "Hm.\n</think>\n\nÖl, 晴.",
    "unclosed": "Ask.\n</think>\n\n<tool_call>\n<function=get>\n<parameter=city>\nTromsø 晴\n</function>\n</tool_call>",
    "sentence": 'Hm.\n</think>\n\n"this is a quite ordinary sentence of the model that ends."',
}
MENDED = Answer("", "Ask.", [("get", {"city": "Tromsø 晴"})], "tool_calls")


def on_drive(path):
    return "Z:" + str(path).replace("/", "\\")


def run(*arguments):
    command = [*map(str, (*TRUESTREAM, *arguments))]
    return subprocess.run(command, input=b"", capture_output=True, env=os.environ | WINE, timeout=300)


@contextmanager
def serve(*flags):
    through_pipes = ["bash", "-c", 'exec "$@" < <(:) > >(cat) 2>&1', "bash"]  # Wine takes no file for these
    with serving(
        [*through_pipes, *TRUESTREAM, "serve", *flags], ready="/readyz", patience=180, env=WINE, kind=Gateway
    ) as server:
        yield server


@pytest.fixture(scope="module", autouse=True)
def _wine_ends():
    yield
    subprocess.run(["wineserver", "--kill"], env=os.environ | WINE)  # the server of our own prefix


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("with space") / "m.gguf"
    return path, scripted(path, tools.template(tools.QWEN35), SCRIPTS)


@pytest.fixture(scope="module")
def llama(model):
    with backend(model[0]) as running:
        yield running


def test_a_stream_is_mended_recorded_and_replayed(llama, model, tmp_path):
    template = tmp_path / "own.jinja"
    template.write_text(tools.template(tools.QWEN35))
    flags = "--no-grammar", "--record-dir", on_drive(tmp_path / "kept"), "--chat-template", on_drive(template)
    with serve("--backend", llama.url, *flags) as server:
        assert ask(server, model[1]["text"]) == Answer("Öl, 晴.", "Hm.")
        assert ask(server, model[1]["unclosed"], tools=GET) == MENDED
        assert server.repairs()["missing_closer"] == 2
        recordings = files_in(tmp_path / "kept", 2)
    replayed = run("replay", on_drive(recordings[-1]))
    assert (replayed.returncode, replayed.stderr) == (0, b"")
    assert all(words in replayed.stdout.decode() for words in ("Tromsø 晴", "the same answer"))


def test_a_doubled_first_token_is_found_by_check_and_removed_on_the_relay_path(llama, model):
    with localai(llama, "v4.1.3", "--copies", 2) as behind, serve("--backend", behind.url) as server:
        assert ask(server, model[1]["text"], model="any") == Answer("Öl, 晴.", "Hm.\n")
        alone, through = (run("check", each.url, "--json").stdout for each in (behind, server))
        verdicts = [json.loads(report)["rows"][0]["verdict"] for report in (alone, through)]
    assert verdicts == ["fault", "ok"]


def test_a_pattern_that_backtracks_is_stopped(llama, model):
    slow = schema_format({"type": "string", "pattern": r"^(\w+\s?)*$"})
    with serve("--backend", llama.url, "--retries", 0) as server:
        status, text = server.call("/v1/chat/completions", request_for(model[1]["sentence"], **slow))
        assert (status, "could not be checked in 5 seconds" in text) == (422, True)


def test_an_edit_of_the_same_size_is_reloaded_and_ctrl_c_stops_it(llama, tmp_path):
    keys = tmp_path / "keys"
    keys.write_text("key-one\r\n")
    with serve("--backend", llama.url, "--api-keys-file", on_drive(keys)) as server:
        keys.write_text("key-two\r\n")
        wait_until(lambda: server.call("/v1/models", None, {"x-api-key": "key-two"})[0] == 200)
        server.process.send_signal(signal.SIGINT)
        assert server.process.wait(30) == 0


def test_a_managed_engine_is_restarted_and_ends_with_a_gateway_that_is_killed(model, tmp_path):
    (tmp_path / "own.jinja").write_text(tools.template(tools.QWEN35))
    program = on_drive(WINDOWS / "llama" / "bin" / "llama-server.exe")
    own_flags = f"-fa off -t 1 --chat-template-file {on_drive(tmp_path / 'own.jinja')}"
    with serve("--model", on_drive(model[0]), "--llama-server", program, "--engine-args", own_flags) as server:

        def engine():
            (found,) = (
                each
                for each in psutil.process_iter(["cmdline"])
                if on_drive(model[0]) in (each.info["cmdline"] or ()) and "--jinja" in each.info["cmdline"]
            )
            return found

        assert ask(server, model[1]["text"]) == Answer("Öl, 晴.", "Hm.")
        engine().kill()
        wait_until(lambda: "is ready again" in server.log)
        assert ask(server, model[1]["text"]) == Answer("Öl, 晴.", "Hm.")
        last = engine()
        server.process.kill()
        wait_until(lambda: not last.is_running() or last.status() == psutil.STATUS_ZOMBIE)
