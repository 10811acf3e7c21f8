"""Asking a server whether it can answer."""

from collections.abc import Sequence

from proxy.core.errors import BackendUnavailableError
from proxy.transport.server import BackendClient

# The first two come first because LocalAI with keys refuses any other, and SGLang's `/health` makes the model write.
_USUAL_PATHS = ("/readyz", "/ready", "/health", "/v1/models")
_PATIENCE = 5.0  # seconds


async def ask_health(client: BackendClient, known_paths: Sequence[str]) -> str:
    """Return the path that shows the server to be up, trying `known_paths` first. Raises GatewayError if it is down.

    No credentials are needed. A server that asks for them is up, unless a path that needs none says otherwise.
    """
    refused = None
    paths = dict.fromkeys((*known_paths, *_USUAL_PATHS))
    for path in paths:
        async with client.open(path, None, _PATIENCE, patience=0) as response:
            if response.status >= 500:
                await client.check(response)
            is_refused = response.status in (401, 403)
            if response.status in (200, 204) or (is_refused and path in known_paths):
                return path
            refused = refused or (path if is_refused else None)
    if not refused:
        raise BackendUnavailableError(f"the backend has none of {', '.join(paths)}")
    return refused
