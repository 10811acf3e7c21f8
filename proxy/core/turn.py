"""One request in the gateway's own terms, free of any API's wire format."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

Json = dict[str, Any]
JsonPath = tuple[str | int, ...]
"""The keys and indices that lead to a value."""
MediaKind = Literal["image", "audio", "video", "file"]
Role = Literal["system", "user", "assistant", "tool"]

SWITCHES = ("enable_thinking", "thinking")
"""The template variables by which clients switch thinking."""
TEXT_KEY = "input"
FREE_TEXT: Json = {
    "type": "object",
    "properties": {TEXT_KEY: {"type": "string"}},
    "required": [TEXT_KEY],
    "additionalProperties": False,
}
"""The schema of a tool that takes one text, and no JSON."""


@dataclass(frozen=True, slots=True)
class Tool:
    """A function that the model may call, with the JSON Schema of its arguments."""

    name: str
    description: str = ""
    parameters: Json = field(default_factory=lambda: {"type": "object", "properties": {}})
    strict: bool = False
    path: str = "tools"
    """The place in the request that holds `parameters`, for error messages."""


@dataclass(frozen=True, slots=True)
class ToolChoice:
    """The client's rules for calls: whether there must be one, to which tools, and whether there may be several."""

    required: bool = False
    names: frozenset[str] | None = None
    """The tools that may be called. None is all of them."""
    parallel: bool = True


@dataclass(frozen=True, slots=True)
class AnswerSchema:
    """The JSON Schema that the answer must follow, with its `path` in the request for error messages."""

    schema: Json | bool
    strict: bool
    path: str
    name: str = "answer"
    description: str = ""

    @property
    def is_any_object(self) -> bool:
        """Whether the client asks for a JSON object and nothing more."""
        return self.schema == {"type": "object"}


@dataclass(frozen=True, slots=True)
class Call:
    """A tool call in the history. `arguments` is text, as the client sent it."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Media:
    """An image, a sound, a video or a file, which only a backend's chat route can take."""

    kind: MediaKind
    path: str
    """Its place in the request, for error messages."""
    source: str = ""
    """A URL, which may be a data URL, or the bare data in base64."""
    name: str = ""
    detail: str = ""
    """How closely the model is to look at an image, if the client says."""
    position: int = 0
    """The offset at which it stands in the text of its message."""
    obstacle: str = ""
    """Why no model can be given it, such as that the request has only a file's id."""
    as_sent: Json | None = None
    """The client's own part, where a chat route may take that as it is. Only adapters read it."""


@dataclass(frozen=True, slots=True)
class Message:
    """One message of the conversation."""

    role: Role
    content: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    call_id: str = ""
    """The id of the call that a tool message answers."""
    name: str = ""
    media: tuple[Media, ...] = ()
    is_finished: bool = False
    """Whether the client says that an assistant's message is complete, so that the model must not continue it."""
    is_restored: bool = False
    """Whether the gateway has put the reasoning back, which then gives way if the context is short of room."""


@dataclass(frozen=True, slots=True)
class Thinking:
    """The client's wishes for the model's reasoning. None leaves the default in place."""

    enabled: bool | None = None
    effort: str | None = None
    budget: int | None = None
    """The most tokens to spend on reasoning; -1 is unlimited."""


@dataclass(frozen=True, slots=True)
class Decoding:
    """Those of the client's wishes for single tokens on which the gateway acts. None leaves the default in place."""

    seed: int | None = None
    grammar: str | None = None
    """The client's own, in GBNF."""
    is_lazy: bool | None = None
    """Whether that grammar binds only after a trigger."""
    ignores_end: bool | None = None
    """Whether the model may not end its turn."""
    reports_progress: bool | None = None
    reports_timings: bool | None = None

    @property
    def stated(self) -> dict[str, Any]:
        """The wishes that are not left to the default, by their names."""
        wishes = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return {name: wish for name, wish in wishes.items() if wish is not None}


