"""SGLang, whose `/v1/completions` needs none of the flags for parsers."""

from dataclasses import dataclass

import msgspec

from proxy.backends.completions.adapter import CompletionsServer
from proxy.backends.published import Published
from proxy.backends.quirks import Quirks
from proxy.backends.survey import Survey
from proxy.core.turn import Json
from proxy.transport.server import BackendClient

_QUIRKS = Quirks(
    prefill_fields={"continue_final_message": True, "add_generation_prompt": False},
    optional_fields={"max_tokens": "tokens for the completion|max_completion_tokens is too large"},
)
_RESERVED = 64  # tokens of the context, which speculative decoding may need


class _ModelInfo(msgspec.Struct):
    tokenizer_path: str


class _ServerInfo(msgspec.Struct):
    max_req_input_len: int


@dataclass(frozen=True, kw_only=True)
class SGLang(CompletionsServer):
    """One SGLang server."""

    kind = "SGLang"
    provider = "sglang"
    owner = "sglang"
    health_paths = ("/ready", "/v1/models")  # `/health` generates a token, and takes up to 20 s
    adds_special_tokens = True
    quirks: Quirks = _QUIRKS

    @staticmethod
    def grammar_fields(grammar: str) -> Json:
        return {"ebnf": grammar}

    async def _origin(self, client: BackendClient) -> str:
        info = await Survey(client).try_to_ask("/model_info", _ModelInfo)
        return info.tokenizer_path if info else self.root

    async def _room(self, client: BackendClient) -> int:
        """Return less than the model's context where the server's cache is smaller than that."""
        info = await Survey(client).try_to_ask("/server_info", _ServerInfo)
        return min(self.size, info.max_req_input_len if info else self.size) - _RESERVED

    def _defaults(self, published: Published) -> Json:
        return published.sampling
