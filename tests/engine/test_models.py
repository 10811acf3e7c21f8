"""What `--model` accepts. GGUF repositories are too large for a test, so the real client talks to a stand-in hub."""

import hashlib
import json
import os
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

from proxy.core.errors import SetupError
from proxy.engine.hub import choose_gguf, choose_projector
from proxy.engine.models import get_model
from tests.engine.test_supervisor import program
from tests.support import tools
from tests.support.chat import ask
from tests.support.servers import command, gateway, scripted

DRAFTS = ("mtp", "dflash", "eagle3", "dspark")
SHARDS = ["BF16/m-BF16-00001-of-00002.gguf", "BF16/m-BF16-00002-of-00002.gguf"]
FILES = ["README.md", "m-Q4_K_M.gguf", "m-IQ4_K_M.gguf", "m.q8_0.gguf", "mmproj-F16.gguf", "m-UD-Q2_K_XL.gguf", *SHARDS]


@pytest.mark.parametrize(
    ("files", "quant", "expected"),
    [
        (FILES, None, ["m-Q4_K_M.gguf"]),
        (FILES, "Q8_0", ["m.q8_0.gguf"]),
        (FILES, "ud-q2_k_xl", ["m-UD-Q2_K_XL.gguf"]),
        (FILES, "BF16", SHARDS),
        (["m-MXFP4.gguf", "mmproj-F16.gguf"], None, ["m-MXFP4.gguf"]),
        (["model.safetensors"], None, []),
        (["m-MXFP4.gguf", *(f"{draft}-m-Q8_0.gguf" for draft in DRAFTS)], None, ["m-MXFP4.gguf"]),
        (["m-big-Q4_K_M.gguf", "mtp-Q4_K_M.gguf", "m.imatrix.gguf"], "Q4_K_M", ["m-big-Q4_K_M.gguf"]),
        (["m-Q4_K_M-imat.gguf", "m-Q8_0-imat.gguf"], None, ["m-Q4_K_M-imat.gguf"]),
        (["m-Q4_K_M-imat.gguf", "m-Q4_K_M.gguf"], None, ["m-Q4_K_M.gguf"]),
        (["Q5_0-m.gguf", "m.Q6_K.v2.gguf"], "q6_k", ["m.Q6_K.v2.gguf"]),
        (["imatrix/m-IQ2_M.gguf"], "IQ2_M", ["imatrix/m-IQ2_M.gguf"]),
    ],
)
def test_the_quantization_is_chosen_by_name(files, quant, expected):
    assert choose_gguf(files, quant) == expected


@pytest.mark.parametrize(
    ("projectors", "model", "expected"),
    [
        (["mmproj-F32.gguf", "mmproj-F16.gguf", "mmproj-m-Q8_0.gguf"], "m-Q4_K_M.gguf", "mmproj-m-Q8_0.gguf"),
        (["mmproj-F32.gguf", "mmproj-F16.gguf", "mmproj-m-Q8_0.gguf"], SHARDS[0], "mmproj-F16.gguf"),
        (["mmproj-F16.gguf", "BF16/mmproj-F32.gguf"], SHARDS[0], "BF16/mmproj-F32.gguf"),
        (["other/mmproj-F16.gguf", "mmproj.md"], "m-Q8_0.gguf", None),
    ],
)
def test_the_nearest_projector_is_chosen(projectors, model, expected):
    assert choose_projector([model, *projectors], model) == expected


@pytest.mark.parametrize(("files", "quant"), [(FILES, "F16"), (FILES, "Q4_K"), (FILES[4:], None)])
def test_a_missing_quantization_lists_those_that_exist(files, quant):
    with pytest.raises(SetupError, match="m-UD-Q2_K_XL"):
        choose_gguf(files, quant)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("models/missing.gguf", "no such file"),
        ("nothing", "no such file"),
        ("README.md", "not a GGUF"),
        ("docs", "no safe"),
    ],
)
def test_a_name_that_is_no_model(name, reason, monkeypatch):
    monkeypatch.chdir(tools.ROOT)
    with pytest.raises(SetupError, match=reason):
        get_model(name, None)


def test_a_revision_is_only_for_a_repository():
    with pytest.raises(SetupError, match="revision: it is for a Hugging Face repository"):
        get_model(str(tools.ROOT), None, "v1")


def hub_with(revisions, downloads):
    """`revisions` has the files of each commit. The first is the main branch."""

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(urlsplit(self.path).path)
            commit = next((each for each in revisions if each in path), next(iter(revisions)))
            files = revisions[commit]
            if "/resolve/" in path:
                body = files[name := path.rpartition("/")[2]]
                downloads.extend([name] * (self.command == "GET"))
            elif "/tree/" in path:
                entries = [
                    {"type": "file", "path": name, "size": len(data), "oid": name} for name, data in files.items()
                ]
                body = json.dumps(entries).encode()
            else:
                body = json.dumps({"id": "o/m", "sha": commit, "siblings": [{"rfilename": n} for n in files]}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", hashlib.sha256(body).hexdigest())
            self.send_header("X-Repo-Commit", commit)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

    return ThreadingHTTPServer(("127.0.0.1", 0), Hub)


@contextmanager
def serving_hub(revisions, downloads, cache):
    """Yield the environment in which the hub's client asks this stand-in."""
    with hub_with(revisions, downloads) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(cache), "HF_TOKEN": ""}
        try:
            yield env | {"HF_HUB_CACHE": str(cache / "hub")}
        finally:
            hub.shutdown()


def test_a_gguf_repository_is_downloaded_once_and_then_works_offline(tmp_path):
    cue = scripted(tmp_path / "m.gguf", tools.template(tools.QWEN25), {"it": "From the hub."})["it"]
    files, downloads = {"m-Q4_K_M.gguf": b"unwanted", "m-Q8_0.gguf": (tmp_path / "m.gguf").read_bytes()}, []
    flags = ["--model", "o/m:Q8_0", *tools.engine_flags(tools.NEWEST)]
    with serving_hub({"a" * 40: files}, downloads, tmp_path) as env, gateway(*flags, env=env) as server:
        assert ask(server, cue).content == "From the hub."
        assert "100%" in server.log
    with gateway(*flags, env=env) as server:
        assert ask(server, cue).content == "From the hub."
    assert downloads == ["m-Q8_0.gguf"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], ["new-Q8_0.gguf", "mmproj-F16.gguf"]),
        (["--mmproj", "none"], ["new-Q8_0.gguf"]),
        (["--revision", "b" * 40], ["old-Q8_0.gguf"]),
    ],
)
def test_the_engine_gets_the_projector_and_the_pinned_revision(flags, expected, tmp_path):
    """The engine is a script that fails with its arguments."""
    new = {"new-Q8_0.gguf": b"GGUF1", "mmproj-F16.gguf": b"GGUF2", "eagle3-new-Q4_K_M.gguf": b"GGUF3"}
    engine, downloads = program(tmp_path, 'printf "%s\\n" "$@" | grep gguf; exit 1'), []
    with serving_hub({"a" * 40: new, "b" * 40: {"old-Q8_0.gguf": b"GGUF4"}}, downloads, tmp_path) as env:
        flags = ["--model", "o/m", "--llama-server", engine, "--device", "cpu", "--port", 0, *flags]
        said = command("serve", *flags, env=os.environ | env).stderr
    assert re.findall(r"/([\w-]+\.gguf)$", said, re.MULTILINE) == expected
    assert sorted(downloads) == sorted(expected)
