"""Reading a request's body, and the checks that all the APIs share."""

import logging
from collections.abc import Iterable
from typing import Annotated, Any, TypeVar

import msgspec
from aiohttp import web

from proxy.errors import RequestError, TooLargeError
from proxy.reading import explain, is_deeper_than
from proxy.turn import Json, Tool, ToolChoice

log = logging.getLogger(__name__)

T = TypeVar("T")
ToolName = Annotated[str, msgspec.Meta(max_length=256, pattern=r"^[^\x00-\x20<][^\x00-\x1f]*\Z")]

NO_PARAMETERS: Json = {"type": "object", "properties": {}}
DEEPEST_BODY = 256  # levels of JSON

_MOST_WARNINGS = 32
_left_out: set[str] = set()


def invalid(path: str, reason: str) -> RequestError:
    return RequestError(f"{path or 'the body'}: {reason}", param=path or None)


async def body_of(request: web.Request) -> bytes:
    """A body that says it is too large is refused before any of it is read."""
    limit = request.client_max_size
    try:
        if (request.content_length or 0) <= limit:
            return await request.read()
    except web.HTTPRequestEntityTooLarge:
        pass
    except web.RequestPayloadError:
        raise RequestError("the body is not in the encoding that its headers name") from None
    size = request.content_length if (request.content_length or 0) > limit else "more"
    raise TooLargeError(f"the body may have {limit} bytes, and it has {size}", code="body_too_large")


def decoded(body: bytes) -> Json:
    """A null is taken for an absent field."""
    try:
        fields = msgspec.json.decode(body, type=Json)
    except msgspec.ValidationError as error:
        raise invalid(*explain(error)) from None
    except RecursionError:
        fields = None
    except ValueError as error:
        raise RequestError(f"the body cannot be read as JSON: {error}") from None
    if fields is None or is_deeper_than(DEEPEST_BODY, fields):
        raise RequestError(f"the body is nested more than {DEEPEST_BODY} levels deep")
    return {name: value for name, value in fields.items() if value is not None}


def converted(value: Any, shape: type[T], path: str = "") -> T:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        inner, reason = explain(error)
        raise invalid(f"{path}.{inner}".replace(".[", "[").strip("."), reason) from None


def distinct(tools: Iterable[Tool]) -> tuple[Tool, ...]:
    by_name: dict[str, Tool] = {}
    for tool in tools:
        if by_name.setdefault(tool.name, tool) is not tool:
            raise invalid(f"{tool.path.rpartition('.')[0]}.name", f"{tool.name} is declared twice")
    return tuple(by_name.values())


def checked(choice: ToolChoice, tools: tuple[Tool, ...]) -> ToolChoice:
    if unknown := sorted((choice.names or set()) - {tool.name for tool in tools}):
        raise invalid("tool_choice", f"{unknown[0]} is not among the tools")
    if choice.required and not (tools and choice.names != frozenset()):
        raise invalid("tool_choice", "A call is required, but there is no tool to call")
    return choice


def leave_out(tool_type: str) -> None:
    """Agents send the same tools with each request, so each type is reported once."""
    if (name := tool_type[:64]) not in _left_out and len(_left_out) < _MOST_WARNINGS:
        _left_out.add(name)
        log.warning("tools of the type %r are left out, since no local model can run them", name)
