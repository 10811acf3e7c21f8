"""What Ollama's clients ask about a server and its models. A real Ollama's own answers are kept as they are."""

import asyncio
import hashlib
from collections.abc import Iterable
from contextlib import suppress

from aiohttp import web

from proxy.api.bodies import convert, fields_in, read_request_body
from proxy.api.context_sizes import context_size
from proxy.api.errors import json_response
from proxy.api.forwarding import Forwarding
from proxy.api.models import detected, listing_for, may_use
from proxy.api.ollama.names import tagged, untagged
from proxy.api.traffic import context_of
from proxy.backends import Backend, Model
from proxy.core.errors import BackendError, GatewayError
from proxy.core.turn import Json
from proxy.pipeline.context import RequestContext
from proxy.routing import Service, unknown_model

_VERSION = "0.24.0"  # of the API that is served; Copilot refuses one below 0.6.4
_FAMILY = "unknown"
_DETAILS = {"format": "", "family": _FAMILY, "families": [_FAMILY], "parameter_size": "", "quantization_level": ""}
_NO_DATE = "1970-01-01T00:00:00Z"
_NEVER = "2999-01-01T00:00:00Z"


async def version(_: Forwarding, request: web.Request) -> web.Response:
    """Answer `/api/version`."""
    return json_response(await _ollamas(context_of(request), "/api/version") or {"version": _VERSION})


async def tags(_: Forwarding, request: web.Request) -> web.Response:
    """Answer `/api/tags`, with the models that `/v1/models` has."""
    context = context_of(request)
    theirs = await _ollamas(context, "/api/tags")
    return _list_of(context, theirs, map(_entry, await _names(context, theirs)))


async def running(_: Forwarding, request: web.Request) -> web.Response:
    """Answer `/api/ps`, with the models that their backends are known to have in memory."""
    context = context_of(request)
    theirs = await _ollamas(context, "/api/ps")
    found = await asyncio.gather(*(_if_loaded(context, name) for name in await _names(context, theirs)))
    return _list_of(context, theirs, filter(None, found))


async def show(forwarding: Forwarding, request: web.Request) -> web.StreamResponse:
    """Answer `/api/show`. Clients ask that of every model in turn, so it loads none."""
    context, fields = context_of(request), await fields_in(await read_request_body(request), request)
    asked = fields.get("model") or fields.pop("name", "")
    name = await untagged(context, convert(asked, str, "model"))

    async def translate(backend: Backend, service: Service) -> web.Response:
        facts: Json = {"general.architecture": _FAMILY}
        model = await _model(context, backend, service, service.backend_model or name)
        size = await context_size(context, service, name)
        if size:
            facts[f"{_FAMILY}.context_length"] = size
        shown = {"model_info": facts, "parameters": f"num_ctx {size}" if size else "", "template": "{{ .Prompt }}"}
        return json_response(shown | {"capabilities": _abilities(model), "details": _DETAILS, "modified_at": _NO_DATE})

    return await forwarding.to_ollama(request, fields | {"model": name}, translate)


async def _ollamas(context: RequestContext, path: str) -> Json | None:
    """Return the answer of the backend that serves all unlisted names, if that is Ollama. Raises GatewayError."""
    other = context.services.other
    if not other or other.name:
        return None
    try:
        backend, adapter = await detected(other, context)
    except BackendError:
        if context.services.listed:  # those models are worth listing without it
            return None
        raise
    if not adapter.quirks.has_ollama_api:
        return None
    return await backend.server.client(context.headers).look_up(path, Json)


async def _names(context: RequestContext, theirs: Json | None) -> list[str]:
    """Return the names of the models for which Ollama's own list does not speak."""
    if theirs is not None:
        return list(context.services.listed)
    return [str(model["id"]) for model in (await listing_for(context))["data"]]


def _list_of(context: RequestContext, theirs: Json | None, ours: Iterable[Json]) -> web.Response:
    """Return both lists as one, without the models that the caller may not use."""

    def is_allowed(name: str) -> bool:
        spellings = (name, name.removesuffix(":latest"))
        return any(may_use(context, each, context.services.listed.get(each)) for each in spellings)

    entries = {str(entry.get("name")): entry for entry in (*ours, *((theirs or {}).get("models") or ()))}
    return json_response({"models": [entry for name, entry in entries.items() if is_allowed(name)]})


def _entry(name: str) -> Json:
    names = {"name": tagged(name), "model": tagged(name), "digest": hashlib.sha256(name.encode()).hexdigest()}
    return names | {"modified_at": _NO_DATE, "size": 0, "details": _DETAILS}


async def _if_loaded(context: RequestContext, name: str) -> Json | None:
    service = context.services.named(name)
    with suppress(GatewayError):
        backend, adapter = await detected(service, context)
        loaded = await adapter.loaded_models(backend.server.client(context.headers))
        is_loaded = tagged(service.backend_model or name) in map(tagged, loaded)
        if is_loaded or (loaded and adapter.quirks.serves_one_model):
            size = await context_size(context, service, name)
            return _entry(name) | {"expires_at": _NEVER, "size_vram": 0, "context_length": size}
    return None


async def _model(context: RequestContext, backend: Backend, service: Service, name: str) -> Model | None:
    """Return what is known of a model, or can be found out without loading it. Raises NotFoundError."""
    _, adapter = await detected(service, context)
    if adapter.quirks.fronts_other_servers:
        return backend.known_model(name, service.config)
    model = (await backend.route(name, service.config, context.headers)).model
    if not (service.name or model.is_listed or name in (names := await _names(context, None))):
        raise unknown_model(names)
    return model


def _abilities(model: Model | None) -> list[str]:
    """Return a model's capabilities. Any model can be given tools, since the gateway describes them if need be."""
    further = {"thinking": model.may_reason, "vision": model.adapter.takes_images} if model else {}
    return ["completion", "tools", *(name for name, has in further.items() if has)]
