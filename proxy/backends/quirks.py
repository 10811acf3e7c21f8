"""The ways in which a server can differ from a correct OpenAI-compatible one. Each adapter has one such table."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, slots=True, kw_only=True)
class Quirks:
    """What the rest of the gateway must allow for in one kind and version of server. The defaults are harmless."""

    # The server.
    serves_one_model: bool = False
    """Whether one model answers to every name, with slots of its own."""
    fronts_other_servers: bool = False
    """Whether each model runs in a server behind this one, which may be replaced while this one stays the same."""
    breaks_off_streams: bool = False
    """Whether any other request ends the stream that is open."""
    has_ollama_api: bool = False
    """Whether it answers the routes below `/api/` itself, and so is to get those that need no repair."""
    stores_responses: Literal["yes", "maybe", "no"] = "maybe"
    """Whether its own Responses API keeps what it has answered."""

    # Requests.
    takes_grammar: bool = False
    """Whether its chat route takes GBNF, in the field `grammar`."""
    constrains_reasoning: bool = False
    """Whether its own `response_format` binds from the first token, so that a model cannot reason under it."""
    ignores_tool_choice: bool = False
    """Whether a call that is required may fail to come."""
    ignores_tool_schemas: bool = False
    """Whether it is known to make no grammar of a tool's schema, so that the limits in one cannot bend a value."""
    format_needs_reasoning: bool = False
    """Whether a schema binds only after the reasoning, and so never if a model that may reason does not."""
    prefill_fields: Mapping[str, bool] = field(default_factory=dict)
    """The fields without which it does not continue a last message of the assistant's."""
    budget_field: str = ""
    """The field in which it takes a reasoning budget."""
    parameters: tuple[str, ...] = ()
    """The parameters of a client's query that it reads on every route, and that the gateway's own requests repeat."""
    optional_fields: Mapping[str, str] = field(default_factory=dict)
    """The fields that a request can do without, each with a regular expression that finds its refusal."""
    plainest_fields: Mapping[str, str] = field(default_factory=dict)
    """The value to send in place of a refused field, where leaving the field out does not help."""

    # Answers. The faults in them are for the adapter's filter.
    splits_reasoning: bool = False
    """Whether it is known to put reasoning into a field of its own."""
