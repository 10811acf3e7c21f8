"""Deltas in, events out, with no I/O. A healthy answer passes unchanged.

Any other is mended, in this order:

1. `counter`: an answer that the backend begins again.
2. `first_token`: copies of the first token.
3. `repeats`: text that is sent again.
4. `reparser`: markup in the wrong field.
5. `echoes`: the JSON of a call in the text too.
6. `calls`: the backend's calls.
7. `labels`: an answer that came as reasoning.

Most tokens take a `shortcut` past steps 3 to 7.
"""

from proxy.backends.chat.delta import Delta, Field, Fragment
from proxy.core.events import Content, Event, Reasoning, Repair, Repaired
from proxy.core.turn import Turn
from proxy.parse.dialects.markup import squeezed
from proxy.pipeline.attempts.relay.calls import NO_ACTION, CallAssembler
from proxy.pipeline.attempts.relay.counter import OutputCounter
from proxy.pipeline.attempts.relay.echoes import EchoFilter
from proxy.pipeline.attempts.relay.expectations import Expectations
from proxy.pipeline.attempts.relay.first_token import FirstTokenFilter, JsonFirstTokenFilter
from proxy.pipeline.attempts.relay.labels import Relabeller
from proxy.pipeline.attempts.relay.reparser import Reparser
from proxy.pipeline.attempts.relay.repeats import ResendFilter
from proxy.pipeline.attempts.relay.shortcut import NO_STOPS, Shortcut, TextEventType, union


