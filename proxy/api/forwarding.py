"""Which backend gets a request that the gateway does not translate, and the list of models."""

from contextlib import suppress
from datetime import UTC, datetime

import msgspec
from aiohttp import web

from proxy.api.bodies import read_request_body
from proxy.api.errors import json_response
from proxy.api.passthrough import pass_through
from proxy.api.traffic import context_of
from proxy.backends import Backend, Quirks
from proxy.core.errors import BackendError, NotFoundError, RequestError
from proxy.core.turn import Json
from proxy.routing import Services, first_up


class Forwarding:
    """The handlers of the routes that a backend answers itself."""

    def __init__(self, services: Services) -> None:
        self._services = services

    async def other(self, request: web.Request) -> web.StreamResponse:
        """Pass a request through. Only where the settings list models is a JSON body read first, for its name."""
        is_json = request.content_type == "application/json" and request.body_exists
        return await self.with_body(
            request, await read_request_body(request) if is_json and self._services.listed else None
        )

    async def with_body(self, request: web.Request, body: bytes | None) -> web.StreamResponse:
        """Pass a request through, with `body` in place of one that has been read."""
        return await pass_through(request, *self._destination(request, body))

    async def to_store(
        self, request: web.Request, body: bytes | None, refusal: RequestError, only_if_known: bool = False
    ) -> web.StreamResponse:
        """Pass a request on to a backend that may store responses. Raises `refusal` for one that does not."""
        backend, body = self._destination(request, body)
        stores = (await _quirks_of(backend, request)).stores_responses
        if stores == "no" or (only_if_known and stores != "yes"):
            raise refusal
        is_about_an_id = stores == "yes" and not only_if_known
        return await pass_through(request, backend, body, if_missing=None if is_about_an_id else refusal)

    def _destination(self, request: web.Request, body: bytes | None) -> tuple[Backend, bytes | None]:
        fields: dict[str, msgspec.Raw] = {}
        name = request.query.get("model", "")
        with suppress(ValueError, KeyError, RecursionError):
            fields = msgspec.json.decode(body or b"", type=dict[str, msgspec.Raw])
            name = msgspec.json.decode(fields["model"], type=str)
        services = self._services
        service = services.listed.get(name) or services.named("")
        context_of(request).model = service.name
        if "model" in fields and name in services.listed and service.backend_model != name:
            body = msgspec.json.encode(fields | {"model": service.backend_model})
        return first_up(service.replicas), body

    async def backend_metrics(self, request: web.Request) -> web.StreamResponse:
        """Answer with one backend's own `/metrics`."""
        backends = {backend.label: backend for backend in self._services.backends}
        label = request.query.get("backend") or self._services.named("").replicas[0].label
        if label not in backends:
            raise NotFoundError(f"backend: expected one of {', '.join(backends)}", param="backend")
        return await pass_through(request, backends[label], path="/metrics")

    async def models(self, request: web.Request) -> web.Response:
        """Answer with the list of models, which for a client of Anthropic's API is its only page."""
        listing = await self._listing(request)
        if _speaks_anthropic(request):
            models = list(map(_with_anthropic_fields, listing["data"]))
            first, last = (models[0]["id"], models[-1]["id"]) if models else (None, None)
            listing = {"has_more": False, "first_id": first, "last_id": last} | listing | {"data": models}
        return json_response(listing)

    async def model(self, request: web.Request) -> web.StreamResponse:
        """Describe one model. A server with several has routes of its own here, and one with one serves any name."""
        name, services = request.match_info["name"], self._services
        if name in services.listed:
            return _model_response(request, _described(name))
        backend = first_up(services.named(name).replicas)
        if (await _quirks_of(backend, request)).serves_one_model:
            listed = (await self._listing(request))["data"]
            return _model_response(request, (listed[-1] if listed else _described(name)) | {"id": name})
        if _speaks_anthropic(request):
            with suppress(BackendError):
                for model in (await self._listing(request))["data"]:
                    if model["id"] == name:
                        return _model_response(request, model)
        return await pass_through(request, backend)

    async def _listing(self, request: web.Request) -> Json:
        """Return the models of the settings, and those of the backend that serves all other names."""
        services, theirs = self._services, None
        if services.other and not services.other.name:
            client = services.other.replicas[0].server.client(context_of(request).headers)
            query = request.rel_url.raw_query_string
            try:
                theirs = await client.look_up("/v1/models" + (f"?{query}" if query else ""), Json)
            except BackendError:
                if not services.listed:
                    raise
        listing = {"object": "list"} | (theirs or {})
        # LocalAI leaves out fields that OpenAI's spec requires.
        models = [_described("") | model for model in listing.get("data") or () if isinstance(model, dict)]
        known = {str(model["id"]) for model in models}
        return listing | {"data": [_described(name) for name in services.listed if name not in known] + models}


async def _quirks_of(backend: Backend, request: web.Request) -> Quirks:
    return (await backend.adapter(backend.server.client(context_of(request).headers))).quirks


def _speaks_anthropic(request: web.Request) -> bool:
    return "anthropic-version" in request.headers


def _model_response(request: web.Request, model: Json) -> web.Response:
    return json_response(_with_anthropic_fields(model) if _speaks_anthropic(request) else model)


def _with_anthropic_fields(model: Json) -> Json:
    """Return a model with the fields that Anthropic's API requires, beside those that it has."""
    try:
        created = datetime.fromtimestamp(model["created"], UTC)
    except (TypeError, ValueError, OverflowError, OSError):
        created = datetime.fromtimestamp(0, UTC)  # Anthropic's own sign of an unknown date
    return {"type": "model", "display_name": model["id"], "created_at": created, "lifecycle": "active"} | model


def _described(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "truestream"}
