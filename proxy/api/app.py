"""The routes. A route's name, up to its first dot, is its label in the metrics."""

from functools import partial
from itertools import count

import prometheus_client
from aiohttp import web
from aiohttp.typedefs import Handler

from proxy.api.access import check_access
from proxy.api.answers import Answers
from proxy.api.errors import json_response
from proxy.api.forwarding import Forwarding
from proxy.api.models import describe_model, list_models
from proxy.api.pages import set_cors_headers
from proxy.api.passthrough import is_websocket
from proxy.api.status import PAGE_FILES, StatusRoutes, page_file, to_page
from proxy.api.stored.routes import ROUTES, StoredRoutes
from proxy.api.traffic import TRAFFIC, UNCOUNTED, Traffic, context_of
from proxy.core.errors import BackendUnavailableError, NoUpgradeError
from proxy.pipeline import Pipeline
from proxy.routing import Pool
from proxy.runtime.store import Entries, Store
from proxy.runtime.telemetry.activity import Activity


def create_app(pipeline: Pipeline, store: Store, traffic: Traffic, activity: Activity) -> web.Application:
    """Return the application, with its routes and middleware."""

    def entries_of(request: web.Request) -> Entries:
        context = context_of(request)
        return Entries(store, context.owner, context.settings)

    forwarding, status = Forwarding(pipeline.pool), StatusRoutes(pipeline.pool, activity)
    answers, stored = Answers(pipeline, forwarding, entries_of), StoredRoutes(entries_of, forwarding)
    app = web.Application(middlewares=[traffic.middleware, check_access])
    app[TRAFFIC] = traffic
    app.on_response_prepare.extend([traffic.on_prepare, set_cors_headers])
    numbers = count()

    def add(label: str, method: str, path: str, handler: Handler, others: Handler | None = None) -> None:
        """Add a route. `others` takes the other methods, which are otherwise refused."""

        async def refuse(request: web.Request) -> web.StreamResponse:
            raise web.HTTPMethodNotAllowed(request.method, [method])

        resource = app.router.add_resource(path, name=f"{label}.n{next(numbers)}")
        for allowed in (method, "HEAD") if method == "GET" else (method,):
            resource.add_route(allowed, handler)
        resource.add_route("*", others or refuse)

    add(UNCOUNTED, "GET", "/healthz", _alive)
    add(UNCOUNTED, "GET", "/readyz", partial(_ready, pipeline.pool))
    add(UNCOUNTED, "GET", "/health", partial(_ready, pipeline.pool))
    add(UNCOUNTED, "GET", "/metrics", _metrics)
    add(UNCOUNTED, "GET", "/truestream", to_page)
    for path in PAGE_FILES:
        add(UNCOUNTED, "GET", path, page_file)
    add(UNCOUNTED, "GET", "/truestream/status", status.status)
    add("other", "GET", "/truestream/recordings/{name}", status.recording)
    add("other", "GET", "/backend/metrics", forwarding.backend_metrics)
    for prefix in ("/v1", ""):
        for end in ("", "/"):  # LocalAI takes both
            add("chat", "POST", f"{prefix}/chat/completions{end}", answers.chat)
            add("messages", "POST", f"{prefix}/messages{end}", answers.messages)
            add("responses", "POST", f"{prefix}/responses{end}", answers.responses, partial(_no_socket, forwarding))
        add("messages", "POST", f"{prefix}/messages/count_tokens", answers.count_for_messages)
        add("responses", "POST", f"{prefix}/responses/input_tokens", answers.count_for_responses)
        add("responses", "POST", f"{prefix}/responses/compact", answers.compact)
        for path, operations in ROUTES.items():
            handler = partial(stored.handle, operations)
            add("responses", "POST", prefix + path, handler, handler)
        add("models", "GET", f"{prefix}/models", list_models, forwarding.other)
        add("models", "GET", prefix + "/models/{name:.+}", describe_model, forwarding.other)
    app.router.add_route("*", "/{path:.*}", forwarding.other)
    return app


async def _no_socket(forwarding: Forwarding, request: web.Request) -> web.StreamResponse:
    """Refuse a WebSocket for responses, which would go around every repair. On a 426, Codex turns to HTTP at once."""
    if is_websocket(request):
        raise NoUpgradeError("responses are not served over a WebSocket: send a POST", code="websocket_unsupported")
    return await forwarding.other(request)


async def _alive(_: web.Request) -> web.Response:
    return json_response({"status": "ok"})


async def _ready(pool: Pool, request: web.Request) -> web.Response:
    if request.app[TRAFFIC].is_draining:
        raise BackendUnavailableError("the gateway is shutting down")
    await pool.check_health()
    return json_response({"status": "ok"})


async def _metrics(_: web.Request) -> web.Response:
    headers = {"Content-Type": prometheus_client.CONTENT_TYPE_PLAIN_0_0_4}
    return web.Response(body=prometheus_client.generate_latest(), headers=headers)