class Mender:
    """The repairs of one relayed answer.

    `is_whole` says that it comes as one delta, and `takes_any_call` that a call to an undeclared tool stays a call.
    """

    def __init__(
        self, expected: Expectations, turn: Turn, is_whole: bool, hold: int | None, takes_any_call: bool
    ) -> None:
        quirks, names = expected.quirks, [tool.name for tool in turn.tools]
        self.counter = OutputCounter(turn.max_tokens if quirks.hides_token_limit else None)
        self.is_over = False
        """Whether the rest of the stream is to be ignored."""
        self.is_lost = False
        """Whether the stream held only the stub that LocalAI leaves of an answer in JSON (#9988)."""
        self._expected = expected
        self._repairs: set[Repair] = set()
        self._unreported: list[Event] = []
        self._may_restart = quirks.restarts_answers and not is_whole
        self._may_resend = quirks.resends_in_streams and not is_whole
        self._may_lose_json = quirks.loses_json_beside_tools and not is_whole
        self._copies = FirstTokenFilter(expected.is_doubled, self.note)
        self._json_copies = JsonFirstTokenFilter(self.note) if turn.answer and not turn.begun_answer else None
        self._resends = ResendFilter(self._may_resend, self.note)
        self._reparser = Reparser(expected, turn, hold, self.note)
        has_twins = quirks.shares_call_ids and is_whole
        self._calls = CallAssembler(names, hold, self._may_resend, has_twins, takes_any_call, self.note)
        self._expects_json = bool(turn.answer)
        callable_names = {*names, NO_ACTION} if quirks.has_no_action_tool else set(names)
        self._echoes = EchoFilter(callable_names, self.note) if names else None
        self._deferred: list[Event] = []  # until the call that is live has ended
        self._labels = Relabeller(expected, is_whole, self._expects_json)
        self._shortcut: Shortcut | None = None

    def note(self, repair: Repair) -> None:
        """Report a repair with the next events. Each kind counts once for an answer."""
        if repair not in self._repairs:
            self._repairs.add(repair)
            self._unreported.append(Repaired(repair))

    def feed(self, delta: Delta) -> list[Event]:
        """Return the events that `delta` settles."""
        events: list[Event] = []
        if self._may_restart and delta.reasoning and self.counter.starts_over(delta):
            self.note(Repair.RESTARTED_ANSWER)
            if self.counter.is_cut:
                self.is_over = True
                return []
            self._catch_up()
            self._copies = FirstTokenFilter(self._expected.is_doubled, self.note)
            events = self._labels.start_over()
        if not self._copies.is_over and self._copies.is_copy(delta):
            return events
        self.counter.count(delta)
        if self._shortcut:
            if not self._unreported and (passed := self._shortcut.feed(delta)):
                return passed
            self._catch_up()
        if self._calls.live and len(delta.calls) == 1 and not (delta.content or delta.reasoning or delta.tool_was_run):
            events += self._calls.feed(delta.calls[0])  # no other step has anything to add once a call has gone out
        else:
            events += self._mended(delta)
        if events and not delta.calls:
            self._shortcut = self._shortcut_like(delta, events[-1])
        return self._reported(events) if self._unreported else events

    def finish(self) -> list[Event]:
        """Return the events of all that was held back. Raises ModelOutputError if the backend has lost the answer."""
        self._catch_up()
        cut, rest = self.counter.is_cut, self._resends.finish()
        self._copies.finish()
        self._doubt_the_fault()
        content = "".join(self._resends.sent["content"]) + rest.content
        if self._json_copies:
            rest.content = self._json_copies.feed(rest.content) + self._json_copies.finish(cut)
        found = self._reparser.feed(rest) + self._reparser.finish(cut, content)
        if echoes := self._echoes:
            found = echoes.feed(found) + self._beyond_calls(echoes, cut)
            if self._may_lose_json and squeezed(content) in ("{", '{"') and not cut:
                self.is_lost = not self._calls.made(cut)
                found = [each for each in found if not isinstance(each, Content)]
        if self.is_lost:
            self.note(Repair.LOST_ANSWER)
            return self._reported(found + self._labels.start_over())

        found = self._deferred + found
        has_content = self._labels.has_content or any(isinstance(each, Content) and each.text.strip() for each in found)
        was_live = self._calls.live
        calls = self._calls.finish(cut, self._reparser.calls, has_content)
        events = self._labels.feed(calls + found if was_live else found + calls)
        events += self._labels.finish(self.counter.is_surely_whole, self._reparser.assumed_reasoning)
        return self._reported(events)

    def _mended(self, delta: Delta) -> list[Event]:
        found: list[Event] = []
        if delta.reasoning or delta.content or self._may_resend:
            self._resends.mend(delta)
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
        if delta.tool_was_run:
            self._calls.forget(delta.tool_was_run)
        return self._labels.feed(found)

    def _shortcut_like(self, delta: Delta, event: Event) -> Shortcut | None:
        """Return a shortcut for more text like that of `delta`, which has just come out as `event`."""
        field: Field = "content" if delta.content else "reasoning"
        kind: TextEventType = Content if isinstance(event, Content) else Reasoning
        if not (isinstance(event, kind) and self._labels.passes(kind)) or self._calls.live or self._deferred:
            return None
        if field == "content" and self._json_copies and not self._json_copies.is_over:
            return None
        echoes = self._echoes.stops(kind) if self._echoes else NO_STOPS
        stops = union(self._resends.stops(), self._reparser.stops(field, kind), echoes)
        return None if stops is None else Shortcut(field, kind, stops)

    def _catch_up(self) -> None:
        """Show the steps the text that has bypassed them. Their events are dropped, as the client has that text."""
        shortcut, self._shortcut = self._shortcut, None
        if shortcut and (bypassed := shortcut.bypassed()):
            self._mended(bypassed)

    def _doubt_the_fault(self) -> None:
        """Forget the doubling after an empty slot before plain content, which an upgraded backend sends."""
        findings, sent = self._expected.findings, self._resends.sent
        if findings.doubles and self._copies.slot_was_empty and sent["content"] and not sent["reasoning"]:
            findings.doubles, findings.probed = None, False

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
                self._calls.feed(Fragment.of(number, name, arguments))
        return echoes.release(made)

    def _reported(self, events: list[Event]) -> list[Event]:
        if self._unreported:
            events, self._unreported = self._unreported + events, []
        return events
