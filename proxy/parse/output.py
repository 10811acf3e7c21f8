"""Where the parser puts its events."""

from proxy.events import CallArguments, CallEnded, CallStarted, Content, Event, Reasoning, Repair, Repaired
from proxy.parse.reader import Reader


class Output:
    def __init__(self, reader: Reader) -> None:
        self.events: list[Event] = []
        self.thinking = False
        """Whether the model is writing reasoning at this moment."""
        self._reader = reader

    def reasoning(self, text: str) -> None:
        if text:
            self.events.append(Reasoning(text))

    def content(self, text: str) -> None:
        """`text` is what the reader consumed last."""
        if text:
            self.events.append(Content(text, self._reader.offset - len(text)))

    def repaired(self, kind: Repair) -> None:
        self.events.append(Repaired(kind))


class Draft:
    """One call while it is being read.

    It is held back until it ends, because some clients complete cut-off arguments and run the call.
    Once its arguments exceed `hold` bytes it goes live, so that a long file still shows progress.
    """

    def __init__(self, output: Output, hold: int | None) -> None:
        self.name = ""
        self.live = False
        self.repairs: set[Repair] = set()
        self._output = output
        self._hold = hold
        self._pieces: list[str] = []
        self._size = 0

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def named(self, name: str) -> None:
        self.name = name
        self._release_if_large()

    def arguments(self, text: str) -> None:
        self._pieces.append(text)
        if not self.live:
            self._size += len(text.encode(errors="replace"))
            self._release_if_large()
        elif (events := self._output.events) and isinstance(last := events[-1], CallArguments):
            events[-1] = CallArguments(last.text + text)
        else:
            events.append(CallArguments(text))

    def end(self) -> None:
        if not self.live:
            self._release()
        self._output.events += [*map(Repaired, sorted(self.repairs)), CallEnded()]

    def _release_if_large(self) -> None:
        if self.name and self._hold is not None and self._size > self._hold:
            self._release()

    def _release(self) -> None:
        self.live = True
        self._output.events += CallStarted(self.name), CallArguments(self.text)
