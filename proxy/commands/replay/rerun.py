"""A recorded request, sent through today's gateway to a stand-in that says what the backend said. All on loopback."""

import asyncio
import json
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
from aiohttp import web
from multidict import CIMultiDict

from proxy.api.recording.capture import Capture
from proxy.api.recording.format import IMPLIED_SETTINGS, RecordedBackend, Recording, as_bytes
from proxy.api.recording.recorder import recording_of
from proxy.backends import Model
from proxy.commands.gateway import Gateway
from proxy.core.errors import GatewayError, SetupError
from proxy.core.turn import Json
from proxy.parse.dialects import Start
from proxy.pipeline.context import RequestContext
from proxy.runtime.settings.loading import load_settings

_ROOM = 1 << 40  # bytes
_NAME = "recorded"


def obstacle_to(recording: Recording) -> str | None:
    """Return the reason why a recording cannot be run again, if there is one."""
    if recording.is_partial:
        return "a part of the request or of the backend's reply was not kept"
    if recording.was_abandoned:
        return "the client left before the end"
    error = recording.got.error
    if error and (error.status > 502 or (error.status > 500 and not recording.backend)):
        return "the backend was down or silent"
    return None


async def run_again(recording: Recording, dialect_dir: Path | None = None) -> Recording:
    """Return the recording of a second run. Raises SetupError if today's gateway cannot be set up as that one was."""
    backend = recording.backend or RecordedBackend("other", _NAME)
    async with AsyncExitStack() as stack:
        url = await stack.enter_async_context(_serving(_StandIn(recording, backend).app))
        flags = IMPLIED_SETTINGS | recording.settings | {"probe": False, "max_body_bytes": _ROOM}
        flags["models"] = {_NAME: {"backends": [url], "defaults": recording.defaults}}
        flags |= {"dialect_dir": str(dialect_dir)} if dialect_dir else {}
        if backend.configured_template:
            file = Path(stack.enter_context(TemporaryDirectory()), "template.jinja")
            await asyncio.to_thread(file.write_bytes, as_bytes(backend.configured_template))
            flags["chat_template"] = str(file)
        settings = load_settings(None, {}, {name: value for name, value in flags.items() if value is not None})

        witness = _LastRecording()
        gateway = Gateway(settings, recorder=witness)
        gateway_url = await stack.enter_async_context(_serving(gateway.app))
        service = gateway.pool.services.named(_NAME)
        try:
            _teach((await service.replicas[0].route(_NAME, service.config, CIMultiDict())).model, backend)
        except GatewayError as error:
            raise SetupError(str(error)) from None

        request = recording.request
        body = as_bytes(request if isinstance(request, str) else json.dumps(request))
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()) as client,
            client.post(gateway_url + recording.path, data=aiohttp.BytesPayload(body)) as response,
        ):
            await response.read()
    if not witness.recording:
        raise SetupError(f"the request cannot be read, or {recording.path} is no route for answers")
    return witness.recording


class _LastRecording:
    """A recorder that keeps every request, in memory, until the next."""

    def __init__(self) -> None:
        self.recording: Recording | None = None

    def begin(self, path: str, body: bytes) -> Capture:
        return Capture(path, body, _ROOM)

    def end(self, context: RequestContext, capture: Capture) -> None:
        self.recording = recording_of(context, capture, datetime.now(UTC))

    def open(self, name: str) -> Recording | None:
        return self.recording

    def close(self) -> None:
        pass


class _StandIn:
    """A server that passes for the recorded backend, and gives its replies in their order, and then the last again."""

    def __init__(self, recording: Recording, backend: RecordedBackend) -> None:
        self._exchanges = list(recording.exchanges)
        self._control_tokens = backend.control_tokens
        own = {"prompt": backend.own_prompt}
        self._lookups = {"/apply-template": own, "/detokenize": own} | backend.all_lookups()
        self.app = web.Application(client_max_size=_ROOM)
        self.app.router.add_route("*", "/{path:.*}", self._handle)

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        if request.path in self._lookups:
            return web.json_response(self._lookups[request.path])
        if request.path == "/tokenize":
            tokens = self._tokens_of(await request.json())
            return web.json_response({"tokens": tokens, "count": len(tokens)})
        if request.method != "POST":
            raise web.HTTPNotFound
        await request.read()
        if not (self._exchanges and self._exchanges[0].path == request.path):
            return web.json_response({"error": f"the recording has no further answer of {request.path}"}, status=500)
        exchange = self._exchanges.pop(0) if self._exchanges[1:] else self._exchanges[0]
        response = web.StreamResponse(status=exchange.status)
        await response.prepare(request)
        await response.write(exchange.body)
        if exchange.is_broken and request.transport:
            request.transport.close()
        return response

    def _tokens_of(self, asked: Json) -> list[Json] | list[int]:
        """Return the recorded control tokens if pieces are asked for. Nobody reads the prompt, so any ids will do."""
        if "content" not in asked:
            parts = re.split(f"({'|'.join(map(re.escape, self._control_tokens))})", asked.get("prompt", ""))
            known = {token: [number] for number, token in enumerate(self._control_tokens, 1)}
            return [number for part in parts if part for number in known.get(part, [0, 0])]
        content = asked["content"]
        if isinstance(content, list):
            return [each if isinstance(each, int) else 0 for each in content]
        return [
            {"id": 1, "piece": each} for each in self._control_tokens if asked.get("with_pieces") and each in content
        ]


def _teach(model: Model, backend: RecordedBackend) -> None:
    memory = model.memory
    memory.parameters = backend.parameters
    memory.splits, memory.refuses_late_system = backend.splits_reasoning, backend.refuses_late_system
    for lesson in backend.lessons:
        findings = memory.findings(lesson.thinking, lesson.tools)
        findings.doubles, findings.has_slot = lesson.doubles, lesson.has_slot
        findings.leaks, findings.last_leaked, findings.mislabels = lesson.leaks, lesson.last_leaked, lesson.mislabels
        findings.guesses_calls = lesson.guesses_calls
        findings.start = Start[lesson.start.upper()] if lesson.start else None
        findings.dialect = model.config.catalog.get(lesson.dialect or "")


@asynccontextmanager
async def _serving(app: web.Application) -> AsyncIterator[str]:
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
