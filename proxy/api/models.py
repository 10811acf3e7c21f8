"""The names of models: the list that a caller gets, and the check of the one that it asks for."""

import asyncio
from contextlib import nullcontext, suppress
from datetime import UTC, datetime

from aiohttp import web

from proxy.api.context_sizes import context_size
from proxy.api.errors import json_response
from proxy.api.model_pages import page_of_models
from proxy.api.passthrough import pass_through
from proxy.api.traffic import context_of
from proxy.backends import Backend
from proxy.backends.adapter import Adapter
from proxy.core.errors import BackendError, ForbiddenError, NotFoundError
from proxy.core.turn import Json
from proxy.pipeline.context import RequestContext
from proxy.routing import Service, unknown_model, with_failover

_SIZE_NAMES = ("context_length", "max_model_len", "context_window", "max_context_length")


def may_use(context: RequestContext, name: str, service: Service | None) -> bool:
    """Return whether the caller may use the model `name`. One that may use an entry of `models` may use its aliases."""
    allowed = context.caller.rights.models
    return allowed is None or name in allowed or bool(service and service.entry and service.entry in allowed)


async def check_name(context: RequestContext, name: str, service: Service | None = None) -> None:
    """Raise ForbiddenError if the caller may not use a model, or NotFoundError if unknown names are refused.

    `service` is where an unlisted name leads, if the backend will not see that name.
    """
    services = context.services
    if not may_use(context, name, services.listed.get(name) or (service if name else services.main)):
        message = f"model: this key may use only {', '.join(context.caller.rights.models or ()) or 'no model'}"
        raise ForbiddenError(message, param="model", code="model_not_allowed")
    is_doubted = context.settings.unknown_model == "refuse" and name and name not in services.listed
    if is_doubted and not await _is_known_to_backend(context, name):
        names = [str(model["id"]) for model in (await listing_for(context))["data"]]
        if name not in names:
            raise unknown_model(names)


def note_model(context: RequestContext, name: object) -> None:
    """Put a request down to its model at once, so that it is found there even if it fails before it gets that far."""
    if not isinstance(name, str):
        return
    with suppress(NotFoundError):
        service = context.services.named(name)
        if may_use(context, name, service):
            context.model = service.known_name(name)


async def list_models(request: web.Request) -> web.Response:
    """Answer with the list of models, or for a client of Anthropic's API with the page that it asks for."""
    context = context_of(request)
    if not _speaks_anthropic(request):
        return json_response(await _sized_listing(context, context.query))
    listing = await _sized_listing(context)
    return json_response(listing | page_of_models(list(map(_with_anthropic_fields, listing["data"])), request.query))


async def describe_model(request: web.Request) -> web.StreamResponse:
    """Describe one model. A server with several has routes of its own here, and one with one serves any name."""
    name, context = request.match_info["name"], context_of(request)
    await check_name(context, name)
    if name in context.services.listed:
        return await _model_response(request, _described(name))
    backend, adapter = await detected(context.services.named(name), context)
    if adapter.quirks.serves_one_model:
        listed = (await listing_for(context, context.query))["data"]
        return await _model_response(request, (listed[-1] if listed else _described(name)) | {"id": name})
    is_admin = context.caller.rights.admin  # LocalAI has its gallery and its jobs below /models
    with suppress(BackendError) if is_admin else nullcontext():
        named = {str(model["id"]): model for model in (await listing_for(context, context.query))["data"]}
        if name in named:
            return await _model_response(request, named[name])
        if not is_admin:
            raise unknown_model(list(named))
    return await pass_through(request, backend)


async def _is_known_to_backend(context: RequestContext, name: str) -> bool:
    """Return whether the backend for all other names was seen to list `name`, which spares asking for its list."""
    other = context.services.other
    if not other or other.name:
        return False
    backend, adapter = await detected(other, context)
    return name in adapter.names or any(model.name == name and model.is_listed for model in backend.models)


async def detected(service: Service, context: RequestContext) -> tuple[Backend, Adapter]:
    """Return the first of a service's replicas that answers, with its adapter. Raises GatewayError."""

    async def detect(backend: Backend) -> tuple[Backend, Adapter]:
        return backend, await backend.adapter_for(context.headers)

    return await with_failover(service.replicas, detect)


async def listing_for(context: RequestContext, query: str = "") -> Json:
    """Return the caller's share of the settings' models, and of those of the backend that serves all other names."""

    async def ask(backend: Backend) -> Json | None:
        return await backend.server.client(context.headers).look_up(f"/v1/models?{query}".removesuffix("?"), Json)

    services, theirs = context.services, None
    if services.other and not services.other.name:
        try:
            theirs = await with_failover(services.other.replicas, ask)
        except BackendError:
            if not services.listed:
                raise
    listing = {"object": "list"} | (theirs or {})
    # LocalAI leaves out fields that OpenAI's spec requires.
    models = [_described("") | model for model in listing.get("data") or () if isinstance(model, dict)]
    known = {str(model["id"]) for model in models}
    models = [_described(name) for name in services.listed if name not in known] + models
    if context.caller.rights.models is None:
        return listing | {"data": models}
    named = {str(model["id"]): model for model in models}
    own = [model for name, model in named.items() if may_use(context, name, services.listed.get(name))]
    return {"object": "list", "data": own}


def _speaks_anthropic(request: web.Request) -> bool:
    return "anthropic-version" in request.headers


async def _sized_listing(context: RequestContext, query: str = "") -> Json:
    listing = await listing_for(context, query)
    return listing | {"data": await asyncio.gather(*(_with_size(context, model) for model in listing["data"]))}


async def _with_size(context: RequestContext, model: Json) -> Json:
    """Return a model with the size of its context, under each name that some client reads."""
    name = str(model["id"])
    size = await context_size(context, context.services.named(name), name)
    return model | dict.fromkeys(_SIZE_NAMES, size) if size else model


async def _model_response(request: web.Request, model: Json) -> web.Response:
    model = await _with_size(context_of(request), model)
    return json_response(_with_anthropic_fields(model) if _speaks_anthropic(request) else model)


def _with_anthropic_fields(model: Json) -> Json:
    """Return a model with the fields that Anthropic's API requires, beside those that it has."""
    try:
        created = datetime.fromtimestamp(model["created"], UTC)
    except (TypeError, ValueError, OverflowError, OSError):
        created = datetime.fromtimestamp(0, UTC)  # Anthropic's own sign of an unknown date
    fields = {"type": "model", "display_name": model["id"], "created_at": created, "lifecycle": "active"}
    if "context_length" in model:
        fields["max_input_tokens"] = model["context_length"]
    return fields | model


def _described(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "truestream"}
