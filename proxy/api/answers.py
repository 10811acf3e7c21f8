"""The three APIs. Each reads its request into a Turn, and has its own reply made of the events."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import msgspec
from aiohttp import web

from proxy.api.bodies import decoded, read_request_body, read_with
from proxy.api.chat import request as chat_request
from proxy.api.chat.reply import ChatReply
from proxy.api.errors import json_response
from proxy.api.forwarding import Forwarding
from proxy.api.messages import request as messages_request
from proxy.api.messages.reply import MessagesReply
from proxy.api.models import check_name
from proxy.api.replies import R, send
from proxy.api.responses import request as responses_request
from proxy.api.responses.compaction import CompactionReply, CompactionRequest, read_compaction
from proxy.api.responses.reply import ResponsesReply
from proxy.api.stored.reasoning import with_reasoning_restored
from proxy.api.stored.responses import ResponseState
from proxy.api.stored.state import StoredState
from proxy.api.stored.threads import LostThreadError, ThreadState
from proxy.api.traffic import CAPTURE, TRAFFIC, context_of
from proxy.core.errors import RequestError
from proxy.core.sinks import ReplySink, tapped
from proxy.core.turn import Json
from proxy.pipeline import Pipeline
from proxy.runtime.offload import pacing
from proxy.runtime.settings import Settings
from proxy.runtime.store import Entries

T = TypeVar("T")
_Asked = (
    chat_request.ChatRequest | messages_request.MessagesRequest | responses_request.ResponsesRequest | CompactionRequest
)


class _NoStoreError(RequestError):
    pass


class Answers:
    """The handlers of the routes that make a model answer, or count its prompt."""

    def __init__(
        self, pipeline: Pipeline, forwarding: Forwarding, entries_of: Callable[[web.Request], Entries]
    ) -> None:
        self._pipeline = pipeline
        self._forwarding = forwarding
        self._entries_of = entries_of

    async def chat(self, request: web.Request) -> web.StreamResponse:
        """Answer a request of Chat Completions."""
        body = await _recorded_body(request)
        try:
            asked = await read_with(chat_request.read_request, body, request)
        except chat_request.SpeechRequestError:
            return await self._forwarding.with_body(request, body)
        del body  # a long stream need not keep it
        state = StoredState[ChatReply](self._entries_of(request), asked.turn.chat_fields)
        return await self._answer(request, asked, state, partial(ChatReply, asked, _settings(request).reasoning_format))

    async def messages(self, request: web.Request) -> web.StreamResponse:
        """Answer a request of the Messages API."""
        try:
            asked, state = await self._read_messages(request, await _recorded_body(request))
        except LostThreadError as error:
            context_of(request).error = error
            return error.response()
        reply = partial(MessagesReply, asked, _settings(request).reasoning_format, own_fields=state.own_fields)
        return await self._answer(request, asked, state, reply)

    async def responses(self, request: web.Request) -> web.StreamResponse:
        """Answer a request of the Responses API."""
        body = await _recorded_body(request)
        given = await read_with(decoded, body, request)
        state = ResponseState(self._entries_of(request), given)
        fields, body = await _expanded(request, state, given, body)
        if state.refusal:
            return await self._forwarding.to_store(request, body, state.refusal)
        if fields.get("store") is True and not state.may_store:  # the client means to refer to it later
            with suppress(_NoStoreError):
                return await self._forwarding.to_store(request, body, _NoStoreError(""), only_if_known=True)
        with state.in_clients_terms():
            asked = await pacing.paced(partial(responses_request.read_request, fields))
        del body, given, fields
        reply = partial(ResponsesReply, asked, _settings(request).reasoning_format, own_fields=state.own_fields)
        return await self._answer(request, asked, state, reply)

    async def compact(self, request: web.Request) -> web.StreamResponse:
        """Answer a request to compact a conversation of the Responses API."""
        body = await read_request_body(request)
        state = ResponseState(self._entries_of(request), {"store": False})
        fields, body = await _expanded(request, state, await read_with(decoded, body, request), body)
        if state.refusal:
            return await self._forwarding.to_store(request, body, state.refusal)
        with state.in_clients_terms():
            asked = await pacing.paced(partial(read_compaction, fields))
        return await self._answer(request, asked, state, partial(CompactionReply, asked))

    async def count_for_messages(self, request: web.Request) -> web.Response:
        """Count the tokens of a Messages request."""
        asked, _ = await self._read_messages(request, await read_request_body(request))
        return json_response({"input_tokens": await self._count(request, asked)})

    async def count_for_responses(self, request: web.Request) -> web.Response:
        """Count the tokens of a Responses request."""
        asked = await self._read_responses(request, responses_request.read_request)
        return json_response({"object": "response.input_tokens", "input_tokens": await self._count(request, asked)})

    async def _read_responses(self, request: web.Request, reader: Callable[[Json], T]) -> T:
        """Read a body that may name what is stored, on a route that stores nothing and that no backend is given."""
        body = await read_request_body(request)
        state = ResponseState(self._entries_of(request), {"store": False})
        fields, body = await _expanded(request, state, await read_with(decoded, body, request), body)
        if state.refusal:
            message = f"{state.refusal.param}: this route takes only what is sent to it, or stored by the gateway"
            raise RequestError(message, param=state.refusal.param, code="not_stored")
        with state.in_clients_terms():
            return await pacing.paced(partial(reader, fields))

    async def _read_messages(
        self, request: web.Request, body: bytes
    ) -> tuple[messages_request.MessagesRequest, ThreadState]:
        fields = await read_with(_decoded_if_stateful, body, request)
        state = ThreadState(self._entries_of(request), fields)
        _, body = await _expanded(request, state, fields, body)
        with state.in_clients_terms():
            return await read_with(messages_request.read_request, body, request), state

    async def _count(self, request: web.Request, asked: _Asked) -> int:
        context = context_of(request)
        await check_name(context, asked.model, context.services.other)
        turn = await with_reasoning_restored(asked.turn, self._entries_of(request), context)
        return await self._pipeline.count_tokens(asked.model, turn, context)

    async def _answer(
        self, request: web.Request, asked: _Asked, state: StoredState[R], reply: Callable[[str], R]
    ) -> web.StreamResponse:
        context, model = context_of(request), asked.model or request.query.get("model", "")
        await check_name(context, model, context.services.other)
        turn = await with_reasoning_restored(asked.turn, state.entries, context)

        async def answer(sink: ReplySink) -> None:
            if state.may_store and turn.tools:
                sink = tapped(sink, state.reasoning.note)
            if capture := request.get(CAPTURE):
                capture.watch(asked.stream, context)
                sink = tapped(sink, capture.note)
            await self._pipeline.run(model, turn, asked.stream, context, sink)

        def new_reply() -> R:
            return reply(model or context.served_name or "default")

        with state.in_clients_terms():
            return await send(request, answer, new_reply, state, asked.stream)


def _settings(request: web.Request) -> Settings:
    return context_of(request).settings


async def _recorded_body(request: web.Request) -> bytes:
    body = await read_request_body(request)
    if recorder := request.app[TRAFFIC].recorder:
        request[CAPTURE] = recorder.begin(request.path, body)
    return body


async def _expanded(
    request: web.Request, state: ResponseState | ThreadState, given: Json, body: bytes
) -> tuple[Json, bytes]:
    """Return a request's fields and body with all that they name written out. That is what a replay needs, too."""
    fields = await state.expand(given, _settings(request).max_body_bytes)
    if fields is not given:
        body = await pacing.paced(partial(msgspec.json.encode, fields))
        request.app[TRAFFIC].bodies.charge(context_of(request), len(body))
        if capture := request.get(CAPTURE):
            capture.body = body
    return fields, body


def _decoded_if_stateful(body: bytes) -> Json:
    """Return a Messages body's fields, or none if it cannot concern the store, which saves decoding it twice."""
    return decoded(body) if b'"thread"' in body or b'"store"' in body else {}
