"""Changing the settings of a running gateway, and `serve --check`."""

import json
import signal
from itertools import count

import pytest

from proxy.runtime.settings.definitions import NEED_RESTART, Settings
from tests.support import tools
from tests.support.canned import CHAT
from tests.support.chat import request_for
from tests.support.servers import backend, command, gateway, scripted, wait_until

LONG = " ".join(f"w{number}" for number in range(300))


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    path = tmp_path_factory.mktemp("reload") / "m.gguf"
    cues = scripted(path, tools.template(tools.QWEN25), {"long": LONG, "muses": "<muse>Hm.</muse>So."})
    with backend(path) as server:
        server.cues = cues
        yield server


def key(value):
    return {"X-Api-Key": value}


def reloads(server, result):
    return server.metric(f'truestream_reloads_total{{result="{result}"}}')


def reloaded(server, change, result="applied"):
    """Make a change, and wait until the gateway has counted it."""
    before = reloads(server, result)
    change()
    wait_until(lambda: reloads(server, result) > before)


def test_sighup_reloads_and_open_requests_end_under_their_old_key_and_backend(llama, tmp_path):
    (file := tmp_path / "c.yaml").write_text(f"backend: {llama.url}\napi_keys: [old]")
    with gateway("-c", file, "--public-metrics") as server:
        llama.process.send_signal(signal.SIGSTOP)
        try:
            asking = [server.send(CHAT, request_for(llama.cues["long"]), key("old")) for _ in range(3)]
            wait_until(lambda: server.metric("truestream_requests_in_flight") == 3)
            file.write_text(f"backend: http://127.0.0.1:{tools.free_port()}\napi_keys: [new]\nlog_format: json")
            reloaded(server, lambda: server.process.send_signal(signal.SIGHUP))
        finally:
            llama.process.send_signal(signal.SIGCONT)
        assert [json.load(each.getresponse())["choices"][0]["message"]["content"] for each in asking] == [LONG] * 3
        assert [server.call("/v1/models", None, key(each))[0] for each in ("old", "new")] == [401, 503]
        assert json.loads(server.log.splitlines()[-1])["level"]
        assert f":{llama.port}" not in server.call("/metrics")[1]
        reloaded(server, lambda: server.process.send_signal(signal.SIGHUP))  # with no file changed


def test_files_that_kubernetes_swaps_take_effect(llama, tmp_path):
    versions = count()

    def publish(keys, dialect):
        (folder := tmp_path / f"..{next(versions)}").mkdir()
        (folder / "dialects").mkdir()
        (folder / "keys").write_text(keys)
        (folder / "dialects" / "own.yaml").write_text("detect: {all: [<muse>]}\n" + dialect)
        (tmp_path / "..new").symlink_to(folder.name)
        (tmp_path / "..new").replace(tmp_path / "..data")

    def content(given):
        status, text = server.call(CHAT, request_for(llama.cues["muses"]), key(given))
        return json.loads(text)["choices"][0]["message"]["content"] if status == 200 else status

    publish("one", "calls: hermes")
    for name in ("keys", "dialects"):
        (tmp_path / name).symlink_to(f"..data/{name}")
    flags = ("--api-keys-file", tmp_path / "keys", "--dialect-dir", tmp_path / "dialects", "--dialect", "own")
    with gateway("--backend", llama.url, "--public-metrics", *flags) as server:
        assert content("one") == "<muse>Hm.</muse>So."
        reloaded(server, lambda: publish("two", "calls: hermes"))
        assert (content("one"), content("two")) == (401, "<muse>Hm.</muse>So.")
        assert server.log.count("raw path") == 1  # what was learned of the model is kept
        reloaded(server, lambda: publish("three", "calls: hermse"), "refused")
        assert (content("two"), content("three")) == ("<muse>Hm.</muse>So.", 401)
        reloaded(server, lambda: publish("three", "reasoning: {open: <muse>, close: </muse>}"))
        assert content("three") == "So."
        assert (reloads(server, "applied"), reloads(server, "refused")) == (2, 1)


def test_a_bad_file_changes_nothing_and_what_needs_a_restart_is_named(llama, tmp_path):
    usual = f"backend: {llama.url}\napi_keys: [old]\n"
    (file := tmp_path / "c.yaml").write_text(usual)
    faults = {
        usual.replace("keys", "kyes"): "Did you mean api_keys?",
        f"backend: {llama.url}": "api_keys is gone",
        "api_keys: [new]": "starting an engine needs a restart",
        usual.replace("old", "new") + f"record_dir: {file}/below": "record_dir: ",
        usual.replace("old", "new") + f"chat_template: {tmp_path}/late.jinja": "late.jinja: No such file",
    }
    with gateway("-c", file, "--public-metrics") as server:
        for text, words in faults.items():
            reloaded(server, lambda text=text: file.write_text(text), "refused")
            assert words in server.log
            assert [server.call("/v1/models", None, key(each))[0] for each in ("old", "new")] == [200, 401]
        assert server.metric("truestream_settings_refused") == 1
        reloaded(server, lambda: (tmp_path / "late.jinja").write_text("{{ messages }}"))

        changed = (
            f"backend: {llama.url}\napi_keys: []\nstore: off\nslots: 3\nmax_body_bytes: 2000\nrecord_dir: {tmp_path}/r"
        )
        reloaded(server, lambda: file.write_text(changed))
        assert "keep their values until a restart: store, slots" in server.log
        assert server.json("/truestream/status")["settings"] == {
            "refused": False,
            "reason": "",
            "need_restart": ["store", "slots"],
        }
        assert server.call(CHAT, request_for("x" * 3000))[0] == 413
        assert server.call(CHAT, {"messages": []})[0] == 400
        wait_until(lambda: list((tmp_path / "r").glob("*.json")))


def test_the_docs_name_each_setting_that_needs_a_restart():
    told = (tools.ROOT / "docs" / "running.md").read_text().partition("need a restart")[2].partition("\n\n")[0]
    assert {name for name in Settings.__struct_fields__ if f"`{name}`" in told} == set(NEED_RESTART)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("model: owner/absent\nrecord_dir: made", "The settings are valid."),
        ("prot: 1", "Did you mean port?"),
        ("dialect: hermse", "expected one of"),
        ("api_keys_file: absent", "No such file"),
        ("models: {a: {defaults: {temperature: hot}}}", "models.a"),
    ],
)
def test_check_tests_a_file_and_neither_serves_downloads_nor_writes(tmp_path, text, words):
    (tmp_path / "c.yaml").write_text(text)
    run = command("serve", "--check", "-c", "c.yaml", cwd=tmp_path, env={"PYTHONPATH": str(tools.ROOT)})
    assert (run.returncode, words in run.stdout + run.stderr) == ("valid" not in words, True), run
    assert [path.name for path in tmp_path.iterdir()] == ["c.yaml"]
