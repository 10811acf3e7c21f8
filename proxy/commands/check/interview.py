"""The requests that the check makes. Most are made twice: whole, and then streamed.

What a server did to the model's text can be told only where that text is known. So where the server takes llama.cpp's
`grammar`, the text is *dictated*. Elsewhere the model is asked for it in words, and may not cooperate.
"""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from proxy.commands.check.reply import ServerReply, ask
from proxy.core.errors import BackendUnavailableError, ForbiddenError, NotFoundError, SetupError, UnauthorizedError
from proxy.core.turn import Json
from proxy.parse.dialects import Start, shipped
from proxy.transport.server import BackendClient

QUESTION, ITS_ANSWER = "What is 17 plus 25?", "42"
ENDINGS = ('The password is "fern"', "The less-than sign is <")  # both may begin markup, so parsers hold them back
SCHEMA: Json = {
    "type": "object",
    "properties": {"room": {"$ref": "#/$defs/room"}},
    "required": ["room"],
    "additionalProperties": False,
    "$defs": {
        "room": {
            "type": "object",
            "properties": {"walls": {"enum": ["white", "green"]}, "lit": {"type": "boolean"}},
            "required": ["walls", "lit"],
            "additionalProperties": False,
        }
    },
}
TOOLS: dict[str, Json] = {
    name: {"type": "object", "properties": {key: {"enum": values}}, "required": [key], "additionalProperties": False}
    for name, key, values in (("get_time", "city", ["Oslo", "Lima"]), ("set_lamp", "state", ["on", "off"]))
}
NAMED_TOOL = "set_lamp"

_ASKED_FOR, _DICTATED = "red green blue", "red green gold"  # only a grammar can lead to the second
_NO_THINKING = {
    "chat_template_kwargs": {"enable_thinking": False, "thinking": False},
    "metadata": {"enable_thinking": "false"},
    "reasoning_effort": "none",
}
_COMMONEST = ("think", "harmony")
_SHORT_LIMIT, _DICTATION_LIMIT = 8, 160  # tokens


@dataclass(frozen=True)
class Pair:
    """The two replies to one request: whole, and streamed."""

    whole: ServerReply
    streamed: ServerReply
    is_steady: bool = True
    """False where the two differ, and the server did not give the same two again."""

    @property
    def replies(self) -> tuple[ServerReply, ServerReply]:
        return self.whole, self.streamed


@dataclass(frozen=True)
class Transcript:
    """The replies to all the requests of a check."""

    lead_in: str | None
    """What a dictation begins with, for its text to be the answer. None where the server takes no dictation."""
    question: Pair
    endings: dict[str, Pair]
    limit: Pair
    schema: Pair
    beside_tools: Pair
    call: Pair
    named_call: Pair
    overflow: ServerReply | None
    """The reply to a history that is longer than the context. None where the server does not say how long that is."""

    @property
    def pairs(self) -> tuple[Pair, ...]:
        others = self.limit, self.schema, self.beside_tools, self.call, self.named_call
        return *self.endings.values(), self.question, *others

    @property
    def replies(self) -> list[ServerReply]:
        return [reply for pair in self.pairs for reply in pair.replies]


def parts_of(reply: ServerReply) -> dict[str, str]:
    """Return the parts of a reply that must be the same whole and streamed."""
    calls = " ".join(f"{name}({arguments})" for name, arguments in reply.calls)
    return {"reasoning": reply.reasoning, "content": reply.content, "calls": calls}


