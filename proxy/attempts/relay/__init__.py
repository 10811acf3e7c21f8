"""The relay path: a backend's own chat route, with its answer mended. `mender.py` gives the order of the repairs."""

from proxy.attempts.relay.attempt import RelayAttempt

__all__ = ["RelayAttempt"]
