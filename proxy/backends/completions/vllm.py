"""vLLM, whose `/v1/completions` needs none of the flags for parsers."""

from dataclasses import dataclass

from proxy.backends.completions.adapter import CompletionsServer
from proxy.backends.quirks import Quirks
from proxy.core.turn import Json

_QUIRKS = Quirks(
    prefill_fields={"continue_final_message": True, "add_generation_prompt": False},
    budget_field="thinking_token_budget",
    optional_fields={
        "chat_template_kwargs": "not supported for Mistral tokenizers",
        "reasoning_effort": "is not supported by Mistral models",
        "thinking_token_budget": "thinking_token_budget",  # without a reasoning parser
        "max_tokens": "maximum context length|cannot be greater than max_",
    },
    plainest_fields={"tool_choice": "none"},  # without a parser for calls; the prompt has the tools all the same
)


@dataclass(frozen=True, kw_only=True)
class VLLM(CompletionsServer):
    """One vLLM server."""

    kind = "vLLM"
    provider = "vllm"
    owner = "vllm"
    health_paths = ("/health",)
    quirks: Quirks = _QUIRKS

    @staticmethod
    def grammar_fields(grammar: str) -> Json:
        return {"structured_outputs": {"grammar": grammar}}
