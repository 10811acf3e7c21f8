"""One answer of the model on the raw path: render the prompt, ask the backend for raw text, and parse it."""

import logging
from contextlib import suppress
from dataclasses import replace
from functools import partial

from proxy.backends import Encoded, Piece, RawRequest, RawRoute
from proxy.core.errors import BackendError, BusyError, RequestError
from proxy.core.events import CallEnded, Event, Finished, Progress, Reasoning, Repaired, Usage
from proxy.core.repairs import Repair
from proxy.core.sinks import Pending, Sink, deliver, follow, nothing
from proxy.core.turn import Json, Turn
from proxy.parse import EndAfterCalls, Parser, Quotations
from proxy.parse.dialects import Start
from proxy.parse.dialects.markup import is_control_token
from proxy.pipeline.attempts.answer import Answer
from proxy.pipeline.attempts.recovery import StallWatch, may_recover
from proxy.pipeline.attempts.steering import grammar_start, progress_fields, steers, wants_progress
from proxy.pipeline.attempts.turn_text import TurnText, encoded
from proxy.prompt import Prompt
from proxy.prompt.control_text import MARK
from proxy.runtime.offload import pacing
from proxy.runtime.settings import Settings, limit_of
from proxy.schema import Contract
from proxy.transport.server import BackendClient

log = logging.getLogger(__name__)


