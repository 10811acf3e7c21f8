"""The text that the backend is to continue: the prompt, and for a further request what the model has written."""

import re
from dataclasses import replace
from functools import partial

from proxy.backends import Encoded, RawRoute
from proxy.core.buffers import text_buffer
from proxy.core.turn import Turn
from proxy.parse.dialects import Start
from proxy.pipeline.attempts.rendering import render
from proxy.pipeline.attempts.steering import fitted_to_own_grammar, with_tool_choice_in_words
from proxy.prompt import Prompt
from proxy.prompt.control_text import MARK, ControlText
from proxy.runtime.offload import pacing
from proxy.transport.server import BackendClient

_ENDING = 256  # characters that tell how the reasoning is to be closed
_MOST_CLOSINGS = 2


async def raw_prompt(route: RawRoute, client: BackendClient, turn: Turn) -> tuple[Prompt, Encoded]:
    """Return the prompt, and the form in which it is sent, so that what users and tools have said stays text."""
    prompt = await _marked_prompt(route, turn)
    if client.listener:
        client.listener.note_words(with_tool_choice_in_words(turn), prompt.description.replace(MARK, ""))
    return prompt, await encoded(route, client, prompt.text)


async def _marked_prompt(route: RawRoute, turn: Turn) -> Prompt:
    if turn.is_verbatim:
        return route.templates.chat.prompt(turn)
    marked = await pacing.paced(lambda: route.control_text.marked(with_tool_choice_in_words(turn), MARK))
    return fitted_to_own_grammar(await render(route.templates.prompter(turn), marked), turn)


async def encoded(route: RawRoute, client: BackendClient, text: str) -> Encoded:
    """Return a marked text in the form that the server takes."""
    sent = await route.encode(client, await pacing.paced(partial(route.control_text.segments, text)))
    if client.listener and sent is not text:
        client.listener.note_spelling(sent, text.replace(MARK, ""))
    return sent


class TurnText:
    """The prompt and all that has been written after it. `prompt` and `sent` are those of `raw_prompt`.

    Few turns need a further request, so a prompt is rendered again for it and not kept, which would double the memory
    of an open stream.
    """

    def __init__(self, turn: Turn, prompt: Prompt, sent: Encoded) -> None:
        self._turn = turn
        self._prompt = replace(prompt, text=prompt.text[-_ENDING:])
        self._sent = sent
        self._text = text_buffer()
        self.write = self._text.write
        self.start = prompt.start
        """The part of its turn in which the next request finds the model."""
        self.closings = 0

    @property
    def may_close(self) -> bool:
        """Whether to close the reasoning again. A model that has opened it a third time is left alone."""
        return self.closings < _MOST_CLOSINGS

    async def as_prompt(self, route: RawRoute, client: BackendClient) -> Encoded:
        """Return the prompt of the next request. Raises GatewayError."""
        first, self._sent = self._sent, None
        if not self.closings:
            return first
        pacing.weigh(self._text.tell())
        written = await pacing.paced(partial(self._marked, route.control_text))
        return await encoded(route, client, (await _marked_prompt(route, self._turn)).text + written)

    def _marked(self, control_text: ControlText) -> str:
        """Return the text with a mark in each token that is not the dialect's: the model has only quoted those."""
        parts, own = control_text.split(self._text.getvalue()), self._prompt.dialect.tokens
        parts[1::2] = [token if token in own else token[0] + MARK + token[1:] for token in parts[1::2]]
        return "".join(parts)

    def last(self, size: int = _ENDING) -> str:
        """Return the last `size` characters that have been written."""
        self._text.seek(max(self._text.tell() - size, 0))
        return self._text.read()

    def take_back(self, words: tuple[str, ...]) -> None:
        """Remove any run of `words` from the end."""
        if run := re.search(rf"(?:(?:{'|'.join(map(re.escape, words))})\s*)+\Z", self.last()):
            self._text.seek(self._text.tell() - len(run[0]))
            self._text.truncate()

    def close_reasoning(self, may_call: bool) -> str:
        """Write what closes the reasoning, and return it. The second time, that leads straight to the answer."""
        prompt, self.closings = self._prompt, self.closings + 1
        closer = prompt.closing.after(prompt.text + self.last())
        self.start = Start.CONTENT if may_call and self.closings == 1 else Start.MID_ANSWER
        if self.start is Start.MID_ANSWER:
            closer += prompt.dialect.answer_prefix(Start.CONTENT)
        self.write(closer)
        return closer

    def release(self) -> None:
        """Free the text, which no further request will need."""
        self._text.seek(0)
        self._text.truncate()
