"""Where the parser puts its events."""

from collections.abc import Callable, Iterable

from proxy.core.buffers import text_buffer
from proxy.core.events import CallArguments, CallEnded, CallStarted, Content, Event, Reasoning, Repaired
from proxy.core.repairs import Repair
from proxy.parse.prose import ProseTracker
from proxy.parse.reader import Reader


class Output:
    """The events that the parser has made and not yet handed out."""

    def __init__(self, reader: Reader) -> None:
        self.thinking = False
        """Whether the model is writing reasoning at this moment."""
        self.arguments: list[str] = []
        """Pieces of arguments that go out as one event. Only `add` can follow them, since a call ends with an event."""
        self.prose = ProseTracker()
        """The tracker that takes note of the content, if it `has_markers`."""
        self.has_markers = True
        self._events: list[Event] = []
        self._reader = reader
        self.thoughts = ProseTracker()
        """The tracker that takes note of the reasoning."""
        self._note_thought, self._note_prose = self.thoughts.note, self.prose.note

    def reasoning(self, text: str) -> None:
        """Add a piece of reasoning, unless it is empty."""
        if text:
            self._note_thought(text)
            self._events.append(Reasoning(text))

    def content(self, text: str) -> None:
        """Add a piece of content, which must be what the reader consumed last."""
        if text:
            if self.has_markers:
                self._note_prose(text)
            self._events.append(Content(text, self._reader.offset - len(text)))

    def repaired(self, kind: Repair) -> None:
        """Add the event that reports a repair."""
        self.add(Repaired(kind))

    def add(self, *events: Event) -> None:
        """Add events, after any pieces of arguments that are waiting."""
        if self.arguments:
            self._events.append(CallArguments("".join(self.arguments)))
            self.arguments.clear()
        self._events += events

    def drain(self) -> list[Event]:
        """Return the events so far, and forget them."""
        if self.arguments:
            self.add()
        events, self._events = self._events, []
        return events


class CallDraft:
    """One call while it is being read.

    It is held back until it ends, because some clients complete cut-off arguments and run the call.
    Once its arguments exceed `hold` bytes it goes live, so that a long file still shows progress. Only a call that
    is still held can be rewritten, so it stays held if `needs_holding` says so of its name and its first bytes.
    """

    def __init__(
        self, output: Output, hold: int | None, repairs: Iterable[Repair], needs_holding: Callable[[str, bytes], bool]
    ) -> None:
        self.name = ""
        self.live = False
        self.repairs = set(repairs)
        self._output = output
        self._hold = hold
        self._needs_holding = needs_holding
        self._text = text_buffer()
        self._size = 0

    @property
    def text(self) -> str:
        return self._text.getvalue()

    @property
    def position(self) -> int:
        """The number of characters in the arguments so far."""
        return self._text.tell()

    def named(self, name: str) -> None:
        """Set the name of the tool that is called."""
        self.name = name
        self._release_if_large()

    def arguments(self, text: str) -> None:
        """Add a piece of the arguments' JSON."""
        self._text.write(text)
        if self.live:
            self._output.arguments.append(text)
        else:
            self._size += len(text.encode(errors="replace"))
            self._release_if_large()

    def rewrite(self, mend: Callable[[str], str], since: int = 0) -> None:
        """Replace the arguments from the position `since` on with what `mend` makes of them, unless they were sent."""
        if not self.live:
            self._text.seek(since)
            mended = mend(self._text.read())
            self._text.truncate(self._text.seek(since))
            self._text.write(mended)

    def end(self) -> None:
        """Finish the call: send out what is still held, then its repairs and its end."""
        if not self.live:
            self._release()
        self._output.add(*map(Repaired, sorted(self.repairs)), CallEnded())

    def _release_if_large(self) -> None:
        if self.name and self._hold is not None and self._size > self._hold:
            if self._needs_holding(self.name, self.text.encode(errors="replace")[: self._hold]):
                self._hold = None
            else:
                self._release()

    def _release(self) -> None:
        self.live = True
        self._output.add(CallStarted(self.name))
        self._output.arguments.append(self.text)
