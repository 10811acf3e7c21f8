"""What is known of one request, for its log line and for the metrics."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

from multidict import CIMultiDict

from proxy.backends import Route
from proxy.core.errors import GatewayError
from proxy.core.events import Event, Finished, Progress, Repair, Repaired, Usage
from proxy.routing import Service
from proxy.routing.admission import Permit


@dataclass(slots=True)
class RequestContext:
    id: str
    headers: CIMultiDict[str]
    """The client's, as a backend may see them."""
    began: float = field(default_factory=time.monotonic)
    served_name: str = ""
    """The model's, for a reply to a request that named none."""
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
    on_route: Callable[[Route, Service], Route] | None = None
    """Where requests are recorded, this is shown each route that is tried, and returns the one to take."""
    recording: str = ""
    """The name of its file."""

    @property
    def age(self) -> float:
        return time.monotonic() - self.began

    def own_work(self) -> AbstractContextManager[None]:
        return self.permit.released_if_slow() if self.permit else nullcontext()

    def note(self, events: list[Event]) -> bool:
        """Returns whether any of them is for the client."""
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
