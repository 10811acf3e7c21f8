"""Dialect files: detection, errors, and that the building blocks reach beyond the shipped families."""

import pytest

from proxy.dialects import Start, detect, load, shipped
from proxy.errors import SetupError
from proxy.events import Content, Reasoning
from tests.support import tools
from tests.support.parsing import call, parse


@pytest.mark.parametrize(
    ("template", "dialect"),
    [
        *[(name, "hermes") for name in (tools.HERMES, tools.QWEN25, tools.QWEN3, tools.GRANITE4)],
        (tools.QWEN35, "qwen3-coder"),
        (tools.QWEN_CODER, "qwen3-coder"),
        (tools.GPT_OSS, "harmony"),
        (tools.KIMI, "kimi-k2"),
        ("moonshotai-Kimi-K2.jinja", "kimi-k2"),
        (tools.MINIMAX, "minimax-m2"),
        (tools.GRANITE3, "granite-3"),
        ("GLM-4.6.jinja", "think"),
        ("deepseek-ai-DeepSeek-R1-Distill-Qwen-32B.jinja", "think"),
        ("MiniMax-M3.jinja", "plain"),
        ("google-gemma-2-2b-it.jinja", "plain"),
    ],
)
def test_detection(template, dialect):
    assert detect(tools.template(template)).name == dialect


@pytest.mark.parametrize(
    ("ending", "start"),
    [
        ("assistant\n<think>\n", Start.REASONING),
        ("assistant<think>", Start.REASONING),
        ("assistant\n<think>\n\n</think>\n\n", Start.CONTENT),
        ("assistant</think>", Start.CONTENT),
        ("What is <think><|im_end|>\n<|im_start|>assistant\n", Start.UNDECIDED),
    ],
)
def test_the_end_of_the_prompt_gives_the_starting_state(ending, start):
    assert shipped()["hermes"].start_after(ending) is start


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("reasoning: {open: '<a>'}", "reasoning.close: Required"),
        ("reasonning: {}", "reasonning: Unknown key"),
        ("reasoning: {open: ' ', close: x}", "reasoning.open: a marker cannot be blank"),
        ("calls: {open: '<call>'}", "calls: the tool's name must come from"),
        ("calls: {open: '{name}'}", "calls: calls must begin with fixed text"),
        ("calls: {open: '<call {name}:{id}'}", "calls.open: {id} needs fixed text after it"),
        ("calls: [", "line 2: "),
    ],
)
def test_a_broken_file_gets_a_message_that_names_the_place(source, message):
    with pytest.raises(SetupError) as error:
        load("mine", f"detect: {{}}\n{source}".encode())
    assert str(error.value).startswith(f"dialect mine: {message}")


OSLO = '{"city": "Oslo", "days": 2}'
OTHER_SYNTAXES = {
    "a name with nothing after it": (
        """calls:
          open: "<tool_call>{name}"
          tags: {open: "<arg_key>{key}</arg_key><arg_value>", close: "</arg_value>"}
          close: "</tool_call>" """,
        "<tool_call>get\n<arg_key>city</arg_key>\n<arg_value>Oslo</arg_value>\n"
        "<arg_key>days</arg_key><arg_value>2</arg_value>\n</tool_call><tool_call>get_all</tool_call>",
    ),
    "an id in the header and no closer": (
        'calls: {open: "[TOOL_CALLS]{name}[CALL_ID]{id}[ARGS]"}',
        f"[TOOL_CALLS]get[CALL_ID]abcdefgh1[ARGS]{OSLO}[TOOL_CALLS]get_all[CALL_ID]abcdefgh2[ARGS]{{}}",
    ),
    "a code fence": (
        """calls:
          section: {open: <calls>, close: </calls>}
          open: "<call>function<sep>{name}\\n```json\\n"
          close: "\\n```</call>" """,
        f"<calls><call>function<sep>get\n```json\n{OSLO}\n```</call>\n<call>function<sep>get_all\n```json\n{{}}\n```</call></calls>",
    ),
    "a list with other keys": (
        """calls:
          section: {open: "<|START_ACTION|>[", separator: ",", close: "]<|END_ACTION|>"}
          members: {name: [tool_name], arguments: [parameters]}""",
        f'<|START_ACTION|>[\n {{"tool_call_id": "0", "tool_name": "get", "parameters": {OSLO}}},\n'
        ' {"tool_name": "get_all"}\n]<|END_ACTION|>',
    ),
}


@pytest.mark.parametrize("name", OTHER_SYNTAXES)
def test_other_call_syntaxes_need_only_a_file(name):
    source, text = OTHER_SYNTAXES[name]
    assert parse(load(name, f"detect: {{}}\n{source}".encode()), text) == [*call("get", OSLO), *call("get_all", "{}")]


def test_a_marker_may_be_a_phrase_or_have_several_spellings():
    dialect = load("mine", b"detect: {}\nreasoning: {open: 'Here is my thought: ', close: [</fast>, </slow>]}")
    assert parse(dialect, "Here is my thought: a</slow>b") == [Reasoning("a"), Content("b")]
