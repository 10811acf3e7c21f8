"""What is known of one request, for its log line and for the metrics."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from multidict import CIMultiDict

from proxy.backends import Route
from proxy.core.errors import GatewayError
from proxy.core.events import Event, Finished, Progress, Repair, Repaired, Usage, Writer
from proxy.routing import Service
from proxy.routing.admission import Permit


@dataclass(slots=True)
class RequestContext:
    """One client's request, from its first byte to its log line."""

    id: str
    headers: CIMultiDict[str]
    """The client's headers, as a backend may see them."""
    began: float = field(default_factory=time.monotonic)
    served_name: str = ""
    """The model's name, for a reply to a request that named none."""
    model: str = ""
    """A name that the settings or a backend list, never one that only a client has said."""
    backend: str = ""
    provider: str = ""
    path: str = ""
    permit: Permit | None = None
    queue_time: float | None = None
    first_token: float | None = None
    """Seconds from the beginning to the model's first text, which may then be held."""
    usage: Usage | None = None
    finish: str = ""
    repairs: Counter[Repair] = field(default_factory=Counter)
    rejections: list[str] = field(default_factory=list)
    """Why each attempt that was made again was refused."""
    error: GatewayError | None = None
    was_abandoned: bool = False
    write: Writer | None = None
    """Where the reply is a stream, this sends text without waking the request's task."""
    on_route: Callable[[Route, Service], Route] | None = None
    """Where requests are recorded, this is shown each route that is tried, and returns the one to take."""
    recording: str = ""
    """The name of the file in which it is recorded."""

    @property
    def age(self) -> float:
        """The seconds since the request began."""
        return time.monotonic() - self.began

    def own_work(self) -> AbstractContextManager[None]:
        """Return a context for the gateway's own work, which gives up the backend's slot if it takes long."""
        return self.permit.released_if_slow() if self.permit else nullcontext()

    def note(self, events: list[Event]) -> bool:
        """Count the repairs and the usage among the events, and tell whether any of them is for the client."""
        is_delivery = False
        for event in events:
            if isinstance(event, Repaired):
                self.repairs[event.kind] += 1
            elif isinstance(event, Finished):
                self.finish = event.reason
                self.usage = self.usage + event.usage if self.usage else event.usage
            elif not isinstance(event, Progress):
                is_delivery = True
        return is_delivery
