"""What happens to every request: it gets an id, its failure an envelope, its end a log line and a count."""

import asyncio
import logging
import re
import uuid
from contextlib import suppress
from typing import NamedTuple

import msgspec
from aiohttp import HttpVersion11, web
from aiohttp.typedefs import Handler

from proxy.api.errors import ErrorBody, client_error, envelope, error_response
from proxy.api.recording import Capture, Recorder
from proxy.api.uploads import BodyBudget
from proxy.core.errors import BackendError
from proxy.pipeline.context import RequestContext
from proxy.routing import Pool
from proxy.runtime.settings import Settings
from proxy.runtime.telemetry import metrics
from proxy.runtime.telemetry.activity import Activity, Cause
from proxy.runtime.telemetry.summary import Summary
from proxy.runtime.telemetry.traces import Tracer

log = logging.getLogger(__name__)

PROBES = ("/healthz", "/readyz", "/health")
CAPTURE = web.RequestKey("capture", Capture)

_REQUEST_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_OUTCOMES = {401: "unauthorized", 403: "unauthorized", 429: "overloaded"}
_CONTEXT = web.RequestKey("context", RequestContext)
_POLL_INTERVAL = 0.05  # seconds


class RouteGroup(NamedTuple):
    """The routes that have one label in the metrics, and one shape for their errors."""

    label: str
    error_body: ErrorBody = envelope


OTHER = RouteGroup("other")
UNCOUNTED = RouteGroup("")
"""The routes that are asked all the time, and are neither logged, counted nor traced."""


def context_of(request: web.Request) -> RequestContext:
    """Return what is known of a request."""
    return request[_CONTEXT]


class Traffic:
    """The middleware that every request passes, and the count of those that are open."""

    def __init__(self, pool: Pool, activity: Activity, recorder: Recorder | None, tracer: Tracer) -> None:
        self.recorder = recorder
        self.bodies = BodyBudget()
        self.is_draining = False
        self.open = 0
        """The number of open requests, without probes, scrapes and those of the status page."""
        self._pool = pool
        self._activity = activity
        self._tracer = tracer
        self._unfinished = 0
        self._groups: dict[web.AbstractResource | None, RouteGroup] = {}

    def count_as(self, group: RouteGroup, resource: web.AbstractResource) -> None:
        """Put a path into a group, whose counters then exist before its first request."""
        self._groups[resource] = group
        if group is not UNCOUNTED:
            metrics.declare_route(group.label)

    def group_of(self, request: web.Request) -> RouteGroup:
        """Return the group of the route that a request has asked for."""
        return self._groups.get(request.match_info.route.resource, OTHER)

    @property
    def settings(self) -> Settings:
        """The newest, for the hooks that also see a request which aiohttp refuses before it has a context."""
        return self._pool.services.settings

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Give a request its context, answer its failure, and report its end."""
        given = request.headers.get("X-Request-Id", "")
        # The id goes on to the backend, and llama-cpp-python's server refuses one that is no UUID.
        request_id = given if _REQUEST_ID.fullmatch(given) else str(uuid.uuid4())
        headers, query = request.headers.copy(), request.rel_url.raw_query_string
        context = RequestContext(request_id, services=self._pool.services, headers=headers, query=query)
        request[_CONTEXT], context.headers["X-Request-Id"] = context, context.id
        group = self.group_of(request)
        counts = group is not UNCOUNTED
        if counts:
            context.trace = self._tracer.begin(context.headers)
        status = 0
        self._unfinished += 1
        self.open += counts
        try:
            try:
                response = await handler(request)
            except Exception as error:
                context.error = client_error(error, request)
                response = error_response(context.error, group.error_body)
                if isinstance(error, web.HTTPMethodNotAllowed):
                    response.headers["Allow"] = error.headers["Allow"]
            status = response.status
            with suppress(ConnectionError):  # here, so that a drain waits for it
                await response.prepare(request)
                await response.write_eof()
            return response
        except asyncio.CancelledError:
            context.was_abandoned = True
            raise
        finally:
            self._unfinished -= 1
            self.open -= counts
            self.bodies.charge(context, 0)
            if self.recorder and (capture := request.get(CAPTURE)):
                self.recorder.end(context, capture)
            if counts:
                self._report(_summary(request, context, status), context, group.label)

    def _report(self, summary: Summary, context: RequestContext, route: str) -> None:
        metrics.record(context, route, summary.outcome)
        self._activity.add(context.caller.id, summary, _cause(context, summary.status))
        context.trace.end(summary, route, context.provider)
        level = logging.WARNING if summary.outcome in ("backend_error", "internal_error") else logging.INFO
        if log.isEnabledFor(level):
            log.log(level, "request", extra={"fields": msgspec.to_builtins(summary)})

    async def on_prepare(self, request: web.Request, response: web.StreamResponse) -> None:
        """Add the request's id to a response, and close a connection that cannot be kept."""
        if context := request.get(_CONTEXT):
            response.headers["X-Request-Id"] = context.id
            response.headers.setdefault("Request-Id", context.id)  # where Anthropic's SDKs look
        is_ended_by_closing = request.version < HttpVersion11 and response.content_length is None
        if (self.is_draining or is_ended_by_closing) and response.status != 101:
            response.headers["Connection"] = "close"
            response.force_close()

    async def drain(self, runner: web.AppRunner, patience: float) -> None:
        """Wait until each open request has ended and its last bytes have left."""

        def is_sending() -> bool:
            transports = (each.transport for each in (runner.server.connections if runner.server else ()))
            return any(transport and transport.get_write_buffer_size() for transport in transports)

        self.is_draining = True
        await asyncio.sleep(_POLL_INTERVAL)  # for connections that were accepted a moment ago
        if self._unfinished:
            log.info("waiting up to %g s for %d open requests", patience, self._unfinished)
        try:
            async with asyncio.timeout(patience):
                while self._unfinished or is_sending():  # noqa: ASYNC110 (a transport has no event for it)
                    await asyncio.sleep(_POLL_INTERVAL)
        except TimeoutError:
            log.warning("%d requests are broken off", self._unfinished)


