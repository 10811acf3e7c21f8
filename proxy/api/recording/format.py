"""The file. Users keep these, so every later release must open every earlier version: see docs/recordings.md."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from proxy.core.errors import SetupError
from proxy.core.reading import explain
from proxy.core.turn import Json

VERSION = 3
"""The version that is written. Each has only added members, which docs/recordings.md lists."""
IMPLIED_SETTINGS: Json = {
    "recover_turns": False,
    "hosted_tools": "omit",
    "undeclared_calls": "text",
    "force_limits": True,
}
"""How the gateway behaved before it had these settings, and so their values in a file that lacks them."""
SETTINGS = (
    *("relay", "dialect", "starts_in_reasoning", "doubled_first_token", "max_held_characters", "reasoning_format"),
    *("reasoning_budget", "call_hold_bytes", "grammar", "schema_in_prompt", "strict_tools", "retries"),
    *("hold_until_valid", *IMPLIED_SETTINGS),
)
"""The settings that shape an answer. None names a file, a program or an address, so any file is safe to run."""
_FIRST_KINDS = ("llama-server", "LocalAI", "llama-cpp-python", "other")
_PROPS = ("chat_template", "chat_template_tool_use", "bos_token", "eos_token")


class _Part(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    pass


class RecordedCall(_Part):
    """A tool call, as the client got it."""

    name: str
    arguments: str = ""


class Choice(_Part):
    """One choice of an answer, as the client got it."""

    reasoning: str = ""
    content: str = ""
    tool_calls: list[RecordedCall] = []
    finish_reason: str = ""


class Failure(_Part):
    """An error, as the client got it."""

    status: int
    code: str | None = None
    message: str = ""


class Outcome(_Part):
    """What a client gets. A stream can have both parts."""

    choices: list[Choice] = []
    error: Failure | None = None

    def matches(self, other: "Outcome") -> bool:
        """Tell whether two outcomes are the same, but for the words of an error."""
        errors = [each.error and (each.error.status, each.error.code) for each in (self, other)]
        return self.choices == other.choices and errors[0] == errors[1]


class Exchange(_Part):
    """One request that made the model write."""

    path: Annotated[str, Meta(pattern=r"^(/\w+)+\Z")]
    status: Annotated[int, Meta(ge=200, le=599)]
    received: list[str]
    """The body's lines."""
    is_broken: bool = False
    """Whether the connection failed after them."""
    sent: Json | None = None
    prompt: str = ""
    """The text of a prompt that was sent as token ids."""

    @property
    def body(self) -> bytes:
        return as_bytes("\n".join(self.received))


class Lesson(_Part):
    """What earlier answers had shown of a relayed model, for one way of asking it: see `backends.memory.Findings`."""

    thinking: bool | None = None
    tools: bool = False
    doubles: bool | None = None
    has_slot: bool = True
    start: Literal["undecided", "unprompted", "reasoning", "content", "mid_answer"] | None = None
    dialect: str | None = None
    leaks: bool = False
    mislabels: bool = False
    last_leaked: bool | None = None
    guesses_calls: bool = False


class RecordedBackend(_Part):
    """A backend, as far as it takes to stand in for it."""

    kind: str
    model: str
    version: str = ""
    chat_template: str = ""
    chat_template_tool_use: str = ""
    bos_token: str = ""
    eos_token: str = ""
    own_prompt: str = ""
    """Its rendering of a sample, which shows the defaults that it was launched with."""
    configured_template: str = ""
    parameters: int = 0
    control_tokens: list[str] = []
    splits_reasoning: bool = False
    refuses_late_system: bool = False
    lessons: list[Lesson] = []
    lookups: dict[str, Json] = {}
    """The answers, by path, by which the gateway knows it. The kinds of version 1 imply theirs."""

    @classmethod
    def of(cls, kind: str, model: str, lookups: dict[str, Json], **fields: Any) -> "RecordedBackend":
        """Return the description of a backend, in the form of version 1 if that can hold it."""
        props = {name: value for name, value in lookups.get("/props", {}).items() if name in _PROPS}
        old = cls(kind if kind in _FIRST_KINDS else "other", model, **props, **fields)
        return old if old.all_lookups() == lookups else cls(kind, model, lookups=lookups, **fields)

    def all_lookups(self) -> dict[str, Json]:
        """Return `lookups`, or those that a file of version 1 implies."""
        if self.lookups:
            return self.lookups
        props = {name: getattr(self, name) for name in _PROPS}
        owner = "me" if self.kind == "llama-cpp-python" else ""
        own = {"llama-server": {"/props": props}, "LocalAI": {"/.well-known/localai.json": {"version": self.version}}}
        return {"/v1/models": {"data": [{"id": self.model, "owned_by": owner}]}} | own.get(self.kind, {})


class Recording(_Part, kw_only=True):
    """The whole file."""

    truestream_recording: int
    gateway: str
    time: str
    id: str
    got: Outcome
    expect: Outcome | None = None
    """Only a test case has it."""
    repairs: dict[str, int] = {}
    rejections: list[str] = []
    """Why each attempt that was made again was refused."""
    was_abandoned: bool = False
    is_partial: bool = False
    """Whether the backend sent more than there was room for."""
    path: Annotated[str, Meta(pattern=r"^(/\w+)+/?\Z")]
    request: Json | str
    """The body, which is text where it is no JSON object."""
    exchanges: list[Exchange] = []
    additions: list[str] = []
    """The lines that the gateway has added to what the model was shown."""
    settings: Json = {}
    defaults: Json = {}
    """The request fields that the settings give this model."""
    backend: RecordedBackend | None = None

    def __post_init__(self) -> None:
        if unknown := sorted(self.settings.keys() - SETTINGS):
            raise ValueError(f"settings: {unknown[0]} is not among those of a recording")


def as_text(data: bytes | bytearray) -> str:
    """Decode UTF-8. Any other byte becomes a lone surrogate, and so an escape in the file."""
    return data.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    """Undo `as_text`."""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # a surrogate that stands for no byte
        return text.encode(errors="backslashreplace")


def encoded(recording: Recording) -> bytes:
    """Return the bytes of a recording's file."""
    text = json.dumps(msgspec.to_builtins(recording), ensure_ascii=False, indent=1)
    return text.encode(errors="backslashreplace") + b"\n"


def load(file: Path) -> Recording:
    """Read a recording of any version so far. Raises SetupError."""
    try:
        fields: Any = json.loads(file.read_bytes())
    except OSError as error:
        raise SetupError(f"{file}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{file}: not JSON: {error}") from None
    version = fields.get("truestream_recording") if isinstance(fields, dict) else None
    if type(version) is not int or version < 1:
        raise SetupError(f"{file}: not a recording of truestream")
    if version > VERSION:
        raise SetupError(f"{file}: its format has version {version}, so it needs a later release of truestream")
    try:
        return msgspec.convert(fields, Recording)
    except msgspec.ValidationError as error:
        raise SetupError(": ".join(filter(None, (str(file), *explain(error))))) from None
    except UnicodeError:
        raise SetupError(f"{file}: a name in it is not Unicode text") from None
