"""The HTTP side: routes, and each API's wire format."""

from proxy.api.app import create_app

__all__ = ["create_app"]
