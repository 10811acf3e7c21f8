"""llama-swap, which starts a server for whichever model is asked for, and stops others to make room.

Any request under `/upstream/` loads its model. So if the look at one model came between the look at another and the
request that follows it, each would be loaded twice. A look therefore makes a *claim*, which lasts until its request
has been sent, and waits for the earlier claims on other models.
"""

import asyncio
from dataclasses import dataclass, field
from urllib.parse import quote

import msgspec

from proxy.backends.adapter import Adapter
from proxy.backends.llama_server import LlamaServer
from proxy.backends.openai_compatible import OpenAICompatible
from proxy.backends.quirks import Quirks
from proxy.backends.survey import Survey
from proxy.core.errors import BackendError, BackendUnavailableError
from proxy.core.turn import Json
from proxy.transport.server import BackendClient, Scope

_QUIRKS = Quirks(fronts_other_servers=True)
_LONGEST_CLAIM = 2.0  # seconds after the look, for a request that waits in the queue or is never sent
_TO_BEGIN_SWAP = 0.25  # seconds after which a model that is still running is not being stopped for another


class _Running(msgspec.Struct):
    running: list[Json]


@dataclass(frozen=True, kw_only=True)
class LlamaSwap(OpenAICompatible):
    """A model that runs on llama-server is reached under `/upstream/`. Any other is relayed."""

    kind = "llama-swap"
    provider = "llama_swap"
    owner = "llama-swap"
    health_paths = ("/health",)
    quirks: Quirks = _QUIRKS

    _claims: dict[asyncio.Future[None], str] = field(default_factory=dict, compare=False)

    async def name_for(self, client: BackendClient, asked: str) -> str:
        """Return the name as it is, since there may be models that it does not list."""
        return asked

    async def for_model(self, client: BackendClient, name: str) -> Adapter:
        if {"", ".", ".."}.intersection(name.split("/")):  # such a path would lead somewhere else
            return self
        loop = asyncio.get_running_loop()
        earlier = [claim for claim, model in self._claims.items() if model != name]
        self._claims[claim := loop.create_future()] = name
        claim.add_done_callback(self._claims.pop)
        try:
            await _wait_for(earlier, client, name)
            adapter = await _upstream(client, name)
        except BaseException:
            claim.cancel()
            raise
        client.on_stream.append(claim.cancel)
        loop.call_later(_LONGEST_CLAIM, claim.cancel)
        return adapter or self


async def _wait_for(claims: list[asyncio.Future[None]], client: BackendClient, name: str) -> None:
    """Wait until the claims have ended, unless the model runs beside theirs."""
    if not (claims and (await asyncio.wait(claims, timeout=_TO_BEGIN_SWAP))[1]):
        return
    listed = await Survey(client).try_to_ask("/running", _Running)
    if not (listed and any((each.get("model"), each.get("state")) == (name, "ready") for each in listed.running)):
        await asyncio.wait(claims)


async def _upstream(client: BackendClient, name: str) -> LlamaServer | None:
    try:
        return await LlamaServer.behind(client, Scope(prefix=f"/upstream/{quote(name)}"), "/props")
    except BackendUnavailableError:
        raise
    except BackendError:  # other servers may fail in any way on a route that they lack
        return None
