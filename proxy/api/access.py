"""Who may ask, who is asking, and what of that a backend may learn."""

import re
from collections.abc import Set
from urllib.parse import unquote

from aiohttp import web
from aiohttp.typedefs import Handler

from proxy.api import pages
from proxy.api.status import PAGE_FILES
from proxy.api.traffic import PROBES, context_of
from proxy.core.errors import UnauthorizedError
from proxy.pipeline.context import RequestContext
from proxy.runtime.settings.keys import digest_of
from proxy.transport.headers import CREDENTIALS

_KEY_HEADERS = ("Authorization", "X-Api-Key")
_PUBLIC = {*PROBES, *PAGE_FILES, "/truestream"}
_NEVER_SECRET = ("content-length", "content-type", "model")  # a short key may be spelt like their values
_BETWEEN_VALUES = re.compile(r"[\s,;]+")
_LABEL = re.compile(r"^([^=]*=|openai-insecure-api-key\.)")  # of a cookie or a WebSocket's protocol


@web.middleware
async def check_access(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Let a request in, or raise `UnauthorizedError` or `ForbiddenError`."""
    context = context_of(request)
    settings = context.settings
    preflight = pages.answer_to_preflight(request, settings)
    if preflight is not None:
        return preflight
    route = _route_of(request)
    if route in _PUBLIC or (route == "/metrics" and _may_scrape(context)):
        return await handler(request)
    if settings.api_keys:
        _identify(context)
    else:
        pages.refuse_foreign_page(request, settings)
        context.owner = _owner_by_credentials(context)
    if "Origin" in request.headers and (settings.api_keys or pages.is_welcome(request, settings)):
        for name in ("Origin", "Sec-Fetch-Site"):  # or Ollama and LocalAI would refuse the page after all
            context.headers.popall(name, None)
    if settings.own_keys:
        _withhold(settings.own_keys, context)
    return await handler(request)


def _route_of(request: web.Request) -> str:
    """Return the path of the route that will answer. The request's own path may only look like it once decoded."""
    resource = request.match_info.route.resource
    return resource.canonical if resource is not None else ""


def _may_scrape(context: RequestContext) -> bool:
    settings = context.settings
    is_ours = settings.metrics_key and digest_of(settings.metrics_key.encode()) in _digests(context)
    return settings.public_metrics or bool(is_ours)


def _identify(context: RequestContext) -> None:
    callers = context.settings.callers
    caller = next((callers[digest] for digest in _digests(context) if digest in callers), None)
    if not caller:
        message = "give a valid API key, as `Authorization: Bearer KEY` or `x-api-key: KEY`"
        raise UnauthorizedError(message, code="invalid_api_key")
    context.caller, context.owner = caller, caller.id


def _owner_by_credentials(context: RequestContext) -> bytes:
    """Return the owner where there are no keys. A cookie counts only alone, since a load balancer may add one."""
    headers = context.headers
    proofs = [name for name in CREDENTIALS if name in headers and name != "cookie"] or ["cookie"]
    credentials = sorted({_credential(headers.get(name, "")) for name in proofs})
    return digest_of(b"\n".join(credentials))


def _withhold(keys: Set[str], context: RequestContext) -> None:
    """Take each header and parameter that holds one of the gateway's keys out of what a backend will see."""
    headers = context.headers
    kept = [(name, value) for name, value in headers.items() if not _holds(keys, name, value)]
    headers.clear()
    headers.extend(kept)
    parameters = (each.partition("=") for each in context.query.split("&"))
    context.query = "&".join("".join(each) for each in parameters if not _holds(keys, each[0], unquote(each[2])))


def _holds(keys: Set[str], name: str, value: str) -> bool:
    if name.lower() in _NEVER_SECRET:
        return False
    parts = [value, *value.split(), *_BETWEEN_VALUES.split(value)]
    return any(part in keys or _LABEL.sub("", part) in keys for part in parts)


def _digests(context: RequestContext) -> list[bytes]:
    return [digest_of(_credential(context.headers.get(name, ""))) for name in _KEY_HEADERS]


def _credential(header: str) -> bytes:
    scheme, _, rest = header.partition(" ")
    return (rest.strip() if scheme.lower() == "bearer" else header).encode(errors="replace")
