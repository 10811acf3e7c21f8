"""Families whose markers are control tokens, from the request to the answer, through llama-server and its grammar."""

import pytest

from proxy.core.events import Content
from proxy.parse.dialects import Start
from tests.support.chat import Answer, ask, tool
from tests.support.families import DIALECT_OF, prompter_for, spelled, write_strict_model
from tests.support.parsing import NUMBER, TEXT, calls_in, parse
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


def test_slips_in_a_string_are_mended_under_our_own_grammar(tmp_path):
    call = spelled("qwen3-coder", ("get", {"city": "Oslo"})).lstrip()
    scripts = [call.replace("</parameter>\n", "</parameter>\n" * count) for count in (2, 0)]
    cues = write_strict_model(tmp_path / "m.gguf", "Qwen3-Coder", scripts)
    with gateway_for(tmp_path / "m.gguf", NEWEST) as server:
        answers = [ask(server, cue, tools=[tool("get", city=TEXT)], tool_choice="required") for cue in cues]
    assert answers == [Answer("", "", [("get", {"city": "Oslo"})], "tool_calls")] * 2


@pytest.mark.parametrize(
    ("dialect", "text"),
    [
        ("llama-4", '<|python_start|>[get(city="Ås", days=2)]<|python_end|>'),
        ("llama-4", '{"name": "get", "parameters": {"city": "Ås", "days": 2}}'),
        ("pythonic", "[get(city='Ås', days=2)]"),
        ("phi-4-mini", 'functools[{"name": "get", "arguments": {"city": "Ås", "days": 2}}]'),
        ("olmo-3", '<function_calls>get(city="Ås", days=2)</function_calls>'),
        ("functiongemma", "<start_function_call>call:get{city:<escape>Ås<escape>,days:<escape>2<escape>}"),
        (
            "hunyuan-a13b",
            '<answer>\n<tool_calls>[{"name": "get", "arguments": {"city": "Ås", "days": 2}}]</tool_calls>',
        ),
        ("xlam", '```json\n[{"name": "get", "arguments": {"city": "Ås", "days": 2}}]\n```'),
    ],
)
def test_families_whose_templates_are_not_in_the_tests(dialect, text):
    events = parse(dialect, text)
    assert calls_in(events) == [("get", {"city": "Ås", "days": 2})]
    assert not [event for event in events if isinstance(event, Content)]
