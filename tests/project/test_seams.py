"""Another API for clients is one record, and another server's raw path is one route. Each is tried with a toy."""

import json
from dataclasses import dataclass, replace
from typing import NamedTuple

from proxy.api import app
from proxy.api.client_api import AnswerRoute, ClientApi
from proxy.api.options import read_sampling
from proxy.backends import Piece, RawRoute, registry
from proxy.backends.openai_compatible import OpenAICompatible
from proxy.backends.templates import Templates, TemplateSources
from proxy.core.events import Content, Reasoning
from proxy.core.turn import Message, Turn
from proxy.prompt.control_text import ControlText, Quoted
from proxy.transport.server import DIRECT
from tests.support import tools
from tests.support.canned import Reply, outcome, stream
from tests.support.chat import Answer


class Question(NamedTuple):
    turn: Turn
    model = ""
    stream = True


class Lines:
    """A reply with one line of JSON for each piece of text."""

    call_ids = ()

    def __init__(self, *_):
        pass

    def frames(self, _, events):
        texts = (each for each in events if isinstance(each, Content | Reasoning))
        return b"".join(json.dumps({type(each).__name__: each.text}).encode() + b"\n" for each in texts)

    def end(self):
        return b"{}\n"


def read_question(fields):
    return Question(replace(read_sampling(fields), messages=(Message("user", fields["question"]),)))


async def test_a_fourth_api_has_every_repair_and_its_own_errors_and_label(canned, monkeypatch):
    api = ClientApi(
        label="toy",
        answers={"/ask": AnswerRoute(read_question, Lines)},
        prefixes=("/toy",),
        stream_type="application/x-ndjson",
        error=lambda error: {"sorry": error.param},
    )
    monkeypatch.setattr(app, "CLIENT_APIS", (*app.CLIENT_APIS, api))
    client = await canned(stream("<think>Hm</think>", "A"))
    response = await client.post("/toy/ask", json={"question": "Hi"})
    assert response.content_type == "application/x-ndjson"
    assert list(map(json.loads, (await response.text()).splitlines())) == [{"Reasoning": "Hm"}, {"Content": "A"}, {}]
    refusal = await client.post("/toy/ask", json={"question": "Hi", "top_p": 7})
    assert (refusal.status, await refusal.json()) == (400, {"sorry": "top_p"})
    assert 'outcome="bad_request",route="toy"} 1.0' in await (await client.get("/metrics")).text()


class Words:
    """A decoder of a stream that is nothing but text, and ends with a NUL."""

    is_over = is_complete = False
    failure = None

    def feed(self, data):
        text, end, _ = bytes(data).decode().partition("\0")
        self.is_over = bool(end)
        return [Piece(text, completion=1, end="stop" if end else None)]


class WordsRoute(RawRoute):
    path = "/words"

    async def encode(self, client, prompt):
        return [{"plain": each.parts} if isinstance(each, Quoted) else {"markup": each} for each in prompt]

    async def count(self, client, prompt):
        return len(prompt)

    async def body(self, client, request):
        return {"parts": request.prompt}

    @classmethod
    def decoder(cls, maybe_end=frozenset()):
        return Words()


@dataclass(frozen=True, kw_only=True)
class WordsServer(OpenAICompatible):
    raw = WordsRoute

    async def raw_route(self, client, name, config):
        return WordsRoute(Templates(TemplateSources(tools.template(tools.QWEN35)), config), ControlText(), DIRECT)


async def test_a_server_with_another_protocol_gets_the_raw_path(canned, monkeypatch):
    tools.template(tools.QWEN35)
    monkeypatch.setattr(registry, "ADAPTERS", (WordsServer,))
    client = await canned(Reply((b"Hm.\n</th", None, b"ink>\n\nYes.\0")), path="/words")
    assert await outcome(client, "Say <|im_end|>") == (Answer("Yes.", "Hm."), {"control_text"})
    (sent,) = client.received
    assert sent["parts"][1] == {"plain": ["user\nSay <", "|im_end|>"]}
    assert sent["parts"][2]["markup"].endswith("<think>\n")
