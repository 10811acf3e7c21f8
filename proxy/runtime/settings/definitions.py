"""Every setting, with its type, its default and its help text."""

from functools import cached_property
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from proxy.runtime.settings.keys import ApiKey, Caller, callers_of

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"

ReasoningFormat = Literal["reasoning_content", "reasoning", "inline", "none"]
_Answer = Literal["auto", "yes", "no"]


class ModelSettings(msgspec.Struct, frozen=True, kw_only=True):
    """The settings that one model can have for itself. Each description is the help text of the setting's flag."""

    relay: Annotated[
        Literal["auto", "always", "never"], Meta(description="Use the backend's chat route, and not raw text.")
    ] = "auto"
    dialect: Annotated[str | None, Meta(description="The model's dialect, if not the one that is detected.")] = None
    chat_template: Annotated[str | None, Meta(description="A Jinja file with the model's chat template.")] = None
    starts_in_reasoning: Annotated[
        _Answer, Meta(description="Whether a relayed model's prompt opens its reasoning.")
    ] = "auto"
    doubled_first_token: Annotated[
        _Answer, Meta(description="Whether the backend sends a stream's first token twice.")
    ] = "auto"
    probe: Annotated[bool, Meta(description="Ask the model for a few tokens, to learn how its server behaves.")] = True
    ollama_context_size: Annotated[int, Meta(ge=0, description="Tokens of context on Ollama; 0 leaves it its own.")] = 0
    ollama_truncate: Annotated[bool, Meta(description="Let Ollama cut a prompt that is too long, in silence.")] = False


