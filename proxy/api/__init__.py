"""The HTTP side: routes, and each API's wire format."""

from proxy.api.app import create_app
from proxy.api.options import read_defaults
from proxy.api.traffic import Traffic

__all__ = ["Traffic", "create_app", "read_defaults"]
