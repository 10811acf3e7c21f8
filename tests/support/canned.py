"""A backend that sends what it is told, for faults that no real server here can be made to have."""

import asyncio
import json
from collections import Counter
from dataclasses import dataclass

from aiohttp import web

from proxy.runtime.telemetry import metrics
from tests.support.chat import answer_in, answer_of, chunks_in, events_of, request_for

CHAT = "/v1/chat/completions"
PLAIN = {"/v1/models": {"data": [{"id": "any"}]}}
ROLE, EMPTY, DONE = {"role": "assistant", "content": None}, {"content": None}, b"data: [DONE]\n\n"


def localai_routes(version):
    return PLAIN | {"/.well-known/localai.json": {"version": version}}


@dataclass
class Reply:
    pieces: tuple
    """Bytes to send, an event to wait for, or None for a pause in which the gateway reads what has been sent."""
    status: int = 200
    headers: dict | None = None


class Canned:
    """Answers `path` with each of `replies` in turn, and with the last from then on."""

    def __init__(self, lookups, path, *replies):
        self.lookups, self.replies = dict(lookups), list(replies)
        self.received, self.headers = [], []
        self._path = path
        self.app = web.Application(client_max_size=1 << 30)
        self.app.router.add_route("*", "/{path:.*}", self._handle)

    async def _handle(self, request):
        if request.path != self._path:
            return web.json_response(
                self.lookups.get(request.path), status=200 if request.path in self.lookups else 404
            )
        self.received.append(await request.json())
        self.headers.append(request.headers)
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        response = web.StreamResponse(status=reply.status, headers=reply.headers)
        for piece in reply.pieces:
            if isinstance(piece, asyncio.Event):
                await piece.wait()
            elif piece is None:
                await asyncio.sleep(0.001)
            else:
                await response.prepare(request)
                await response.write(piece)
        return response


def chunk(delta=None, finish=None, **fields):
    """Text stands for a delta of content."""
    delta = {"content": delta} if isinstance(delta, str) else delta or {}
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]} | fields


def frame(data):
    return f"data: {json.dumps(data)}\n\n".encode()


def stream(*items, finish="stop"):
    """Each item is a chunk, a delta or text."""
    found = [item if isinstance(item, dict) and "choices" in item else chunk(item) for item in items]
    return Reply((*map(frame, [*found, chunk(EMPTY, finish)]), DONE))


def whole(finish="stop", usage=None, **message):
    choice = {"index": 0, "message": {"role": "assistant"} | message, "finish_reason": finish}
    return Reply((json.dumps({"choices": [choice], "usage": usage}).encode(),))


def thought(text):
    return {"content": None, "reasoning": text}


def call(name=None, arguments=None, index=0, id=None):
    function = {key: value for key, value in {"name": name, "arguments": arguments}.items() if value is not None}
    return {"index": index, "id": id, "type": "function", "function": function}


def calling(*parts, **delta):
    return {"tool_calls": list(parts)} | delta


def counts(prompt, completion):
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


def repairs_so_far():
    return Counter({kind.label: int(counter._value.get()) for kind, counter in metrics.repairs.items()})


async def outcome(client, messages="Hi", streamed=True, **fields):
    """The answer, and the names of the repairs that it took."""
    before = repairs_so_far()
    response = await client.post(CHAT, json=request_for(messages, stream=streamed, **fields))
    text = await response.text()
    assert response.status == 200, text
    answer = answer_in(chunks_in(text)) if streamed else answer_of(json.loads(text))
    return answer, set(repairs_so_far() - before)


def raw_routes(template, parameters=0):
    """What llama-server says of itself, so that the gateway takes the raw path."""
    listing = {"data": [{"id": "any", "meta": {"n_params": parameters}}]}
    return {"/props": {"chat_template": template, "bos_token": "<s>", "eos_token": "</s>"}, "/v1/models": listing}


def raw(*pieces, stop_type="eos"):
    """A stream of `/completion`. Each piece is text, or an event to wait for."""
    frames = [
        part for each in pieces for part in ((frame({"content": each}), None) if isinstance(each, str) else [each])
    ]
    return Reply((*frames, frame({"stop": True, "stop_type": stop_type, "tokens_predicted": len(pieces)})))


async def error_of(client, messages="Hi", streamed=True, **fields):
    """The error with which an answer ends, and the text that came before it."""
    response = await client.post(CHAT, json=request_for(messages, stream=streamed, **fields))
    if not response.ok:
        return (await response.json())["error"], ""
    assert streamed, await response.text()
    *chunks, last = events_of(await response.text())
    deltas = [choice["delta"] for each in chunks for choice in each["choices"]]
    arguments = (part["function"]["arguments"] for delta in deltas for part in delta.get("tool_calls", ()))
    return last["error"], "".join([*(delta.get("content", "") for delta in deltas), *arguments])
