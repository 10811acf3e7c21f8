"""A backend that says what it was told to, as fast or as slowly, in llama-server's words and on both its routes.

    python -m bench.speed.replayer TEMPLATE SLOTS --port PORT

`POST /script` gives it a `Script`, and is answered with the cue by which a prompt asks for that. `/forget` drops all.
"""

import asyncio
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import msgspec
import uvloop
from aiohttp import web

from tests.support import tools
from tests.support.servers import Server, serving

_CUE = re.compile(rb"<<script (\d+)>>")
_AT_ONCE = 4096  # tokens, where there is no pause
_TIMINGS = {"cache_n": 0, "prompt_n": 5, "prompt_ms": 1.0, "predicted_ms": 1.0}
_HEAD = {"created": 1, "id": "chatcmpl-" + "x" * 32, "model": "bench", "system_fingerprint": "b1-0000000"}


@dataclass
class Script:
    pieces: list[str] = field(default_factory=list)
    """For `/completion`."""
    deltas: list[dict] = field(default_factory=list)
    """For the chat route."""
    pause: float = 0
    head_start: int = 0
    """The tokens that come before the first pause."""


@contextmanager
def replayer(template: str | None = None, slots: int = 512) -> Iterator[Server]:
    """With Qwen3.5's template by default. With an empty one, it is a plain OpenAI-compatible server."""
    source = tools.template(tools.QWEN35) if template is None else template
    with serving([sys.executable, "-m", "bench.speed.replayer", source, slots], cwd=tools.ROOT) as server:
        server.learn = lambda script: server.json("/script", vars(script))
        yield server


def _raw_events(pieces: list[str]) -> Iterator[dict]:
    for number, piece in enumerate(pieces, 1):
        usual = {"index": 0, "content": piece, "tokens": [number], "stop": False, "id_slot": -1}
        yield usual | {"tokens_predicted": number, "tokens_evaluated": 5}
    yield {"stop": True, "stop_type": "eos", "tokens_predicted": len(pieces), "timings": _TIMINGS}


def _chat_events(deltas: list[dict]) -> Iterator[dict | msgspec.Raw]:
    reason = "tool_calls" if deltas and "tool_calls" in deltas[-1] else "stop"
    for delta, finish in [({"role": "assistant", "content": None}, None), *((d, None) for d in deltas), ({}, reason)]:
        choice = {"finish_reason": finish, "index": 0, "delta": delta}
        yield {"choices": [choice]} | _HEAD | {"object": "chat.completion.chunk"}
    yield msgspec.Raw(b"[DONE]")


def _chunks(events: Iterator[dict | msgspec.Raw]) -> list[bytes]:
    """Each event in an HTTP chunk of its own."""
    frames = (b"data: %b\n\n" % msgspec.json.encode(event) for event in events)
    return [b"%x\r\n%b\r\n" % (len(frame), frame) for frame in frames]


class _Replayer:
    def __init__(self, template: str, slots: int) -> None:
        self._slots = asyncio.Semaphore(slots)
        self._scripts: list[tuple[dict[str, list[bytes]], float, int]] = []
        props = {"chat_template": template, "total_slots": slots}
        self._lookups = {"/props": props, "/v1/models": {"data": [{"id": "bench"}]}, "/health": {}}

    async def handle(self, request: web.Request) -> web.StreamResponse:
        if request.path == "/script":
            script = Script(**await request.json())
            chunks = {"/completion": _raw_events(script.pieces), "/v1/chat/completions": _chat_events(script.deltas)}
            self._scripts.append(
                ({path: _chunks(each) for path, each in chunks.items()}, script.pause, script.head_start)
            )
            return web.json_response(f"<<script {len(self._scripts) - 1}>>")
        if request.path == "/forget":
            self._scripts.clear()
        if cue := _CUE.search(await request.read()):
            chunks, pause, head_start = self._scripts[int(cue[1])]
            async with self._slots:
                return await _say(request, chunks[request.path], pause, head_start)
        return web.json_response(self._lookups.get(request.path), status=200 if request.path in self._lookups else 404)


async def _say(request: web.Request, chunks: list[bytes], pause: float, head_start: int) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    writer, transport = await response.prepare(request), request.transport
    transport.write(b"".join(chunks[:head_start]))
    step = 1 if pause else _AT_ONCE
    for start in range(head_start, len(chunks), step):
        if transport.is_closing():
            break
        transport.write(b"".join(chunks[start : start + step]))
        await (asyncio.sleep(pause) if pause else writer.drain())
    return response


if __name__ == "__main__":
    app = web.Application(client_max_size=1 << 28)
    app.router.add_route("*", "/{path:.*}", _Replayer(sys.argv[1], int(sys.argv[2])).handle)
    options = {"access_log": None, "handler_cancellation": True, "backlog": 1024, "loop": uvloop.new_event_loop()}
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[4]), shutdown_timeout=0, **options)
