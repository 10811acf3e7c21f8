"""The many ways in which backends report a failure, turned into the gateway's errors."""

from typing import Any

import msgspec

from proxy.core.errors import (
    BackendError,
    BackendUnavailableError,
    BusyError,
    ContextOverflowError,
    ForbiddenError,
    GatewayError,
    NotFoundError,
    RequestError,
    TooLargeError,
    UnauthorizedError,
)

_REFUSALS: dict[Any, type[GatewayError]] = {
    400: RequestError,
    401: UnauthorizedError,
    403: ForbiddenError,
    404: NotFoundError,
    413: TooLargeError,
    422: RequestError,
    429: BusyError,
}
# Most servers pass an overflow on in words alone, under any status.
_OVERFLOWS = (
    *("exceeds the available context size", "maximum context length", "exceed context window"),
    *("exceeds the context length", "longer than the context length"),
    *("maximum model length", "longer than the model's context length", "tokens, but the model takes at most"),
)
# What llama-server says, under a 500, of a request that it will never serve.
_LASTING = ("input is not supported", "Jinja Exception")


def ended_early() -> BackendError:
    """Return the error for a stream that has no proper end."""
    return BackendError("the backend's stream ended before the answer did")


def error_in_body(body: bytes, status: int | None = None, retry_after: str | None = None) -> GatewayError:
    """Return the error that a response's body reports."""
    try:
        reported = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        reported = body.decode(errors="replace").strip()
    error = error_from(reported.get("error") or reported if isinstance(reported, dict) else reported, status)
    error.retry_after = retry_after
    return error


def error_from(reported: Any, status: int | None = None) -> GatewayError:
    """Return the error for a backend's report, which is a message or an object that holds one."""
    error = _of_its_kind(reported, status)
    error.is_backends = True
    return error


def _of_its_kind(reported: Any, status: int | None) -> GatewayError:
    details = reported if isinstance(reported, dict) else {"message": reported}
    message = str(details.get("message") or details.get("detail") or "no reason given")[:1000]
    code = details.get("code")
    status = status or (code if isinstance(code, int) else None)
    prompt, context = details.get("n_prompt_tokens"), details.get("n_ctx")
    is_overflow = details.get("type") == "exceed_context_size_error" or code == "context_length_exceeded"
    if is_overflow and isinstance(prompt, int) and isinstance(context, int):
        return ContextOverflowError(sizes=(prompt, context))
    if is_overflow or any(words in message for words in _OVERFLOWS):
        return ContextOverflowError(message)
    is_lasting = any(words in message for words in _LASTING)
    refusal = _REFUSALS.get(400 if is_lasting else status)
    if refusal:
        return refusal(f"the backend refused the request: {message}", code=code if isinstance(code, str) else None)
    if status == 503:
        return BackendUnavailableError(f"the backend is not ready: {message}")
    return BackendError(f"the backend failed ({status or 'no status'}): {message}")
