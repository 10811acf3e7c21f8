"""Who may ask: API keys, and the web origins that a browser lets in. And who is asking."""

import hashlib
import secrets

from aiohttp import web
from aiohttp.typedefs import Handler

from proxy.api.traffic import PROBES, context_of
from proxy.core.errors import UnauthorizedError
from proxy.settings import Settings
from proxy.transport.headers import CREDENTIALS

_KEY_HEADERS = ("Authorization", "X-Api-Key")


class Access:
    """The API-key check and the CORS policy, as aiohttp hooks."""

    def __init__(self, settings: Settings) -> None:
        self._keys = [key.encode() for key in settings.api_keys]
        self._public = (*PROBES, "/metrics") if settings.public_metrics else PROBES
        self._origins = settings.cors_origins

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Answer a CORS preflight, or check the request's API key and pass the request on.

        Raises `UnauthorizedError` if a key is needed and no valid one is given.
        """
        headers = request.headers
        if request.method == "OPTIONS" and "Access-Control-Request-Method" in headers and self._allows(request):
            allowed = {  # a browser sends no key with this question
                "Access-Control-Allow-Methods": "GET, HEAD, POST, PUT, PATCH, DELETE",
                "Access-Control-Allow-Headers": headers.get("Access-Control-Request-Headers", ""),
                "Access-Control-Max-Age": "600",
            }
            return web.Response(status=204, headers=allowed)
        # A cookie counts only by itself, since a load balancer may add one to any request.
        proofs = [name for name in CREDENTIALS if name in headers and name != "cookie"] or ["cookie"]
        if self._keys and request.path not in self._public:
            ours = [name for name in _KEY_HEADERS if self._is_key(headers.get(name, ""))]
            if not ours:
                message = "give a valid API key, as `Authorization: Bearer KEY` or `x-api-key: KEY`"
                raise UnauthorizedError(message, code="invalid_api_key")
            for name in ours:  # no backend needs to learn the gateway's keys
                del context_of(request).headers[name]
            proofs = ours[:1]
        credentials = sorted({_credential(headers.get(name, "")) for name in proofs})
        context_of(request).owner = hashlib.sha256(b"\n".join(credentials)).digest()
        return await handler(request)

    async def on_prepare(self, request: web.Request, response: web.StreamResponse) -> None:
        """Set a response's CORS headers from the settings alone, in place of the backend's.

        llama-server would let in every origin, and the gateway may hold its key.
        """
        for name in ("Access-Control-Allow-Origin", "Access-Control-Allow-Credentials"):
            response.headers.popall(name, None)
        if self._origins:
            response.headers.add("Vary", "Origin")
        if self._allows(request):
            response.headers["Access-Control-Allow-Origin"] = "*" if "*" in self._origins else request.headers["Origin"]
            response.headers["Access-Control-Expose-Headers"] = "X-Request-Id, Request-Id, Retry-After"

    def _allows(self, request: web.Request) -> bool:
        origin = request.headers.get("Origin")
        return origin is not None and ("*" in self._origins or origin in self._origins)

    def _is_key(self, value: str) -> bool:
        """Return whether a header holds one of the keys. All are compared, so the time does not tell which matched."""
        given = _credential(value)
        matches = [secrets.compare_digest(given, key) for key in self._keys]
        return any(matches)


def _credential(header: str) -> bytes:
    scheme, _, rest = header.partition(" ")
    return (rest.strip() if scheme.lower() == "bearer" else header).encode(errors="replace")
