"""The kinds of server that the gateway knows."""

from proxy.backends.adapter import Adapter
from proxy.backends.chat.delta import Delta
from proxy.backends.completions import VLLM, SGLang
from proxy.backends.llama_cpp_python import LlamaCppPython
from proxy.backends.llama_server import LlamaRouter, LlamaServer
from proxy.backends.llama_swap import LlamaSwap
from proxy.backends.localai import LocalAI
from proxy.backends.ollama import Ollama
from proxy.backends.openai_compatible import OpenAICompatible
from proxy.backends.raw import Piece
from proxy.backends.survey import Survey
from proxy.core.errors import BackendError, GatewayError
from proxy.transport.feed import decode_whole
from proxy.transport.server import BackendClient

ADAPTERS: tuple[type[Adapter], ...] = (
    LlamaServer,
    LlamaRouter,
    LocalAI,
    Ollama,
    LlamaSwap,
    LlamaCppPython,
    VLLM,
    SGLang,
    OpenAICompatible,
)
"""A server is of the first kind that detects it, and the last takes any."""


async def detect(client: BackendClient) -> Adapter:
    """Return the adapter for a server. Raises rather than guess from what a client's credentials did not let us see."""
    survey = Survey(client)
    for kind in ADAPTERS:
        if adapter := await kind.detect(survey):
            return adapter
    raise AssertionError("the last adapter takes any server")


def is_raw(path: str) -> bool:
    """Tell whether a backend's route gives the model's text as it was written."""
    return any(kind.raw and kind.raw.path == path for kind in ADAPTERS)


def read_reply(path: str, body: bytes) -> tuple[list[Piece] | list[Delta], GatewayError | None]:
    """Return what a stored reply says, and the failure that it reports."""
    for kind in ADAPTERS:
        if kind.raw and kind.raw.path == path:
            decoder = kind.raw.decoder()
            return decoder.feed(body), decoder.failure  # it need not be whole, since the gateway may have hung up
        if kind.chat_path == path:
            return decode_whole(kind.chat_decoder(), body)
    return [], BackendError(f"no known backend has the route {path}")
