"""The three APIs. Each reads its request into a Turn, and has its own reply made of the events."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from aiohttp import web

from proxy.api.bodies import decoded, read_request_body, read_with
from proxy.api.chat import request as chat_request
from proxy.api.chat.reply import ChatReply
from proxy.api.errors import json_response
from proxy.api.forwarding import Forwarding
from proxy.api.messages import request as messages_request
from proxy.api.messages.reply import MessagesReply
from proxy.api.replies import Reply, send
from proxy.api.responses import request as responses_request
from proxy.api.responses.reply import OUR_IDS, ResponsesReply
from proxy.api.traffic import CAPTURE, TRAFFIC, context_of
from proxy.core.errors import RequestError
from proxy.offload import pacing
from proxy.pipeline import Pipeline
from proxy.settings import Settings

_Asked = chat_request.ChatRequest | messages_request.MessagesRequest | responses_request.ResponsesRequest


class _NotStoredError(RequestError):
    def __init__(self, param: str | None, reason: str = "and neither does its backend") -> None:
        message = f"the gateway stores no responses, {reason}: send the whole conversation as input"
        super().__init__(f"{param}: {message}" if param else message, param=param, code="not_stored")


class Answers:
    """The handlers of the routes that make a model answer, or count its prompt."""

    def __init__(self, pipeline: Pipeline, forwarding: Forwarding, settings: Settings) -> None:
        self._pipeline = pipeline
        self._forwarding = forwarding
        self._settings = settings

    async def chat(self, request: web.Request) -> web.StreamResponse:
        """Answer a request of Chat Completions."""
        body = await _recorded_body(request)
        try:
            asked = await read_with(chat_request.read_request, body, request)
        except chat_request.SpeechRequestError:
            return await self._forwarding.with_body(request, body)
        del body  # a long stream need not keep it
        return await self._answer(request, asked, partial(ChatReply, asked, self._settings.reasoning_format))

    async def messages(self, request: web.Request) -> web.StreamResponse:
        """Answer a request of the Messages API."""
        asked = await read_with(messages_request.read_request, await _recorded_body(request), request)
        return await self._answer(request, asked, partial(MessagesReply, asked, self._settings.reasoning_format))

    async def responses(self, request: web.Request) -> web.StreamResponse:
        """Answer a request of the Responses API."""
        body = await _recorded_body(request)
        fields = await read_with(decoded, body, request)
        if param := responses_request.stored_state_in(fields):
            _refuse_our_own(str(fields.get(param)), param)
            return await self._forwarding.to_store(request, body, _NotStoredError(param))
        if fields.get("store") is True:  # the client means to refer to it later
            with suppress(_NotStoredError):
                return await self._forwarding.to_store(request, body, _NotStoredError("store"), only_if_known=True)
        asked = await pacing.in_thread_if_slow(partial(responses_request.read_request, fields))
        del body, fields
        return await self._answer(request, asked, partial(ResponsesReply, asked, self._settings.reasoning_format))

    async def stored(self, request: web.Request) -> web.StreamResponse:
        """Answer a request about a stored response."""
        _refuse_our_own(request.match_info["rest"], None)
        return await self._forwarding.to_store(request, None, _NotStoredError(None))

    async def count_for_messages(self, request: web.Request) -> web.Response:
        """Count the tokens of a Messages request."""
        asked = await read_with(messages_request.read_request, await read_request_body(request), request)
        return json_response({"input_tokens": await self._count(request, asked)})

    async def count_for_responses(self, request: web.Request) -> web.Response:
        """Count the tokens of a Responses request."""
        fields = await read_with(decoded, await read_request_body(request), request)
        if param := responses_request.stored_state_in(fields):
            raise _NotStoredError(param, "so it cannot count them")
        asked = await pacing.in_thread_if_slow(partial(responses_request.read_request, fields))
        return json_response({"object": "response.input_tokens", "input_tokens": await self._count(request, asked)})

    async def _count(self, request: web.Request, asked: _Asked) -> int:
        return await self._pipeline.count_tokens(asked.model, asked.turn, context_of(request))

    async def _answer(self, request: web.Request, asked: _Asked, reply: Callable[[str], Reply]) -> web.StreamResponse:
        context, model = context_of(request), asked.model or request.query.get("model", "")
        batches = self._pipeline.run(model, asked.turn, asked.stream, context)
        if capture := request.get(CAPTURE):
            batches = capture.watch(batches, asked.stream, context)
        return await send(
            request, batches, lambda: reply(model or context.served_name or "default"), asked.stream, self._settings
        )


async def _recorded_body(request: web.Request) -> bytes:
    body = await read_request_body(request)
    if recorder := request.app[TRAFFIC].recorder:
        request[CAPTURE] = recorder.begin(request.path, body)
    return body


def _refuse_our_own(response_id: str, param: str | None) -> None:
    if response_id.startswith(OUR_IDS):
        raise _NotStoredError(param, "and it made this one itself")
