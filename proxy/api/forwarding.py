"""Which backend gets a request that the gateway does not translate, and whether its caller may send it."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

import msgspec
from aiohttp import web

from proxy.api.backend_routes import is_for_admins, is_stateless
from proxy.api.bodies import read_request_body
from proxy.api.forms import model_in_form
from proxy.api.models import check_name, detected
from proxy.api.passthrough import pass_through
from proxy.api.traffic import context_of
from proxy.backends import Backend
from proxy.core.errors import ForbiddenError, NotFoundError, RequestError
from proxy.core.turn import Json
from proxy.pipeline.context import RequestContext
from proxy.routing import Pool, Service, ranked, unknown_model, up_first, with_failover

_Fields = dict[str, msgspec.Raw]

_Asking = Callable[[Backend], Awaitable[web.StreamResponse]]
Translation = Callable[[Backend, Service], Awaitable[web.StreamResponse]]
_CACHED_PROMPT = 256  # bytes; a shorter prompt costs next to nothing to read again


class Forwarding:
    """The handlers of the routes that a backend answers itself."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._turns: Counter[str] = Counter()  # by model, or two that are asked in turn would not be spread

    async def other(self, request: web.Request) -> web.StreamResponse:
        """Pass a request through. Its body is read first only where the model's name or the prompt decides anything."""
        context = context_of(request)
        if is_for_admins(request) and not context.caller.rights.admin:
            message = f"{request.method} {request.path[:200]}: this route of the backend is only for an admin's key"
            raise ForbiddenError(message, code="admin_only")
        return await self.with_body(request, await read_request_body(request) if _needs_body(request) else None)

    async def with_body(self, request: web.Request, body: bytes | None) -> web.StreamResponse:
        """Pass a request through, with `body` in place of one that has been read."""
        service, fields, body = await _destination(request, body)
        return await self._to_replica(service, fields, request, body, partial(pass_through, request, body=body))

    async def to_ollama(self, request: web.Request, fields: Json, otherwise: Translation) -> web.StreamResponse:
        """Pass a request with these fields on to a backend that has Ollama's API, or else translate it."""
        service, encoded, body = await _destination(request, msgspec.json.encode(fields))

        async def ask(backend: Backend) -> web.StreamResponse:
            adapter = await backend.adapter_for(context_of(request).headers)
            if adapter.quirks.has_ollama_api:
                return await pass_through(request, backend, body)
            context_of(request).backend = backend.label
            return await otherwise(backend, service)

        return await self._to_replica(service, encoded, request, body, ask)

    async def _to_replica(
        self, service: Service, fields: _Fields, request: web.Request, body: bytes | None, ask: _Asking
    ) -> web.StreamResponse:
        replicas = self._in_order(service, fields) if is_stateless(request) else service.replicas
        return await self._to_any(replicas, request, body, ask)

    async def to_store(
        self, request: web.Request, body: bytes | None, refusal: RequestError, only_if_known: bool = False
    ) -> web.StreamResponse:
        """Pass a request on to a backend that may store responses. Raises `refusal` for one that does not."""
        service, _, body = await _destination(request, body)

        async def ask(backend: Backend) -> web.StreamResponse:
            stores = (await backend.adapter_for(context_of(request).headers)).quirks.stores_responses
            if stores == "no" or (only_if_known and stores != "yes"):
                raise refusal
            is_about_an_id = stores == "yes" and not only_if_known
            return await pass_through(request, backend, body, if_missing=None if is_about_an_id else refusal)

        return await self._to_any(service.replicas, request, body, ask)

    async def _to_any(
        self, replicas: Sequence[Backend], request: web.Request, body: bytes | None, ask: _Asking
    ) -> web.StreamResponse:
        is_harmless = is_stateless(request) or request.method in ("GET", "HEAD")
        has_whole_body = body is not None or not request.body_exists
        async with self._pool.within_limit(context_of(request).caller):
            return await with_failover(
                replicas, ask, lambda: request.writer.output_size > 0, may_repeat=is_harmless and has_whole_body
            )

    async def backend_metrics(self, request: web.Request) -> web.StreamResponse:
        """Answer with one backend's own `/metrics`."""
        services = context_of(request).services
        backends = {backend.label: backend for backend in services.backends}
        label = request.query.get("backend") or up_first(services.named("").replicas[:1])[0].label
        if label not in backends:
            raise NotFoundError(f"backend: expected one of {', '.join(backends)}", param="backend")
        return await pass_through(request, backends[label], path="/metrics")

    def _in_order(self, service: Service, fields: _Fields) -> Sequence[Backend]:
        """Return the least busy first. Among equals, a long prompt keeps to one replica, and all else takes turns."""
        replicas = service.replicas
        prompt = bytes(memoryview(fields.get("prompt") or fields.get("input_prefix") or b"")[:_CACHED_PROMPT])
        if len(prompt) == _CACHED_PROMPT:
            replicas = ranked(prompt, replicas)
        else:
            self._turns[service.entry] += 1
            first = self._turns[service.entry] % max(len(replicas), 1)
            replicas = replicas[first:] + replicas[:first]
        return sorted(replicas, key=lambda backend: backend.server.streams)


def _needs_body(request: web.Request) -> bool:
    """Tell whether the model's name, or the prompt, may decide where a request goes."""
    context = context_of(request)
    if not request.body_exists:
        return False
    if context.caller.rights.models is not None:
        return True
    if request.content_type != "application/json" and is_for_admins(request):  # it may be a file of any size
        return False
    checks_name = bool(context.services.listed) or context.settings.unknown_model == "refuse"
    if request.content_type == "multipart/form-data":
        return checks_name
    return checks_name or len(context.services.backends) > 1  # `curl -d` calls its JSON a form


async def _service_for(context: RequestContext, name: str) -> Service:
    """Return where a name leads. One that is not listed does not go to another model that would answer in its place."""
    services = context.services
    service = services.listed.get(name) or services.named("")
    if name and name not in services.listed and not services.other:
        _, adapter = await detected(service, context)
        if adapter.quirks.serves_one_model:
            raise unknown_model(list(services.listed))
    return service


async def _destination(request: web.Request, body: bytes | None) -> tuple[Service, _Fields, bytes | None]:
    """Return a request's service, its body's fields, and the body with the model's name at the backend."""
    context, fields = context_of(request), _Fields()
    name = request.query.get("model", "")
    with suppress(ValueError, KeyError, RecursionError):
        fields = msgspec.json.decode(body or b"", type=_Fields)
        name = msgspec.json.decode(fields["model"], type=str)
    part = model_in_form(body, request.headers) if body else None
    if part:
        name = part.name
    service, is_limited = await _service_for(context, name), context.caller.rights.models is not None
    context.model = service.name
    if (name or body) and (is_limited or not is_for_admins(request)):  # an admin may name a model to install
        await check_name(context, name)
    if is_limited and ({*request.query.getall("model", ()), name} != {name} or (body and not fields)):
        raise ForbiddenError("model: a key that is limited to some models must name just one, in a JSON body")
    if is_limited and body:  # the backend must see the name that was checked, and no other
        fields = {key: value for key, value in fields.items() if key.lower() != "model"}
        return service, fields, msgspec.json.encode(fields | {"model": _name_at_backend(service, name)})
    if part:
        return service, fields, part.renamed(_name_at_backend(service, name))
    if name and "model" in fields and _name_at_backend(service, name) != name:
        body = msgspec.json.encode(fields | {"model": service.backend_model})
    return service, fields, body


def _name_at_backend(service: Service, name: str) -> str:
    return service.backend_model if name in ("", service.name) else name
