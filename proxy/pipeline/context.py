"""What goes along with one request through the pipeline."""

from collections.abc import Callable
from dataclasses import dataclass, field

from multidict import CIMultiDict

from proxy.backends import Route
from proxy.routing import Service, Services
from proxy.routing.admission import Permit
from proxy.runtime.settings import Settings
from proxy.runtime.telemetry.stats import RequestStats


@dataclass(slots=True, kw_only=True)
class RequestContext(RequestStats):
    """One client's request, from its first byte to its log line."""

    services: Services
    """Those of the settings with which the request began, and which it keeps through a reload."""
    headers: CIMultiDict[str]
    """The client's headers, as a backend may see them."""
    query: str = ""
    """The client's query, encoded, as a backend may see it."""
    body_size: int = 0
    """The bytes that count as its body, with all that it names in the store."""
    owner: bytes = b""
    """A hash of the client's key or credentials, to which all that it stores belongs."""
    served_name: str = ""
    """The model's name, for a reply to a request that named none."""
    permits: list[Permit] = field(default_factory=list)
    """Those that its choices have got."""
    rejections: list[str] = field(default_factory=list)
    """Why each attempt that was made again was refused."""
    on_route: Callable[[Route, Service], Route] | None = None
    """Where requests are recorded, this is shown each route that is tried, and returns the one to take."""

    @property
    def settings(self) -> Settings:
        return self.services.settings
