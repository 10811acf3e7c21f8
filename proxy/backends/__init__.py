"""The servers that run models.

Each kind of server is one `Adapter`, and what sets it apart otherwise is in its `Quirks`. `registry.py` lists the
adapters, and nothing outside this package names one. A `Backend` is one server at one address: it keeps the adapter
that was detected, and a `Model` for each model that has been asked for.
"""

from proxy.backends.adapter import Adapter, RelayedRequest
from proxy.backends.backend import Backend, Route
from proxy.backends.model import Model
from proxy.backends.quirks import Quirks
from proxy.backends.raw import Encoded, Piece, RawRequest, RawRoute, Steering

__all__ = [
    "Adapter",
    "Backend",
    "Encoded",
    "Model",
    "Piece",
    "Quirks",
    "RawRequest",
    "RawRoute",
    "RelayedRequest",
    "Route",
    "Steering",
]
