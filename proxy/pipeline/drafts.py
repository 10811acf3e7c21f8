"""One JSON value on its way to the client: the answer, or the arguments of a call."""

from collections import deque

import msgspec

from proxy.core.buffers import text_buffer
from proxy.core.events import CallArguments, CallStarted, Content, Event
from proxy.parse.json_flow import JsonFlow
from proxy.schema import CompiledSchema, jobs
from proxy.schema.findings import Review

_Text = Content | CallArguments


class JsonDraft:
    """A value under a schema, of which `flow` says how much may leave before its end. Without one, none does.

    `tool` is None for the answer, and `begun` is its beginning if the client has given that. If it `is_binding`, a
    fault in it is an error.
    """

    def __init__(
        self, schema: CompiledSchema, flow: JsonFlow | None, tool: str | None, is_binding: bool, begun: str = ""
    ) -> None:
        self.schema = schema
        self.tool = tool
        self.is_binding = is_binding
        self.review: Review | None = None
        """That of the complete value, once it has been made."""
        self._flow = flow
        self._text = text_buffer()
        self._opening: list[Event] = [] if tool is None else [CallStarted(tool)]
        self._held: deque[_Text] = deque()
        self._released = self._text.write(begun)
        self._is_doubted = False
        if flow and begun:
            flow.feed(begun)

    @property
    def text(self) -> str:
        return self._text.getvalue()

    @property
    def needs_check(self) -> bool:
        """Whether a limited value is complete, and only waits to be validated."""
        return bool(self._flow and self._flow.unchecked) and not self._is_doubted

    def add(self, piece: _Text) -> None:
        """Take the next piece of the value."""
        self._text.write(piece.text)
        self._held.append(piece)
        if self._flow and not self._is_doubted:
            self._flow.feed(piece.text)

    async def check(self) -> None:
        """Validate the limited values that are complete. From the first that does not fit, all is held."""
        while self._flow and self.needs_check:
            value = self._flow.unchecked[0]
            self._is_doubted = not await jobs.checked_at(value.document, value.path, self.schema)
            if not self._is_doubted:
                self._flow.unchecked.popleft()

    def release(self) -> list[Event]:
        """Return the events that may leave now."""
        room = self._flow.sound - self._released if self._flow else 0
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
