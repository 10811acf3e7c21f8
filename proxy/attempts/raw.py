"""One answer of the model on the raw path: render the prompt, ask the backend for raw text, and parse it."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from proxy.attempts.answer import Answer
from proxy.attempts.steering import (
    fitted_to_own_grammar,
    may_steer,
    progress_fields,
    wants_progress,
    with_tool_choice_in_words,
)
from proxy.backends import Piece, RawRequest, RawRoute, Spelled
from proxy.core.buffers import text_buffer
from proxy.core.events import CallEnded, Event, EventSink, Finished, Progress, Reasoning, Repair, Repaired, Usage
from proxy.core.turn import Json, Turn
from proxy.dialects import Start
from proxy.offload import pacing
from proxy.parse import Parser
from proxy.prompt import Prompt
from proxy.prompt.control_text import MARK
from proxy.prompt.rendering import render
from proxy.schema import Contract
from proxy.settings import Settings, limit_of
from proxy.transport.server import BackendClient

_ENDING = 256  # characters of the prompt that tell how its reasoning is to be closed


async def raw_prompt(route: RawRoute, client: BackendClient, turn: Turn) -> tuple[Prompt, str | Spelled]:
    """Return the prompt, and the form in which it is sent, so that what users and tools have said stays text."""
    marked = await pacing.in_thread_if_slow(lambda: route.control_text.marked(with_tool_choice_in_words(turn), MARK))
    prompt = fitted_to_own_grammar(await render(route.templates.prompter(turn), marked), turn)
    return prompt, await route.spell(client, prompt.text, MARK) if MARK in prompt.text else prompt.text


class RawAttempt:
    """An `Attempt` that parses the model's raw text. `prompt` and `sent` are those of `raw_prompt`.

    The reasoning budget is kept here, so that it works on every backend: when it is spent, the stream is dropped, and
    a second request goes on from the same text with the reasoning closed. The backend's prompt cache makes that cheap.
    """

    is_streamed = True

    def __init__(
        self,
        route: RawRoute,
        client: BackendClient,
        turn: Turn,
        prompt: Prompt,
        sent: str | Spelled,
        contract: Contract,
        settings: Settings,
    ) -> None:
        self._prompt = replace(prompt, text=prompt.text[-_ENDING:]) if len(prompt.text) > _ENDING else prompt
        self._sent = sent  # kept only while a request may need it
        self.answer = Answer(turn, contract, ends_after_calls=prompt.describes_tools)
        self.starts_in_reasoning = prompt.start is Start.REASONING
        self._route = route
        self._client = client
        self._turn = turn
        self._start = prompt.start  # of the next request
        self._steering = contract if settings.grammar and may_steer(turn) else None
        budget = -1 if turn.thinking.budget is None else turn.thinking.budget
        # A second request would restart a grammar of the client's.
        self._budget = None if turn.sampling.get("grammar") else limit_of(budget)
        tools = {tool.name: tool.parameters for tool in turn.tools}
        self._parser = Parser(prompt.dialect, prompt.start, tools, limit_of(settings.call_hold_bytes))
        self._reports = wants_progress(turn)
        self._is_plain = self.answer.passes_text and self._budget is None and not self._reports
        self._latest = Piece()
        self._text = text_buffer()  # kept only while a second request may need it
        self.written = 0
        self._is_finished = False
        self._interruptions = 0
        self._earlier: Usage | None = None  # of the interrupted requests
        self._cached = 0
        self._reasoned = 0  # the tokens up to the last of the reasoning
        self._thought_from: int | None = 0 if self.starts_in_reasoning else None  # in tokens written

    @property
    def usage(self) -> Usage:
        piece = self._latest
        if earlier := self._earlier:
            return earlier + Usage(completion=piece.tokens_predicted)
        cached = (piece.timings or {}).get("cache_n", self._cached)
        return Usage(piece.tokens_evaluated, cached, piece.tokens_predicted)

    async def events(self, sink: EventSink) -> AsyncGenerator[list[Event]]:
        first: list[Event] = list(map(Repaired, self._prompt.repairs))
        if isinstance(self._sent, list):
            first.append(Repaired(Repair.CONTROL_TEXT))
        if self._budget == 0 and self.starts_in_reasoning:
            self._interrupt()
        while not self._is_finished:
            interruptions, handle = self._interruptions, partial(self._handle, sink)
            batches = self._route.complete(self._client, await pacing.in_thread_if_slow(self._request), handle)
            if self._budget is None:
                self._sent = ""
            async with aclosing(batches):
                async for events in batches:
                    yield first + events
                    first = []
                    if self._is_finished or self._interruptions > interruptions:
                        break

    def _request(self) -> Json:
        turn, written = self._turn, self._text.getvalue()
        steering, dialect, in_words = self._steering, self._prompt.dialect, self._prompt.describes_tools
        grammar = steering.grammar(dialect, self._start, turn.withheld_names, in_words) if steering else None
        spent = self._earlier.completion if self._earlier else 0
        request = RawRequest(
            turn=turn,
            prompt=_continued(self._sent, written),
            grammar=grammar,
            markers=dialect.tokens,
            max_tokens=None if turn.max_tokens is None else turn.max_tokens - spent,
            may_hang_up=bool(turn.stop) or in_words,
        )
        return self._route.body(request)

    def _handle(self, sink: EventSink, pieces: list[Piece]) -> list[Event] | None:
        """Do what `_handle_any` does, by a shorter way for one token of an answer that needs only parsing."""
        if not (self._is_plain and len(pieces) == 1 and (text := (piece := pieces[0]).content) and not piece.stop):
            return self._handle_any(sink, pieces)
        self._latest = piece
        self.written += len(text)
        events = self._parser.feed(text)
        kind = type(events[0]) if events else None
        if kind is Reasoning:
            self._reasoned = piece.tokens_predicted
        if len(events) > 1 or kind is CallEnded:
            events = self.answer.feed(events)
        return None if sink.offer(events) else events

    def _handle_any(self, sink: EventSink, pieces: list[Piece]) -> list[Event] | None:
        events: list[Event] = []
        for piece in pieces:
            self._latest = piece
            if piece.prompt_progress:
                self._cached = piece.prompt_progress.get("cache", 0)
            if text := piece.content:
                if piece.completion_probabilities and (logprobs := self.answer.logprobs):
                    logprobs.note(piece.completion_probabilities, self.written, self.written + len(text))
                events += (parsed := self._parse(text))
                if parsed and type(parsed[0]) is Reasoning:
                    self._reasoned = piece.tokens_predicted + (self._earlier.completion if self._earlier else 0)
            if self._reports and not piece.stop:
                fields = progress_fields(self._turn, piece.prompt_progress, piece.timings)
                events += [Progress(fields)] if fields else []
            if piece.stop or self.answer.is_over:
                self._is_finished = True
                return events + self._ending(piece)
            if self._budget is not None and text and self._has_thought_for(self._budget):
                self._earlier = self.usage
                return events + self._interrupt()
        return None if sink.offer(events) else events

    def _parse(self, text: str) -> list[Event]:
        self.written += len(text)
        if self._budget is not None:
            self._text.write(text)
        return self.answer.feed(self._parser.feed(text))

    def _ending(self, piece: Piece) -> list[Event]:
        cut = piece.stop_type == "limit"
        events = self.answer.finish(self._parser.finish(cut), cut)
        usage = replace(self.usage, reasoning=self._reasoned)
        return [*events, Finished(self.answer.reason(cut), usage, piece.timings, self.answer.stopped)]

    def _has_thought_for(self, budget: int) -> bool:
        if not self._parser.thinking:
            return False
        written = self.usage.completion
        if self._thought_from is None:
            self._thought_from = written
        return written - self._thought_from >= budget and written != self._turn.max_tokens

    def _interrupt(self) -> list[Event]:
        """Close the reasoning. A model that opens it again is led straight to the answer, and then left alone."""
        dialect, self._interruptions = self._prompt.dialect, self._interruptions + 1
        may_call = self._turn.offered_tools and self._interruptions == 1
        closer = self._prompt.closing.after(self._prompt.text + self._text.getvalue())
        events = self._parse(closer if may_call else closer + dialect.answer_prefix(Start.CONTENT))
        self._start = Start.CONTENT if may_call else Start.MID_ANSWER
        if self._interruptions > 1:
            self._budget = None
        return events


def _continued(prompt: str | Spelled, text: str) -> str | Spelled:
    """Return the prompt with `text` joined to its last string, since SentencePiece puts a space before a new one."""
    if isinstance(prompt, str):
        return prompt + text
    return [*prompt[:-1], last + text] if isinstance(last := prompt[-1], str) else [*prompt, text]
