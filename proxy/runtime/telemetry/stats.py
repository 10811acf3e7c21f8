"""What is measured of one request, for its log line and for the metrics."""

import time
from collections import Counter
from dataclasses import dataclass, field

from proxy.core.errors import GatewayError
from proxy.core.events import Event, Finished, Progress, Repaired, Usage
from proxy.core.repairs import Repair
from proxy.runtime.settings import ANYONE, Caller
from proxy.runtime.telemetry.traces import NO_TRACE, Trace


@dataclass(slots=True)
class RequestStats:
    """The facts about one request that are reported when it ends."""

    id: str
    began: float = field(default_factory=time.monotonic)
    caller: Caller = ANYONE
    trace: Trace = NO_TRACE
    model: str = ""
    """A name that the settings or a backend list, never one that only a client has said."""
    backend: str = ""
    provider: str = ""
    path: str = ""
    queue_time: float | None = None
    first_token: float | None = None
    """The seconds from the beginning to the model's first text, which may then be held."""
    usage: Usage | None = None
    finish: str = ""
    repairs: Counter[Repair] = field(default_factory=Counter)
    error: GatewayError | None = None
    passed_on: GatewayError | None = None
    """The error in a backend's response that the client has got as it is."""
    was_abandoned: bool = False
    recording: str = ""
    """The name of the file in which it is recorded."""

    @property
    def age(self) -> float:
        """The seconds since the request began."""
        return time.monotonic() - self.began

    def note_once(self, repair: Repair) -> None:
        """Count a repair of the request itself, which is one repair however often the request is sent."""
        self.repairs[repair] = 1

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
