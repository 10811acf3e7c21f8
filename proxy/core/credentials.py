"""The credentials that a request's body may carry, such as an MCP server's token. Nothing that is kept holds them."""

import re
from typing import Any

_NAMES = (
    *("authorization", "authorization_token", "api_key", "api-key", "apikey", "x-api-key", "access_token"),
    *("headers", "extra_headers", "domain_secrets"),
    *("server_url", "api_base", "base_url"),  # many have a token in their path or query
)
_NAME_IN_TEXT = re.compile("|".join((*_NAMES, "mcp_servers")), re.IGNORECASE)
# Under these names is what a client or a model has made up, where `headers` is a word like any other.
_FREE_FORM = ("parameters", "input_schema", "input_examples", "schema", "properties", "arguments")


def without_credentials(value: Any, under: str = "") -> Any:
    """Return a request's fields, or the part of them that stands `under` a name, without any credential."""
    if under in _FREE_FORM:
        return value
    if isinstance(value, list):
        return [without_credentials(each, under) for each in value]
    if not isinstance(value, dict) or "tool_use" in str(value.get("type")):
        return value
    hidden = (*_NAMES, "url") if under == "mcp_servers" else _NAMES
    return {name: without_credentials(each, name) for name, each in value.items() if name.lower() not in hidden}


def before_credentials(text: str) -> str:
    """Return a body that is not JSON up to the first place where a credential may follow."""
    return _NAME_IN_TEXT.split(text, maxsplit=1)[0]