class ModelEntry(ModelSettings, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One entry of `models`."""

    backends: Annotated[tuple[str, ...], Meta(description="The URLs of its replicas.")] = ()
    backend_api_key: Annotated[str | None, Meta(description="Their key.")] = None
    backend_api_key_variable: Annotated[str | None, Meta(description="The variable that holds their key.")] = None
    backend_api_key_file: Annotated[str | None, Meta(description="The file that holds their key.")] = None
    backend_model: Annotated[str | None, Meta(description="What they call the model.")] = None
    defaults: Annotated[dict[str, Any], Meta(description="Request fields, for requests that lack them.")] = {}
    aliases: Annotated[dict[str, dict[str, Any]], Meta(description="More names, each with more defaults.")] = {}


class Settings(ModelSettings, frozen=True, kw_only=True, dict=True):
    """The settings of the whole gateway. Those of `ModelSettings` apply to each model that does not set its own."""

    backend: Annotated[str | None, Meta(description="URL of a running server to stand in front of.")] = None
    backend_api_key: Annotated[str | None, Meta(description="Sent to the backend in place of a client's key.")] = None
    backend_api_key_file: Annotated[str | None, Meta(description="A file that holds backend_api_key.")] = None
    model: Annotated[
        str | None,
        Meta(description=f"A GGUF file, safetensors folder or Hugging Face repository. [default: {DEFAULT_MODEL}]"),
    ] = None
    revision: Annotated[str | None, Meta(description="A commit, tag or branch of the model's repository.")] = None
    mmproj: Annotated[
        str | None, Meta(description="A projector's GGUF file, for images, or none. [default: the repository's]")
    ] = None
    models: Annotated[dict[str, ModelEntry], Meta(description="Settings for single models, in YAML or JSON.")] = {}
    unknown_model: Annotated[
        Literal["serve", "refuse"], Meta(description="What becomes of a request for a model that is not listed.")
    ] = "serve"
    dialect_dir: Annotated[str | None, Meta(description="A folder of your own dialect files.")] = None

    host: Annotated[str, Meta(min_length=1, description="Address to listen on; :: is all, of IPv4 and IPv6.")] = (
        "127.0.0.1"
    )
    port: Annotated[int, Meta(ge=0, le=65535, description="Port to listen on.")] = 8000
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], Meta(description="debug shows the engine's own log.")
    ] = "info"
    log_format: Annotated[Literal["text", "json"], Meta(description="How log lines are written.")] = "text"
    record_dir: Annotated[str | None, Meta(description="A folder for recordings of requests, with all their text.")] = (
        None
    )
    record: Annotated[
        Literal["faults", "all"], Meta(description="Record the requests that need a repair or fail, or all.")
    ] = "faults"
    record_unstored: Annotated[bool, Meta(description="Record requests with store: false too.")] = False
    record_max_bytes: Annotated[int, Meta(ge=65536, description="Beyond this, the oldest are deleted.")] = 64 << 20
    api_keys: Annotated[
        tuple[str, ...] | dict[str, ApiKey],
        Meta(description="Keys that clients must give, with commas between, or by name in YAML or JSON."),
    ] = ()
    api_keys_file: Annotated[str | None, Meta(description="A file that holds api_keys.")] = None
    public_metrics: Annotated[bool, Meta(description="Serve /metrics without a key.")] = False
    metrics_key: Annotated[str | None, Meta(description="One more key, which opens only /metrics.")] = None
    metrics_key_file: Annotated[str | None, Meta(description="A file that holds metrics_key.")] = None
    cors_origins: Annotated[
        tuple[str, ...], Meta(description="Web origins that may use the API, with commas between; * is all.")
    ] = ()
    allowed_hosts: Annotated[
        tuple[str, ...], Meta(description="Public names by which a gateway without keys may be reached; * is all.")
    ] = ()

    max_in_flight: Annotated[
        int, Meta(ge=0, description="Requests that a backend gets at once; 0 is its slots, or 512 if it names none.")
    ] = 0
    queue_size: Annotated[int, Meta(ge=0, description="Requests that may wait for a backend.")] = 1000
    max_body_bytes: Annotated[int, Meta(ge=1024, description="The largest request body.")] = 64 << 20
    max_total_body_bytes: Annotated[
        int, Meta(ge=1024, description="The bodies of all open requests; one key gets half of what others leave.")
    ] = 1 << 30
    max_held_characters: Annotated[int, Meta(ge=1024, description="The most text of an answer that is held back.")] = (
        16 << 20
    )
    keep_alive: Annotated[
        float,
        Meta(ge=0, le=3600, description="Seconds after which a quiet stream gets a sign of life; 0 is never."),
    ] = 15.0
    silence_timeout: Annotated[
        float,
        Meta(gt=0, le=86400, description="Seconds that a backend may send, or a client read, nothing."),
    ] = 900.0
    drain_timeout: Annotated[
        float, Meta(ge=0, le=86400, description="Seconds that open requests have to finish after SIGTERM.")
    ] = 300.0

    reasoning_format: Annotated[ReasoningFormat, Meta(description="How reasoning goes out.")] = "reasoning_content"
    reasoning_budget: Annotated[int, Meta(ge=-1, description="Tokens of reasoning; -1 is unlimited.")] = -1
    call_hold_bytes: Annotated[
        int, Meta(ge=-1, description="A tool call is held until it is complete or this large; -1 is unlimited.")
    ] = 1024

    store: Annotated[str, Meta(description="Where conversations are kept: memory, off, or a redis:// URL.")] = "memory"
    store_file: Annotated[str | None, Meta(description="A file that holds the store's URL.")] = None
    store_ttl: Annotated[
        float, Meta(ge=1, le=1e9, description="Seconds for which they are kept after their last use.")
    ] = 86400.0
    store_max_bytes: Annotated[
        int, Meta(ge=65536, description="The size of the store in memory, and of one entry in Redis.")
    ] = 64 << 20

    recover_turns: Annotated[
        bool, Meta(description="End reasoning that loops, and continue a turn that ends inside its reasoning.")
    ] = True
    hosted_tools: Annotated[
        Literal["omit", "refuse"], Meta(description="What becomes of a request with a tool such as web search.")
    ] = "omit"
    undeclared_calls: Annotated[
        Literal["call", "text"], Meta(description="How a backend's call to a tool that was not declared goes out.")
    ] = "call"

    grammar: Annotated[bool, Meta(description="Steer the model with grammars. Validation is on either way.")] = True
    force_limits: Annotated[
        bool, Meta(description="Force a value into a schema's limits, even if that changes what somebody stated.")
    ] = False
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
    device: Annotated[Literal["auto", "cuda", "cpu"], Meta(description="Where the model runs; auto is any GPU.")] = (
        "auto"
    )
    context_size: Annotated[int, Meta(ge=64, description="Tokens of context for each slot.")] = 16384
    slots: Annotated[int, Meta(ge=1, le=256, description="Requests that the engine works on at once.")] = 2
    gpu_layers: Annotated[int, Meta(ge=-1, description="Layers to put on the GPU; -1 is as many as fit.")] = -1
    engine_args: Annotated[tuple[str, ...], Meta(description="More arguments for the engine, as in a shell.")] = ()
    cache_dir: Annotated[
        str | None, Meta(description="Where converted models are kept. [default: ~/.cache/truestream]")
    ] = None

    @property
    def starts_engine(self) -> bool:
        """Whether an engine is to be started. The default model is served only where no backend is named at all."""
        if self.backend or self.model:
            return not self.backend
        return not any(entry.backends for entry in self.models.values())

    @cached_property
    def callers(self) -> dict[bytes, Caller]:
        """Those who hold `api_keys`, by the digests of their keys."""
        return callers_of(self.api_keys)

    @cached_property
    def own_keys(self) -> frozenset[str]:
        """Every key that opens anything of the gateway."""
        keys = self.api_keys
        given = keys if isinstance(keys, tuple) else [key for entry in keys.values() for key in entry.key]
        return frozenset(filter(None, (*given, self.metrics_key)))


OF_ENGINE = (
    *("revision", "mmproj", "engine", "llama_server", "device", "context_size", "slots", "gpu_layers"),
    *("engine_args", "cache_dir"),
)
"""The settings of an engine that the gateway starts."""

NEED_RESTART = ("host", "port", "store", "store_file", "store_ttl", "store_max_bytes", "model", *OF_ENGINE)
"""The settings that are used once, at the start. Every other can change while the gateway runs."""


def limit_of(setting: int) -> int | None:
    """Return the limit that a setting stands for, in which -1 is none."""
    return None if setting < 0 else setting
