"""The server of llama-cpp-python, `python -m llama_cpp.server`."""

from dataclasses import dataclass

from proxy.backends.openai_compatible import OpenAICompatible
from proxy.backends.quirks import Quirks
from proxy.core.turn import AnswerSchema, Json

_QUIRKS = Quirks(
    breaks_off_streams=True,
    stores_responses="no",
    takes_grammar=True,
    constrains_reasoning=True,
    ignores_tool_choice=True,
)


@dataclass(frozen=True, kw_only=True)
class LlamaCppPython(OpenAICompatible):
    """A server that answers one request at a time, and has its own spelling of a schema."""

    kind = "llama-cpp-python"
    provider = "llama_cpp_python"
    owner = "me"
    quirks: Quirks = _QUIRKS

    def _format(self, answer: AnswerSchema) -> Json:
        return {"type": "json_object"} | ({} if answer.is_any_object else {"schema": answer.schema})
