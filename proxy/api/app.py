"""The routes. A route's name, up to its first dot, is its label in the metrics."""

from collections.abc import Callable
from functools import partial

import prometheus_client
from aiohttp import web
from aiohttp.typedefs import Handler

from proxy.api.access import Access
from proxy.api.bodies import body_of
from proxy.api.chat_reply import ChatReply
from proxy.api.chat_request import SpeechRequestError, read_request
from proxy.api.errors import json_response
from proxy.api.forwarding import Forwarding
from proxy.api.replies import Reply, send
from proxy.api.traffic import PROBES, TRAFFIC, Traffic, account_of
from proxy.errors import BackendUnavailableError
from proxy.pipeline import Pipeline
from proxy.settings import Settings
from proxy.turn import Turn


def create_app(pipeline: Pipeline, settings: Settings) -> web.Application:
    traffic, access, forwarding = Traffic(), Access(settings), Forwarding(pipeline.pool.services)
    routes = _Routes(pipeline, forwarding, settings)
    app = web.Application(middlewares=[traffic.middleware, access.middleware], client_max_size=settings.max_body_bytes)
    app[TRAFFIC] = traffic
    app.on_response_prepare.extend([traffic.on_prepare, access.on_prepare])

    def own(method: str, path: str, handler: Handler, name: str) -> None:
        """No other method reaches a backend under this path."""

        async def refuse(request: web.Request) -> web.StreamResponse:
            raise web.HTTPMethodNotAllowed(request.method, [method])

        resource = app.router.add_resource(path, name=f"{name}.n{len(app.router.resources())}")
        for allowed in (method, "HEAD") if method == "GET" else (method,):
            resource.add_route(allowed, handler)
        resource.add_route("*", refuse)

    for path in PROBES:
        own("GET", path, routes.alive if path == "/healthz" else routes.ready, "other")
    own("GET", "/metrics", routes.metrics, "other")
    own("GET", "/backend/metrics", forwarding.backend_metrics, "other")
    for number, prefix in enumerate(("/v1", "")):
        for end in ("", "/"):  # LocalAI takes both
            own("POST", f"{prefix}/chat/completions{end}", routes.chat, "chat")
        app.router.add_get(f"{prefix}/models", forwarding.models, name=f"models.all{number}")
        app.router.add_get(prefix + "/models/{name:.+}", forwarding.model, name=f"models.one{number}")
    app.router.add_route("*", "/{path:.*}", forwarding.other)
    return app


class _Routes:
    def __init__(self, pipeline: Pipeline, forwarding: Forwarding, settings: Settings) -> None:
        self._pipeline = pipeline
        self._forwarding = forwarding
        self._settings = settings

    async def chat(self, request: web.Request) -> web.StreamResponse:
        body = await body_of(request)
        try:
            chat = read_request(body)
        except SpeechRequestError:
            return await self._forwarding.with_body(request, body)
        new_reply = partial(ChatReply, chat, self._settings.reasoning_format)
        return await self._answer(request, chat.model, chat.turn, chat.stream, new_reply)

    async def _answer(
        self, request: web.Request, model: str, turn: Turn, streamed: bool, new_reply: Callable[[str], Reply]
    ) -> web.StreamResponse:
        account, model = account_of(request), model or request.query.get("model", "")
        batches = self._pipeline.run(model, turn, streamed, account)
        return await send(
            request, batches, lambda: new_reply(model or account.served_name or "default"), streamed, self._settings
        )

    async def alive(self, _: web.Request) -> web.Response:
        return json_response({"status": "ok"})

    async def ready(self, request: web.Request) -> web.Response:
        if request.app[TRAFFIC].is_draining:
            raise BackendUnavailableError("the gateway is shutting down")
        await self._pipeline.pool.check_health()
        return json_response({"status": "ok"})

    async def metrics(self, _: web.Request) -> web.Response:
        headers = {"Content-Type": prometheus_client.CONTENT_TYPE_PLAIN_0_0_4}
        return web.Response(body=prometheus_client.generate_latest(), headers=headers)
