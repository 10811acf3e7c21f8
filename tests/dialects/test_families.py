"""Families whose markers are control tokens, from the request to the answer, through llama-server and its grammar."""

import pytest

from proxy.dialects import Start
from tests.support.chat import Answer, ask, tool
from tests.support.families import DIALECT_OF, prompter_for, spelled, write_strict_model
from tests.support.parsing import NUMBER, TEXT
from tests.support.servers import gateway_for
from tests.support.tools import NEWEST

CALL = ("get", {"city": ' "Ås"\n', "days": [1, 2]})
TOOLS = [tool("get", city=TEXT, days={"type": "array", "items": NUMBER})]


@pytest.mark.parametrize(
    "template",
    [
        "google-gemma-4-31B-it",
        "deepseek-ai-DeepSeek-V4",
        "MiniMax-M3",
        "mistralai-Ministral-3-14B-Reasoning-2512",
    ],
)
def test_reasoning_and_a_call_arrive(template, tmp_path):
    dialect = prompter_for(template).dialect
    opened = DIALECT_OF[template] in ("deepseek-v4", "minimax-m3")
    script = dialect.reasoning_prefix(Start.REASONING if opened else Start.UNDECIDED)
    script += "Hm." + dialect.end_of_reasoning() + spelled(dialect.name, CALL)
    (cue,) = write_strict_model(tmp_path / "m.gguf", template, [script])
    with gateway_for(tmp_path / "m.gguf", NEWEST) as server:
        answer = ask(server, cue, tools=TOOLS, tool_choice="required", chat_template_kwargs={"enable_thinking": True})
    assert answer == Answer("", "Hm.", [CALL], "tool_calls")
