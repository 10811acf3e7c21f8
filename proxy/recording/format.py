"""The file. Users keep these, so every later release must open every earlier version: see docs/recordings.md."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from proxy.core.errors import SetupError
from proxy.core.reading import explain
from proxy.core.turn import Json

VERSION = 1
SETTINGS = (
    *("relay", "dialect", "starts_in_reasoning", "doubled_first_token", "max_held_characters", "reasoning_format"),
    *("reasoning_budget", "call_hold_bytes", "grammar", "schema_in_prompt", "strict_tools", "retries"),
    "hold_until_valid",
)
"""Those that shape an answer. None names a file, a program or an address, so a stranger's file is safe to run."""


class _Part(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    pass


class RecordedCall(_Part):
    name: str
    arguments: str = ""


class Choice(_Part):
    reasoning: str = ""
    content: str = ""
    tool_calls: list[RecordedCall] = []
    finish_reason: str = ""


class Failure(_Part):
    status: int
    code: str | None = None
    message: str = ""


class Outcome(_Part):
    """What a client gets. A stream can have both parts."""

    choices: list[Choice] = []
    error: Failure | None = None

    def matches(self, other: "Outcome") -> bool:
        """The words of an error may change."""
        errors = [each.error and (each.error.status, each.error.code) for each in (self, other)]
        return self.choices == other.choices and errors[0] == errors[1]


class Exchange(_Part):
    """One request that made the model write."""

    path: Literal["/completion", "/v1/chat/completions"]
    status: Annotated[int, Meta(ge=200, le=599)]
    received: list[str]
    """The body's lines."""
    is_broken: bool = False
    """Whether the connection failed after them."""
    sent: Json | None = None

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


class RecordedBackend(_Part):
    kind: Literal["llama-server", "LocalAI", "llama-cpp-python", "other"]
    model: str
    version: str = ""
    chat_template: str = ""
    chat_template_tool_use: str = ""
    bos_token: str = ""
    eos_token: str = ""
    own_prompt: str = ""
    """Its rendering of a sample, which shows the defaults that it was launched with."""
    configured_template: str = ""
    splits_reasoning: bool = False
    refuses_late_system: bool = False
    lessons: list[Lesson] = []


class Recording(_Part, kw_only=True):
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
    path: Annotated[str, Meta(pattern=r"^(/v1)?/(chat/completions|messages|responses)/?\Z")]
    request: Json | str
    """Text where it is no JSON object."""
    exchanges: list[Exchange] = []
    settings: Json = {}
    defaults: Json = {}
    """The request fields that the settings give this model."""
    backend: RecordedBackend | None = None

    def __post_init__(self) -> None:
        if unknown := sorted(self.settings.keys() - SETTINGS):
            raise ValueError(f"settings: {unknown[0]} is not among those of a recording")


def as_text(data: bytes | bytearray) -> str:
    """A byte that is not UTF-8 becomes a lone surrogate, and so an escape in the file."""
    return data.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # a surrogate that stands for no byte
        return text.encode(errors="backslashreplace")


def encoded(recording: Recording) -> bytes:
    text = json.dumps(msgspec.to_builtins(recording), ensure_ascii=False, indent=1)
    return text.encode(errors="backslashreplace") + b"\n"


def load(file: Path) -> Recording:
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
