"""Every failure in the envelope of the API that was asked."""

import logging

import msgspec
from aiohttp import web

from proxy.errors import GatewayError, RequestError
from proxy.turn import Json

log = logging.getLogger(__name__)


def json_response(body: Json, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")


def envelope(error: GatewayError) -> Json:
    return {"error": {"message": str(error), "type": error.kind, "param": error.param, "code": error.code}}


def error_response(error: GatewayError) -> web.Response:
    response = json_response(envelope(error), error.status)
    if error.retry_after:
        response.headers["Retry-After"] = error.retry_after
    if error.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def reportable(error: Exception, request: web.Request) -> GatewayError:
    """What the client is told."""
    if isinstance(error, GatewayError):
        return error
    if isinstance(error, web.HTTPError):
        refusal = RequestError(f"{request.method} {request.path}: {error.reason}")
        refusal.status = error.status
        return refusal
    log.error("a request failed inside the gateway", exc_info=error)
    return GatewayError("the gateway failed; its log has the details")
