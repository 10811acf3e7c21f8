"""Deltas in, events out, with no I/O. A healthy answer passes unchanged.

Any other is mended, in this order:

1. The adapter's filter takes out what its kind of server has put in.
2. `first_token` removes copies of the first token that JSON rules out.
3. `reparser` finds markup in the wrong field.
4. `echoes` removes the JSON of a call from the text.
5. `calls` delivers each of the backend's calls once.
6. `labels` finds an answer that came as reasoning.
"""

import sys

from proxy.backends.chat.delta import Delta, Fragment
from proxy.core.events import Content, Event, Reasoning, Repaired
from proxy.core.repairs import Repair
from proxy.core.turn import Turn
from proxy.pipeline.attempts.relay.calls import CallAssembler
from proxy.pipeline.attempts.relay.counter import OutputCounter
from proxy.pipeline.attempts.relay.echoes import EchoFilter
from proxy.pipeline.attempts.relay.expectations import Expectations
from proxy.pipeline.attempts.relay.first_token import JsonFirstTokenFilter
from proxy.pipeline.attempts.relay.labels import Relabeller
from proxy.pipeline.attempts.relay.reparser import Reparser


class Mender:
    """The repairs of one relayed answer.

    `is_whole` says that it comes as one delta, and `takes_any_call` that a call to an undeclared tool stays a call.
    Content that may be reasoning is held up to `most_doubted` characters.
    """

    def __init__(
        self,
        expected: Expectations,
        turn: Turn,
        is_whole: bool,
        hold: int | None,
        takes_any_call: bool,
        most_doubted: int = sys.maxsize,
    ) -> None:
        self.counter = OutputCounter()
        self.is_lost = False
        """Whether the backend has lost the answer, and may give it if it is asked for whole."""
        self._expected = expected
        self._repairs: set[Repair] = set()
        self._unreported: list[Event] = []
        self._expects_json = bool(turn.answer)
        self._has_fragments = False
        self._deferred: list[Event] = []  # until the call that is live has ended

        tools = {tool.name: tool.parameters for tool in turn.tools}
        self.faults = expected.model.adapter.answer_filter(expected.outlook(is_whole), self.note)
        self._json_copies = JsonFirstTokenFilter(self.note) if turn.answer and not turn.begun_answer else None
        self._reparser = Reparser(expected, turn, hold, most_doubted, self.note)
        self._echoes = EchoFilter({*tools, *self.faults.own_tools}, self.note) if tools else None
        self._calls = CallAssembler(tools, hold, takes_any_call, self.note)
        self._labels = Relabeller(self.faults, expected.findings, is_whole, self._expects_json)

    @property
    def is_over(self) -> bool:
        """Whether the rest of the stream is to be ignored."""
        return self.faults.is_over

    @property
    def has_lost_call(self) -> bool:
        """Whether a blank answer had a call, as the backend's reason or its count shows. It is known after `finish`."""
        is_blank = not (self._has_fragments or self._reparser.calls or self.faults.content.strip())
        if not (self._echoes and is_blank) or self.faults.explains_blank_answers:
            return False
        return self.counter.reported == "tool_calls" or self.counter.has_hidden_text

    def note(self, repair: Repair) -> None:
        """Report a repair with the next events. Each kind counts once for an answer."""
        if repair not in self._repairs:
            self._repairs.add(repair)
            self._unreported.append(Repaired(repair))

    def feed(self, delta: Delta) -> list[Event]:
        """Return the events that `delta` settles."""
        left = self.faults.feed(delta)
        events = self._mended(left) if left else []
        return self._reported(events) if self._unreported else events

    def without_doubt(self) -> list[Event]:
        """Return the events of content that was held as possible reasoning, for a stream that has failed."""
        return self._reported(self._labels.feed(self._reparser.end_doubt()))

    def finish(self) -> list[Event]:
        """Return the events of all that was held back. Raises ModelOutputError if the backend has lost the answer."""
        events = self._mended(self.faults.finish())
        cut = self.counter.is_cut
        sent_from_text = list(self._reparser.calls)
        found = self._deferred + self._rest_of_text(cut)
        in_text = self._reparser.calls
        if self.faults.has_lost_content:  # what is still held is a remnant, even if it reads as a call
            self.is_lost = not self._calls.made(cut)
            found, in_text = [each for each in found if isinstance(each, Reasoning)], sent_from_text
        if self.is_lost:
            self.note(Repair.LOST_ANSWER)
            return self._reported(events + found + self._labels.release())
        has_content = self._labels.has_content or any(isinstance(each, Content) and each.text.strip() for each in found)
        was_live = self._calls.live
        calls = self._calls.finish(cut, in_text, has_content)
        events += self._labels.feed(calls + found if was_live else found + calls)
        events += self._labels.finish(cut, self._reparser.assumed_reasoning)
        return self._reported(events)

    def _mended(self, delta: Delta) -> list[Event]:
        self.counter.count(delta)
        earlier = self._labels.release() if delta.starts_over else []
        found: list[Event] = []
        if delta.reasoning or delta.content or (delta.calls and not self._has_fragments):
            self._has_fragments = self._has_fragments or bool(delta.calls)
            if self._json_copies:
                delta.content = self._json_copies.feed(delta.content)
            found = self._reparser.feed(delta)
            if self._echoes:
                found = self._echoes.feed(found)
            if self._calls.live or self._deferred:
                self._deferred += found
                found = []
        for fragment in delta.calls:
            found += self._calls.feed(fragment)
        return earlier + self._labels.feed(found)

    def _rest_of_text(self, cut: bool) -> list[Event]:
        held = Delta(content=self._json_copies.finish(cut) if self._json_copies else "")
        found = self._reparser.feed(held) + self._reparser.finish(cut, self.faults.content)
        if not self._echoes:
            return found
        return self._echoes.feed(found) + self._beyond_calls(self._echoes, cut)

    def _beyond_calls(self, echoes: EchoFilter, cut: bool) -> list[Event]:
        """Return the text that was held for looking like the JSON of a call, less the calls that were made.

        It is a call of its own only as the whole answer: then the backend has hidden the control token before it.
        """
        if not echoes.end():
            return []
        made = self._reparser.calls + [(call.name, call.text or "{}") for call in self._calls.made(cut)]
        if not (made or self._expects_json):
            for number, (name, arguments) in enumerate(echoes.take_whole_answer(self._expected.quotations)):
                self.note(Repair.LEAKED_CALL)
                self._has_fragments = True
                self._calls.feed(Fragment.of(number, name, arguments))
        return echoes.release(made)

    def _reported(self, events: list[Event]) -> list[Event]:
        reported, self._unreported = self._unreported, []
        return reported + events