class RawAttempt:
    """An `Attempt` that parses the model's raw text. `prompt` and `sent` are those of `raw_prompt`.

    If it `insists`, an earlier answer was refused, so that a grammar is worth any cost.

    Reasoning is closed here, so that it works on every backend: when its budget is spent, when it loops, and when the
    turn ends inside it. The stream is dropped, and a further request goes on from the same text with the reasoning
    closed. The backend's prompt cache makes that cheap.
    """

    is_streamed = True

    def __init__(
        self,
        route: RawRoute,
        client: BackendClient,
        turn: Turn,
        prompt: Prompt,
        sent: Encoded,
        contract: Contract,
        settings: Settings,
        insists: bool = False,
    ) -> None:
        quotations = Quotations.of(turn)
        after_calls = EndAfterCalls(prompt.knows_calls) if prompt.describes_tools else None
        self.answer = Answer(turn, contract, quotations, after_calls)
        self.starts_in_reasoning = prompt.start is Start.REASONING
        self.owes_answer = False
        self.written = 0
        self._route = route
        self._client = client
        self._turn = turn
        self._prompt = replace(prompt, text="")
        self._primer = route.primer_in(prompt.text, turn)
        self._cached: int | None = None  # the tokens that were in the cache before the primer was
        self._unreported: list[Event] = list(map(Repaired, prompt.repairs))
        if MARK in prompt.text:
            self._unreported.append(Repaired(Repair.CONTROL_TEXT))
        is_needed = insists or bool(contract.answer) or turn.tool_choice.required
        self._steering = contract if settings.grammar and steers(route, turn, is_needed) else None
        tools = {tool.name: tool.parameters for tool in turn.tools}
        tokens = list(filter(is_control_token, route.control_text.known.intersection(prompt.dialect.tokens)))
        hold = limit_of(settings.call_hold_bytes)
        self._new_parser = partial(Parser, prompt.dialect, tools=tools, hold=hold, quotations=quotations, tokens=tokens)
        self._parser = self._new_parser(prompt.start)
        self._parsed_from = 0  # the characters written before this parser's first
        self._text = TurnText(turn, prompt, sent)  # kept up only under a budget or a watch

        budget = -1 if turn.thinking.budget is None else turn.thinking.budget
        # A second request would restart a grammar of the client's.
        self._budget = None if turn.decoding.grammar else limit_of(budget)
        self._thought_from: int | None = 0 if self.starts_in_reasoning else None  # in tokens written
        self._watch: StallWatch | None = None
        if settings.recover_turns and may_recover(turn, prompt):
            may_be_json = bool(contract.answer) and self.starts_in_reasoning
            self._watch = StallWatch(self._text, prompt.dialect, may_be_json, quotations)
        self._most_watched = settings.max_held_characters

        self._reports = wants_progress(turn)
        self._is_plain = self.answer.passes_text and self._budget is None and not self._reports
        self._has_rescored = False
        self._is_finished = False
        self._hangs_up = False  # whether nothing more is wanted of the request that is open
        self._latest = Piece()
        self._earlier: Usage | None = None  # of the requests before this one
        self._spent = 0  # their tokens of completion
        self._reasoned = 0  # the tokens up to the last of the reasoning

    @property
    def usage(self) -> Usage:
        piece = self._latest
        if earlier := self._earlier:
            return earlier + Usage(completion=piece.completion)
        cached = piece.cached if self._cached is None else min(piece.cached, self._cached)
        return Usage(piece.prompt, cached, piece.completion)

    async def run(self, sink: Sink) -> None:
        self._sink = sink
        if self._budget == 0 and self.starts_in_reasoning:
            self._close_reasoning()
        if self._primer:
            await self._prime()
        try:
            while not self._is_finished:
                self._hangs_up = False
                stream = self._route.complete(self._client, await self._request(), self._handle)
                self._release_if_unneeded()
                await follow(stream, lambda: self._hangs_up)
        except (RequestError, BackendError, BusyError) as error:
            if not (self._watch and self._watch.plain_end):
                raise
            log.warning("a turn could not be recovered, and ends without an answer: %s", error)
            await deliver(sink, self._finish([], self._watch.plain_end))

    async def _prime(self) -> None:
        primer, self._primer = await encoded(self._route, self._client, self._primer), ""
        with suppress(RequestError):  # the request itself gets the same refusal, with its own sizes
            self._cached = await self._route.prime(self._client, primer, self._turn)

    async def _request(self) -> Json:
        prompt = await self._text.as_prompt(self._route, self._client)
        return await self._route.body(self._client, await pacing.paced(partial(self._raw_request, prompt)))

    def _raw_request(self, prompt: Encoded) -> RawRequest:
        turn, steering = self._turn, self._steering
        dialect, in_words = self._prompt.dialect, self._prompt.describes_tools
        start = grammar_start(self._route, turn, dialect, self._text.start)
        return RawRequest(
            turn=turn,
            prompt=prompt,
            grammar=steering.grammar(dialect, start, turn.withheld_names, in_words) if steering and start else None,
            markers=dialect.tokens,
            max_tokens=None if turn.max_tokens is None else turn.max_tokens - self._spent,
            may_hang_up=bool(turn.stop) or in_words,
        )

    # Each token

    def _handle(self, pieces: list[Piece]) -> Pending | None:
        """Send the events of `_events_of`, by a shorter way for one token of an answer that needs only parsing."""
        piece = pieces[0]
        if not (self._is_plain and len(pieces) == 1 and piece.text) or piece.end or self._unreported:
            return self._send(self._events_of(pieces))
        text = piece.text
        self._latest = piece
        self.written += len(text)
        events = self._parser.feed(text)
        kind = type(events[0]) if events else None
        if kind is Reasoning:
            self._reasoned = self._spent + piece.completion
        if watch := self._watch:
            self._text.write(text)
            if kind is not Reasoning or len(events) > 1:
                self._note(events)
            if self.written >= watch.due and self._loops(watch):
                return self._send(self.answer.feed(events) + self._break_loop())
        if len(events) > 1 or kind is CallEnded:
            events = self.answer.feed(events)
        return self._sink(events)

    def _send(self, events: list[Event]) -> Pending | None:
        """Send events, and wake the task if the request has ended with them."""
        pending = self._sink(events)
        return pending or (nothing if self._hangs_up else None)

    def _events_of(self, pieces: list[Piece]) -> list[Event]:
        events, self._unreported = self._unreported, []
        for piece in pieces:
            self._latest = piece
            if text := piece.text:
                events += self._parse(piece)
            if piece.was_scored_again and not self._has_rescored:
                self._has_rescored = True
                events.append(Repaired(Repair.LOST_LOGPROBS))
            if self._reports and not piece.end:
                fields = progress_fields(self._turn, piece.progress, piece.timings)
                events += [Progress(fields)] if fields else []
            if piece.end or self.answer.is_over:
                return events + self._ending(piece)
            if self._budget is not None and text and self._has_thought_for(self._budget):
                self._end_request()
                return events + self._close_reasoning()
            watch = self._watch
            if watch and self.written >= watch.due and self._loops(watch):
                return events + self._break_loop()
        return events

    def _parse(self, piece: Piece) -> list[Event]:
        text, offset = piece.text, self.written - self._parsed_from
        self.written += len(text)
        if piece.logprobs and (logprobs := self.answer.logprobs):
            logprobs.note(piece.logprobs, offset, offset + len(text))
        if self._watch or self._budget is not None:
            self._text.write(text)
        events = self._parser.feed(text)
        if events and type(events[0]) is Reasoning:
            self._reasoned = self._spent + piece.completion
        if self._watch:
            self._note(events)
        return self.answer.feed(events)

    def _ending(self, piece: Piece) -> list[Event]:
        cut, was_thinking = piece.end == "length", self._parser.thinking
        self._note(events := self._parser.finish(cut))
        watch, is_thinking = self._watch, was_thinking or self._parser.thinking
        if watch and not cut and self._may_go_on() and watch.continues(piece, is_thinking):
            return self.answer.feed(events) + self._continue_turn()
        self.owes_answer = bool(watch) and not (is_thinking or self._text.closings)
        return self._finish(events, piece)

    def _finish(self, events: list[Event], end: Piece) -> list[Event]:
        self._is_finished = self._hangs_up = True
        cut = end.end == "length"
        events = self.answer.finish(events, cut)
        usage = replace(self.usage, reasoning=self._reasoned)
        return [*events, Finished(self.answer.reason(cut), usage, end.timings, self.answer.stopped)]

    # When to close the reasoning

    def _may_go_on(self) -> bool:
        limit = self._turn.max_tokens
        return self._text.may_close and (limit is None or self.usage.completion < limit)

    def _has_thought_for(self, budget: int) -> bool:
        if not self._parser.thinking:
            return False
        written = self.usage.completion
        if self._thought_from is None:
            self._thought_from = written
        return written - self._thought_from >= budget and self._may_go_on()

    def _loops(self, watch: StallWatch) -> bool:
        if self.written > self._most_watched:
            self._end_watch()
        return bool(self._watch) and self._parser.thinking and self._may_go_on() and watch.finds_loop(self.written)

    def _note(self, events: list[Event]) -> None:
        if self._watch and self._watch.sees_answer(events):
            self._end_watch()

    def _end_watch(self) -> None:
        self._watch = None
        self._release_if_unneeded()

    def _release_if_unneeded(self) -> None:
        if not self._watch and self._budget is None:
            self._text.release()

    # How to close it

    def _break_loop(self) -> list[Event]:
        self._end_request()
        return [Repaired(Repair.REASONING_LOOP), *self._close_reasoning()]

    def _continue_turn(self) -> list[Event]:
        """Go on after the model's own end. The parser has seen that end, so a new one takes over."""
        self._end_request()
        self._parser, self._parsed_from = self._new_parser(Start.REASONING), self.written
        if self.answer.logprobs:
            self.answer.logprobs.forget()
        self._close_reasoning()
        return [Repaired(Repair.NO_ANSWER)]

    def _end_request(self) -> None:
        self._hangs_up = True
        self._earlier, self._latest = self.usage, Piece()
        self._spent = self._earlier.completion

    def _close_reasoning(self) -> list[Event]:
        closer = self._text.close_reasoning(may_call=bool(self._turn.offered_tools))
        self.written += len(closer)
        if not self._text.may_close:
            self._budget = None
        return self.answer.feed(self._parser.feed(closer))
