"""llama-server, alone or as a router. The built-in engine speaks the protocol of its raw route too."""

from proxy.backends.llama_server.adapter import LlamaRouter, LlamaServer

__all__ = ["LlamaRouter", "LlamaServer"]
