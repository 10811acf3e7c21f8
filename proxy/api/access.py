"""Who may ask: API keys, and the web origins that a browser lets in. And who is asking."""

from aiohttp import web
from aiohttp.typedefs import Handler

from proxy.api.status import PAGE_FILES
from proxy.api.traffic import PROBES, TRAFFIC, context_of
from proxy.core.errors import UnauthorizedError
from proxy.pipeline.context import RequestContext
from proxy.settings.keys import digest_of
from proxy.transport.headers import CREDENTIALS

_KEY_HEADERS = ("Authorization", "X-Api-Key")
_PUBLIC = {*PROBES, *PAGE_FILES, "/truestream"}


@web.middleware
async def check_access(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Answer a CORS preflight, or check the request's API key and pass the request on.

    Raises `UnauthorizedError` if a key is needed and no valid one is given.
    """
    context, headers = context_of(request), request.headers
    if request.method == "OPTIONS" and "Access-Control-Request-Method" in headers and _allows_origin(request):
        allowed = {  # a browser sends no key with this question
            "Access-Control-Allow-Methods": "GET, HEAD, POST, PUT, PATCH, DELETE",
            "Access-Control-Allow-Headers": headers.get("Access-Control-Request-Headers", ""),
            "Access-Control-Max-Age": "600",
        }
        return web.Response(status=204, headers=allowed)
    is_let_in = request.path in _PUBLIC or (request.path == "/metrics" and _may_scrape(context))
    if context.settings.api_keys and not is_let_in:
        _identify(context)
    else:
        # A cookie counts only by itself, since a load balancer may add one to any request.
        proofs = [name for name in CREDENTIALS if name in headers and name != "cookie"] or ["cookie"]
        credentials = sorted({_credential(headers.get(name, "")) for name in proofs})
        context.owner = digest_of(b"\n".join(credentials))
    return await handler(request)


async def set_cors_headers(request: web.Request, response: web.StreamResponse) -> None:
    """Set a response's CORS headers from the settings alone, in place of the backend's.

    llama-server would let in every origin, and the gateway may hold its key.
    """
    for name in ("Access-Control-Allow-Origin", "Access-Control-Allow-Credentials"):
        response.headers.popall(name, None)
    if origins := _origins(request):
        response.headers.add("Vary", "Origin")
    if _allows_origin(request):
        response.headers["Access-Control-Allow-Origin"] = "*" if "*" in origins else request.headers["Origin"]
        response.headers["Access-Control-Expose-Headers"] = "X-Request-Id, Request-Id, Retry-After"


def _may_scrape(context: RequestContext) -> bool:
    settings = context.settings
    is_ours = settings.metrics_key and digest_of(settings.metrics_key.encode()) in _digests(context).values()
    return settings.public_metrics or bool(is_ours)


def _digests(context: RequestContext) -> dict[str, bytes]:
    return {name: digest_of(_credential(context.headers.get(name, ""))) for name in _KEY_HEADERS}


def _identify(context: RequestContext) -> None:
    """Note whose key a request has, and take it out of the headers, since no backend needs to learn it."""
    callers = context.settings.callers
    ours = {name: callers[digest] for name, digest in _digests(context).items() if digest in callers}
    if not ours:
        message = "give a valid API key, as `Authorization: Bearer KEY` or `x-api-key: KEY`"
        raise UnauthorizedError(message, code="invalid_api_key")
    for name in ours:
        del context.headers[name]
    context.caller = next(iter(ours.values()))
    context.owner = context.caller.id


def _origins(request: web.Request) -> tuple[str, ...]:
    return request.app[TRAFFIC].settings.cors_origins


def _allows_origin(request: web.Request) -> bool:
    origin, origins = request.headers.get("Origin"), _origins(request)
    return origin is not None and ("*" in origins or origin in origins)


def _credential(header: str) -> bytes:
    scheme, _, rest = header.partition(" ")
    return (rest.strip() if scheme.lower() == "bearer" else header).encode(errors="replace")
