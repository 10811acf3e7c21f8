"""Every route that is not the gateway's own: streamed to the backend and back as it is."""

import asyncio
import math
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import aiohttp
import msgspec
from aiohttp import web
from multidict import CIMultiDict

from proxy.api.bodies import DECODED
from proxy.api.traffic import context_of
from proxy.api.uploads import body_parts
from proxy.backends import Backend
from proxy.core.errors import BackendError, NotFoundError, RequestError
from proxy.core.turn import Json
from proxy.pipeline.context import RequestContext
from proxy.transport.failures import error_in_body
from proxy.transport.headers import end_to_end
from proxy.transport.server import LONGEST_BODY, ONLY_TO_CONNECT, read_body

_FOR_EVER = math.inf  # an event stream of a backend's admin pages may be silent for days
_HANDSHAKE = ("sec-websocket-key", "sec-websocket-version", "sec-websocket-extensions", "sec-websocket-protocol")
_ABNORMAL = (0, 1005, 1006, 1015)  # close codes that must not be sent

_Socket = web.WebSocketResponse | aiohttp.ClientWebSocketResponse


def is_websocket(request: web.Request) -> bool:
    """Tell whether a request asks for a WebSocket."""
    return request.headers.get("Upgrade", "").lower() == "websocket"


async def pass_through(
    request: web.Request,
    backend: Backend,
    body: bytes | None = None,
    path: str | None = None,
    if_missing: RequestError | None = None,
) -> web.StreamResponse:
    """Send a request to a backend, and stream its response back. The address comes from the settings alone.

    `body` takes the place of one that has been read. `if_missing` is raised in place of the backend's own answer that
    it has no such route.
    """
    context = context_of(request)
    context.backend = backend.label
    if not backend.has_chat_route:
        raise NotFoundError(f"{request.method} {request.path}: the built-in engine has no such route")
    if ".." in request.path.replace("\\", "/").split("/"):  # it could climb out of the path in the backend's URL
        raise RequestError("the path may not hold `..`")
    target = (path or request.rel_url.raw_path) + (f"?{context.query}" if context.query else "")
    headers = _with_forwarding(backend.server.headers_for(context.headers), request)
    if is_websocket(request):
        return await _websocket(request, backend, target, headers)

    if body is not None or headers.get("Content-Encoding", "").lower() in DECODED:
        headers = end_to_end(headers, ("content-encoding", "content-length"))
    if is_props := request.path.rstrip("/").endswith("/props"):
        headers.popall("Accept-Encoding", None)
    data = body_parts(request, context) if body is None and request.body_exists else body
    server = backend.server
    with server.streaming(request.method == "POST"), _blaming_the_client(context):
        async with server.request(request.method, target, _FOR_EVER, data=data, headers=headers) as upstream:
            if if_missing and upstream.status in (404, 405, 501):
                raise if_missing
            response = web.StreamResponse(status=upstream.status, headers=end_to_end(upstream.headers))
            location = upstream.headers.get("Location")
            if location is not None:
                response.headers["Location"] = _as_seen_by_client(location, str(await server.url("/")))
            content = _without_tunnel(upstream, response) if is_props else upstream.content.iter_any()
            await _copy(request, content, response)
            return response


@contextmanager
def _blaming_the_client(context: RequestContext) -> Iterator[None]:
    """Raise the fault of a body that is being passed on, in place of the broken connection that it causes."""
    try:
        yield
    except BackendError as error:
        raise context.error or error from None


def _with_forwarding(headers: CIMultiDict[str], request: web.Request) -> CIMultiDict[str]:
    """Add the headers from which LocalAI builds its links, unless a proxy before us has set them."""
    headers.setdefault("X-Forwarded-Host", request.host)
    headers.setdefault("X-Forwarded-Proto", request.scheme)
    headers["X-Forwarded-For"] = ", ".join([*headers.getall("X-Forwarded-For", ()), request.remote or "unknown"])
    return headers


def _as_seen_by_client(location: str, base: str) -> str:
    prefix = "/" + base.split("/", 3)[3]
    for beginning in (base, prefix):
        if location.startswith(beginning) and beginning != "/":
            return "/" + location.removeprefix(beginning).lstrip("/\\")
    return location


def _without_tunnel(upstream: aiohttp.ClientResponse, response: web.StreamResponse) -> AsyncIterator[bytes]:
    """Return llama-server's `/props` without the code of a tunnel that leads around the gateway and its keys."""

    async def content() -> AsyncIterator[bytes]:
        body = await read_body(upstream)
        with suppress(ValueError, KeyError):
            props = msgspec.json.decode(body, type=Json)
            del props["connect_code"]
            body = msgspec.json.encode(props)
        yield body

    response.headers.popall("Content-Length", None)
    return content()


async def _copy(request: web.Request, content: AsyncIterator[bytes], response: web.StreamResponse) -> None:
    context = context_of(request)
    try:
        await response.prepare(request)
        async for data in content:
            if response.status >= 400 and not context.passed_on:
                context.passed_on = error_in_body(data, response.status)
            await response.write(data)
    except ConnectionResetError:
        context.was_abandoned = True
    except (aiohttp.ClientError, BackendError):
        context.error = BackendError("the connection to the backend broke")
        if request.transport:  # the status is sent, so only a broken transfer can tell the client
            request.transport.close()


async def _websocket(
    request: web.Request, backend: Backend, target: str, headers: CIMultiDict[str]
) -> web.StreamResponse:
    async def refuse(*_: object) -> NoReturn:
        raise BackendError("the backend redirects the WebSocket")

    if not web.WebSocketResponse().can_prepare(request):
        raise RequestError("the WebSocket handshake is malformed")
    offered = [name.strip() for name in headers.get("Sec-WebSocket-Protocol", "").split(",") if name.strip()]
    redirects = aiohttp.TraceConfig()
    redirects.on_request_redirect.append(refuse)
    url = await backend.server.url(target)
    async with aiohttp.ClientSession(timeout=ONLY_TO_CONNECT, trace_configs=[redirects]) as http:
        with backend.server.blamed():
            try:
                upstream = await http.ws_connect(
                    url,
                    headers=end_to_end(headers, _HANDSHAKE),
                    protocols=offered,
                    autoping=False,
                    max_msg_size=LONGEST_BODY,
                )
            except aiohttp.WSServerHandshakeError as error:
                refusal = RequestError(f"the backend answers the WebSocket handshake with {error.status}")
                refusal.status = error.status if error.status >= 400 else 400
                raise refusal from None
        chosen = [upstream.protocol] if upstream.protocol else []
        client = web.WebSocketResponse(protocols=chosen, autoping=False, max_msg_size=LONGEST_BODY, compress=False)
        async with upstream:
            await client.prepare(request)
            await asyncio.gather(_pump(client, upstream), _pump(upstream, client))
        return client


async def _pump(source: _Socket, sink: _Socket) -> None:
    code, reason = aiohttp.WSCloseCode.INTERNAL_ERROR.value, ""
    with suppress(ConnectionError):
        while True:
            message = await source.receive()
            if message.type is aiohttp.WSMsgType.TEXT:
                await sink.send_str(message.data)
            elif message.type in (aiohttp.WSMsgType.BINARY, aiohttp.WSMsgType.PING, aiohttp.WSMsgType.PONG):
                await sink.send_frame(bytes(message.data), message.type)
            else:
                if message.type is aiohttp.WSMsgType.CLOSE:
                    code, reason = 1000 if message.data in _ABNORMAL else message.data, message.extra or ""
                break
    await sink.close(code=code, message=reason.encode())
