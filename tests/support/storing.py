"""A real Valkey on loopback, and the requests and replies that the tests of the store share."""

import subprocess
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import redis

from proxy.runtime.telemetry import metrics
from tests.support.canned import call, calling, whole
from tests.support.programs import program
from tests.support.servers import free_port, wait_until

PASSWORD = "sesame-7"
TOOLS = [{"type": "function", "name": "weather"}]
CALLING = whole("tool_calls", reasoning="Look it up.", **calling(call("weather", "{}")))


class Valkey:
    """It keeps its port and, as it is told to save, its data from one start to the next."""

    def __init__(self, folder):
        port = self.port = free_port()
        self.socket = folder / "socket"
        self.url = f"redis://:{PASSWORD}@127.0.0.1:{port}/0"
        self.client = redis.Redis.from_url(self.url)
        flags = {"bind": "127.0.0.1", "port": port, "requirepass": PASSWORD, "dir": folder, "save": "3600 1"}
        flags |= {"unixsocket": self.socket, "primaryauth": PASSWORD, "repl-diskless-sync-delay": 0}
        self._command = [program("valkey-server"), *(f"--{name} {value}" for name, value in flags.items())]

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        wait_until(self._answers)

    def stop(self):
        self.client.close()
        self.process.terminate()
        self.process.wait()

    def _answers(self):
        assert self.process.poll() is None
        with suppress(redis.ConnectionError):
            return self.client.ping()


@contextmanager
def running_valkey(folder):
    valkey = Valkey(folder)
    valkey.start()
    try:
        yield valkey
    finally:
        valkey.client.close()
        valkey.process.kill()
        valkey.process.wait()


def stopped_clock(monkeypatch):
    """The time as the store in memory and the ids know it. It moves only when `now` is changed."""
    clock = SimpleNamespace(now=2e9)
    for module in ("proxy.runtime.store.memory", "proxy.api.stored.ids"):
        monkeypatch.setattr(f"{module}.time", SimpleNamespace(time=lambda: clock.now, monotonic=lambda: clock.now))
    return clock


def bytes_stored():
    return metrics.store_bytes.collect()[0].samples[0].value


async def asked(client, route, body=None, status=200, headers=None):
    """The JSON that answers a route such as `GET /responses/1`."""
    method, _, path = route.partition(" ")
    response = await client.request(method, f"/v1{path}", json=body, headers=headers)
    assert response.status == status, await response.text()
    return await response.json()


async def respond(client, given, status=200, headers=None, **fields):
    return await asked(client, "POST /responses", {"input": given} | fields, status, headers)


def texts_sent(client):
    """The text of each message that the backend was last sent."""
    return [message["content"] for message in client.received[-1]["messages"]]


def without_reasoning(response):
    """A history in which the response's call has come back alone, with its result."""
    made = response["output"][-1]
    result = {"type": "function_call_output", "call_id": made["call_id"], "output": "Rain."}
    return [{"role": "user", "content": "Hi"}, made, result]
