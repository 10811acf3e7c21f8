"""One request while it runs. Whether it is worth a file is known only at its end, so until then all is kept raw."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from itertools import groupby

from proxy.backends import Kind, Model, Route, Service
from proxy.backends.discovery import Props
from proxy.backends.server import Read
from proxy.events import CallArguments, CallStarted, Content, Event, Finished, Reasoning
from proxy.recording.format import Backend, Call, Choice, Exchange, Lesson, as_text
from proxy.settings import ModelEntry
from proxy.turn import Json

_Batches = AsyncGenerator[tuple[int, list[Event]]]
_KINDS = {Kind.LOCALAI: "LocalAI", Kind.LLAMA_CPP_PYTHON: "llama-cpp-python"}


@dataclass(slots=True)
class _Heard:
    path: str
    sent: Json
    status: int
    body: bytearray = field(default_factory=bytearray)
    is_broken: bool = False


class Take:
    """`room` is how many of the backend's bytes are kept."""

    def __init__(self, path: str, body: bytes, room: int) -> None:
        self.path = path
        self.body = body
        self.backend: Backend | None = None
        self.own_settings: Json = {}
        """Those of the model that was asked."""
        self.defaults: Json = {}
        self._room = room
        self._model: Model | None = None
        self._heard: list[_Heard] = []
        self._events: dict[int, list[Event]] = {}

    @property
    def is_partial(self) -> bool:
        return self._room < 0

    def follow(self, route: Route, service: Service) -> Route:
        """The same route, listened to. What another replica said before is forgotten."""
        self._model, self._heard, self.backend = route.model, [], _described(route.model)
        own = service.advice.settings
        self.own_settings = {name: getattr(own, name) for name in own.__struct_fields__}
        self.own_settings |= {} if route.model.has_chat_route else {"relay": "never"}
        if isinstance(own, ModelEntry):
            self.defaults = own.defaults | own.aliases.get(service.name, {})
        return replace(route, raw=replace(route.raw, listener=self), chat=replace(route.chat, listener=self))

    def listen(self, path: str, sent: Json, status: int, read: Read) -> Read:
        if self._model and not self._heard:  # a probe may have taught us more by now
            self.backend = _described(self._model)
        self._heard.append(heard := _Heard(path, sent, status))

        async def read_and_keep() -> bytes:
            try:
                data = await read()
            except Exception:
                heard.is_broken = True
                raise
            self._room -= len(data)
            if self._room >= 0:
                heard.body += data
            return data

        return read_and_keep

    async def watch(self, batches: _Batches, streamed: bool) -> _Batches:
        """A whole reply reaches the client only if all of it does."""
        events = self._events if streamed else {}
        async with aclosing(batches):
            async for batch in batches:
                if not (streamed and self.is_partial):
                    events.setdefault(batch[0], []).extend(batch[1])
                yield batch
        self._events = events

    def exchanges(self) -> list[Exchange]:
        return [
            Exchange(each.path, each.status, as_text(each.body).split("\n"), each.is_broken, each.sent)  # type: ignore[arg-type]
            for each in self._heard
        ]

    def choices(self) -> list[Choice]:
        choices = [_folded(self._events.get(index, ())) for index in range(max(self._events, default=-1) + 1)]
        return choices if any(choice != Choice() for choice in choices) else []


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
        choice.tool_calls += (Call(event.name) for event in run if isinstance(event, CallStarted))
        choice.finish_reason = run[0].reason if isinstance(run[0], Finished) else choice.finish_reason
    return choice


def _described(model: Model) -> Backend:
    props, memory = model.props or Props(), model.memory
    return Backend(
        kind="llama-server" if model.props else _KINDS.get(model.identity.kind, "other"),  # type: ignore[arg-type]
        model=model.name,
        version=model.identity.version,
        chat_template=props.chat_template,
        chat_template_tool_use=props.chat_template_tool_use,
        bos_token=props.bos_token,
        eos_token=props.eos_token,
        own_prompt=model.templates.servers_prompt if model.templates else "",
        configured_template=model.advice.template,
        splits_reasoning=memory.splits,
        refuses_late_system=memory.refuses_late_system,
        lessons=[
            Lesson(
                thinking,
                tools,
                traits.doubles,
                traits.has_slot,
                traits.start.name.lower() if traits.start else None,  # type: ignore[arg-type]
                traits.dialect.name if traits.dialect else None,
                traits.leaks,
                traits.mislabels,
            )
            for (thinking, tools), traits in memory.by_way.items()
        ],
    )
