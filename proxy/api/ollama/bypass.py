"""The requests to the two routes for answers that ask for no turn, or for one that only Ollama can make."""

import re
from contextlib import suppress

from aiohttp import web

from proxy.api.bodies import convert
from proxy.api.errors import json_response
from proxy.api.forwarding import Forwarding
from proxy.api.ollama.context import texts_in
from proxy.api.ollama.names import untagged
from proxy.api.ollama.reply import line_of
from proxy.api.ollama.request import ROLES
from proxy.api.traffic import context_of
from proxy.core.turn import Json

_ONLY_OLLAMAS = ("raw", "suffix", "template", "width", "height", "steps", "_debug_render_only")
_NO_TIME = re.compile(r"0[a-z]*")


class _NotOllamaError(Exception):
    pass


async def bypass(asking: str, forwarding: Forwarding, request: web.Request, fields: Json) -> web.StreamResponse | None:
    """Have Ollama answer such a request. Before another backend, return None unless the field `asking` is empty.

    That is how clients load or unload a model, which other backends do by themselves.
    """
    is_question = bool(fields.get(asking))
    if is_question and not _needs_ollama(fields):
        return None
    model = convert(fields.get("model", ""), str, "model")

    async def otherwise(*_: object) -> web.StreamResponse:
        if is_question:
            raise _NotOllamaError
        reason = "unload" if _NO_TIME.fullmatch(str(fields.get("keep_alive"))) else "load"
        return json_response(line_of(model, asking == "messages") | {"done": True, "done_reason": reason})

    with suppress(_NotOllamaError):
        named = fields | {"model": await untagged(context_of(request), model)}
        return await forwarding.to_ollama(request, named, otherwise)
    return None


def _needs_ollama(fields: Json) -> bool:
    """Tell whether a request has a field of Ollama's own, a role of one template's, or Ollama's tokens for context."""
    messages = convert(fields.get("messages", []), list[Json], "messages")
    has_other_role = any(str(message.get("role")).lower() not in ROLES for message in messages)
    has_tokens = texts_in(convert(fields.get("context", []), list[int], "context")) is None
    return has_other_role or has_tokens or any(map(fields.get, _ONLY_OLLAMAS))
