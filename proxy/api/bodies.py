"""Reading a request's body, and the checks that all the APIs share."""

import logging
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Annotated, Any, TypeVar

import msgspec
from aiohttp import web

from proxy.api.traffic import TRAFFIC, context_of
from proxy.api.uploads import whole_body
from proxy.core.errors import RequestError
from proxy.core.reading import DEEPEST_BODY, explain, is_deeper_than, without_lone_surrogates
from proxy.core.repairs import Repair
from proxy.core.turn import Json, Media, Tool, ToolChoice
from proxy.runtime.offload import pacing

log = logging.getLogger(__name__)

T = TypeVar("T")
ToolName = Annotated[str, msgspec.Meta(max_length=256, pattern=r"^[^\x00-\x20<][^\x00-\x1f]*\Z")]

NO_PARAMETERS: Json = {"type": "object", "properties": {}}
DECODED = ("gzip", "deflate", "br", "zstd")  # by aiohttp's server, before we see the body

_MOST_WARNINGS = 32
_left_out: set[str] = set()


class _NotJsonError(RequestError):
    pass


def invalid(path: str, reason: str) -> RequestError:
    """Return the error that blames the field at `path`, or the whole body if the path is empty."""
    return RequestError(f"{path or 'the body'}: {reason}", param=path or None)


async def read_request_body(request: web.Request) -> bytes:
    """Read a request's whole body. Raises `RequestError`, or `BusyError` if there is no room for it now."""
    return await whole_body(request, context_of(request), request.app[TRAFFIC].bodies)


async def fields_in(body: bytes, request: web.Request) -> Json:
    """Return the fields of a request's body, as `decoded` does.

    JavaScript cuts strings inside an emoji. Half of one in a tool's result would fail every later turn, so it is
    replaced by U+FFFD.
    """
    pacing.weigh(len(body))
    try:
        fields = await pacing.paced(partial(decoded, body))
    except _NotJsonError:
        coding = request.headers.get("Content-Encoding", "identity").lower()
        if coding not in ("identity", *DECODED):
            raise RequestError(f"Content-Encoding: {coding[:64]} is none of {', '.join(DECODED)}") from None
        fields = await pacing.paced(lambda: decoded(without_lone_surrogates(body)))
        context_of(request).repairs[Repair.LONE_SURROGATE] += 1
    if "grammar" in fields:  # even a short one can take long to check
        pacing.weigh(pacing.LARGE)
    return fields


def decoded(body: bytes) -> Json:
    """Decode a body as a JSON object, leaving out its null fields, which count as absent.

    Raises `RequestError` if it is no such object, or is nested too deeply.
    """
    try:
        fields = msgspec.json.decode(body, type=Json)
    except msgspec.ValidationError as error:
        raise invalid(*explain(error)) from None
    except RecursionError:
        fields = None
    except ValueError as error:
        raise _NotJsonError(f"the body cannot be read as JSON in UTF-8: {error}") from None
    if fields is None or is_deeper_than(DEEPEST_BODY, fields):
        raise RequestError(f"the body is nested more than {DEEPEST_BODY} levels deep")
    return {name: value for name, value in fields.items() if value is not None}


def convert(value: Any, shape: type[T], path: str = "") -> T:
    """Convert decoded JSON to `shape`, or raise a `RequestError` that names the faulty field below `path`."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        inner, reason = explain(error)
        raise invalid(f"{path}.{inner}".replace(".[", "[").strip("."), reason) from None


def convert_query(query: Mapping[str, str], shape: type[T]) -> T:
    """Convert a query's parameters to `shape`, or raise a `RequestError` that names the faulty one."""
    try:
        return msgspec.convert(dict(query), shape, strict=False)
    except msgspec.ValidationError as error:
        raise invalid(*explain(error)) from None


def unique_tools(tools: Iterable[Tool]) -> tuple[Tool, ...]:
    """Return the tools as a tuple, or raise `RequestError` if two have the same name."""
    by_name: dict[str, Tool] = {}
    for tool in tools:
        if by_name.setdefault(tool.name, tool) is not tool:
            raise invalid(f"{tool.path.rpartition('.')[0]}.name", f"{tool.name} is declared twice")
    return tuple(by_name.values())


def checked_tool_choice(choice: ToolChoice, tools: tuple[Tool, ...]) -> ToolChoice:
    """Return the tool choice, or raise `RequestError` if the tools cannot satisfy it."""
    if unknown := sorted((choice.names or set()) - {tool.name for tool in tools}):
        raise invalid("tool_choice", f"{unknown[0]} is not among the tools")
    if choice.required and not (tools and choice.names != frozenset()):
        raise invalid("tool_choice", "A call is required, but there is no tool to call")
    return choice


def unknown_part(part_type: str, path: str) -> Media:
    """Return the stand-in for a part of a type that no spec has. Refusing it would fail every later turn too."""
    return Media("file", path, obstacle=f"The type {part_type[:64]!r} is unknown")


def warn_left_out(tool_type: str) -> None:
    """Warn that tools of this type are left out: once only, as agents send the same tools with each request."""
    name = tool_type[:64]
    if name not in _left_out and len(_left_out) < _MOST_WARNINGS:
        _left_out.add(name)
        log.warning("tools of the type %r are left out, since no local model can run them", name)
