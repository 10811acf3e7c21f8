"""Ollama's two routes for embeddings, which any other backend answers on OpenAI's."""

import time
from collections.abc import Callable

import msgspec
from aiohttp import web

from proxy.api.bodies import convert, fields_in, invalid, read_request_body
from proxy.api.errors import json_response
from proxy.api.forwarding import Forwarding
from proxy.api.ollama.names import untagged
from proxy.api.traffic import context_of
from proxy.backends import Backend
from proxy.core.errors import BackendError
from proxy.core.turn import Json
from proxy.routing import Service
from proxy.transport.server import BackendClient, read_body


class _Body(msgspec.Struct):
    model: str = ""
    input: str | list[str] = []
    prompt: str = ""
    dimensions: int = 0


class _Vector(msgspec.Struct):
    embedding: msgspec.Raw
    index: int = 0


class _Usage(msgspec.Struct):
    prompt_tokens: int = 0


class _Answer(msgspec.Struct):
    data: list[_Vector]
    usage: _Usage | None = None

    @property
    def vectors(self) -> list[msgspec.Raw]:
        return [each.embedding for each in sorted(self.data, key=lambda each: each.index)]


async def embed(forwarding: Forwarding, request: web.Request) -> web.StreamResponse:
    """Answer `/api/embed`, whose `input` is one text or several."""
    began = time.monotonic_ns()

    def reply(body: _Body, answer: _Answer) -> Json:
        counts = {"prompt_eval_count": answer.usage.prompt_tokens if answer.usage else 0}
        durations = {"total_duration": time.monotonic_ns() - began, "load_duration": 0}
        return {"model": body.model, "embeddings": answer.vectors} | counts | durations

    return await _embedded(forwarding, request, reply)


async def embed_one(forwarding: Forwarding, request: web.Request) -> web.StreamResponse:
    """Answer the older `/api/embeddings`, which takes one `prompt`."""
    return await _embedded(forwarding, request, lambda _, answer: {"embedding": next(iter(answer.vectors), [])})


async def _embedded(
    forwarding: Forwarding, request: web.Request, reply: Callable[[_Body, _Answer], Json]
) -> web.StreamResponse:
    context, fields = context_of(request), await fields_in(await read_request_body(request), request)
    body = convert(fields, _Body)
    name = await untagged(context, body.model)

    async def translate(backend: Backend, service: Service) -> web.StreamResponse:
        asked: Json = {"model": service.backend_model or name, "input": body.input or body.prompt}
        if body.dimensions:
            asked["dimensions"] = body.dimensions
        answer = await _ask(backend.server.client(context.headers), asked) if asked["input"] else _Answer([])
        return json_response(reply(body, answer))

    return await forwarding.to_ollama(request, fields | {"model": name}, translate)


async def _ask(client: BackendClient, body: Json) -> _Answer:
    with client.server.streaming():
        async with client.open("/v1/embeddings", body, client.server.silence) as response:
            await client.check(response)
            try:
                answer = msgspec.json.decode(await read_body(response), type=_Answer)
            except ValueError as error:
                raise BackendError(f"the backend sent unreadable embeddings: {error}") from None
    if "dimensions" in body and any(len(msgspec.json.decode(each)) > body["dimensions"] for each in answer.vectors):
        raise invalid("dimensions", "This backend cannot shorten its embeddings")
    return answer
