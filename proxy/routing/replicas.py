"""The backends behind one URL of the settings, and the order in which a request tries them."""

import asyncio
import hashlib
import logging
import socket
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TypeVar
from urllib.parse import urlsplit

from yarl import URL

from proxy.backends import Backend
from proxy.core.errors import BackendSilentError, BackendUnavailableError
from proxy.core.turn import Turn
from proxy.runtime.telemetry import metrics

log = logging.getLogger(__name__)

T = TypeVar("T")

_NO_SUCH_NAME = (socket.EAI_NONAME, socket.EAI_NODATA)
_LOOKUP_PATIENCE = 5.0  # seconds


class Source:
    """A URL that stands for one backend."""

    def __init__(self, label: str, *backends: Backend) -> None:
        self.label = label
        self.backends = backends


class DnsSource(Source):
    """A URL whose host name has an address for each replica, as that of a headless Service does."""

    def __init__(self, url: str, backend_at: Callable[[str], Backend]) -> None:
        super().__init__(label_of(url))
        self._url = URL(url)
        self._backend_at = backend_at
        self._by_address: dict[str, Backend] = {}
        self._trouble = ""

    async def look_up(self) -> bool:
        """Bring `backends` up to date, and return whether they have changed.

        If the name server fails, the last addresses stay, since their pods are probably well.
        """
        try:
            addresses = await self._addresses()
            self._report("" if addresses else "has no address")
        except OSError as error:
            self._report(f"cannot be looked up: {error.strerror or 'timed out'}")
            return False
        known = self._by_address
        if addresses == list(known):
            return False
        self._by_address = {each: known.get(each) or self._backend_at(self._url_of(each)) for each in addresses}
        self.backends = tuple(self._by_address.values())
        log.info("backend %s has the replicas [%s]", self.label, ", ".join(addresses))
        return True

    async def _addresses(self) -> list[str]:
        """Return the IPv4 addresses if there are any, or a pod that has both kinds would count twice."""
        try:
            async with asyncio.timeout(_LOOKUP_PATIENCE):
                found = await asyncio.get_running_loop().getaddrinfo(self._url.raw_host, None, type=socket.SOCK_STREAM)
        except socket.gaierror as error:
            if error.errno in _NO_SUCH_NAME:
                return []
            raise
        wanted = [each for each in found if each[0] == socket.AF_INET] or found
        return sorted({str(address[0]) for *_, address in wanted})

    def _url_of(self, address: str) -> str:
        return str(self._url.with_host(address))

    def _report(self, trouble: str) -> None:
        if trouble and trouble != self._trouble:
            log.warning("backend %s %s", self.label, trouble)
        self._trouble = trouble


def label_of(url: str) -> str:
    """Return the name by which the log and the metrics know the backend at `url`."""
    parts = urlsplit(url)
    return parts.netloc + parts.path


def no_replica() -> BackendUnavailableError:
    """Return the error for a request to a DNS name without addresses."""
    return BackendUnavailableError("the backend has no replica: its name has no address")


def up_first(replicas: Iterable[Backend]) -> list[Backend]:
    """Return the replicas with those that are down at the end. Raises BackendUnavailableError if there is none."""
    if ordered := sorted(replicas, key=lambda backend: not backend.is_up):
        return ordered
    raise no_replica()


def is_another_up(backend: Backend, replicas: Iterable[Backend]) -> bool:
    """Tell whether a request has somewhere else to go."""
    return any(other.is_up for other in replicas if other is not backend)


async def with_failover(
    replicas: Iterable[Backend],
    ask: Callable[[Backend], Awaitable[T]],
    has_answered: Callable[[], bool] = lambda: False,
    may_repeat: bool = True,
) -> T:
    """Return what `ask` gets from the first replica that is available. Raises GatewayError.

    A frozen one is left, unless it `has_answered` the client. Since it may have got the request, that goes to the next
    replica only if it `may_repeat`.
    """
    left = up_first(replicas)

    def may_leave() -> bool:
        return not has_answered() and any(other.is_up for other in left)

    while True:
        backend = left.pop(0)
        try:
            async with backend.unless_frozen(may_leave):
                return await ask(backend)
        except BackendUnavailableError as error:
            backend.blame(error)
            if not left or (isinstance(error, BackendSilentError) and not may_repeat):
                raise
            metrics.failovers.inc()


def in_order_for(turn: Turn, replicas: Sequence[Backend]) -> Sequence[Backend]:
    """Return the replicas in one order for all turns of a conversation.

    A conversation is known by its first message after the system text, which some agents change with each request.
    """
    if len(replicas) < 2:
        return replicas
    first = next((message for message in turn.messages if message.role != "system"), turn.messages[0])
    return ranked(first.content.encode(), replicas)


def ranked(text: bytes, replicas: Iterable[Backend]) -> list[Backend]:
    """Return the replicas in the order that every gateway has for `text`, by rendezvous hashing."""
    digest = hashlib.blake2b(text, digest_size=16).digest()
    return sorted(replicas, key=lambda backend: hashlib.blake2b(digest + backend.label.encode()).digest())
