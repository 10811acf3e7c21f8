"""The backend's two fields of text, read again by our parser, so that everything ends up in the right one, once."""

from collections.abc import Iterable
from functools import partial

from proxy.backends.chat.delta import Delta, Field
from proxy.core.events import CallArguments, CallEnded, CallStarted, Content, Event, Reasoning
from proxy.core.repairs import Note, Repair
from proxy.core.turn import Turn
from proxy.parse import Parser
from proxy.parse.dialects import Dialect, Start
from proxy.pipeline.attempts.relay.expectations import Expectations
from proxy.pipeline.attempts.relay.repeats import ReasoningDeduplicator
from proxy.pipeline.attempts.relay.sniffer import Sniffer
from proxy.pipeline.attempts.relay.thoughts import ReasoningScanner


class Reparser:
    """The step that finds reasoning and calls in the text of any field."""

    def __init__(self, expected: Expectations, turn: Turn, hold: int | None, note: Note) -> None:
        self.calls: list[tuple[str, str]] = []
        """The name and the arguments of each call that was found in the text."""
        self.assumed_reasoning = False
        """Whether content was taken for reasoning before any closer had shown it to be that."""
        self._expected = expected
        self._turn = turn
        self._tools = {tool.name: tool.parameters for tool in turn.tools}
        self._hold = hold
        self._note = note
        self._parser: Parser | Sniffer | None = None
        self._thoughts: ReasoningScanner | None = None
        self._once = ReasoningDeduplicator(note)
        self._was_split = False
        self._closing: Dialect | None = None  # the one whose closer ends this answer's reasoning
        self._is_judged = False  # whether this answer has counted as evidence of where the model begins
        self._call: list[str] = []

    def feed(self, delta: Delta) -> list[Event]:
        """Return the events in a delta's text."""
        events = []
        if delta.reasoning:
            self._was_split = self._expected.model.memory.splits = True
            events += self._think("reasoning", delta.reasoning)
        if delta.content:
            self._parser = self._parser or self._parser_for(delta)
            events += self._sorted(self._parser.feed(delta.content))
        return events

    def finish(self, cut: bool, content: str) -> list[Event]:
        """Return the last events. `content` is all that the backend sent as such, which may teach us for the next."""
        events = self._sorted(self._parser.finish(cut)) if self._parser else []
        if self._thoughts:
            events += self._noted(self._thoughts.end(ends_turn=True, cut=cut))
        self._once.finish()
        if not (self._was_split or self.assumed_reasoning or self._is_judged):
            self._learn_from(content)
        is_prose = content.strip() and not (cut or self._turn.answer or self._turn.stop or self._turn.has_prefill)
        if is_prose and not (self._was_split or any(word in content for word in self._expected.signatures.closers)):
            self._expected.findings.last_leaked = False
        return events

    def _parser_for(self, first: Delta) -> Parser | Sniffer:
        expected = self._expected
        if first.is_whole and first.content.lstrip().startswith(first.reasoning.strip()):
            leaks = self._learn_from(first.content)
        else:
            leaks = False
        self.assumed_reasoning = not (leaks or self._was_split) and expected.leaks
        start = Start.REASONING if leaks or self.assumed_reasoning else Start.UNPROMPTED
        parser = partial(Parser, hold=self._hold, quotations=expected.quotations)
        if expected.dialect and (expected.dialect.has_calls or not self._tools):
            return parser(expected.dialect, start, self._tools)
        return Sniffer(expected.all_signatures, start, self._closing or expected.reasoning_dialect, self._tools, parser)

    def _learn_from(self, content: str) -> bool:
        """Tell whether `content` begins with reasoning that the prompt opened, and remember what it shows.

        A model that has just answered without reasoning is not believed at once, and one answer teaches nothing yet.
        """
        expected, findings, self._is_judged = self._expected, self._expected.findings, True
        dialect = expected.signatures.unopened(content, self._is_spoken_of) if expected.may_leak else None
        if not dialect:
            return False
        last_leaked, findings.last_leaked, self._closing = findings.last_leaked, True, dialect
        if last_leaked or expected.leaks:
            findings.start, findings.dialect, findings.leaks = Start.REASONING, dialect, True
        return last_leaked is not False

    def _is_spoken_of(self, word: str) -> bool:
        system = (message.content for message in self._turn.messages if message.role == "system")
        return self._expected.quotations.has_marker(word) or any(word in text for text in system)

    def _think(self, source: Field, text: str) -> list[Event]:
        self._thoughts = self._thoughts or ReasoningScanner(
            self._expected.signatures, self._tools, self._expected.quotations
        )
        return self._thoughts.feed(self._once.feed(source, text))

    def _sorted(self, parsed: list[Event]) -> list[Event]:
        events: list[Event] = []
        for event in parsed:
            if isinstance(event, Reasoning):
                self._note(Repair.LEAKED_REASONING)
                events += self._think("content", event.text)
                continue
            if self._thoughts and isinstance(event, Content | CallStarted):
                events += self._thoughts.end(ends_turn=False)
                self._thoughts = None
            events += (event,) if isinstance(event, Content) else self._noted([event])
        return events

    def _noted(self, events: list[Event]) -> Iterable[Event]:
        for event in events:
            match event:
                case CallStarted(name):
                    self._call = [name]
                case CallArguments(text):
                    self._call.append(text)
                case CallEnded():
                    self._note(Repair.LEAKED_CALL)
                    self.calls.append((self._call[0], "".join(self._call[1:])))
        return events
