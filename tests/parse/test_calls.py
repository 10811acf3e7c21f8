"""Tool calls in each syntax, what is not a call, and calls that are cut off."""

import pytest

from proxy.core.events import CallArguments, CallBroken, CallEnded, CallStarted, Content, Reasoning, Repaired
from proxy.core.repairs import Repair
from proxy.parse.dialects import Start
from tests.support.parsing import call, calls_in, parse, parser_for, play

OSLO = '{"city": "Oslo", "days": 2}'
HERMES = f'<tool_call>\n{{"name": "get", "arguments": {OSLO}}}\n</tool_call>'
QWEN = (
    "<tool_call>\n<function=get>\n<parameter=city>\nOslo\n</parameter>\n<parameter=days>\n2\n</parameter>\n</function>"
)
QWEN += "\n</tool_call>"
KIMI = f"<|tool_call_begin|>functions.get:0<|tool_call_argument_begin|>{OSLO}<|tool_call_end|>"
MINIMAX = (
    '<invoke name="get">\n<parameter name="city">Oslo</parameter>\n<parameter name="days">2</parameter>\n</invoke>\n'
)
GRANITE = f'{{"name": "get", "arguments": {OSLO}}}'
HARMONY = f"<|channel|>commentary to=functions.get <|constrain|>json<|message|>{OSLO}"

ONE = {
    "hermes": HERMES,
    "qwen3-coder": QWEN,
    "kimi-k2": f"<|tool_calls_section_begin|>{KIMI}<|tool_calls_section_end|>",
    "minimax-m2": f"<minimax:tool_call>\n{MINIMAX}</minimax:tool_call>",
    "granite-3": f"<|tool_call|>[{GRANITE}]",
    "harmony": HARMONY,
}
TWO = {
    "hermes": f"On it.\n{HERMES}\n{HERMES}\n",
    "qwen3-coder": f"On it.\n\n{QWEN}\n{QWEN}\n",
    "kimi-k2": f"On it.<|tool_calls_section_begin|>{KIMI}\n{KIMI}<|tool_calls_section_end|>",
    "minimax-m2": f"On it.\n<minimax:tool_call>\n{MINIMAX}{MINIMAX}</minimax:tool_call>",
    "granite-3": f"<response>On it.</response>\n<|tool_call|> [{GRANITE},\n {GRANITE}]",
    "harmony": "<|channel|>commentary<|message|>On it." + 2 * f"<|end|><|start|>assistant{HARMONY}",
}


@pytest.mark.parametrize("dialect", TWO)
def test_content_and_two_calls(dialect):
    assert parse(dialect, TWO[dialect]) == [Content("On it."), *call("get", OSLO), *call("get", OSLO)]


@pytest.mark.parametrize("dialect", ONE)
def test_white_space_before_a_call_is_no_content(dialect):
    assert parse(dialect, "\n \n\n" + ONE[dialect]) == call("get", OSLO)


@pytest.mark.parametrize("dialect", ONE)
@pytest.mark.parametrize("tools", [{}, {"ge": {}}, {"gets": {}}])
def test_a_call_to_an_undeclared_tool_stays_text(dialect, tools):
    assert parse(dialect, ONE[dialect], tools=tools) == [Content(ONE[dialect])]


@pytest.mark.parametrize("dialect", ONE)
def test_a_call_cut_by_the_token_limit_is_dropped_and_counted(dialect):
    text = ONE[dialect]
    for size in range(text.index("Oslo") - 3, text.index("2") + 1):
        assert parse(dialect, text[:size], cut=True) == [Repaired(Repair.CUT_OFF_CALL)]


@pytest.mark.parametrize("dialect", ONE)
def test_a_call_that_the_model_abandons_comes_back_as_text(dialect):
    text = ONE[dialect][: ONE[dialect].index("Oslo") + 2]
    assert parse(dialect, text) == [CallBroken("get", sent=False), Content(text)]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f'{{"arguments": {OSLO}, "name": "get"}}', call("get", OSLO)),
        (f'{{"type":"function","id":7,"name":"get","parameters":{OSLO}}}', call("get", OSLO)),
        ('{"name": "get_all"}', call("get_all", "{}")),
        ('{"name": "get\\u005fall", "arguments": null}', call("get_all", "{}")),
        ('{"name":"get","arguments":{"z":1e400,"a":123456789012345678901234567890}}', None),
        ('{"name":"get","arguments":{"a":"</tool_call>\\"}\\\\","b":[{},[]]}}', None),
        ('{"name":"get","arguments":{"a":"x\n\ty"}}', call("get", '{"a":"x\\n\\ty"}', Repair.UNESCAPED_CONTROL)),
    ],
)
def test_json_arguments_are_the_models_own_text(body, expected):
    own = call("get", body.partition('"arguments":')[2][:-1])
    assert parse("hermes", f"<tool_call>{body}</tool_call>") == (expected or own)


@pytest.mark.parametrize(
    "text",
    [
        "The `<tool_call>` tag starts a call.",
        "```\n<tool_call>\n...\n</tool_call>\n```",
        '<tool_call>{"name": "get", "arguments": {"a": 1,}}</tool_call> and more',
        "<tool_call>{'name': 'get'}</tool_call>",
        '<tool_call>{"name": "get", "args": {"a": 1}}</tool_call>',
        '<tool_call>{"name": "get", "arguments": [1]}</tool_call>',
        '<tool_call>{"name": "get", "arguments": {}, "arguments": {}}</tool_call>',
        '<tool_call>{"arguments": {"a": 1}}</tool_call>',
        '<tool_call>{"name": "get", "arguments": {"a": ' + "[" * 5000 + "]" * 5000 + "}}",
        "<tool_call>\n<function=get>\nprose\n</function>\n</tool_call>",
    ],
    ids=lambda text: text[:50],
)
@pytest.mark.parametrize("dialect", ["hermes", "qwen3-coder"])
def test_what_is_not_a_call_is_content_and_loses_nothing(dialect, text):
    assert parse(dialect, text) in ([Content(text)], [CallBroken("get", sent=False), Content(text)])


