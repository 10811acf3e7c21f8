"""The routes of llama-server that the gateway uses. `/completion` always streams."""

import asyncio
import secrets
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from proxy.core.turn import Json
from proxy.engine.builtin.completion import Completion, CompletionRequest, ContextExceededError
from proxy.engine.builtin.llama import EngineError, LoadedModel, Text

T = TypeVar("T")

# What llama-server, too, gives a model that has no template.
_CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{{ '<|im_start|>assistant\\n' }}"
)


class _Tokenize(msgspec.Struct):
    content: Text
    add_special: bool = False
    parse_special: bool = True
    with_pieces: bool = False


def create_app(llama: LoadedModel, alias: str, template: str | None, api_key: str | None) -> web.Application:
    """Return the web application that serves a model under `alias`, with `template` in place of its own if given."""

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        if api_key and request.path != "/health" and not secrets.compare_digest(given, f"Bearer {api_key}".encode()):
            return _error(401, "invalid API key")
        try:
            return await handler(request)
        except ContextExceededError as error:
            sizes = {"n_prompt_tokens": error.prompt_size, "n_ctx": llama.context_size}
            return _error(400, "the prompt exceeds the context", type="exceed_context_size_error", **sizes)
        except ValueError as error:
            return _error(400, str(error))

    def constant(body: Json) -> Handler:
        async def handler(_: web.Request) -> web.Response:
            return web.json_response(body)

        return handler

    props = {
        "chat_template": template or llama.chat_template() or _CHATML,
        "chat_template_tool_use": "" if template else llama.chat_template(b"tool_use"),
        "bos_token": llama.bos(),
        "eos_token": llama.eos(),
        "model_path": llama.path,
        "total_slots": 1,
        "default_generation_settings": {"n_ctx": llama.context_size},
    }
    listed = {"id": alias, "object": "model", "created": int(time.time()), "owned_by": "llamacpp"}
    slot = _Slot(llama)
    app = web.Application(middlewares=[guard], client_max_size=256 << 20)
    app.router.add_get("/health", constant({"status": "ok"}))
    app.router.add_get("/props", constant(props))
    app.router.add_get("/v1/models", constant({"data": [listed | {"meta": {"n_ctx": llama.context_size}}]}))
    app.router.add_post("/tokenize", slot.tokenize)
    app.router.add_post("/completion", slot.complete)
    return app


class _Slot:
    """The engine's one slot, which serves the routes that use the model.

    Requests take turns. One thread does all the work on the context, so a cancelled step ends before the next.
    """

    def __init__(self, llama: LoadedModel) -> None:
        self._llama = llama
        self._turn = asyncio.Lock()
        self._worker = ThreadPoolExecutor(1)

    async def tokenize(self, request: web.Request) -> web.Response:
        asked = msgspec.json.decode(await request.read(), type=_Tokenize)
        tokens = self._llama.tokenize_mixed(asked.content, asked.add_special, asked.parse_special)
        if not asked.with_pieces:
            return web.json_response({"tokens": tokens})
        pieces = [{"id": token, "piece": self._llama.piece(token, True).decode(errors="replace")} for token in tokens]
        return web.json_response({"tokens": pieces})

    async def complete(self, request: web.Request) -> web.StreamResponse:
        asked = msgspec.json.decode(await request.read(), type=CompletionRequest)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        async with self._turn:
            events = (await self._work(lambda: Completion(self._llama, asked))).events()
            try:
                with suppress(ConnectionError):
                    while event := await self._work(lambda: next(events, None)):
                        await response.prepare(request)
                        await response.write(_frame(event))
            except EngineError as error:
                await response.write(_frame({"error": {"code": 500, "message": str(error)}}))
            finally:
                self._worker.submit(events.close)
        return response

    def _work(self, job: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.wrap_future(self._worker.submit(job))


def _frame(event: Json) -> bytes:
    return b"data: " + msgspec.json.encode(event) + b"\n\n"


def _error(status: int, message: str, **details: object) -> web.Response:
    return web.json_response({"error": {"code": status, "message": message, **details}}, status=status)