TRAFFIC = web.AppKey("traffic", Traffic)


def _summary(request: web.Request, context: RequestContext, status: int) -> Summary:
    usage, error = context.usage, context.error
    summary = Summary(
        id=context.id,
        key=context.caller.name,
        method=request.method[:20],
        path=request.path[:200],
        status=status,
        outcome=_outcome(context, status),
        seconds=round(context.age, 3),
        model=context.model,
        backend=context.backend,
        via=context.path,
        finish=context.finish,
        queued=context.queue_time and round(context.queue_time, 3),
        first_token=context.first_token and round(context.first_token, 3),
        repairs={kind.label: times for kind, times in context.repairs.items()},
        recording=context.recording,
        trace=context.trace.id,
    )
    if usage:
        summary.prompt_tokens, summary.cached_tokens = usage.prompt, usage.cached
        summary.completion_tokens = usage.completion
    if error:
        is_backends = isinstance(error, BackendError)
        summary.error = (str(error).partition(": ")[0] if is_backends else error.code or error.kind)[:200]
    return summary


def _cause(context: RequestContext, status: int) -> Cause | None:
    if error := context.error:
        return Cause.of(error, error.status, context.owner)  # a stream's own status is 200
    return Cause.of(context.passed_on, status, context.owner) if context.passed_on else None


def _outcome(context: RequestContext, status: int) -> str:
    if error := context.error:
        if error.kind == "model_output_error":
            return "invalid_output"
        if error.status == 500:
            return "internal_error"
        status = error.status
    elif context.was_abandoned:
        return "cancelled"
    if status < 400:
        return "ok"
    if status >= 500:
        return "backend_error"
    return _OUTCOMES.get(status, "bad_request")
