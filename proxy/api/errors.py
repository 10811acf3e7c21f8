"""Failures as responses, and the shape that they have unless an API has its own."""

import logging
from collections.abc import Callable

import msgspec
from aiohttp import web

from proxy.core.errors import ContextOverflowError, GatewayError, RequestError
from proxy.core.turn import Json

log = logging.getLogger(__name__)

ErrorBody = Callable[[GatewayError], Json]
"""A function that puts an error into one API's shape."""


def json_response(body: Json, status: int = 200) -> web.Response:
    """Return an HTTP response with `body` encoded as JSON."""
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")


def envelope(error: GatewayError) -> Json:
    """Return an error as the body that OpenAI's APIs send."""
    fields: Json = {"message": str(error), "type": error.kind, "param": error.param, "code": error.code}
    if isinstance(error, ContextOverflowError) and error.sizes:
        fields["n_prompt_tokens"], fields["n_ctx"] = error.sizes  # as llama-server gives them
    return {"error": fields}


def error_response(error: GatewayError, body_for: ErrorBody) -> web.Response:
    """Return the HTTP response for an error."""
    response = json_response(body_for(error), error.status)
    if error.retry_after:
        response.headers["Retry-After"] = error.retry_after
    if error.status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def client_error(error: Exception, request: web.Request) -> GatewayError:
    """Return the error that the client is told of. An unexpected one is logged, and its details are withheld."""
    if isinstance(error, GatewayError):
        return error
    if isinstance(error, web.HTTPError):
        refusal = RequestError(f"{request.method} {request.path}: {error.reason}")
        refusal.status = error.status
        return refusal
    log.error("a request failed inside the gateway", exc_info=error)
    return GatewayError("the gateway failed; its log has the details")
