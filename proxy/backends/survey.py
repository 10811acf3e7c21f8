"""The harmless questions by which a server's kind is found out."""

from typing import Any, TypeVar

import msgspec

from proxy.core.errors import BackendUnavailableError, GatewayError
from proxy.core.turn import Json
from proxy.transport.server import BackendClient

T = TypeVar("T")


class Listing(msgspec.Struct):
    """The answer of `/v1/models`."""

    data: list[Json]

    @property
    def names(self) -> frozenset[str]:
        return frozenset(str(model.get("id")) for model in self.data)

    @property
    def owners(self) -> frozenset[str]:
        return frozenset(str(model.get("owned_by")) for model in self.data)


class Version(msgspec.Struct):
    """The answer of a route that gives a server's version."""

    version: str


class Survey:
    """One look at a server, in which all the adapters share its answers."""

    def __init__(self, client: BackendClient) -> None:
        self.client = client
        self._answers: dict[tuple[str, type], Any] = {}

    async def ask(self, path: str, shape: type[T]) -> T | None:
        """Return the answer of a route, or None if it has another shape. Raises the server's failure or refusal."""
        if (path, shape) not in self._answers:
            self._answers[path, shape] = await self.client.look_up(path, shape)
        answer: T | None = self._answers[path, shape]
        return answer

    async def try_to_ask(self, path: str, shape: type[T], body: Json | None = None) -> T | None:
        """Do the same for a route that other servers lack, and on which they may fail in any way."""
        try:
            return await (self.client.look_up(path, shape, body) if body else self.ask(path, shape))
        except BackendUnavailableError:
            raise
        except GatewayError:
            return None

    async def listing(self) -> Listing:
        """Return the server's list of models, which is empty if it has none."""
        return await self.ask("/v1/models", Listing) or Listing([])
