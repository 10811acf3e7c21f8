"""Asking for a known text, to see whether its first token is doubled and whether the prompt opens the reasoning."""

from contextlib import aclosing
from dataclasses import replace

from proxy.backends.adapter import Adapter, RelayedRequest
from proxy.backends.chat.delta import Delta
from proxy.backends.chat.filter import Outlook
from proxy.core.errors import BackendError, BackendUnavailableError, RequestError
from proxy.core.turn import Message, Thinking, Tool, Turn
from proxy.parse.dialects import Start, shipped
from proxy.transport.server import BackendClient

_BEFORE, _CLOSER, _AFTER = "red green", "</think>", "blue"
_GRAMMAR = f'root ::= "{_BEFORE}{_CLOSER}{_AFTER}"'
_TOKENS = 32  # enough for one a character, with the copies; LocalAI starts over if the reasoning never ends


def is_worthwhile(outlook: Outlook, needs_start: bool) -> bool:
    """Tell whether a probe would show something that this answer depends on."""
    setting, lacks_start = outlook.settings.doubled_first_token, outlook.start is None
    may_double = setting == "auto" or (setting == "yes" and bool(outlook.turn.offered_tools) and lacks_start)
    is_open = (may_double and not outlook.is_whole) or (needs_start and lacks_start)
    return outlook.settings.probe and is_open and not outlook.findings.probed


async def run(adapter: Adapter, client: BackendClient, model: str, outlook: Outlook, with_tools: bool) -> None:
    """Fill in the outlook's findings, unless that has been done meanwhile. Raises GatewayError."""
    findings = outlook.findings
    async with findings.probing:
        if findings.probed:
            return
        tools, thinking = (Tool("wait"),) * with_tools, Thinking(outlook.turn.thinking.enabled)
        turn = Turn((Message("user", f"Say: {_BEFORE}"),), tools, thinking=thinking, max_tokens=_TOKENS)
        request = RelayedRequest(turn=turn, model=model, settings=outlook.settings, grammar=_GRAMMAR)
        try:
            _learn(await _ask(adapter, client, request), outlook)
        except BackendUnavailableError:
            raise
        except BackendError:
            pass  # the client's own request will show whether the model works
        except RequestError as error:
            if error.status != 400:  # a matter of this client's key, or of the model's name
                raise
        findings.probed = True


async def _ask(adapter: Adapter, client: BackendClient, request: RelayedRequest) -> list[Delta]:
    body = adapter.chat_body(request) | {"temperature": 0}
    seen: list[Delta] = []
    client = replace(client, listener=None)  # it is no part of the client's answer
    async with aclosing(client.stream(adapter.chat_path, body, adapter.chat_decoder(), list)) as batches:
        async for deltas in batches:
            seen += (delta for delta in deltas if delta.has_text or not delta.has_role)
            if len(seen) > _TOKENS + 8:
                break
    return seen


def _learn(seen: list[Delta], outlook: Outlook) -> None:
    findings = outlook.findings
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
        findings.start, outlook.memory.splits = Start.REASONING, True
        if content.strip() == _AFTER:
            findings.dialect = shipped()["think"]
    elif _BEFORE in content and outlook.start is None:
        findings.start = Start.UNDECIDED
