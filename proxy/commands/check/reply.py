"""One reply of the server, as a client has it, and what was wrong with its wire format."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import msgspec

from proxy.backends.chat.wire import Delta, Fragment, deltas_of
from proxy.core.errors import BackendError, GatewayError, ModelOutputError
from proxy.core.turn import Json
from proxy.transport.failures import error_in_body
from proxy.transport.server import BackendClient, read_body
from proxy.transport.sse import EventDecoder


class _Envelope(msgspec.Struct):
    id: Any = None
    object: Any = None
    usage: Any = None
    error: Any = None


@dataclass
class ServerReply:
    """One request to the server under check, with the deltas or the failure that came back."""

    request: Json
    deltas: list[Delta] = field(default_factory=list)
    failure: GatewayError | None = None
    slips: list[str] = field(default_factory=list)
    """Departures from the wire format."""

    def __post_init__(self) -> None:
        whole = Delta.joined(self.deltas)
        self.reasoning, self.content, self.finish = whole.reasoning, whole.content, whole.finish
        self.tokens = whole.usage.completion if whole.usage else 0
        self.prompt_tokens = whole.usage.prompt if whole.usage else 0
        by_index: dict[int | None, list[Fragment]] = {}
        for fragment in whole.calls:
            by_index.setdefault(fragment.index, []).append(fragment)
        self.fragments = list(by_index.values())
        """The fragments of each call."""

    @property
    def manner(self) -> str:
        """The word for how the reply was asked for: "streamed" or "whole"."""
        return "streamed" if self.request["stream"] else "whole"

    @property
    def calls(self) -> list[tuple[str, str]]:
        """The name and the arguments of each call."""
        return [(parts[0].name, "".join(part.arguments for part in parts)) for parts in self.fragments]

    @property
    def is_cut(self) -> bool:
        """Whether the token limit ended the reply.

        A count above the limit says nothing: it may be that of several attempts.
        """
        return self.finish == "length" or self.tokens == self.request["max_tokens"]

    @property
    def is_complete(self) -> bool:
        return not (self.failure or self.is_cut)


async def ask(client: BackendClient, request: Json) -> ServerReply:
    """Send a Chat Completions request, and return the reply. A failure is recorded in it, and not raised."""
    try:
        async with client.open("/v1/chat/completions", request, client.server.silence) as response:
            body = await read_body(response)
    except GatewayError as error:
        return ServerReply(request, failure=error)
    if response.status != 200:
        return ServerReply(request, failure=error_in_body(body, response.status))

    deltas, failure = deltas_of(body)
    reply, decoder = ServerReply(request, deltas, failure), EventDecoder()
    events = [data for data, _ in decoder.feed(body) + decoder.finish()] if request["stream"] else [body]
    envelopes = list(_envelopes(events))
    if isinstance(failure, BackendError) and any(map(_blames_the_model, envelopes)):
        reply.failure = ModelOutputError(str(failure).partition(": ")[2])
    if not failure:
        reply.slips += _in_calls(reply)
        reply.slips += _in_finish(reply)
        reply.slips += _in_stream(reply, envelopes, events, response.content_type) if request["stream"] else ()
    return reply


def _envelopes(events: list[bytes]) -> Iterator[_Envelope]:
    for event in events:
        with suppress(ValueError, RecursionError):
            yield msgspec.json.decode(event, type=_Envelope)


def _blames_the_model(envelope: _Envelope) -> bool:
    """Return whether an error's type blames the model. Inside a stream, the gateway has no status to say so."""
    return isinstance(envelope.error, dict) and envelope.error.get("type") == ModelOutputError.kind


def _in_stream(reply: ServerReply, envelopes: list[_Envelope], events: list[bytes], content_type: str) -> Iterator[str]:
    if content_type != "text/event-stream":
        yield f"a stream has the content type {content_type}"
    if [event.strip() for event in events[-1:]] != [b"[DONE]"]:
        yield "a stream does not end with [DONE]"
    if len({str(envelope.id) for envelope in envelopes}) > 1 or not all(envelope.id for envelope in envelopes):
        yield "the chunks of a stream do not have one id"
    if any(envelope.object != "chat.completion.chunk" for envelope in envelopes):
        yield "a chunk's object is not chat.completion.chunk"
    if not any(envelope.usage for envelope in envelopes):
        yield "a stream has no usage, though it was asked for"
    roles = [delta.has_role for delta in reply.deltas if delta.has_role or delta.has_text or delta.calls]
    if roles and not roles[0]:
        yield "a stream does not begin with the role"
    if sum(roles) > 1:
        yield "a stream gives the role more than once"


def _in_calls(reply: ServerReply) -> Iterator[str]:
    ids = [parts[0].id for parts in reply.fragments]
    if [parts[0].index for parts in reply.fragments] != list(range(len(ids))):
        yield "the indices of calls do not count up from 0"
    if not all(ids) or len(set(ids)) < len(ids):
        yield "a call has no id of its own"
    if any(part.id or part.name for parts in reply.fragments for part in parts[1:]):
        yield "a call's id or name comes more than once"
    if any(part.was_object for parts in reply.fragments for part in parts):
        yield "a call's arguments are not a string"


def _in_finish(reply: ServerReply) -> Iterator[str]:
    times = sum(bool(delta.finish) for delta in reply.deltas)
    if times != 1:
        yield f"finish_reason comes {times} times"
    elif reply.is_cut:
        if reply.finish != "length":
            yield f"finish_reason is {reply.finish} at the token limit"
    elif (reply.finish == "tool_calls") != bool(reply.fragments):
        yield f"finish_reason is {reply.finish} {'after a' if reply.fragments else 'with no'} call"
