"""One request while it runs. Whether it is worth a file is known only at its end, so until then all is kept raw."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

import msgspec

from proxy.api.recording.format import Choice, Exchange, Lesson, RecordedBackend, RecordedCall, as_text
from proxy.backends import Model, Route
from proxy.core.credentials import without_credentials
from proxy.core.events import CallArguments, CallStarted, Content, Event, Finished, Reasoning
from proxy.core.turn import Json, Turn, count_leading_system
from proxy.pipeline.context import RequestContext
from proxy.pipeline.parts import with_parts_read
from proxy.routing import Service
from proxy.runtime.settings import ModelEntry
from proxy.transport.server import ResponseCopy


class Capture:
    """All that one request sends and gets. It is a `Listener`. `room` is how many of the backend's bytes are kept."""

    def __init__(self, path: str, body: bytes, room: int) -> None:
        self.path = path
        self.body = body
        self.backend: RecordedBackend | None = None
        self.own_settings: Json = {}
        """The settings of the model that was asked."""
        self.defaults: Json = {}
        self._room = room
        self._streamed = False
        self._model: Model | None = None
        self._given = Turn(())
        self._shown: list[tuple[Turn, str]] = []
        self._spellings: list[tuple[object, str]] = []
        self._copies: list[tuple[Exchange, bytearray, ResponseCopy]] = []
        self._events: dict[int, list[Event]] = {}

    @property
    def is_partial(self) -> bool:
        return self._room < 0

    def _follow(self, route: Route, service: Service) -> Route:
        """Return the same route, listened to. What another replica said before is forgotten."""
        if route.model is not self._model:
            self._model, self._copies, self.backend = route.model, [], _described(route.model)
        own = service.config.settings
        self.own_settings = msgspec.structs.asdict(own)
        self.own_settings |= {"relay": "never"} if route.model.is_never_relayed else {}
        if isinstance(own, ModelEntry):
            self.defaults = own.defaults | own.aliases.get(service.name, {})
        return replace(route, client=replace(route.client, listener=self))

    def note_words(self, turn: Turn, further: str = "") -> None:
        self._shown.append((turn, further))

    def note_spelling(self, sent: object, prompt: str) -> None:
        self._spellings.append((sent, prompt))

    def note_exchange(self, path: str, sent: Json, status: int) -> ResponseCopy:
        if self._model and not self._copies:  # a probe may have taught us more by now
            self.backend = _described(self._model)
        body = bytearray()

        def add(data: bytes) -> None:
            self._room -= len(data)
            body.extend(b"" if self.is_partial else data)

        prompt = next((text for form, text in self._spellings if form is sent.get("prompt")), "")
        self._copies.append((Exchange(path, status, [], sent=sent, prompt=prompt), body, copy := ResponseCopy(add)))
        return copy

    def watch(self, turn: Turn, streamed: bool, context: RequestContext) -> None:
        """Listen to each backend that the client's turn is sent to."""
        self._given = turn
        self._streamed = streamed
        context.on_route = self._follow

    def note(self, choice: int, events: list[Event]) -> None:
        """Take note of events that the client gets."""
        if not (self._streamed and self.is_partial):
            self._events.setdefault(choice, []).extend(events)

    def exchanges(self) -> list[Exchange]:
        """Return the requests that made the model write, with their replies."""
        return [
            msgspec.structs.replace(
                exchange,
                sent=without_credentials(exchange.sent),
                received=as_text(body).split("\n"),
                is_broken=copy.is_broken,
            )
            for exchange, body, copy in self._copies
        ]

    def additions(self) -> list[str]:
        """Return the lines that the model was shown in its messages, and that the client did not send."""
        if not self._shown:
            return []
        given = set(_lines_of(with_parts_read(self._given, lambda _: None)))  # a file's text is the client's too
        shown = (line for turn, further in self._shown for line in _lines_of(turn, further))
        return list(dict.fromkeys(line for line in shown if line and line not in given))

    def choices(self, has_failed: bool) -> list[Choice]:
        """Return what the client has got. A whole reply reaches it only if all of it does."""
        if has_failed and not self._streamed:
            return []
        choices = [_folded(self._events.get(index, ())) for index in range(max(self._events, default=-1) + 1)]
        return choices if any(choice != Choice() for choice in choices) else []


def _lines_of(turn: Turn, after_system: str = "") -> Iterator[str]:
    texts = [text for message in turn.messages for text in (message.reasoning, message.content)]
    texts.insert(2 * count_leading_system(turn.messages), after_system)
    return (line.strip() for text in texts for line in text.splitlines())


def _folded(events: Iterable[Event]) -> Choice:
    choice = Choice()
    for kind, group in groupby(events, type):
        run = list(group)
        text = "".join(getattr(event, "text", "") for event in run)
        if kind is Reasoning:
            choice.reasoning += text
        elif kind is Content:
            choice.content += text
        elif kind is CallArguments:
            choice.tool_calls[-1].arguments += text
        choice.tool_calls += (RecordedCall(event.name) for event in run if isinstance(event, CallStarted))
        choice.finish_reason = run[0].reason if isinstance(run[0], Finished) else choice.finish_reason
    return choice


def _described(model: Model) -> RecordedBackend:
    adapter, memory = model.adapter, model.memory
    lookups = adapter.lookups(model.name) | (model.raw_route.lookups() if model.raw_route else {})
    found = model.templates.tool_use.source if model.templates and "/props" not in lookups else ""
    return RecordedBackend.of(
        adapter.kind,
        model.name,
        lookups,
        version=adapter.version,
        own_prompt=model.templates.servers_prompt if model.templates else "",
        configured_template=model.config.template or found,
        parameters=memory.parameters,
        control_tokens=sorted(model.control_text.known) if model.control_text else [],
        splits_reasoning=memory.splits,
        refuses_late_system=memory.refuses_late_system,
        lessons=[
            Lesson(
                thinking,
                tools,
                findings.doubles,
                findings.has_slot,
                findings.start.name.lower() if findings.start else None,  # type: ignore[arg-type]
                findings.dialect.name if findings.dialect else None,
                findings.leaks,
                findings.mislabels,
                findings.last_leaked,
                findings.guesses_calls,
            )
            for (thinking, tools), findings in memory.by_way.items()
        ],
    )
