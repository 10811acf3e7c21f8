"""What `--model` accepts. GGUF repositories are too large for a test, so the real client talks to a stand-in hub."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

from proxy.engine.hub import choose_gguf
from proxy.engine.models import get_model
from proxy.errors import SetupError
from tests.support import tools
from tests.support.chat import ask
from tests.support.servers import gateway, scripted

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
    ],
)
def test_the_quantization_is_chosen_by_name(files, quant, expected):
    assert choose_gguf(files, quant) == expected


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


def hub_with(files, downloads):
    commit = "a" * 40

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            path = unquote(urlsplit(self.path).path)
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


def test_a_gguf_repository_is_downloaded_once_and_then_works_offline(tmp_path):
    cue = scripted(tmp_path / "m.gguf", tools.template(tools.QWEN25), {"it": "From the hub."})["it"]
    files, downloads = {"m-Q4_K_M.gguf": b"unwanted", "m-Q8_0.gguf": (tmp_path / "m.gguf").read_bytes()}, []
    flags = ["--model", "o/m:Q8_0", *tools.engine_flags(tools.NEWEST)]
    with hub_with(files, downloads) as hub:
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path), "HF_TOKEN": ""}
        env["HF_HUB_CACHE"] = str(tmp_path / "hub")
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        try:
            with gateway(*flags, env=env) as server:
                assert ask(server, cue).content == "From the hub."
                assert "100%" in server.log
        finally:
            hub.shutdown()
    with gateway(*flags, env=env) as server:
        assert ask(server, cue).content == "From the hub."
    assert downloads == ["m-Q8_0.gguf"]
