"""Errors, named by whose fault they are. Each knows the HTTP status that reports it."""

from proxy.core.turn import Call


class SetupError(Exception):
    """The gateway cannot start as configured. The message is for the operator."""


class GatewayError(Exception):
    """A request failed. The message is for the client."""

    status = 500
    kind = "server_error"
    is_backends = False
    """Whether the backend has said or done this, and not the gateway or the model."""

    def __init__(
        self, message: str, *, param: str | None = None, code: str | None = None, retry_after: str | None = None
    ) -> None:
        super().__init__(message)
        self.param = param
        self.code = code
        self.retry_after = retry_after


class RequestError(GatewayError):
    """The client's request is malformed, or asks for what this model cannot do."""

    status = 400
    kind = "invalid_request_error"


class ContextOverflowError(RequestError):
    """The prompt does not fit the model's context. `sizes` are the tokens of the two, if the backend says them.

    Clients compact their history when they find certain words, so the message has llama-server's and OpenAI's.
    """

    def __init__(self, reason: str = "", sizes: tuple[int, int] | None = None) -> None:
        message = f"messages: the request exceeds the available context size: {reason}"
        if sizes:
            message += f"this model's maximum context length is {sizes[1]} tokens, and the prompt has {sizes[0]} tokens"
        super().__init__(message, param="messages", code="context_length_exceeded")
        self.sizes = sizes


class FullContextError(ContextOverflowError):
    """The context has filled up in the middle of an agent's turn, which `used` so many tokens."""

    def __init__(self, used: int) -> None:
        super().__init__(
            f"this model's maximum context length is {used} tokens, and the answer did not end within them"
        )


class UnauthorizedError(RequestError):
    """The client has given no valid key."""

    status = 401
    kind = "authentication_error"


class ForbiddenError(RequestError):
    """The client's key does not allow this."""

    status = 403
    kind = "permission_error"


class NotFoundError(RequestError):
    """The model, the route or the stored thing does not exist."""

    status = 404


class StalledError(RequestError):
    """The client has stopped in the middle of its request."""

    status = 408


class TooLargeError(RequestError):
    """The request is larger than a limit allows."""

    status = 413


class NoUpgradeError(RequestError):
    """The client must use plain HTTP on this route."""

    status = 426


class BusyError(GatewayError):
    """Too many requests are waiting. The same request may succeed later."""

    status = 429
    kind = "rate_limit_error"


class ModelOutputError(GatewayError):
    """The model wrote something that cannot be delivered.

    Not a 5xx, because client libraries repeat those, at the price of a whole generation each time.
    """

    status = 422
    kind = "model_output_error"


class UnfitValueError(ModelOutputError):
    """The conversation states a value that its schema does not allow. Asking again would make the model invent one."""


class Violation(ModelOutputError):
    """A try has broken what the request demands. `call` is the call at fault, where it was a complete one."""

    def __init__(self, message: str, code: str, call: Call | None = None) -> None:
        super().__init__(message, code=code)
        self.call = call
        self.written = ""
        """The content of that try as the model wrote it, for showing to the model."""


class RefusedCall(Violation):
    """One call is at fault, and what the model wrote before it is sound."""


class WithheldCall(RefusedCall):
    """The model has called a tool that it was shown only for the sake of the prompt cache."""


class BackendError(GatewayError):
    """The backend failed, or broke its protocol."""

    status = 502
    kind = "backend_error"
    is_backends = True


class BackendUnavailableError(BackendError):
    """The backend is down or still loading. The same request may succeed later."""

    status = 503
    kind = "unavailable_error"


class BackendSilentError(BackendUnavailableError):
    """The backend has sent nothing for too long."""

    status = 504
    kind = "timeout_error"
