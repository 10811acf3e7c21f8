"""The managed backend: getting a model, choosing an engine and a device, and keeping the engine running."""

from proxy.engine.launch import Launch, plan_launch
from proxy.engine.supervisor import Supervisor

__all__ = ["Launch", "Supervisor", "plan_launch"]
