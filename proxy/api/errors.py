"""Every failure in the envelope of the API that was asked."""

import logging

import msgspec
from aiohttp import web

from proxy.core.errors import ContextOverflowError, GatewayError, RequestError
from proxy.core.turn import Json

log = logging.getLogger(__name__)

_ANTHROPIC_KINDS = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    405: "invalid_request_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}


def json_response(body: Json, status: int = 200) -> web.Response:
    """Return an HTTP response with `body` encoded as JSON."""
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")


def envelope(error: GatewayError) -> Json:
    """Return an error as the body that OpenAI's APIs send."""
    fields: Json = {"message": str(error), "type": error.kind, "param": error.param, "code": error.code}
    if isinstance(error, ContextOverflowError) and error.sizes:
        fields["n_prompt_tokens"], fields["n_ctx"] = error.sizes  # as llama-server gives them
    return {"error": fields}


def anthropic_envelope(error: GatewayError) -> Json:
    """Return an error as the body that Anthropic's API sends."""
    kind = _ANTHROPIC_KINDS.get(error.status, "api_error")
    message = str(error)
    if isinstance(error, ContextOverflowError):  # Claude Code reads from these words how much it must compact
        sizes = "{} tokens > {} maximum: ".format(*error.sizes) if error.sizes else ""
        message = f"prompt is too long: {sizes}{message}"
    return {"type": "error", "error": {"type": kind, "message": message}}


def error_response(error: GatewayError, route: str) -> web.Response:
    """Return the HTTP response for an error, in the envelope of the route's API."""
    body = anthropic_envelope(error) if route == "messages" else envelope(error)
    if route == "responses" and isinstance(error, ContextOverflowError):
        body["error"]["message"] = f"Your input exceeds the context window of this model: {error}"
    response = json_response(body, error.status)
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
