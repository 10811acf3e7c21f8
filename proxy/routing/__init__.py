"""From a model's name to a replica that has room: names, DNS, affinity, health and the queue."""

from proxy.routing.pool import Pool
from proxy.routing.replicas import first_up, in_order_for, ranked
from proxy.routing.services import Service, Services, unknown_model

__all__ = ["Pool", "Service", "Services", "first_up", "in_order_for", "ranked", "unknown_model"]
