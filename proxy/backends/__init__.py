"""Talking to the servers that run models."""

from proxy.backends.completion import Piece
from proxy.backends.llama import LlamaServer, fixed_address
from proxy.backends.model import Model

__all__ = ["LlamaServer", "Model", "Piece", "fixed_address"]
