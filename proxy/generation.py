"""One answer of the model: ask the backend for raw text, and parse it."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from proxy.backends import LlamaServer, Model, Piece
from proxy.config import Settings
from proxy.dialects import Start
from proxy.events import CallEnded, Content, Event, Finished, FinishReason, Usage
from proxy.logprobs import Logprobs
from proxy.parse import JsonAnswer, Parser, StopFilter
from proxy.prompt import Prompt
from proxy.schema import Contract
from proxy.steering import sampling_fields
from proxy.turn import Json, Turn


class Generation:
    """The reasoning budget is kept here, so that it works on every backend: when it is spent, the stream is
    dropped, and a second request goes on from the same text with the reasoning closed. The backend's prompt
    cache makes that cheap.
    """

    def __init__(self, turn: Turn, prompt: Prompt, contract: Contract, settings: Settings) -> None:
        self._turn = turn
        self._prompt = prompt
        self._start = prompt.start  # of the next request
        has_own_grammar = bool(turn.sampling.get("grammar"))
        # A grammar cannot take over in the middle of a JSON value, nor end a turn that may not end.
        is_steered = not (has_own_grammar or turn.sampling.get("ignore_eos") or (turn.answer and turn.begun_answer))
        self._steering = contract if settings.grammar and is_steered else None
        budget = settings.reasoning_budget if turn.thinking.budget is None else turn.thinking.budget
        self._budget = None if has_own_grammar else _limit(budget)  # a second request would restart that grammar
        tools = {tool.name: tool.parameters for tool in turn.tools}
        self._parser = Parser(prompt.dialect, prompt.start, tools, _limit(settings.call_hold_bytes))
        self._json = JsonAnswer(contract.answer.types) if contract.answer and not turn.begun_answer else None
        self._content: list[str] = []  # kept only where it may be refused
        self._keeps_content = contract.is_binding
        self._latest = Piece()
        self._stops = StopFilter(turn.stop) if turn.stop else None
        self._logprobs = None if turn.top_logprobs is None else Logprobs(turn.top_logprobs)
        self._written: list[str] = []  # kept only while a second request may need it
        self._length = 0
        self._interruptions = 0
        self._earlier: Usage | None = None  # of the interrupted requests
        self._cached = 0
        self._called = False
        self._thought_from: int | None = 0 if prompt.start is Start.REASONING else None  # in tokens written

    @property
    def content(self) -> str:
        """As the model wrote it, for showing to the model."""
        return "".join(self._content)

    @property
    def usage(self) -> Usage:
        """So far."""
        piece = self._latest
        if earlier := self._earlier:
            return earlier + Usage(completion=piece.tokens_predicted)
        cached = (piece.timings or {}).get("cache_n", self._cached)
        return Usage(piece.tokens_evaluated, cached, piece.tokens_predicted)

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
                            self._earlier = self.usage
                            events += self._interrupt()
                            break
                    yield events
                    if interrupted:
                        break

    def _request(self) -> Json:
        turn = self._turn
        grammar = self._steering.grammar(self._prompt.dialect, self._start) if self._steering else None
        fields = sampling_fields(turn.sampling, grammar)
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
        self._latest = piece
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

    def _filtered(self, events: list[Event], last: bool = False, cut: bool = False) -> list[Event]:
        if self._stops:
            events = self._stops.feed(events) + (self._stops.flush() if last else [])
            last, cut = last or self._stops.stopped, cut and not self._stops.stopped
        if self._keeps_content:
            self._content += (event.text for event in events if isinstance(event, Content))
        if self._json:
            events = self._json.feed(events) + (self._json.finish(cut) if last else [])
        if self._logprobs:
            events = self._logprobs.attach(events)
        if self._turn.tools and CallEnded() in events:
            self._called = True
        return events

    def _ending(self, piece: Piece) -> list[Event]:
        """The last events, if the answer ends with `piece`."""
        cut = piece.stop_type == "limit"
        events = self._filtered(self._parser.finish(cut), last=True, cut=cut) if piece.stop else []
        stopped = self._stops is not None and self._stops.stopped
        if not (piece.stop or stopped):
            return []
        reason: FinishReason = "length" if cut and not stopped else "tool_calls" if self._called else "stop"
        return [*events, Finished(reason, self.usage, piece.timings)]

    def _is_over_budget(self, piece: Piece) -> bool:
        if self._budget is None or not piece.content or not self._parser.thinking:
            return False
        written = self.usage.completion
        if self._thought_from is None:
            self._thought_from = written
        return written - self._thought_from >= self._budget and written != self._turn.max_tokens

    def _interrupt(self) -> list[Event]:
        """Close the reasoning. A model that opens it again is led straight to the answer, and then left alone."""
        dialect, self._interruptions = self._prompt.dialect, self._interruptions + 1
        may_call = self._turn.offered_tools and self._interruptions == 1
        events = self._parse(dialect.end_of_reasoning() if may_call else dialect.way_to_answer(Start.REASONING))
        self._start = Start.CONTENT if may_call else Start.MID_ANSWER
        if self._interruptions > 1:
            self._budget = None
        return events


def _limit(setting: int) -> int | None:
    return None if setting < 0 else setting
