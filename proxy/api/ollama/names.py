"""Ollama's names, which all have a tag. Its clients add `:latest` to one that has none."""

from proxy.api.models import detected
from proxy.pipeline.context import RequestContext

_LATEST = ":latest"


def tagged(name: str) -> str:
    """Return a model's name as Ollama would list it."""
    return name if ":" in name else name + _LATEST


async def untagged(context: RequestContext, name: str) -> str:
    """Return a name without `:latest`, unless the settings, the caller's key or the backend know it only with that."""
    services, allowed, bare = context.services, context.caller.rights.models or (), name.removesuffix(_LATEST)
    if name == bare or name in services.listed or name in allowed:
        return name
    if bare in services.listed or bare in allowed or not services.other:
        return bare
    _, adapter = await detected(services.other, context)
    return name if name in adapter.names else bare
