"""llama-swap, which starts a server for whichever model is asked for, and stops others to make room."""

from dataclasses import dataclass
from urllib.parse import quote

from proxy.backends.adapter import Adapter
from proxy.backends.chat.adapter import OpenAICompatible
from proxy.backends.llama_server import LlamaServer
from proxy.backends.quirks import Quirks
from proxy.core.errors import BackendError, BackendUnavailableError
from proxy.transport.server import BackendClient, Scope

_QUIRKS = Quirks(fronts_other_servers=True)


@dataclass(frozen=True, kw_only=True)
class LlamaSwap(OpenAICompatible):
    """A model that runs on llama-server is reached under `/upstream/`. Any other is relayed."""

    kind = "llama-swap"
    provider = "llama_swap"
    owner = "llama-swap"
    quirks: Quirks = _QUIRKS

    async def for_model(self, client: BackendClient, name: str) -> Adapter:
        if {"", ".", ".."}.intersection(name.split("/")):  # such a path would lead somewhere else
            return self
        try:
            return await LlamaServer.behind(client, Scope(prefix=f"/upstream/{quote(name)}"), "/props") or self
        except BackendUnavailableError:
            raise
        except BackendError:  # other servers may fail in any way on a route that they lack
            return self
