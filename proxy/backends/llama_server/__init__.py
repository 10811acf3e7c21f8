"""llama-server, alone or as a router. The built-in engine speaks the protocol of its raw route too."""

from proxy.backends.llama_server.adapter import LlamaRouter, LlamaServer
from proxy.backends.llama_server.completion import raw_text_of

__all__ = ["LlamaRouter", "LlamaServer", "raw_text_of"]
