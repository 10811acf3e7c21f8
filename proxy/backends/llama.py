"""The client for llama-server, and for the built-in engine that speaks its protocol."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import aiohttp
import msgspec

from proxy.backends.completion import FIXED_FIELDS, Piece, PieceDecoder, error_from, error_from_response
from proxy.backends.model import Model, Props
from proxy.errors import BackendError, BackendUnavailableError, GatewayError
from proxy.prompt.habits import QUESTION
from proxy.turn import Json

T = TypeVar("T")
Address = Callable[[float], Awaitable[str]]
"""Gives the server's URL. For a managed engine that is starting, it waits up to that many seconds."""

_PROPS_LIFETIME = 1.0  # seconds; a backend cannot restart with another model and load it in much less
_START_PATIENCE = 30.0
_LOOKUP = aiohttp.ClientTimeout(total=60)  # a busy server answers late, and a sleeping one loads its model first
_HEALTH = aiohttp.ClientTimeout(total=5)
_GENERATION = aiohttp.ClientTimeout(sock_connect=10)  # a request may wait for a slot for any length of time


def fixed_address(url: str) -> Address:
    async def address(_: float) -> str:
        return url

    return address


class _Listing(msgspec.Struct):
    data: list[Json]


class _Tokens(msgspec.Struct):
    tokens: list[Json]


class _Rendering(msgspec.Struct):
    prompt: str


class LlamaServer:
    def __init__(self, address: Address, api_key: str | None = None) -> None:
        self._address = address
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {api_key}"} if api_key else {})
        # Up to b9222 the server hangs up after a stream without saying so, and a pooled connection then fails.
        self._http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True, limit=0), headers=headers)
        self._model: Model | None = None
        self._checked = 0.0
        self._streams = 0
        self._discovering = asyncio.Lock()

    async def close(self) -> None:
        await self._http.close()

    async def check_health(self) -> None:
        async with self._request("/health", timeout=_HEALTH, patience=0):
            pass

    async def list_models(self) -> list[Json]:
        return (await self._look_up("/v1/models", _Listing)).data

    async def model(self) -> Model:
        await self._address(_START_PATIENCE)  # outside the lock, or the waits for a starting engine would add up
        async with self._discovering:
            # An open stream shows that the server has not restarted. It may also be too busy to answer /props.
            is_stale = not self._streams and time.monotonic() - self._checked > _PROPS_LIFETIME
            if not self._model or is_stale:
                props = await self._props()
                if not self._model or props != self._model.props:
                    self._model = await self._discover(props)
                self._checked = time.monotonic()
            return self._model

    async def complete(self, model: Model, fields: Json) -> AsyncGenerator[list[Piece]]:
        """The pieces of one completion as they arrive, up to the one with `stop`. Closing this cancels generation."""
        decoder = PieceDecoder(model.maybe_end)
        async with self._request("/completion", fields | FIXED_FIELDS, _GENERATION) as response, self._streaming():
            async for data in response.content.iter_any():
                pieces = decoder.feed(data)
                for index, piece in enumerate(pieces):
                    if piece.error is not None:
                        if index:
                            yield pieces[:index]
                        raise error_from(piece.error)
                    if piece.stop:
                        yield pieces[: index + 1]
                        return
                if pieces:
                    yield pieces
        raise BackendError("the backend's stream ended before the answer did")

    @asynccontextmanager
    async def _streaming(self) -> AsyncIterator[None]:
        self._streams += 1
        try:
            yield
        finally:
            self._streams -= 1

    async def _props(self) -> Props:
        props = await self._look_up("/props", Props)
        if not props.chat_template:
            raise BackendError("the backend's /props has no chat template: is it llama-server with one model?")
        return props

    async def _discover(self, props: Props) -> Model:
        listed = await self.list_models()
        empty = await self._look_up("/tokenize", _Tokens, {"content": "", "add_special": True, "with_pieces": True})
        adds_bos = any(token.get("piece") == props.bos_token for token in empty.tokens)
        servers_prompt = ""
        with suppress(GatewayError):  # old builds refuse some templates, and the built-in engine has no such route
            question = {"messages": [QUESTION], "tool_choice": "none"}
            servers_prompt = (await self._look_up("/apply-template", _Rendering, question)).prompt
        return Model(props, str(listed[0].get("id")) if listed else "default", adds_bos, servers_prompt)

    async def _look_up(self, path: str, shape: type[T], body: Json | None = None) -> T:
        async with self._request(path, body) as response:
            try:
                return msgspec.json.decode(await response.read(), type=shape)
            except ValueError as error:
                raise BackendError(f"the backend's {path} is not llama-server's: {error}") from None

    @asynccontextmanager
    async def _request(
        self, path: str, body: Any = None, timeout: aiohttp.ClientTimeout = _LOOKUP, patience: float = _START_PATIENCE
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        url = await self._address(patience) + path
        method, data = ("GET", None) if body is None else ("POST", msgspec.json.encode(body))
        try:
            async with self._http.request(method, url, data=data, timeout=timeout, allow_redirects=False) as response:
                if response.status == 404:
                    raise BackendError(f"the backend has no {path}: is it llama-server?")
                if response.status != 200:
                    raise error_from_response(response.status, await response.read())
                yield response
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            self._model = None  # it may come back with other defaults
            reason = error.strerror if isinstance(error, aiohttp.ClientConnectorError) else "timed out"
            raise BackendUnavailableError(f"the backend cannot be reached: {reason}") from None
        except TimeoutError:
            raise BackendUnavailableError(f"the backend's {path} does not answer") from None
        except aiohttp.ClientError as error:
            raise BackendError(f"the connection to the backend broke ({type(error).__name__})") from None
