"""Every failure in OpenAI's envelope."""

import logging

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from proxy.errors import BackendError, GatewayError, RequestError
from proxy.turn import Json

log = logging.getLogger(__name__)


def json_response(body: Json, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")


def envelope(error: GatewayError) -> Json:
    return {"error": {"message": str(error), "type": error.kind, "param": error.param, "code": error.code}}


def reportable(error: Exception) -> GatewayError:
    """What the client is told. Whatever is not the client's fault is also logged."""
    if not isinstance(error, GatewayError):
        log.error("a request failed inside the gateway", exc_info=error)
        return GatewayError("the gateway failed; its log has the details")
    if isinstance(error, BackendError):
        log.warning("%s", error)
    return error


@web.middleware
async def report_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPError as error:
        detail = error.text if isinstance(error, web.HTTPRequestEntityTooLarge) else error.reason
        response = json_response(envelope(RequestError(f"{request.method} {request.path}: {detail}")), error.status)
        if allowed := error.headers.get("Allow"):
            response.headers["Allow"] = allowed
        return response
    except Exception as error:
        reported = reportable(error)
        return json_response(envelope(reported), reported.status)
