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
from proxy.pipeline.attempts.relay.opening import DoubtedOpening, GapTrimmer
from proxy.pipeline.attempts.relay.repeats import ReasoningDeduplicator
from proxy.pipeline.attempts.relay.sniffer import Sniffer
from proxy.pipeline.attempts.relay.thoughts import ReasoningScanner


class Reparser:
    """The step that finds reasoning and calls in the text of any field."""

    def __init__(self, expected: Expectations, turn: Turn, hold: int | None, most_doubted: int, note: Note) -> None:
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
        self._gap = GapTrimmer()
        self._doubted = (
            DoubtedOpening(expected.signatures, most_doubted, bool(turn.answer)) if expected.doubts_start else None
        )
        self._was_split = False
        self._closing: Dialect | None = None  # the one whose closer ends this answer's reasoning
        self._is_judged = False  # whether this answer has counted as evidence of where the model begins
        self._call: list[str] = []

    def feed(self, delta: Delta) -> list[Event]:
        """Return the events in a delta's text."""
        events, content = [], delta.content
        if delta.reasoning:
            self._was_split = self._expected.model.memory.splits = True
            self._gap.note_reasoning(delta.reasoning)
            events += self._think("reasoning", delta.reasoning)
        if content and not self._gap.is_over:
            content = self._gap.trimmed(content)
        if self._doubted and not delta.is_whole:
            is_settled = self._doubted.is_settled_by(content) or delta.calls or self._was_split
            return events + self.end_doubt() if is_settled else events
        if content:
            is_alone = delta.is_whole and content.lstrip().startswith(delta.reasoning.strip())
            self._parser = self._parser or self._parser_for(content if is_alone else "")
            events += self._sorted(self._parser.feed(content))
        return events

    def end_doubt(self) -> list[Event]:
        """Decide on the content that is held as possible reasoning, and return its events."""
        text, self._doubted = self._doubted.text if self._doubted else "", None
        if not text:
            return []
        self._parser = self._parser_for("" if self._was_split else text)
        return self._sorted(self._parser.feed(text))

    def finish(self, cut: bool, content: str) -> list[Event]:
        """Return the last events. `content` is all that the backend sent as such, which may teach us for the next."""
        self._expected.findings.doubts += bool(self._doubted and self._doubted.text)
        events = self.end_doubt()
        events += self._sorted(self._parser.finish(cut)) if self._parser else []
        if self._thoughts:
            events += self._noted(self._thoughts.end(ends_turn=True, cut=cut))
        self._once.finish()
        if not (self._was_split or self.assumed_reasoning or self._is_judged):
            self._learn_from(content)
        is_prose = content.strip() and not (cut or self._turn.answer or self._turn.stop or self._turn.has_prefill)
        if is_prose and not (self._was_split or any(word in content for word in self._expected.signatures.closers)):
            self._expected.findings.last_leaked = False
        return events

    def _parser_for(self, evidence: str) -> Parser | Sniffer:
        """Return the parser for the content, of which `evidence` is enough to show where it begins, or else empty."""
        expected = self._expected
        leaks = bool(evidence) and self._learn_from(evidence)
        self.assumed_reasoning = not (leaks or self._was_split) and expected.leaks
        start = Start.REASONING if leaks or self.assumed_reasoning else Start.UNPROMPTED
        parser = partial(Parser, hold=self._hold, quotations=expected.quotations)
        if expected.dialect and (expected.dialect.has_calls or not self._tools):
            return parser(expected.dialect, start, self._tools)
        dialect = self._closing or expected.reasoning_dialect
        return Sniffer(expected.all_signatures, start, dialect, self._tools, parser, expected.quotations)

    def _learn_from(self, content: str) -> bool:
        """Tell whether `content` begins with reasoning that the prompt opened, and remember what it shows.

        A model that has just answered without reasoning is not believed at once, and one answer teaches nothing yet.
        """
        expected, findings, self._is_judged = self._expected, self._expected.findings, True
        dialect = expected.signatures.unopened(content, self._is_spoken_of) if expected.may_leak else None
        if not dialect or (expected.is_thinking_off and content.rstrip().endswith(dialect.telltale_closers)):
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
