"""vLLM, as its source at 0.35.0 says that it is. It has not been run."""

from dataclasses import dataclass

from proxy.backends.openai_compatible import OpenAICompatible
from proxy.backends.quirks import Quirks

_QUIRKS = Quirks(
    prefill_fields={"continue_final_message": True, "add_generation_prompt": False},
    budget_field="thinking_token_budget",
    optional_fields={
        "chat_template_kwargs": "not supported for Mistral tokenizers",
        "reasoning_effort": "is not supported by Mistral models",
        "thinking_token_budget": "thinking_token_budget",  # without a reasoning parser
        "max_tokens": "maximum context length|cannot be greater than max_",
    },
)


@dataclass(frozen=True, kw_only=True)
class VLLM(OpenAICompatible):
    """vLLM's chat route."""

    kind = "vLLM"
    provider = "vllm"
    owner = "vllm"
    health_paths = ("/health",)
    quirks: Quirks = _QUIRKS
