"""What happens to every request: it gets an id, its failure an envelope, its end a log line and a count."""

import asyncio
import logging
import re
import uuid
from contextlib import suppress

from aiohttp import HttpVersion11, web
from aiohttp.typedefs import Handler

from proxy.api.errors import client_error, error_response
from proxy.core.errors import BackendError
from proxy.core.turn import Json
from proxy.pipeline.context import RequestContext
from proxy.recording import Capture, Recorder
from proxy.telemetry import metrics

log = logging.getLogger(__name__)

PROBES = ("/healthz", "/readyz", "/health")
CAPTURE = web.RequestKey("capture", Capture)

_UNCOUNTED = (*PROBES, "/metrics")
_REQUEST_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)
_OUTCOMES = {401: "unauthorized", 403: "unauthorized", 429: "overloaded"}
_UNSAID: tuple[object, ...] = (None, "", {})
_CONTEXT = web.RequestKey("context", RequestContext)
_POLL_INTERVAL = 0.05  # seconds


def context_of(request: web.Request) -> RequestContext:
    """Return what is known of a request."""
    return request[_CONTEXT]


class Traffic:
    """The middleware that every request passes, and the count of those that are open."""

    def __init__(self, recorder: Recorder | None) -> None:
        self.recorder = recorder
        self.is_draining = False
        self._open = 0

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Give a request its context, answer its failure, and report its end."""
        given = request.headers.get("X-Request-Id", "")
        # The id goes on to the backend, and llama-cpp-python's server refuses one that is no UUID.
        request_id = given if _REQUEST_ID.fullmatch(given) else str(uuid.uuid4())
        context = RequestContext(request_id, headers=request.headers.copy())
        request[_CONTEXT], context.headers["X-Request-Id"] = context, context.id
        counts = request.path not in _UNCOUNTED
        status = 0
        self._open += 1
        metrics.open_requests.inc(counts)
        try:
            try:
                response = await handler(request)
            except Exception as error:
                context.error = client_error(error, request)
                response = error_response(context.error, _route_of(request))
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
            self._open -= 1
            metrics.open_requests.dec(counts)
            if self.recorder and (capture := request.get(CAPTURE)):
                self.recorder.end(context, capture)
            if counts:
                _report(request, context, status)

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
        if self._open:
            log.info("waiting up to %g s for %d open requests", patience, self._open)
        try:
            async with asyncio.timeout(patience):
                while self._open or is_sending():  # noqa: ASYNC110 (a transport has no event for it)
                    await asyncio.sleep(_POLL_INTERVAL)
        except TimeoutError:
            log.warning("%d requests are broken off", self._open)


TRAFFIC = web.AppKey("traffic", Traffic)


def _route_of(request: web.Request) -> str:
    return (request.match_info.route.name or "other").partition(".")[0]


def _report(request: web.Request, context: RequestContext, status: int) -> None:
    outcome = _outcome(context, status)
    metrics.record(context, _route_of(request), outcome)
    level = logging.WARNING if outcome in ("backend_error", "internal_error") else logging.INFO
    if log.isEnabledFor(level):
        # Neither the query, which may hold a key, nor an error's details, which may quote the prompt.
        fields: Json = {"id": context.id, "method": request.method, "path": request.path[:200]}
        fields |= {"status": status or None, "outcome": outcome, "seconds": round(context.age, 3)} | _details(context)
        log.log(level, "request", extra={"fields": {key: each for key, each in fields.items() if each not in _UNSAID}})


def _outcome(context: RequestContext, status: int) -> str:
    if error := context.error:
        if error.kind == "model_output_error":
            return "invalid_output"
        if error.status == 500:
            return "internal_error"
        status = error.status
    elif context.was_abandoned:
        return "cancelled"
    return "ok" if status < 400 else "backend_error" if status >= 500 else _OUTCOMES.get(status, "bad_request")


def _details(context: RequestContext) -> Json:
    fields: Json = {"model": context.model, "backend": context.backend, "via": context.path, "finish": context.finish}
    times = {"queued": context.queue_time, "first_token": context.first_token}
    fields |= {name: round(seconds, 3) for name, seconds in times.items() if seconds is not None}
    if usage := context.usage:
        fields |= {"prompt_tokens": usage.prompt, "cached_tokens": usage.cached, "completion_tokens": usage.completion}
    fields["repairs"] = {kind.value: times for kind, times in context.repairs.items()}
    fields["recording"] = context.recording
    if error := context.error:
        fields["error"] = str(error).partition(": ")[0] if isinstance(error, BackendError) else error.code or error.kind
    return fields
