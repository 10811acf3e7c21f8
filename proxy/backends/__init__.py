"""Talking to the servers that run models."""

from proxy.backends.backend import Backend, Route
from proxy.backends.discovery import Kind
from proxy.backends.llama_server.completion import Piece
from proxy.backends.llama_server.raw_route import Llama
from proxy.backends.model import Model

__all__ = ["Backend", "Kind", "Llama", "Model", "Piece", "Route"]
