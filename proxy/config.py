"""Settings. A flag beats a TRUESTREAM_* variable, which beats the file."""

import shlex
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin, get_type_hints
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta

from proxy.errors import SetupError
from proxy.reading import explain, load_yaml

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"

ReasoningFormat = Literal["reasoning_content", "reasoning", "inline", "none"]


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """Each description is the help text of the setting's flag."""

    backend: Annotated[str | None, Meta(description="URL of a running llama-server to stand in front of.")] = None
    backend_api_key: Annotated[str | None, Meta(description="The key that this llama-server asks for.")] = None
    model: Annotated[
        str | None,
        Meta(description=f"A GGUF file, safetensors folder or Hugging Face repository. [default: {DEFAULT_MODEL}]"),
    ] = None

    host: Annotated[str, Meta(min_length=1, description="Address to listen on.")] = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535, description="Port to listen on.")] = 8000
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], Meta(description="debug shows the engine's own log.")
    ] = "info"

    reasoning_format: Annotated[ReasoningFormat, Meta(description="How reasoning goes out.")] = "reasoning_content"
    reasoning_budget: Annotated[int, Meta(ge=-1, description="Tokens of reasoning; -1 is unlimited.")] = -1
    call_hold_bytes: Annotated[
        int, Meta(ge=-1, description="A tool call is held until it is complete or this large; -1 is unlimited.")
    ] = 1024

    grammar: Annotated[bool, Meta(description="Steer the model with grammars. Validation is on either way.")] = True
    schema_in_prompt: Annotated[bool, Meta(description="Show response_format's schema to the model.")] = True
    strict_tools: Annotated[bool, Meta(description="Make every call that breaks its schema an error.")] = False
    retries: Annotated[int, Meta(ge=0, le=10, description="Further attempts after an invalid answer.")] = 2
    hold_until_valid: Annotated[
        bool, Meta(description="Hold a constrained stream until it is valid, so that it can be retried.")
    ] = False

    engine: Annotated[Literal["auto", "llama-server", "llama-cpp-python"], Meta(description="What runs the model.")] = (
        "auto"
    )
    llama_server: Annotated[str | None, Meta(description="The llama-server program, if not the one on PATH.")] = None
    device: Annotated[Literal["auto", "cuda", "cpu"], Meta(description="Where the model runs.")] = "auto"
    context_size: Annotated[int, Meta(ge=64, description="Tokens of context for each slot.")] = 16384
    slots: Annotated[int, Meta(ge=1, le=256, description="Requests that the engine works on at once.")] = 1
    gpu_layers: Annotated[int, Meta(ge=-1, description="Layers to put on the GPU; -1 is all.")] = -1
    engine_args: Annotated[tuple[str, ...], Meta(description="More arguments for the engine, as in a shell.")] = ()
    cache_dir: Annotated[
        str | None, Meta(description="Where converted models are kept. [default: ~/.cache/truestream]")
    ] = None


_HINTS = get_type_hints(Settings, include_extras=True)
_TRUTH = {"yes": True, "on": True, "no": False, "off": False}


def description_of(name: str) -> str:
    return str(get_args(_HINTS[name])[1].description)


def choices_of(name: str) -> tuple[str, ...]:
    kind = get_args(_HINTS[name])[0]
    return get_args(kind) if get_origin(kind) is Literal else ()


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def variable_of(name: str) -> str:
    return "TRUESTREAM_" + name.upper()


def load_settings(file: Path | None, environment: Mapping[str, str], flags: Mapping[str, Any]) -> Settings:
    """`flags` holds those that were given, by the names of their settings."""
    layers = (
        {name: (f"{file}: {name}", value) for name, value in _read_file(file).items()} if file else {},
        {name: (variable_of(name), value) for name in _HINTS if (value := environment.get(variable_of(name)))},
        {name: (flag_of(name), value) for name, value in flags.items()},
    )
    values: dict[str, Any] = {}
    for layer in layers:
        if "backend" in layer and "model" in layer:
            raise SetupError(f"{layer['backend'][0]} and {layer['model'][0]} exclude each other")
        if "backend" in layer or "model" in layer:
            values |= {"backend": None, "model": None}
        for name, (source, value) in layer.items():
            try:
                values[name] = _converted(name, value)
            except ValueError as error:
                shown = "" if name.startswith("backend") else f" ({value!r})"  # these two may hold a secret
                raise SetupError(f"{source}{shown}: {error}") from None
    return Settings(**values)


def _read_file(file: Path) -> dict[str, Any]:
    try:
        content = load_yaml(file.read_bytes())
    except OSError as error:
        raise SetupError(f"{file}: {error.strerror}") from None
    except ValueError as error:
        raise SetupError(f"{file}: {error}") from None
    if not isinstance(content, dict | None):
        raise SetupError(f"{file}: expected lines of the form `key: value`")
    for name in content or ():
        if name not in _HINTS:
            hints = [f" Did you mean {close}?" for close in get_close_matches(str(name).lower(), _HINTS, n=1)]
            raise SetupError(f"{file}: {name} is not a setting.{''.join(hints)}")
    return {name: value for name, value in (content or {}).items() if value is not None}


def _converted(name: str, value: Any) -> Any:
    if (choices := choices_of(name)) and value not in choices:
        raise ValueError(f"expected one of {', '.join(choices)}")
    if isinstance(value, str) and get_args(_HINTS[name])[0] is bool:
        value = _TRUTH.get(value.lower(), value)
    if name == "engine_args" and isinstance(value, str):
        value = shlex.split(value)
    try:
        value = msgspec.convert(value, _HINTS[name], strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(explain(error)[1]) from None
    return _base_url(value) if name == "backend" else value


def _base_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.port == 0:
        raise ValueError("expected a URL such as http://127.0.0.1:8080")
    if parts.username or parts.password:
        raise ValueError("give the key as backend_api_key, not in the URL")
    return url.rstrip("/").removesuffix("/v1")  # clients are given the URL with /v1, so people copy that one