@dataclass(frozen=True, slots=True)
class Turn:
    """A request for the model's next turn: the conversation so far, the tools, and the rules for the answer."""

    messages: tuple[Message, ...]
    tools: tuple[Tool, ...] = ()
    tool_choice: ToolChoice = ToolChoice()
    shows_all_tools: bool = False
    """Whether the prompt lists even the tools that `tool_choice` rules out, which keeps the backend's prompt cache."""
    hosted_tools: tuple[Tool, ...] = ()
    """The tools that the client expects the server to run. None is run, and only their names and paths count."""
    answer: AnswerSchema | None = None
    thinking: Thinking = Thinking()
    is_verbatim: bool = False
    """Whether its only message is the whole prompt, with any markup, and the answer is whatever text follows."""
    template_variables: Mapping[str, Any] = field(default_factory=dict)
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    names_stop: bool = False
    """Whether the client is told which stop string ended the answer."""
    may_truncate: bool = False
    """Whether the client allows the oldest messages to be dropped from a prompt that is too long."""
    compacts_by_usage: bool = False
    """Whether the client makes room when its usage shows a full context, and would give up on an error."""
    choices: int = 1
    top_logprobs: int | None = None
    """The number of alternatives to report for each token. None asks for no log probabilities at all."""
    decoding: Decoding = Decoding()
    options: Mapping[str, Any] = field(default_factory=dict)
    """The client's other fields, such as `temperature`. Only adapters read them."""
    for_ollama: Mapping[str, Any] = field(default_factory=dict)
    """The fields of Ollama's API that no other server takes, such as `keep_alive`. Only its adapter reads them."""

    def with_defaults(self, defaults: "Turn") -> "Turn":
        """Return this turn with what it leaves open taken from `defaults`. Thinking is asked for as a whole."""
        thinking, usual, variables = self.thinking, defaults.thinking, defaults.template_variables
        if thinking.enabled is None:
            thinking = replace(thinking, enabled=usual.enabled, effort=thinking.effort or usual.effort)
        else:
            variables = {name: value for name, value in variables.items() if name not in SWITCHES}
        if thinking.budget is None:
            thinking = replace(thinking, budget=usual.budget)
        return replace(
            self,
            thinking=thinking,
            template_variables={**variables, **self.template_variables},
            max_tokens=self.max_tokens or defaults.max_tokens,
            stop=self.stop or defaults.stop,
            decoding=replace(defaults.decoding, **self.decoding.stated),
            options={**defaults.options, **self.options},
        )

    @property
    def wants_json(self) -> bool:
        """Whether the answer must be JSON. It need not under a forced call, which leaves no room for an answer."""
        return bool(self.answer) and not self.tool_choice.required

    @property
    def first_media(self) -> Media | None:
        return next((message.media[0] for message in self.messages if message.media), None)

    @property
    def offered_tools(self) -> tuple[Tool, ...]:
        """The tools that the model may call."""
        names = self.tool_choice.names
        return tuple(tool for tool in self.tools if names is None or tool.name in names)

    @property
    def allows_any_call(self) -> bool:
        """Whether the client has tools and leaves their use to the model, so that it must expect a call by any name."""
        return bool(self.tools) and self.tool_choice.names is None and not self.tool_choice.required

    @property
    def shown_tools(self) -> tuple[Tool, ...]:
        """The tools that the prompt lists."""
        return self.tools if self.shows_all_tools else self.offered_tools

    @property
    def withheld_names(self) -> tuple[str, ...]:
        """The names of the tools that the model sees and may not call."""
        names = self.tool_choice.names
        return () if names is None else tuple(tool.name for tool in self.shown_tools if tool.name not in names)

    @property
    def begun_answer(self) -> str:
        """The beginning of the answer, or "": a last message from the assistant is that, as it is to llama-server."""
        return self.messages[-1].content if self.has_prefill else ""

    @property
    def has_prefill(self) -> bool:
        """Whether the model is to continue the last message."""
        last = self.messages[-1]
        return len(self.messages) > 1 and last.role == "assistant" and not (last.calls or last.is_finished)


def count_leading_system(messages: Sequence[Message]) -> int:
    """Return the number of system messages with which a conversation begins."""
    return next((at for at, message in enumerate(messages) if message.role != "system"), len(messages))


def parts_of(message: Message) -> Iterator[str | Media]:
    """Yield a message's texts and media in the order in which the client gave them."""
    position = 0
    for media in message.media:
        if text := message.content[position : max(media.position - 1, 0)]:
            yield text
        position = media.position
        yield media
    if text := message.content[position:]:
        yield text


def text_and_media(parts: Iterable[str | Media]) -> tuple[str, tuple[Media, ...]]:
    """Return a message's parts as one text, joined by newlines, and its media with their places in that text."""
    texts: list[str] = []
    media: list[Media] = []
    length = -1
    for part in parts:
        if isinstance(part, str):
            texts.append(part)
            length += len(part) + 1
        else:
            media.append(replace(part, position=length + 1))
    return "\n".join(texts), tuple(media)
