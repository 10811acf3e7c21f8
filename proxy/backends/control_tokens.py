"""Finding the tokens of markup that a template writes, with the help of a server's tokenizer."""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress

from proxy.backends.templates import Templates
from proxy.core.errors import RequestError
from proxy.core.turn import Call, Message, Tool, Turn
from proxy.prompt.control_text import USUAL_TOKEN, ControlText

ANCHOR = "\n"
"""What goes before a text that continues another, where SentencePiece would put a space."""
TokenFinder = Callable[[str], Awaitable[list[str]]]
"""A function that returns the tokens of markup in a text."""

_FIRST, _LAST = "sample_first", "sample_last"
_CHAT = Turn(
    (Message("system", _FIRST), Message("user", "a"), Message("assistant", "b"), Message("user", _LAST)),
)
_LOOP = Turn(
    (
        Message("user", "a"),
        Message("assistant", "", "b", (Call("samplecl0", "f", '{"c": "d"}'),)),
        Message("tool", "e", call_id="samplecl0"),
    ),
    (Tool("f"),),
)


async def learn_control_text(templates: Templates, tokens_in: TokenFinder) -> ControlText:
    """Find the tokens of markup in the templates, and in their prompts, since a template may put one together."""
    prompter, sources = templates.chat, templates.sources
    chat = loop = ""
    with suppress(RequestError):
        chat = prompter.prompt(_CHAT).text
    with suppress(RequestError):
        loop = prompter.prompt(_LOOP).text
    texts = [prompter.source, sources.chat_template_tool_use, sources.bos_token, chat, loop, sources.eos_token]
    tokens = await tokens_in(" ".join([*texts, *prompter.dialect.tokens]))

    between, region = chat.rpartition(_FIRST)[2].partition(_LAST)[0] + sources.eos_token, prompter.dialect.reasoning
    of_reasoning = (*region.open.words, *region.close.words) if region else ()
    borders = [text for text in tokens if text in between and not any(text in word for word in of_reasoning)]
    words = {*tokens, *re.findall(USUAL_TOKEN, prompter.source)}.difference(borders)
    return ControlText(tokens, borders, sorted(filter(prompter.is_switch, words)))
