"""The relay path: a backend's own chat route, with its answer mended. `mender.py` gives the order of the repairs."""

from proxy.pipeline.attempts.relay.asking import Form, FormError
from proxy.pipeline.attempts.relay.attempt import RelayAttempt

__all__ = ["Form", "FormError", "RelayAttempt"]
