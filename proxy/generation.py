"""One answer of the model: ask the backend for raw text, and parse it."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from proxy.backends import LlamaServer, Model, Piece
from proxy.dialects import Start
from proxy.events import CallEnded, Event, Finished, FinishReason, Usage
from proxy.logprobs import Logprobs
from proxy.parse import Parser, StopFilter
from proxy.prompt import Prompt
from proxy.turn import Json, Turn


class Generation:
    """The reasoning budget is kept here, so that it works on every backend: when it is spent, the stream is
    dropped, and a second request goes on from the same text with the reasoning closed. The backend's prompt
    cache makes that cheap.
    """

    def __init__(self, turn: Turn, prompt: Prompt, budget: int | None, call_hold: int | None) -> None:
        self._turn = turn
        self._prompt = prompt
        self._budget = budget
        self._parser = Parser(prompt.dialect, prompt.start, {t.name: t.parameters for t in turn.tools}, call_hold)
        self._stops = StopFilter(turn.stop) if turn.stop else None
        self._logprobs = None if turn.top_logprobs is None else Logprobs(turn.top_logprobs)
        self._written: list[str] = []  # kept only while a second request may need it
        self._length = 0
        self._interruptions = 0
        self._earlier: Usage | None = None  # of the interrupted requests
        self._cached = 0
        self._called = False
        self._thought_from: int | None = 0 if prompt.start is Start.REASONING else None  # in tokens written

    async def events(self, backend: LlamaServer, model: Model) -> AsyncGenerator[list[Event]]:
        """Ends with `Finished`. An empty list says only that the backend is at work."""
        if self._budget == 0 and self._prompt.start is Start.REASONING:
            self._interrupt()
        while True:
            async with aclosing(backend.complete(model, self._request())) as stream:
                async for pieces in stream:
                    events: list[Event] = []
                    interrupted = False
                    for piece in pieces:
                        events += self._read(piece)
                        if ending := self._ending(piece):
                            yield events + ending
                            return
                        if interrupted := self._is_over_budget(piece):
                            self._earlier = self._usage(piece)
                            events += self._interrupt()
                            break
                    yield events
                    if interrupted:
                        break

    def _request(self) -> Json:
        turn = self._turn
        fields = dict(turn.sampling)
        fields["prompt"] = self._prompt.text + "".join(self._written)
        fields["preserved_tokens"] = self._prompt.dialect.tokens
        if turn.max_tokens is not None:
            fields["n_predict"] = turn.max_tokens - (self._earlier.completion if self._earlier else 0)
        if turn.top_logprobs is not None:
            fields["n_probs"] = max(turn.top_logprobs, 1)
        if self._stops:
            fields["timings_per_token"] = True  # we will hang up before the last event brings them
        return fields

    def _read(self, piece: Piece) -> list[Event]:
        if piece.prompt_progress:
            self._cached = piece.prompt_progress.cache
        if self._logprobs:
            self._logprobs.note(piece, self._length)
        return self._parse(piece.content) if piece.content else []

    def _parse(self, text: str) -> list[Event]:
        self._length += len(text)
        if self._budget is not None:
            self._written.append(text)
        return self._filtered(self._parser.feed(text))

    def _filtered(self, events: list[Event], last: bool = False) -> list[Event]:
        if self._stops:
            events = self._stops.feed(events) + (self._stops.flush() if last else [])
        if self._logprobs:
            events = self._logprobs.attach(events)
        if self._turn.tools and CallEnded() in events:
            self._called = True
        return events

    def _ending(self, piece: Piece) -> list[Event]:
        """The last events, if the answer ends with `piece`."""
        cut = piece.stop_type == "limit"
        events = self._filtered(self._parser.finish(cut), last=True) if piece.stop else []
        stopped = self._stops is not None and self._stops.stopped
        if not (piece.stop or stopped):
            return []
        reason: FinishReason = "length" if cut and not stopped else "tool_calls" if self._called else "stop"
        return [*events, Finished(reason, self._usage(piece), piece.timings)]

    def _usage(self, piece: Piece) -> Usage:
        if earlier := self._earlier:
            return Usage(earlier.prompt, earlier.cached, earlier.completion + piece.tokens_predicted)
        cached = (piece.timings or {}).get("cache_n", self._cached)
        return Usage(piece.tokens_evaluated, cached, piece.tokens_predicted)

    def _is_over_budget(self, piece: Piece) -> bool:
        if self._budget is None or not piece.content or not self._parser.thinking:
            return False
        written = self._usage(piece).completion
        if self._thought_from is None:
            self._thought_from = written
        return written - self._thought_from >= self._budget and written != self._turn.max_tokens

    def _interrupt(self) -> list[Event]:
        """Close the reasoning. A model that opens it again is led straight to the answer, and then left alone."""
        dialect, self._interruptions = self._prompt.dialect, self._interruptions + 1
        may_call = self._turn.tools and self._interruptions == 1
        events = self._parse(dialect.end_of_reasoning() if may_call else dialect.way_to_answer(Start.REASONING))
        if self._interruptions > 1:
            self._budget = None
        return events
