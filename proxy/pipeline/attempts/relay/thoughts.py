"""Text that the backend calls reasoning. It is believed, unless the turn ends there on a call or on an answer."""

from proxy.core.events import CallEnded, Content, Event, Reasoning, Repaired
from proxy.core.repairs import Repair
from proxy.parse import Parser, Quotations
from proxy.parse.calls import Tools
from proxy.parse.dialects import Start
from proxy.parse.mentions import Mentions
from proxy.parse.prose import ProseTracker
from proxy.parse.reader import Reader, Step
from proxy.pipeline.attempts.relay.sniffer import DialectSignatures


class ReasoningScanner:
    """One stretch of reasoning. From its first closer or call opener on, it is held until it is known what follows."""

    def __init__(self, signatures: DialectSignatures, tools: Tools, quotations: Quotations) -> None:
        self._signatures = signatures
        self._tools = tools
        self._reader = Reader()
        self._mentions = Mentions(self._reader, quotations)
        self._written = ProseTracker()
        self._held: list[str] | None = None
        self._marker = ""
        self._events: list[Event] = []
        self._steps = self._watch()

    def feed(self, text: str) -> list[Event]:
        """Take a piece of reasoning, and return the events that can go out now."""
        if self._held is not None:
            self._held.append(text)
            return []
        self._reader.feed(text)
        return self._go_on()

    def end(self, ends_turn: bool, cut: bool = False) -> list[Event]:
        """End the stretch, and return what is held: as reasoning or, if it `ends_turn`, as any call or answer in it."""
        self._reader.end(cut)
        events = self._go_on()
        text = "".join(self._held or ())
        if not text:
            return events
        if text.strip() in self._signatures.closers:
            return [*events, Repaired(Repair.STRAY_CLOSER)]
        closing = self._signatures.closers.get(self._marker)
        dialects = self._signatures.with_call_opener(self._marker) or [
            dialect for dialect in self._signatures.dialects if closing and self._marker in dialect.telltale_closers
        ]
        readings = []
        for dialect in dialects if ends_turn else ():
            parser = Parser(dialect, Start.REASONING, self._tools, None, self._mentions.quotations)
            readings.append(parser.feed(text) + parser.finish(cut))
        if called := next((reading for reading in readings if CallEnded() in reading), None):
            return events + called
        if readings and any(isinstance(event, Content) for event in readings[0]):
            return [*events, Repaired(Repair.ANSWER_IN_REASONING), *readings[0]]
        return [*events, Reasoning(text)]

    def _send(self, text: str) -> None:
        self._written.note(text)
        self._events.append(Reasoning(text))

    def _go_on(self) -> list[Event]:
        next(self._steps, None)
        events, self._events = self._events, []
        return events

    def _watch(self) -> Step[None]:
        reader, signatures = self._reader, self._signatures
        opener = yield from reader.look(signatures.openers)
        region = signatures.openers[opener.text].reasoning if opener else None
        if opener and region and not (yield from self._mentions.is_next(opener.end, "")):
            self._events.append(Repaired(Repair.DOUBLED_OPENER))
            yield from reader.skip(opener.end, region.open.trail)
        markers = signatures.ends_of_reasoning + (signatures.calls if self._tools else ())
        while found := (yield from reader.until(markers, self._send)):
            marker, size = found
            if marker in signatures.calls or not (yield from self._mentions.is_next(size, self._written.tail)):
                self._held, self._marker = [reader.unread], reader.peek(size).strip()
                return
            self._send(reader.consume(size))
