"""From a model's name to a replica that has room: names, DNS, affinity, health and the queue."""

from proxy.routing.pool import Demand, Pool
from proxy.routing.replicas import in_order_for, is_another_up, ranked, up_first, with_failover
from proxy.routing.services import Service, Services, unknown_model

__all__ = [
    "Demand",
    "Pool",
    "Service",
    "Services",
    "in_order_for",
    "is_another_up",
    "ranked",
    "unknown_model",
    "up_first",
    "with_failover",
]
