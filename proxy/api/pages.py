"""Which web pages may use the gateway.

A browser lets any page send a POST to loopback, and lets it read the answer if its own name has been pointed there
(DNS rebinding). Keys stop both. A gateway without keys goes by the `Origin` and the `Host` that the browser sends.
"""

import socket
from contextlib import suppress
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

from aiohttp import web

from proxy.api.backend_routes import is_open_path
from proxy.api.traffic import OTHER, TRAFFIC, UNCOUNTED
from proxy.core.errors import ForbiddenError
from proxy.runtime.settings import Settings

_APP_SCHEMES = ("app", "file", "tauri", "vscode-file", "vscode-webview")  # of programs that are installed here
_PRIVATE_DOMAINS = (".localhost", ".local", ".internal", ".svc")  # which nobody can register
_EVERY_ADDRESS = ("0.0.0.0", "::")


def refuse_foreign_page(request: web.Request, settings: Settings) -> None:
    """Raise `ForbiddenError` if a request may come from a page that the gateway's user has merely visited."""
    host = _name_in("//" + request.headers.get("Host", "localhost"))
    if not _is_allowed_host(host, settings) and _guards_its_names(request, settings):
        message = f"Host: a gateway without api_keys answers to {host[:100]!r} only if allowed_hosts lists that name"
        raise ForbiddenError(message, code="foreign_host")
    origin = request.headers.get("Origin")
    if origin is not None and not (is_welcome(request, settings) or _is_local(origin)):
        message = f"Origin: a gateway without api_keys serves {origin[:100]!r} only if cors_origins lists that origin"
        raise ForbiddenError(message, code="foreign_origin")


def is_welcome(request: web.Request, settings: Settings) -> bool:
    """Tell whether a request comes from a page that is listed, or that was loaded through the gateway itself."""
    headers = request.headers
    is_own = headers.get("Origin", "").partition("://")[2] == request.host
    is_own_behind_a_proxy = headers.get("Sec-Fetch-Site") == "same-origin"
    return is_own or is_own_behind_a_proxy or _is_listed(request, settings)


def answer_to_preflight(request: web.Request, settings: Settings) -> web.Response | None:
    """Return the answer to a CORS preflight, which comes without a key, or None to any other request.

    Raises `ForbiddenError` for a page that is not let in.
    """
    if request.method != "OPTIONS" or "Access-Control-Request-Method" not in request.headers:
        return None
    if not _may_read(request, settings):
        origin = request.headers.get("Origin", "")[:100]
        message = f"Origin: a page from {origin!r} may use this route only if cors_origins lists that origin"
        raise ForbiddenError(message, code="foreign_origin")
    allowed = {
        "Access-Control-Allow-Methods": "GET, HEAD, POST, PUT, PATCH, DELETE",
        "Access-Control-Allow-Headers": request.headers.get("Access-Control-Request-Headers", ""),
        "Access-Control-Max-Age": "600",
    }
    return web.Response(status=204, headers=allowed)


async def set_cors_headers(request: web.Request, response: web.StreamResponse) -> None:
    """Set a response's CORS headers from the settings alone, in place of the backend's.

    llama-server would let in every origin, and the gateway may hold its key.
    """
    settings = request.app[TRAFFIC].settings
    for name in ("Access-Control-Allow-Origin", "Access-Control-Allow-Credentials"):
        response.headers.popall(name, None)
    origins = settings.cors_origins
    if origins or "Origin" in request.headers:
        response.headers.add("Vary", "Origin")
    if _may_read(request, settings):
        response.headers["Access-Control-Allow-Origin"] = "*" if "*" in origins else request.headers["Origin"]
        response.headers["Access-Control-Expose-Headers"] = "X-Request-Id, Request-Id, Retry-After"


def _may_read(request: web.Request, settings: Settings) -> bool:
    """Tell whether a page may read the answer. Until origins are listed, one on localhost may use the models."""
    origin = request.headers.get("Origin")
    if origin is None or settings.cors_origins:
        return _is_listed(request, settings)
    is_of_an_api = request.app[TRAFFIC].group_of(request) not in (OTHER, UNCOUNTED)
    return _is_local(origin) and (is_of_an_api or is_open_path(request))


def _is_listed(request: web.Request, settings: Settings) -> bool:
    origin, origins = request.headers.get("Origin"), settings.cors_origins
    return origin is not None and ("*" in origins or origin in origins)


def _is_local(origin: str) -> bool:
    if origin.partition("://")[0] in _APP_SCHEMES:
        return True
    name = _name_in(origin)
    if address := _address(name):
        return address.is_loopback or address.is_unspecified
    return f".{name}".endswith(".localhost")


def _is_allowed_host(name: str, settings: Settings) -> bool:
    return _is_private(name) or name == settings.host or not {name, "*"}.isdisjoint(settings.allowed_hosts)


@lru_cache(64)
def _is_private(name: str) -> bool:
    """Tell whether no stranger can point this name here. One without a dot is a machine's or a container's."""
    is_public = "." in name and not name.endswith(_PRIVATE_DOMAINS)
    return not is_public or bool(_address(name)) or name == socket.gethostname().lower()


def _guards_its_names(request: web.Request, settings: Settings) -> bool:
    """Tell whether the gateway's names are known. On a network it has whichever its operator has given it."""
    if settings.allowed_hosts:
        return True
    own_address = request.get_extra_info("sockname", ("",))[0]
    return settings.host not in _EVERY_ADDRESS and is_loopback(own_address)


def is_loopback(host: str) -> bool:
    """Tell whether only this machine can reach a server that listens on `host`."""
    address = _address(host)
    return address.is_loopback if address else host == "localhost"


def _name_in(url: str) -> str:
    """Return a URL's host name, or the whole URL if it has none."""
    with suppress(ValueError):
        return (urlsplit(url).hostname or url).removesuffix(".")
    return url


def _address(name: str) -> IPv4Address | IPv6Address | None:
    with suppress(ValueError):
        return ip_address(name)
    return None
