"""The fields for thinking, sampling and the end of an answer, which every API and a model's defaults spell alike."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from proxy.api.bodies import convert, invalid
from proxy.backends.safeguards.fields import checked_fields, decoding_apart
from proxy.backends.safeguards.sampling import Sampling
from proxy.core.turn import SWITCHES, Json, Thinking, Turn

_Tokens = Annotated[int, Meta(ge=-1, lt=2**31)]  # -1 is llama.cpp's "unlimited"


class _Reasoning(Struct):
    effort: str | None = None
    enabled: bool | None = None
    max_tokens: _Tokens | None = None


class _Options(Struct):
    max_completion_tokens: _Tokens | None = None
    max_tokens: _Tokens | None = None
    n_predict: _Tokens | None = None
    stop: str | list[str] = []
    chat_template_kwargs: Json = {}
    metadata: Json = {}
    reasoning_effort: str | None = None
    reasoning: _Reasoning = msgspec.field(default_factory=_Reasoning)
    reasoning_budget_tokens: _Tokens | None = None
    thinking_budget_tokens: _Tokens | None = None
    reasoning_budget: _Tokens | None = None


# These are not passed on: the gateway acts on them, or they would change the text that the parser relies on.
_WITHHELD = (frozenset(_Options.__struct_fields__) - {"metadata"}) | {
    *("prompt", "echo", "post_sampling_probs", "preserved_tokens", "chat_format", "generation_prompt"),
    *("reasoning_in_content", "parse_tool_calls", "thinking_forced_open", "chat_parser"),
}
_NO_DEFAULTS = (
    *("messages", "model", "stream", "stream_options", "n", "logprobs", "top_logprobs", "n_probs", "reasoning_format"),
    *("tools", "tool_choice", "parallel_tool_calls", "functions", "function_call", "response_format", "json_schema"),
    "audio",
)


def read_options(fields: Json) -> Turn:
    """Return a turn that has no messages yet, and passes on each unknown field. Raises `RequestError`."""
    options = convert(fields, _Options)
    convert(fields, Sampling)
    variables = _variables(options)
    stops = [options.stop] if isinstance(options.stop, str) else options.stop
    passed_on = checked_fields({name: value for name, value in fields.items() if name not in _WITHHELD})
    decoding, others = decoding_apart(passed_on)
    return Turn(
        messages=(),
        thinking=_thinking(options, variables),
        template_variables=variables,
        max_tokens=_max_tokens(options),
        stop=tuple(filter(None, stops)),
        decoding=decoding,
        options=others,
    )


def read_sampling(fields: Json, *more: str) -> Turn:
    """Do as `read_options` does with only the fields that llama.cpp adds to any API, and those named in `more`."""
    names = {*Sampling.__struct_fields__, "chat_template_kwargs", *more}
    return read_options({name: value for name, value in fields.items() if name in names})


def read_defaults(fields: Json) -> Turn:
    """Do as `read_options` does with an operator's defaults, and refuse a field that cannot have one."""
    for name in _NO_DEFAULTS:
        if name in fields:
            raise invalid(name, "Only sampling, thinking, stop and the token limit can have defaults")
    return read_options({name: value for name, value in fields.items() if value is not None})


def _variables(options: _Options) -> Json:
    variables = dict(options.chat_template_kwargs)
    for name in SWITCHES:
        if name in variables:  # to a template, the string "false" is true
            variables[name] = _switch(variables[name], f"chat_template_kwargs.{name}")
    return {name: value for name, value in variables.items() if value is not None}


def _max_tokens(options: _Options) -> int | None:
    for name in ("max_completion_tokens", "max_tokens", "n_predict"):
        limit: int | None = getattr(options, name)
        if limit == 0:
            raise invalid(name, "Expected `int` >= 1")
        if limit is not None:
            return None if limit < 0 else limit
    return None


def _thinking(options: _Options, variables: Json) -> Thinking:
    """Return the thinking options. Where several fields set one, the field nearest to the template wins."""
    effort = options.reasoning_effort or options.reasoning.effort
    by_effort = effort != "none" if effort else None
    enabled = _first(
        *(variables.get(name) for name in SWITCHES),
        _switch(options.metadata.get("enable_thinking"), "metadata.enable_thinking"),
        by_effort,
        options.reasoning.enabled,
    )
    budgets = options.reasoning_budget_tokens, options.thinking_budget_tokens, options.reasoning_budget
    return Thinking(enabled, effort, _first(*budgets, options.reasoning.max_tokens))


def _switch(value: Any, path: str) -> bool | None:
    if value is None:
        return None
    try:
        return msgspec.convert(value, bool, strict=False)
    except msgspec.ValidationError:
        raise invalid(path, "Expected true or false") from None


def _first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)
