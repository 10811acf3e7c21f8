"""Errors in the shape of Anthropic's API."""

from proxy.core.errors import ContextOverflowError, GatewayError, NotFoundError
from proxy.core.turn import Json

_KINDS = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    405: "invalid_request_error",
    408: "timeout_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
    504: "timeout_error",
}


class LostThreadError(NotFoundError):
    """A thread cannot be continued, for whatever reason."""


def error_body(error: GatewayError) -> Json:
    """Return an error as the body that Anthropic's API sends."""
    fields: Json = {"type": _KINDS.get(error.status, "api_error"), "message": str(error)}
    if isinstance(error, ContextOverflowError):  # Claude Code reads from these words how much it must compact
        sizes = "{} tokens > {} maximum: ".format(*error.sizes) if error.sizes else ""
        fields["message"] = f"prompt is too long: {sizes}{error}"
    if isinstance(error, LostThreadError):  # on this, Anthropic's SDK sends the whole conversation again
        fields["details"] = {"error_code": error.code}
    return {"type": "error", "error": fields}
