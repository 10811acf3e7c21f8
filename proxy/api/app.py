"""The routes: the gateway's own, those of each API, and the one that passes all else to the backend."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import prometheus_client
from aiohttp import web
from aiohttp.typedefs import Handler

from proxy.api.access import check_access
from proxy.api.answers import Answers
from proxy.api.apis import CLIENT_APIS
from proxy.api.client_api import ClientApi
from proxy.api.errors import json_response
from proxy.api.forwarding import Forwarding
from proxy.api.models import describe_model, list_models
from proxy.api.pages import set_cors_headers
from proxy.api.passthrough import is_websocket
from proxy.api.status import PAGE_FILES, StatusRoutes, page_file, to_page
from proxy.api.stored.routes import StoredRoutes
from proxy.api.traffic import OTHER, TRAFFIC, UNCOUNTED, RouteGroup, Traffic, context_of
from proxy.core.errors import BackendUnavailableError, NoUpgradeError
from proxy.pipeline.pipeline import Pipeline
from proxy.routing import Pool
from proxy.runtime.store import Entries, Store
from proxy.runtime.telemetry.activity import Activity


class _Path(NamedTuple):
    """One path with its method. `others` takes the other methods, which are otherwise refused."""

    method: str
    path: str
    handler: Handler
    others: Handler | None = None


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

    _add(app, UNCOUNTED, _uncounted_paths(pipeline.pool, status))
    for api in CLIENT_APIS:
        paths = list(_paths_of(api, answers, stored, forwarding))
        _add(app, RouteGroup(api.label, api.error), paths, api.prefixes)
    models = [
        _Path("GET", "/models", list_models, forwarding.other),
        _Path("GET", "/models/{name:.+}", describe_model, forwarding.other),
    ]
    _add(app, RouteGroup("models"), models, ("/v1", ""))
    others = [
        _Path("HEAD", "/", _alive, forwarding.other),  # how Ollama's own client sees that a server is up
        _Path("GET", "/backend/metrics", forwarding.backend_metrics),
        _Path("POST", "/{path:.*}", forwarding.other, forwarding.other),
    ]
    _add(app, OTHER, others)
    return app


def _add(app: web.Application, group: RouteGroup, paths: Sequence[_Path], prefixes: Sequence[str] = ("",)) -> None:
    for prefix in prefixes:
        for method, path, handler, others in paths:
            resource = app.router.add_resource(prefix + path)
            for allowed in (method, "HEAD") if method == "GET" else (method,):
                resource.add_route(allowed, handler)
            resource.add_route("*", others or partial(_refuse, method))
            app[TRAFFIC].count_as(group, resource)


def _uncounted_paths(pool: Pool, status: StatusRoutes) -> list[_Path]:
    return [
        _Path("GET", "/healthz", _alive),
        _Path("GET", "/readyz", partial(_ready, pool)),
        _Path("GET", "/health", partial(_ready, pool)),
        _Path("GET", "/metrics", _metrics),
        _Path("GET", "/truestream", to_page),
        *(_Path("GET", path, page_file) for path in PAGE_FILES),
        _Path("GET", "/truestream/status", status.status),
        _Path("GET", "/truestream/recordings/{name}", status.recording),
    ]


def _paths_of(api: ClientApi, answers: Answers, stored: StoredRoutes, forwarding: Forwarding) -> Iterator[_Path]:
    others = partial(_unless_socket, forwarding.other) if api.passes_other_methods else None
    for path, route in api.answers.items():
        for end in ("", "/"):  # LocalAI takes both
            yield _Path("POST", path + end, partial(answers.answer, api, route), others)
    for path, count in api.counts.items():
        yield _Path("POST", path, partial(answers.count, api, count))
    for method, path, plain in api.plain:
        yield _Path(method, path, partial(plain, forwarding), forwarding.other)
    for path, operations in api.stored.items():
        handler = partial(stored.handle, operations)
        yield _Path("POST", path, handler, handler)


async def _refuse(allowed: str, request: web.Request) -> web.StreamResponse:
    raise web.HTTPMethodNotAllowed(request.method, [allowed])


async def _unless_socket(handler: Handler, request: web.Request) -> web.StreamResponse:
    """Refuse a WebSocket for answers, which would go around every repair. On a 426, Codex turns to HTTP at once."""
    if is_websocket(request):
        raise NoUpgradeError("answers are not served over a WebSocket: send a POST", code="websocket_unsupported")
    return await handler(request)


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
