"""From a model's name to a replica that has room: names, affinity, health and the queue."""

from proxy.routing.pool import Pool, first_up, in_order_for
from proxy.routing.services import Service, Services

__all__ = ["Pool", "Service", "Services", "first_up", "in_order_for"]
