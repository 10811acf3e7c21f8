"""A closer of reasoning at the very end of an answer whose dialect is not known."""

from proxy.core.events import Content, Event, Repaired
from proxy.core.repairs import Repair
from proxy.parse import Quotations
from proxy.parse.dialects.markup import Marker
from proxy.parse.prose import Place, ProseTracker
from proxy.parse.reader import Reader, Step


class TrailingCloserFilter:
    """A filter that removes such a closer.

    It stays after an opener, in code, where a sentence leads up to it, and if the request has it too.
    """

    def __init__(self, closers: tuple[Marker, ...], openers: tuple[Marker, ...], quotations: Quotations) -> None:
        self._closers = closers
        self._markers = closers + openers
        self._quotations = quotations
        self._reader = Reader()
        self._prose = ProseTracker()
        self._events: list[Event] = []
        self._steps = self._watch()

    def feed(self, text: str) -> list[Event]:
        """Take a piece of content, and return the events that can go out now."""
        self._reader.feed(text)
        return self._go_on()

    def finish(self, cut: bool) -> list[Event]:
        """Return the events of what is held."""
        self._reader.end(cut)
        return self._go_on()

    def _go_on(self) -> list[Event]:
        next(self._steps, None)
        events, self._events = self._events, []
        return events

    def _send(self, text: str) -> None:
        self._prose.note(text)
        self._events.append(Content(text))

    def _watch(self) -> Step[None]:
        reader, was_opened = self._reader, False
        while found := (yield from reader.until(self._markers, self._send)):
            marker, size = found
            was_opened = was_opened or marker not in self._closers
            may_be_stray = not was_opened and self._may_be_stray(reader.peek(size))
            if may_be_stray and (yield from reader.ends(size)) and not reader.cut:
                self._events.append(Repaired(Repair.STRAY_CLOSER))
                return
            self._send(reader.consume(size))

    def _may_be_stray(self, spelled: str) -> bool:
        word, before = spelled.strip(), self._prose.tail.rstrip()
        is_apart = self._prose.place(spelled.partition(word)[0]) in (Place.LINE, Place.JOINED)
        return is_apart and not before.endswith(":") and not self._quotations.has_marker(word)
