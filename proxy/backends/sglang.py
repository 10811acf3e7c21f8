"""SGLang, as its source at 1.0.1 says that it is. It has not been run."""

from dataclasses import dataclass

from proxy.backends.openai_compatible import OpenAICompatible
from proxy.backends.quirks import Quirks

_QUIRKS = Quirks(
    prefill_fields={"continue_final_message": True, "add_generation_prompt": False},
    optional_fields={"max_tokens": "tokens for the completion|max_completion_tokens is too large"},
)


@dataclass(frozen=True, kw_only=True)
class SGLang(OpenAICompatible):
    """SGLang's chat route."""

    kind = "SGLang"
    provider = "sglang"
    owner = "sglang"
    health_paths = ("/ready", "/v1/models")  # `/health` generates a token, and takes up to 20 s
    quirks: Quirks = _QUIRKS
