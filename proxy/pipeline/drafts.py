"""One JSON value on its way to the client: the answer, or the arguments of a call."""

from collections import deque

import msgspec

from proxy.core.buffers import text_buffer
from proxy.core.events import CallArguments, CallStarted, Content, Event
from proxy.parse.json_flow import JsonFlow
from proxy.pipeline.schemas import jobs
from proxy.schema import CompiledSchema
from proxy.schema.findings import Review

_Text = Content | CallArguments


class JsonDraft:
    """A value under a schema. None of it leaves before its end, unless it is given a flow.

    `tool` is None for the answer, and `begun` is its beginning if the client has given that. If it `is_binding`, a
    fault in it is an error.
    """

    def __init__(self, schema: CompiledSchema, tool: str | None, is_binding: bool, begun: str = "") -> None:
        self.schema = schema
        self.tool = tool
        self.is_binding = is_binding
        self.review: Review | None = None
        """That of the complete value, once it has been made."""
        self.flow: JsonFlow | None = None
        self._text = text_buffer()
        self._opening: list[Event] = [] if tool is None else [CallStarted(tool)]
        self._held: deque[_Text] = deque()
        self._released = self._text.write(begun)
        self._unseen = 0  # of the characters released, those that the flow has not been shown
        self._is_in_text = False
        self._is_doubted = False

    @property
    def text(self) -> str:
        return self._text.getvalue()

    @property
    def needs_check(self) -> bool:
        """Whether a limited value is complete, and only waits to be validated."""
        return bool(self.flow and self.flow.unchecked) and not self._is_doubted

    def let_flow(self, flow: JsonFlow) -> None:
        """Let as much leave from now on as `flow` says."""
        self.flow = flow
        flow.feed(self.text)

    def passes(self, text: str) -> bool:
        """Take a piece if it may leave at once and as it is, as most do. If this returns False, it must be added."""
        if not self._is_in_text or '"' in text or "\\" in text:
            return False
        size = self._text.write(text)
        self._released += size
        self._unseen += size
        return True

    def add(self, piece: _Text) -> None:
        """Take the next piece of the value."""
        self._text.write(piece.text)
        self._held.append(piece)
        self._is_in_text = False
        if self.flow and not self._is_doubted:
            self.flow.feed(piece.text)

    async def check(self) -> None:
        """Validate the limited values that are complete. From the first that does not fit, all is held."""
        while self.flow and self.needs_check:
            value = self.flow.unchecked[0]
            self._is_doubted = not await jobs.checked_at(value.document, value.path, self.schema)
            if not self._is_doubted:
                self.flow.unchecked.popleft()

    def release(self) -> list[Event]:
        """Return the events that may leave now."""
        if not self.flow:
            return []
        room = self.flow.sound + self._unseen - self._released
        if room <= 0:
            return []
        events, self._opening, held = self._opening, [], self._held
        self._released += room
        while held and len(held[0].text) <= room:
            room -= len(held[0].text)
            events.append(held.popleft())
        if room:
            piece = held.popleft()
            events.append(msgspec.structs.replace(piece, text=piece.text[:room]))
            held.appendleft(type(piece)(piece.text[room:]))
        self._is_in_text = self.flow.is_in_text and not held
        return events

    def can_become(self, text: str) -> bool:
        """Tell whether `text` begins with all that the client has."""
        return text.startswith(self.text[: self._released])

    def rest_as(self, text: str) -> list[Event]:
        """Return the events that make `text` of what the client has. Pieces that stay keep their log probabilities."""
        events, position = self._opening, self._released
        for piece in self._held:
            if not text.startswith(piece.text, position):
                break
            events.append(piece)
            position += len(piece.text)
        kind = Content if self.tool is None else CallArguments
        return [*events, kind(text[position:])] if text[position:] else events
