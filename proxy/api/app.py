"""The routes."""

from contextlib import aclosing, suppress

import prometheus_client
from aiohttp import web

from proxy.api.chat_reply import ChatStream, Reply, fold
from proxy.api.chat_request import read_request
from proxy.api.errors import envelope, json_response, report_errors, reportable
from proxy.config import Settings
from proxy.errors import BackendUnavailableError, GatewayError
from proxy.pipeline import Batches, Pipeline

_LARGEST_BODY = 64 << 20
_STREAM_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


def create_app(pipeline: Pipeline, settings: Settings) -> web.Application:
    routes = _Routes(pipeline, settings)
    app = web.Application(middlewares=[report_errors], client_max_size=_LARGEST_BODY)
    for prefix in ("/v1", ""):
        app.router.add_post(f"{prefix}/chat/completions", routes.chat)
        app.router.add_get(f"{prefix}/models", routes.models)
        app.router.add_get(prefix + "/models/{name:.+}", routes.model)
    app.router.add_get("/healthz", routes.alive)
    app.router.add_get("/readyz", routes.ready)
    app.router.add_get("/health", routes.ready)
    app.router.add_get("/metrics", routes.metrics)
    return app


class _Routes:
    def __init__(self, pipeline: Pipeline, settings: Settings) -> None:
        self._pipeline = pipeline
        self._backend = pipeline.backend
        self._settings = settings

    async def chat(self, request: web.Request) -> web.StreamResponse:
        chat = read_request(await request.read())
        model = await self._backend.model()
        reply = Reply(chat.model or model.name, chat.reasoning_format or self._settings.reasoning_format, chat.turn)
        async with aclosing(await self._pipeline.run(model, chat.turn, chat.stream)) as batches:
            if chat.stream:
                return await _stream(request, batches, ChatStream(reply, chat.include_usage))
            return json_response(await fold(reply, batches))

    async def models(self, _: web.Request) -> web.Response:
        return json_response({"object": "list", "data": await self._backend.list_models()})

    async def model(self, request: web.Request) -> web.Response:
        """Any name is served, so any name is found."""
        if not (listed := await self._backend.list_models()):
            raise web.HTTPNotFound
        return json_response(listed[0] | {"id": request.match_info["name"]})

    async def alive(self, _: web.Request) -> web.Response:
        return json_response({"status": "ok"})

    async def ready(self, _: web.Request) -> web.Response:
        try:
            await self._backend.check_health()
        except GatewayError as error:
            return json_response(envelope(BackendUnavailableError(str(error))), 503)
        return json_response({"status": "ok"})

    async def metrics(self, _: web.Request) -> web.Response:
        headers = {"Content-Type": prometheus_client.CONTENT_TYPE_LATEST}
        return web.Response(body=prometheus_client.generate_latest(), headers=headers)


async def _stream(request: web.Request, batches: Batches, stream: ChatStream) -> web.StreamResponse:
    first = await anext(batches)  # the headers wait for it, so that an early error keeps its status
    response = web.StreamResponse(headers=_STREAM_HEADERS)
    with suppress(ConnectionError):  # the client has left
        await response.prepare(request)
        try:
            await response.write(stream.chunks(*first))
            async for index, events in batches:
                if chunks := stream.chunks(index, events):
                    await response.write(chunks)
        except ConnectionError:
            raise
        except Exception as error:
            await response.write_eof(stream.failure(reportable(error)))
        else:
            await response.write_eof(stream.end())
    return response