def test_text_around_and_between_calls_is_kept():
    text = f"<tool_call> opens one.\n{HERMES}\nThen:\n{HERMES} Done."
    expected = [Content("<tool_call> opens one."), *call("get", OSLO), Content("\nThen:"), *call("get", OSLO)]
    assert parse("hermes", text) == [*expected, Content(" Done.")]


def test_a_bad_second_call_does_not_undo_the_first():
    assert parse("hermes", HERMES + "\n<tool_call>oops") == [*call("get", OSLO), Content("\n<tool_call>oops")]


@pytest.mark.parametrize(
    ("dialect", "closer"),
    [("hermes", "\n</tool_call>"), ("qwen3-coder", "\n</tool_call>"), ("qwen3-coder", "\n</function>\n</tool_call>")],
)
def test_a_complete_call_needs_no_closer(dialect, closer):
    assert parse(dialect, ONE[dialect].removesuffix(closer)) == call("get", OSLO, Repair.MISSING_CLOSER)


def test_a_tool_name_may_hold_the_syntax_that_follows_it():
    text = ONE["kimi-k2"].replace("get:0", "files:read:3")
    assert calls_in(parse("kimi-k2", text, tools={"files": {}, "files:read": {}}))[0][0] == "files:read"


@pytest.mark.parametrize(
    "header",
    [
        " to=functions.get<|channel|>commentary json",
        "<|channel|>analysis to=functions.get code",
        "<|channel|>commentary to=functions.get<|channel|>commentary",
    ],
)
def test_the_harmony_recipient_decides(header):
    assert parse("harmony", f"{header}<|message|>{OSLO}") == call("get", OSLO)


class TestInReasoning:
    @pytest.mark.parametrize("dialect", ["hermes", "qwen3-coder", "kimi-k2", "minimax-m2", "granite-3"])
    @pytest.mark.parametrize("ending", ["", "\n", "\n</think>\n"])
    def test_a_call_that_ends_the_turn_is_a_call(self, dialect, ending):
        events = parse(dialect, "Hm." + ONE[dialect] + ending, start=Start.REASONING, hold=0)
        assert events == [Reasoning("Hm."), Repaired(Repair.CALL_IN_REASONING), *call("get", OSLO)]

    def test_a_rehearsed_call_stays_reasoning(self):
        events = parse("qwen3-coder", f"Like\n{QWEN}\nbut no.\n</think>\n\nHi", start=Start.REASONING, hold=0)
        assert events == [Reasoning(f"Like\n{QWEN}\nbut no."), Content("Hi")]

    def test_an_open_value_does_not_swallow_the_answer(self):
        thought = "Like <tool_call><function=get><parameter=city> maybe"
        events = parse("qwen3-coder", f"{thought}\n</think>\n\nHi", start=Start.REASONING)
        assert events == [Reasoning(thought), Content("Hi")]

    def test_at_the_token_limit_it_is_reasoning(self):
        assert parse("hermes", HERMES, start=Start.REASONING, cut=True) == [Reasoning(HERMES)]


class TestArgumentsAsTheyArrive:
    def test_json(self):
        play(
            parser_for("hermes", hold=0),
            ('<tool_call>\n{"name": "get", "arguments": ', []),
            ('{"ci', [CallStarted("get"), CallArguments('{"ci')]),
            ('ty": "Os', [CallArguments('ty": "Os')]),
            ('lo"}}', [CallArguments('lo"}')]),
            ("\n</tool_call>", [CallEnded()]),
        )

    def test_tags(self):
        play(
            parser_for("qwen3-coder", hold=0),
            ("<tool_call>\n<function=get", []),
            (">\n<parameter=city>\n", [CallStarted("get"), CallArguments('{"city": ')]),
            ('O"s', [CallArguments('"O\\"s')]),
            ("\n", []),
            ("lo\n</parameter>\n", [CallArguments("\\nlo")]),
            ("<parameter=days>\n1", [CallArguments('", "days": ')]),
            ("2\n</parameter>\n</function>\n</tool_call>", [CallArguments("12}"), CallEnded()]),
        )

    def test_a_call_is_held_until_it_outgrows_the_limit(self):
        play(
            parser_for("hermes", hold=10),
            ('<tool_call>{"name": "get", "arguments": {"a": "éx', []),
            ("y", [CallStarted("get"), CallArguments('{"a": "éxy')]),
        )

    def test_a_live_call_that_is_cut_off_never_ends(self):
        events = parse("hermes", HERMES[: HERMES.index("lo")], cut=True, hold=0)
        assert events == [CallStarted("get"), CallArguments('{"city": "Os')]

    @pytest.mark.parametrize("dialect", ONE)
    def test_a_live_call_that_the_model_abandons_is_reported(self, dialect):
        events = parse(dialect, ONE[dialect][: ONE[dialect].index("slo")], hold=0)
        assert events == [CallStarted("get"), CallArguments('{"city": "O'), CallBroken("get", sent=True)]
