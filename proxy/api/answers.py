"""The way of a request for an answer, in any API: from its body to a Turn, and from the events to its reply."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import msgspec
from aiohttp import web

from proxy.api.agents import with_agent_named
from proxy.api.bodies import fields_in, read_request_body
from proxy.api.client_api import AnswerRoute, Asked, ClientApi, CountRoute, NotTextError
from proxy.api.errors import json_response
from proxy.api.forwarding import Forwarding
from proxy.api.models import check_name, note_model
from proxy.api.replies import Reply, send_stream, send_whole
from proxy.api.stored.reasoning import with_reasoning_restored
from proxy.api.stored.state import StoredState
from proxy.api.traffic import CAPTURE, TRAFFIC, context_of
from proxy.core.errors import RequestError
from proxy.core.sinks import ReplySink, tapped
from proxy.core.turn import Json, Turn
from proxy.pipeline.pipeline import Pipeline
from proxy.runtime.offload import pacing
from proxy.runtime.store import Entries


class _NoStoreError(RequestError):
    pass


class _Recalled(NamedTuple):
    """A request with all that it names in the store written out."""

    state: StoredState[Any]
    fields: Json
    body: bytes

    async def read(self, reader: Callable[[Json], Asked]) -> Asked:
        with self.state.in_clients_terms():
            return await pacing.paced(partial(reader, self.fields))


class Answers:
    """The handlers of the routes that make a model answer, or count its prompt."""

    def __init__(
        self, pipeline: Pipeline, forwarding: Forwarding, entries_of: Callable[[web.Request], Entries]
    ) -> None:
        self._pipeline = pipeline
        self._forwarding = forwarding
        self._entries_of = entries_of

    async def answer(self, api: ClientApi, route: AnswerRoute[Any], request: web.Request) -> web.StreamResponse:
        """Answer a request, or let the backend answer one that only it can."""
        recalled = await self._recalled(api, request, route.is_kept)
        state = recalled.state
        if state.refusal:
            return await self._forwarding.to_store(request, recalled.body, state.refusal)
        if state.needs_another_store:
            with suppress(_NoStoreError):
                return await self._forwarding.to_store(request, recalled.body, _NoStoreError(""), only_if_known=True)
        if route.bypass:
            response = await route.bypass(self._forwarding, request, recalled.fields)
            if response is not None:
                return response
        try:
            asked = await recalled.read(route.read)
        except NotTextError:
            return await self._forwarding.with_body(request, recalled.body)
        del recalled  # a long stream need not keep the body
        with state.in_clients_terms():
            return await self._reply(api, route, request, asked, state)

    async def count(self, api: ClientApi, route: CountRoute, request: web.Request) -> web.Response:
        """Count the tokens of a request's prompt."""
        recalled = await self._recalled(api, request, is_kept=False)
        if refusal := recalled.state.refusal:
            message = f"{refusal.param}: this route takes only what is sent to it, or stored by the gateway"
            raise RequestError(message, param=refusal.param, code="not_stored")
        model, turn = await _model_and_turn(api, request, await recalled.read(route.read), recalled.state)
        return json_response(route.reply(await self._pipeline.count_tokens(model, turn, context_of(request))))

    async def _recalled(self, api: ClientApi, request: web.Request, is_kept: bool) -> _Recalled:
        context, traffic = context_of(request), request.app[TRAFFIC]
        body = await read_request_body(request)
        if is_kept and traffic.recorder:
            request[CAPTURE] = traffic.recorder.begin(request.path, body)
        given = await fields_in(body, request)
        note_model(context, given.get("model", ""))
        state = api.recall(self._entries_of(request), is_wanted=is_kept and given.get("store") is not False)
        fields = await state.expand(given, context.settings.max_body_bytes)
        if fields is not given:
            body = await pacing.paced(partial(msgspec.json.encode, fields))
            traffic.bodies.charge(context, len(body))
        named = with_agent_named(fields, request.headers)
        if capture := request.get(CAPTURE):  # a replay has no store and no headers
            capture.body = body if named is fields else await pacing.paced(partial(msgspec.json.encode, named))
        return _Recalled(state, named, body)

    async def _reply(
        self, api: ClientApi, route: AnswerRoute[Any], request: web.Request, asked: Asked, state: StoredState[Any]
    ) -> web.StreamResponse:
        context = context_of(request)
        model, turn = await _model_and_turn(api, request, asked, state)

        async def answer(sink: ReplySink) -> None:
            if state.may_store and turn.tools:
                sink = tapped(sink, state.reasoning.note)
            if capture := request.get(CAPTURE):
                capture.watch(asked.turn, asked.stream, context)
                sink = tapped(sink, capture.note)
            await self._pipeline.run(model, turn, asked.stream, context, sink)

        def new_reply() -> Reply:
            name = model or context.served_name or "default"
            return route.reply(asked, context.settings.reasoning_format, name, state.own_fields)

        if asked.stream:
            return await send_stream(request, api.stream_type, answer, new_reply, state)
        return await send_whole(answer, new_reply, state)


async def _model_and_turn(
    api: ClientApi, request: web.Request, asked: Asked, state: StoredState[Any]
) -> tuple[str, Turn]:
    """Return the name that the client may use, and its turn with the stored reasoning put back."""
    context = context_of(request)
    model = await api.model_name(context, asked.model or request.query.get("model", ""))
    await check_name(context, model, context.services.other)
    return model, await with_reasoning_restored(asked.turn, state.entries, context)
