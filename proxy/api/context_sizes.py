"""The size of a model's context, as far as it can be told without loading the model."""

import asyncio
from contextlib import suppress

from proxy.backends import Backend
from proxy.core.errors import GatewayError
from proxy.pipeline.context import RequestContext
from proxy.routing import Service

_PATIENCE = 5.0  # seconds; a list is worth more than the sizes in it


async def context_size(context: RequestContext, service: Service, name: str) -> int:
    """Return the tokens that one request may use on any replica that is up, or 0 if none of them says."""
    name = service.backend_model or name
    sizes = await asyncio.gather(*(_size_on(each, context, service, name) for each in service.replicas if each.is_up))
    return min(filter(None, sizes), default=0)


async def _size_on(backend: Backend, context: RequestContext, service: Service, name: str) -> int:
    with suppress(GatewayError, TimeoutError):
        async with asyncio.timeout(_PATIENCE):
            client = backend.server.client(context.headers)
            adapter = await backend.adapter(client)
            if adapter.quirks.has_ollama_api and service.config.settings.ollama_context_size:
                return service.config.settings.ollama_context_size
            model = backend.known_model(name, service.config)
            return await (model.adapter if model else adapter).context_size_of(client, name)
    return 0
