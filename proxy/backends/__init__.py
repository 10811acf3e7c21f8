"""Talking to the servers that run models."""

from proxy.backends.backend import Backend, Route
from proxy.backends.completion import Piece
from proxy.backends.discovery import Kind
from proxy.backends.llama import Llama
from proxy.backends.model import Model
from proxy.backends.pool import Pool, first_up, in_order_for
from proxy.backends.server import Line, Server
from proxy.backends.services import Service, Services

__all__ = [
    "Backend",
    "Kind",
    "Line",
    "Llama",
    "Model",
    "Piece",
    "Pool",
    "Route",
    "Server",
    "Service",
    "Services",
    "first_up",
    "in_order_for",
]
