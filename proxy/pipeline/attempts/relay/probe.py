"""Asking a backend that may double the first token for a known text, to see how it arrives."""

from contextlib import aclosing
from dataclasses import replace

from proxy.backends import RelayedRequest, Route
from proxy.backends.chat.delta import Delta
from proxy.core.errors import BackendError, BackendUnavailableError, RequestError
from proxy.core.turn import Message, Thinking, Tool, Turn
from proxy.parse.dialects import Start, shipped
from proxy.pipeline.attempts.relay.expectations import Expectations

_BEFORE, _CLOSER, _AFTER = "red green", "</think>", "blue"
_GRAMMAR = f'root ::= "{_BEFORE}{_CLOSER}{_AFTER}"'
_TOKENS = 32  # enough for one a character, with the copies; LocalAI starts over if the reasoning never ends


async def probe(route: Route, expected: Expectations, thinking: bool | None) -> None:
    """Fill in `expected.findings`, unless that has been done. Raises GatewayError."""
    findings = expected.findings
    async with findings.probing:
        if findings.probed:
            return
        tools = (Tool("wait"),) if expected.tools_differ else ()
        turn = Turn((Message("user", f"Say: {_BEFORE}"),), tools, thinking=Thinking(thinking), max_tokens=_TOKENS)
        try:
            _learn(await _ask(route, turn), expected)
        except BackendUnavailableError:
            raise
        except BackendError:
            pass  # the client's own request will show whether the model works
        except RequestError as error:
            if error.status != 400:  # a matter of this client's key, or of the model's name
                raise
        findings.probed = True


async def _ask(route: Route, turn: Turn) -> list[Delta]:
    adapter, settings = route.model.adapter, route.model.config.settings
    body = adapter.chat_body(RelayedRequest(turn=turn, model=route.name, settings=settings, grammar=_GRAMMAR))
    seen: list[Delta] = []
    client = replace(route.client, listener=None)  # it is no part of the client's answer
    async with aclosing(
        client.stream(adapter.chat_path, body | {"temperature": 0}, adapter.chat_decoder(), list)
    ) as batches:
        async for deltas in batches:
            seen += (delta for delta in deltas if delta.has_text or not delta.has_role)
            if len(seen) > _TOKENS + 8:
                break
    return seen


def _learn(seen: list[Delta], expected: Expectations) -> None:
    findings = expected.findings
    texts = [text for delta in seen if (text := delta.reasoning + delta.content)]
    if len(texts) < 2:
        return
    if not seen[0].has_text:
        findings.doubles = False
    elif texts[0] != texts[1]:
        findings.doubles = findings.has_slot = False
    elif any(map(str.isalpha, texts[0])):
        findings.doubles = True

    reasoning = "".join(delta.reasoning for delta in seen)
    content = "".join(delta.content for delta in seen)
    if _BEFORE in reasoning:  # the grammar left no room for an opener, so the prompt holds one
        findings.start, expected.model.memory.splits = Start.REASONING, True
        if content.strip() == _AFTER:
            findings.dialect = shipped()["think"]
    elif _BEFORE in content and expected.start is None:
        findings.start = Start.UNDECIDED
