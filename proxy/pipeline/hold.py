"""What the client has got of one choice, and what is kept back from it."""

from collections.abc import Iterator
from itertools import groupby

import msgspec

from proxy.backends.chat.arguments import fingerprint, value_of
from proxy.core.buffers import text_buffer
from proxy.core.errors import BackendError, ModelOutputError
from proxy.core.events import (
    TEXTS,
    CallArguments,
    CallEnded,
    CallStarted,
    Content,
    Event,
    Finished,
    Progress,
    Reasoning,
    Usage,
    joined,
)
from proxy.core.sinks import Pending, ReplySink
from proxy.core.turn import Turn
from proxy.pipeline.attempts import Attempt
from proxy.pipeline.context import RequestContext
from proxy.pipeline.tries import Sent


class _Transcript:
    """A list of events. A run of one kind of text is kept as text, which takes little memory and time."""

    def __init__(self) -> None:
        self.run: type | None = None
        """The kind of the last events, if `write` can add the text of one more."""
        self._events: list[Event] = []
        self._text = text_buffer()
        self.write = self._text.write

    @property
    def events(self) -> list[Event]:
        if self.run and self._text.tell():
            self._events.append(self.run(self._text.getvalue()))
            self._text.truncate(self._text.seek(0))
        return self._events

    def add(self, events: list[Event]) -> None:
        for event in events:
            is_plain = isinstance(event, TEXTS) and not (type(event) is Content and event.logprobs)
            if is_plain and type(event) is self.run:
                self.write(event.text)  # type: ignore[union-attr]
            elif type(event) is not Progress:
                self.events.append(event)
                self.run = type(event) if is_plain else None


class Hold:
    """The last sink of one choice, which outlasts its tries.

    A try either flows to the client, or is held until it has been accepted. One that follows sound parts of another
    is always held, and then adds only what is new.
    """

    def __init__(self, choice: int, turn: Turn, reply: ReplySink, context: RequestContext) -> None:
        self.spent = Usage()
        """The tokens of all requests but the one that finishes the answer."""
        self.is_broken_off = False
        """Whether a stream has ended in the middle of its text, which the next try must therefore go on with."""
        self._choice = choice
        self._is_json = turn.wants_json
        self._may_follow = bool(turn.tools)  # whether another try can follow its text, and must not repeat it
        self._reply = reply
        self._context = context
        self._most_held = context.settings.max_held_characters
        self._given = _Transcript()
        self._kept: list[Event] = []  # the sound parts of earlier tries that were held

    @property
    def sent(self) -> Sent:
        kinds = [type(event) for event in self._given.events]
        has_open_call = kinds.count(CallStarted) > kinds.count(CallEnded)
        if has_open_call or (self._is_json and Content in kinds):
            return Sent.FAULTY_PART
        return Sent.NOTHING if set(kinds).isdisjoint(TEXTS) else Sent.SOUND_PARTS

    def begin(self, attempt: Attempt, is_held: bool) -> None:
        """Take the events of another try from now on. It must be held unless nothing has been sent."""
        self._attempt = attempt
        self._held = _Transcript() if is_held else None
        self._flowing: type | None = None  # the kind of text that the client is getting
        self._delivered = 0  # of the characters that the model has written

    def send(self, events: list[Event]) -> Pending | None:
        """Pass events on or hold them, as a `Sink`. Raises ModelOutputError if too much is held back."""
        written = self._attempt.written
        if len(events) == 1 and type(event := events[0]) is self._flowing:  # one more piece of the same text
            if self._may_follow:
                self._given.write(event.text)  # type: ignore[union-attr]
            self._delivered = written
            return self._reply(self._choice, events)
        context = self._context
        if context.first_token is None and written and self._attempt.is_streamed:
            context.first_token = context.age
        if self._held:
            self._held.add(events)
            events = []
        elif events:
            if type(events[-1]) is Finished:
                events = [*events[:-1], self._completed(events[-1])]
            self._given.add(events)
            self._flowing = self._given.run
            if context.note(events):
                self._delivered = written
        if written - self._delivered > self._most_held:
            size = written - self._delivered
            message = f"{size} characters of the answer are held back, and max_held_characters allows {self._most_held}"
            raise ModelOutputError(message, code="answer_too_long")
        return self._reply(self._choice, events)

    def keep_sound_parts(self) -> None:
        """Keep what a stream would have sent before a call that was refused, so that a whole reply has it too."""
        self._kept += (event for event in self._new() if not (self._is_json and type(event) is Content))

    def release(self) -> Pending | None:
        """Send all that is held, now that its try has been accepted. Raises BackendError."""
        if not self._held:
            return None
        events, self._held = self._kept + self._new(), None
        self._delivered = self._attempt.written
        if CallEnded() in self._given.events + events and isinstance(end := events[-1], Finished):
            events[-1] = msgspec.structs.replace(end, reason="tool_calls") if end.reason == "stop" else end
        return self.send(events)

    def _completed(self, finished: Finished) -> Finished:
        return msgspec.structs.replace(finished, usage=self.spent + finished.usage)

    def _new(self) -> list[Event]:
        """Return the held events without those that would repeat what an earlier try has given."""
        held = self._held.events if self._held else []
        earlier = self._given.events + self._kept
        if not any(isinstance(event, TEXTS) for event in earlier):
            return held
        repeated: set[type] = {type(event) for event in earlier if type(event) is Reasoning}
        content = _content_of(earlier)
        if content and CallEnded() in held:
            repeated.add(Content)
        elif _content_of(held).startswith(content):
            held = list(_after(len(content), held))
        elif self.is_broken_off:
            raise BackendError("the backend broke its answer off, and gave another when it was asked again")
        calls = [_meaning(part) for part in _parts(earlier) if type(part[0]) is CallStarted]
        new = (part for part in _parts(held) if type(part[0]) not in repeated and _meaning(part) not in calls)
        return [event for part in new for event in part]


def _content_of(events: list[Event]) -> str:
    return "".join(event.text for event in events if type(event) is Content)


def _after(size: int, events: list[Event]) -> Iterator[Event]:
    """Yield the events without the first `size` characters of their content."""
    for event in events:
        if type(event) is Content and size:
            rest, size = event.text[size:], max(size - len(event.text), 0)
            yield from [Content(rest)] if rest else []
        else:
            yield event


def _meaning(part: list[Event]) -> list[object]:
    """Return a part in which a call's arguments stand as their value, since two tries may spell one differently."""
    return [fingerprint(value_of(event.text)) if type(event) is CallArguments else event for event in part]


def _parts(events: list[Event]) -> Iterator[list[Event]]:
    """Yield each call as a list of its three events, and any other event as a list of its own."""
    call: list[Event] = []
    for kind, run in groupby(events, type):
        if kind not in (CallStarted, CallArguments, CallEnded):
            yield from ([event] for event in run)
            continue
        call += run
        if kind is CallEnded:
            yield list(joined(call))
            call = []
    if call:
        yield call