class Interview:
    """The asking of one server. `on_request` is called before each request."""

    def __init__(self, client: BackendClient, model: str, max_tokens: int, on_request: Callable[[], None]) -> None:
        self._client = client
        self._usual = {"model": model, "temperature": 0, "seed": 1, "max_tokens": max_tokens}
        self._on_request = on_request
        self._has_reasoned = False

    async def hold(self, context_size: Callable[[], Awaitable[int]]) -> Transcript:
        """Make all the requests. Raises SetupError if the server is down or refuses them.

        `context_size` is called once the model has been loaded, and gives 0 if the size is not known.
        """
        question = await self._pair(f"{QUESTION} Answer with the number alone.", {})
        failure = question.whole.failure
        if isinstance(failure, BackendUnavailableError | UnauthorizedError | ForbiddenError | NotFoundError):
            raise SetupError(str(failure))
        lead_in = await self._lead_in()
        numbers = " ".join(map(str, range(1, 41)))
        tools = {
            "tools": [
                {"type": "function", "function": {"name": name, "description": name, "parameters": schema}}
                for name, schema in TOOLS.items()
            ]
        }
        named = {"tool_choice": {"type": "function", "function": {"name": NAMED_TOOL}}}
        schema = {"response_format": {"type": "json_schema", "json_schema": {"name": "room", "schema": SCHEMA}}}
        return Transcript(
            lead_in,
            question,
            endings={text: await self._pair(_in_words(text), _dictation(lead_in, text)) for text in ENDINGS},
            limit=await self._pair(_in_words(numbers), _dictation(lead_in, numbers) | {"max_tokens": _SHORT_LIMIT}),
            # Neither of these two says in words what its other fields demand.
            schema=await self._pair("Describe a room in one sentence.", schema),
            named_call=await self._pair("Wish me a good evening.", tools | named),
            beside_tools=await self._pair("Greet me, and use no tool.", tools),
            call=await self._pair("What time is it in Oslo? Use the tool.", tools),
            overflow=await self._overflow(await context_size()),
        )

    async def _overflow(self, context_size: int) -> ServerReply | None:
        """Put the excess into an earlier turn, which a server that drops it need not read."""
        if not context_size:
            return None
        earlier = [{"role": "user", "content": "z " * 2 * context_size}, {"role": "assistant", "content": "Noted."}]
        return await self._ask("", {"messages": [*earlier, {"role": "user", "content": QUESTION}], "max_tokens": 1})

    async def _lead_in(self) -> str | None:
        """Find what a dictation must begin with, since a prompt may open the reasoning or stop before a header."""
        dialects = sorted(shipped().values(), key=lambda dialect: dialect.name not in _COMMONEST)
        closers = ["Hm." + each.answer_prefix(Start.REASONING) for each in dialects if each.reasoning]
        headers = [each.answer_prefix(Start.UNDECIDED) for each in dialects if each.channels]
        # A server may take reasoning that never ends for the answer, so the likeliest closer is tried before none.
        if self._has_reasoned and (await self._try(closers[0])).content.strip() == _DICTATED:
            return closers[0]
        plain = await self._try("")
        if _DICTATED in plain.content:
            return ""
        is_opened = _DICTATED in plain.reasoning
        if not is_opened and (plain.content or plain.reasoning):
            return None
        for lead_in in dict.fromkeys(closers if is_opened else headers):
            if _DICTATED in (await self._try(lead_in)).content:
                return lead_in
        return None

    async def _try(self, lead_in: str) -> ServerReply:
        return await self._ask(_in_words(_ASKED_FOR), _dictation(lead_in, _DICTATED))

    async def _pair(self, prompt: str, fields: Json) -> Pair:
        whole = await self._ask(prompt, fields)
        if whole.is_cut and not (whole.content or "max_tokens" in fields):  # it thought for too long
            hasty = await self._ask(prompt, fields | _NO_THINKING)
            whole, fields = (hasty, fields | _NO_THINKING) if hasty.is_complete else (whole, fields)
        streamed = await self._ask(prompt, fields, stream=True)
        if not (whole.is_complete and streamed.is_complete) or parts_of(whole) == parts_of(streamed):
            return Pair(whole, streamed)
        # Even at temperature 0, a model's words can change with the state of the prompt cache.
        again = Pair(await self._ask(prompt, fields), await self._ask(prompt, fields, stream=True))
        first, second = [parts_of(whole), parts_of(streamed)], list(map(parts_of, again.replies))
        if second[0] == second[1] and again.whole.is_complete:
            return again
        return Pair(whole, streamed, is_steady=first == second)

    async def _ask(self, prompt: str, fields: Json, stream: bool = False) -> ServerReply:
        self._on_request()
        request = self._usual | {"messages": [{"role": "user", "content": prompt}], "stream": stream} | fields
        reply = await ask(self._client, request | ({"stream_options": {"include_usage": True}} if stream else {}))
        self._has_reasoned |= bool(reply.reasoning)
        return reply


def _in_words(text: str) -> str:
    return f"Repeat this line exactly, and write nothing else:\n{text}"


def _dictation(lead_in: str | None, text: str) -> Json:
    if lead_in is None:
        return {}
    return {"grammar": "root ::= " + json.dumps(lead_in + text, ensure_ascii=False), "max_tokens": _DICTATION_LIMIT}
