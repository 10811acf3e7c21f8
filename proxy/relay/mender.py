"""Deltas in, events out, with no I/O. A healthy answer passes unchanged. Any other is mended, in this order:

1. `tally`: an answer that the backend begins again.
2. `first_token`: copies of the first token.
3. `repeats`: text that is sent again.
4. `reparser`: markup in the wrong field.
5. `calls`: the backend's calls, and `repeats` once more for their JSON in the text.
6. `labels`: an answer that came as reasoning.
"""

from itertools import takewhile

from proxy.dialects.markup import squeezed
from proxy.events import Content, Event, Reasoning, Repair, Repaired
from proxy.relay.calls import NO_ACTION, Calls
from proxy.relay.first_token import Copies, JsonCopies, may_be_json
from proxy.relay.labels import Labels
from proxy.relay.outlook import Outlook
from proxy.relay.reparser import Reparser
from proxy.relay.repeats import Echo, Resends, calls_in
from proxy.relay.tally import Tally
from proxy.relay.wire import Delta, Fragment
from proxy.turn import Turn


class Mender:
    def __init__(self, outlook: Outlook, turn: Turn, is_whole: bool, hold: int | None) -> None:
        is_localai, names = outlook.is_localai, [tool.name for tool in turn.tools]
        self.tally = Tally(turn.max_tokens if is_localai else None)
        self.is_over = False
        """Whether the rest of the stream is to be ignored."""
        self.is_lost = False
        """Whether the stream held only the stub that LocalAI leaves of an answer in JSON (#9988)."""
        self._outlook = outlook
        self._repairs: set[Repair] = set()
        self._unreported: list[Event] = []
        self._is_localai_stream = is_localai and not is_whole
        self._copies = Copies(outlook.is_doubled, self.note)
        self._json_copies = JsonCopies(self.note) if turn.answer and not turn.begun_answer else None
        self._resends = Resends(self._is_localai_stream, self.note)
        self._reparser = Reparser(outlook, turn, hold, self.note)
        self._calls = Calls(names, hold, self._is_localai_stream, is_localai and is_whole, self.note)
        self._names = [*names, NO_ACTION] if is_localai else names
        self._expects_json = bool(turn.answer)
        self._echoes = {Reasoning: Echo(self._names), Content: Echo(self._names)} if names else {}
        self._deferred: list[Event] = []  # until the call that is live has ended
        self._labels = Labels(outlook, is_whole, self._expects_json)

    def note(self, repair: Repair) -> None:
        """Each kind counts once for an answer."""
        if repair not in self._repairs:
            self._repairs.add(repair)
            self._unreported.append(Repaired(repair))

    def feed(self, delta: Delta) -> list[Event]:
        events: list[Event] = []
        if self._is_localai_stream and self.tally.starts_over(delta):
            self.note(Repair.RESTARTED_ANSWER)
            if self.tally.is_cut:
                self.is_over = True
                return []
            self._copies = Copies(self._outlook.is_doubled, self.note)
            events = self._labels.start_over()
        if self._copies.is_copy(delta):
            return events
        self.tally.count(delta)
        self._resends.mend(delta)
        if self._json_copies:
            delta.content = self._json_copies.feed(delta.content)
        found = self._without_echoes(self._reparser.feed(delta))
        if self._calls.is_live:
            self._deferred, found = self._deferred + found, []
        for fragment in delta.calls:
            found += self._calls.feed(fragment)
        if delta.tool_was_run:
            self._calls.forget(delta.tool_was_run)
        return self._reported(events + self._labels.feed(found))

    def finish(self) -> list[Event]:
        cut, rest = self.tally.is_cut, self._resends.finish()
        self._copies.finish()
        self._doubt_the_fault()
        if self._json_copies:
            rest.content = self._json_copies.feed(rest.content) + self._json_copies.finish(cut)
        content = "".join(self._resends.sent["content"])
        found = self._without_echoes(self._reparser.feed(rest) + self._reparser.finish(cut, content))
        for kind, echo in self._echoes.items():
            is_whole_answer = kind is Content and not (self._expects_json or echo.has_passed_text)
            found += [kind(text)] if (text := self._beyond_calls(echo.release(), is_whole_answer)) else []
        if self._is_localai_stream and self._echoes and squeezed(content) in ("{", '{"') and not cut:
            self.is_lost, found = not self._calls.names, [each for each in found if not isinstance(each, Content)]
            if self.is_lost:
                self.note(Repair.LOST_ANSWER)
                return self._reported(found + self._labels.start_over())

        has_content = self._labels.has_content or any(isinstance(event, Content) for event in found)
        was_live = self._calls.is_live
        calls = self._calls.finish(cut, self._reparser.calls, has_content)
        events = self._labels.feed(calls + self._deferred + found if was_live else self._deferred + found + calls)
        events += self._labels.finish(self.tally.is_surely_whole, self._reparser.assumed_reasoning)
        return self._reported(events)

    def _doubt_the_fault(self) -> None:
        """An empty slot before plain content is what a backend sends once it has been upgraded."""
        traits, sent = self._outlook.traits, self._resends.sent
        if traits.doubles and self._copies.slot_was_empty and sent["content"] and not sent["reasoning"]:
            traits.doubles, traits.probed = None, False

    def _without_echoes(self, events: list[Event]) -> list[Event]:
        if not self._echoes:
            return events
        passed: list[Event] = []
        for event in events:
            if isinstance(event, Content) and (thought := self._echoes[Reasoning].release()):
                passed.append(Reasoning(thought))
            if not isinstance(event, Content | Reasoning):
                passed.append(event)
            elif text := self._echoes[type(event)].feed(event.text):
                passed.append(type(event)(text))
        return passed

    def _beyond_calls(self, held: str, is_whole_answer: bool) -> str:
        """`held` began like the JSON of a call. Return what is left of it once the calls are taken out.

        It is a call of its own only as the whole answer: then the backend has hidden the control token before it.
        """
        made, found = self._calls.names | {name for name, _ in self._reparser.calls}, list(calls_in(held))
        if not made:
            is_complete = all(name in self._names and isinstance(arguments, dict) for name, arguments, _ in found)
            if not (found and is_whole_answer and is_complete and not held[found[-1][2] :].strip()):
                return held
            self.note(Repair.LEAKED_CALL)
            for number, (name, arguments, _) in enumerate(found):
                self._calls.feed(Fragment.of(number, name, arguments))
            return ""
        echoes = takewhile(lambda call: call[0] in made and call[1] is not None, found)
        end = max((end for _, _, end in echoes), default=0)
        if not found and not held.rstrip().endswith("}") and may_be_json(held):
            end = len(held)  # LocalAI stops sending the text once its parser has seen the name
        if end:
            self.note(Repair.REPEATED_TEXT)
        return held[end:].lstrip() if end else held

    def _reported(self, events: list[Event]) -> list[Event]:
        if self._unreported:
            events, self._unreported = self._unreported + events, []
        return events
