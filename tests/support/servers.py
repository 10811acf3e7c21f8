"""Real servers on loopback, around a scripted model."""

import http.client
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress

import openai

from tests.support import tools
from tests.support.scripted_model import write_model
from tests.support.tools import free_port

# Marker-like strings become single tokens: control tokens, which a server hides unless asked, or added ones.
_CONTROL = re.compile(r"<\|[\w/:.-]+\|>")
_ADDED = re.compile(r"</?(?:think|tool_call|minimax:tool_call)>")
_END_OF_TURN = ("<|return|>", "[e~[", "<|end_of_text|>", "<|im_end|>")  # the first that the template has

TRUESTREAM = (sys.executable, "-m", "proxy")


def scripted(path, template, scripts, **options):
    """Write a model that says `scripts[name]` to a prompt holding `cues[name]`, and return the cues."""
    text = template + "".join(script for script in scripts.values() if isinstance(script, str))
    markers = dict.fromkeys(_CONTROL.findall(text), True)
    if "<response></response>" not in template:  # Granite 3.3 spells its think tags with ordinary tokens
        markers |= dict.fromkeys(_ADDED.findall(text), False)
    eos = next((marker for marker in _END_OF_TURN if marker in template), "</s>")
    return dict(zip(scripts, write_model(path, template, list(scripts.values()), markers, eos, **options), strict=True))


def wait_until(condition, patience=60):
    deadline = time.monotonic() + patience
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


class Server:
    def __init__(self, process, port, log):
        self.process, self.port, self._log = process, port, log
        self.url = f"http://127.0.0.1:{port}"
        self.client = openai.OpenAI(base_url=f"{self.url}/v1", api_key="unused", max_retries=0, timeout=120)

    @property
    def log(self):
        return os.pread(self._log.fileno(), 1 << 24, 0).decode(errors="replace")

    def send(self, path, body=None, headers=None):
        """GET, or POST `body`. Returns the connection, with the response unread."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        data = body if isinstance(body, bytes | None) else json.dumps(body)
        headers = {"Content-Type": "application/json"} | (headers or {})
        connection.request("GET" if body is None else "POST", path, data, headers)
        return connection

    def call(self, path, body=None, headers=None):
        """The status and the text. Status 0 means that the connection failed."""
        try:
            connection = self.send(path, body, headers)
            response = connection.getresponse()
            text = response.read().decode()
        except (OSError, http.client.HTTPException):
            return 0, ""
        connection.close()
        return response.status, text

    def json(self, path, body=None):
        status, text = self.call(path, body)
        assert status == 200, text
        return json.loads(text)

    def repairs(self):
        found = re.findall(r'^truestream_repairs_total{kind="(\w+)"} (\S+)$', self.call("/metrics")[1], re.MULTILINE)
        return Counter({kind: int(float(count)) for kind, count in found})

    def metric(self, series):
        return float(re.search(rf"^{re.escape(series)} (\S+)$", self.call("/metrics")[1], re.MULTILINE)[1])


class Gateway(Server):
    @property
    def log(self):
        """A request is logged just after its last byte has left, in the same step of the event loop.

        So once the gateway has answered a probe, the log holds every request whose answer has been read.
        """
        self.call("/healthz")
        return super().log


@contextmanager
def serving(program, port=None, ready="/health", patience=60, env=None, cwd=None, takes_port=True, kind=Server):
    port = port or free_port()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TRUESTREAM_")}
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [*map(str, program), *(["--port", str(port)] if takes_port else [])],
            stdout=log,
            stderr=log,
            env=environment | {"GGML_NO_BACKTRACE": "1"} | (env or {}),
            cwd=cwd,
            start_new_session=True,
        )
        server = kind(process, port, log)
        try:
            wait_until(lambda: process.poll() is not None or server.call(ready)[0] == 200, patience)
            assert process.poll() is None, server.log
            yield server
        finally:
            server.client.close()
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def backend(model, *flags, build=tools.NEWEST, **options):
    common = ["--jinja", "-fa", "off", "-t", "1", "-np", "1", "-c", "16384"]
    return serving([tools.llama_server(build), "-m", model, *common, *flags], **options)


def files_in(folder, count):
    """The recordings in a folder, once there are so many."""
    return wait_until(lambda: found if len(found := sorted(folder.glob("*.json"))) == count else None)


def command(*arguments, **options):
    """Runs `truestream` to its end."""
    return subprocess.run([*TRUESTREAM, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options)


def localai(behind, version="v4.1.3", *flags):
    return serving(
        [sys.executable, "-m", "tests.support.localai", behind.url, version, *flags], None, "/readyz", cwd=tools.ROOT
    )


def gateway(*flags, **options):
    return serving([*TRUESTREAM, "serve", *flags], kind=Gateway, **options)


@contextmanager
def gateway_for(model, engine, *flags):
    """In front of a running build of llama-server, or managing the built-in engine."""
    if engine == "built-in":
        with gateway("--model", model, *tools.engine_flags(engine), *flags) as server:
            yield server
    else:
        with backend(model, build=engine) as behind, gateway("--backend", behind.url, *flags) as server:
            server.backend = behind
            yield server
