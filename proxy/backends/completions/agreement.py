"""Showing that a template renders what the server itself would."""

import asyncio
import re
from os.path import commonprefix

import msgspec

from proxy.backends.completions.tokenizer import servers_prompt
from proxy.backends.config import ModelConfig
from proxy.backends.raw import NoRawRouteError
from proxy.backends.templates import Templates, TemplateSources
from proxy.core.errors import RequestError
from proxy.core.turn import Json, Message, Tool, Turn
from proxy.parse.dialects.markup import squeezed
from proxy.prompt import ChatTemplate
from proxy.prompt.capabilities import PARAMETERS, QUESTION
from proxy.prompt.spelling import for_template
from proxy.transport.server import BackendClient

_CHAT = Turn((Message("user", "sample_first"), Message("assistant", "sample_answer"), Message("user", "sample_last")))
_WITH_TOOL = Turn((Message("user", "sample_question"),), (Tool("sample_tool", "d", PARAMETERS),))
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d? [A-Z][a-z]+ \d{4}|[A-Z][a-z]+ \d\d?, \d{4}")  # two machines may differ in it
_SHOWN = 40  # characters of a difference


async def agreed_templates(client: BackendClient, sources: TemplateSources, config: ModelConfig) -> Templates:
    """Return the templates if they are configured, or if the server renders the same. Raises NoRawRouteError."""
    own = await servers_prompt(client, {"messages": [QUESTION]})
    if config.template and not sources.eos_token:
        sources = await _with_tokens(client, sources, config.template)
    templates = await asyncio.to_thread(Templates, sources, config, False, own)
    if not (config.template or templates.tool_use.doubt):
        for turn in (_CHAT, _WITH_TOOL):
            await _compare(client, templates, turn)
    return templates


async def _compare(client: BackendClient, templates: Templates, turn: Turn) -> None:
    try:
        prompt = templates.prompter(turn).prompt(turn)
    except RequestError as error:
        raise NoRawRouteError(str(error)) from None
    if prompt.describes_tools:  # the template has no place for tools
        return
    rendered = await servers_prompt(client, _as_request(turn))
    if not rendered:
        raise NoRawRouteError("the server's /tokenize does not show its own prompts")
    ours, theirs = _comparable(prompt.text), _comparable(rendered)
    if ours != theirs:
        at = len(commonprefix([ours, theirs]))
        difference = f"{theirs[at : at + _SHOWN]!r} where the model's own has {ours[at : at + _SHOWN]!r}"
        raise NoRawRouteError(f"the server renders with another chat template, which has {difference}")


async def _with_tokens(client: BackendClient, sources: TemplateSources, template: str) -> TemplateSources:
    """Return the sources with the tokens that the server puts where the template has `bos_token` and `eos_token`."""
    names = [name for name in ("bos_token", "eos_token") if name in template]
    if not names:
        return sources
    request = _as_request(_CHAT)
    ours = ChatTemplate(template, "_bos_token_", "_eos_token_").render(request["messages"], None, {})
    pattern = re.escape(_comparable(ours))
    for name in names:
        pattern = pattern.replace(f"_{name}_", f"(?P<{name}>.*?)", 1).replace(f"_{name}_", f"(?P={name})")
    before_answer = pattern.rpartition("sample_last")[0]  # the server's defaults for thinking show only after that
    found = re.match(before_answer + "sample_last", _comparable(await servers_prompt(client, request)))
    if not found:
        raise NoRawRouteError(f"the server's prompts do not show what {' and '.join(names)} are in chat_template")
    return msgspec.structs.replace(sources, **found.groupdict())


def _comparable(prompt: str) -> str:
    return squeezed(_DATE.sub("", prompt))


def _as_request(turn: Turn) -> Json:
    messages = [{"role": message.role, "content": message.content} for message in turn.messages]
    return {"messages": messages} | ({"tools": list(map(for_template, turn.tools))} if turn.tools else {})
