"""The two agents that must be told of a full context in their own ways. docs/agents.md has those of all clients."""

from collections.abc import Mapping

from proxy.core.turn import Json

AGENT_FIELD = "x_agent"
"""The field in which a request gets the name of such an agent. A recording has no headers, and keeps it there."""


def with_agent_named(fields: Json, headers: Mapping[str, str]) -> Json:
    """Return a request's fields with `AGENT_FIELD`, or the same object if the request is from neither agent."""
    if headers.get("originator", "").lower().startswith("codex"):
        return fields | {AGENT_FIELD: "codex"}
    if headers.get("User-Agent", "").startswith("opencode/"):
        return fields | {AGENT_FIELD: "opencode"}
    return fields
