"""The grammar of a whole turn: what it leaves free, and where it begins to force."""

import json
from itertools import permutations

import pytest

from proxy.core.turn import Call
from proxy.parse.dialects import Start, shipped
from proxy.prompt.spelling import spell_calls
from tests.parse.test_calls import ONE, TWO
from tests.parse.test_values import qwen
from tests.support.chat import tool
from tests.support.families import IN_REGIONS, WITH_CALLS, spelled
from tests.support.grammars import accepts, grammar_of, schema_format
from tests.support.parsing import NUMBER, TEXT

GET = tool("get", city=TEXT, days=NUMBER, where={"properties": {"x": NUMBER, "y": NUMBER}, "required": ["x", "y"]})
GET["function"]["parameters"]["required"] = ["city"]
TOOLS = [GET, tool("now")]
ANSWER = schema_format({"type": "object", "properties": {"n": NUMBER}, "required": ["n"]})
NAMED = {"type": "function", "function": {"name": "now"}}
REGIONS = [name for name in ONE if name != "harmony"]


def reply(dialect, text, reasoning=""):
    """`text` as content, or as it stands if it is a call."""
    if dialect != "harmony":
        return f"<think>{reasoning}</think>{text}" if reasoning else text
    thought = f"<|channel|>analysis<|message|>{reasoning}<|end|><|start|>assistant" if reasoning else ""
    return thought + (text if "to=functions" in text else f"<|channel|>final<|message|>{text}")


def calls(dialect, *pairs):
    if dialect == "harmony":
        ((name, arguments),) = pairs
        return f" to=functions.{name}<|channel|>commentary json<|message|>{json.dumps(arguments)}"
    return spell_calls([Call("", name, json.dumps(arguments)) for name, arguments in pairs], shipped()[dialect].calls)


@pytest.mark.parametrize("dialect", ONE)
def test_a_schema_binds_the_answer_and_leaves_reasoning_free(dialect):
    grammar = grammar_of(dialect, **ANSWER)
    assert accepts(grammar, reply(dialect, '{"n": 1}'))
    assert accepts(grammar, reply(dialect, '{"n": 1}', reasoning="Anything: {x} <thi </thi <|en 晴\n"))
    assert not accepts(grammar, reply(dialect, "One.", reasoning="Hm."))
    assert not accepts(grammar, reply(dialect, '{"n": 1} and more'))


def test_the_answer_is_found_behind_a_prefilled_opener_and_inside_a_wrapper():
    prefilled = grammar_of("qwen3-coder", Start.REASONING, **ANSWER)
    assert [accepts(prefilled, text) for text in ('a\n</think>\n\n{"n": 1}', '{"n": 1}', "a")] == [True, True, False]
    assert not accepts(grammar_of("qwen3-coder", Start.CONTENT, **ANSWER), '<think>a</think>{"n": 1}')
    assert not accepts(grammar_of("hermes", Start.UNPROMPTED, **ANSWER), '<think>a</think>{"n": 1}')
    assert accepts(grammar_of("granite-3", **ANSWER), '<think>a</think><response>{"n": 1}</response>')


@pytest.mark.parametrize("dialect", ONE)
def test_under_auto_text_is_free_and_a_call_must_be_right(dialect):
    grammar = grammar_of(dialect, tools=TOOLS)
    opener = ONE[dialect].partition(">")[0] + ">"
    for text in (
        "Hello",
        "",
        f"Write `{opener}` first.",
        f"{opener}\n...\n",
        ONE[dialect],
        calls(dialect, ("now", {})),
    ):
        assert accepts(grammar, reply(dialect, text, reasoning="Hm.")), text
    for name, arguments in [("put", {}), ("get", {}), ("get", {"city": "a", "days": "x"}), ("now", {"extra": 1})]:
        assert not accepts(grammar, reply(dialect, calls(dialect, (name, arguments)), reasoning="Hm.")), arguments


@pytest.mark.parametrize("dialect", REGIONS)
def test_a_call_rehearsed_in_reasoning_forces_nothing(dialect):
    rehearsal = calls(dialect, ("put", {}))
    for fields, text in (({}, "No."), ({"tool_choice": "required"}, ONE[dialect])):
        assert accepts(grammar_of(dialect, tools=TOOLS, **fields), reply(dialect, text, reasoning=rehearsal))


@pytest.mark.parametrize("dialect", ONE)
def test_keys_come_in_any_order_at_every_depth_and_once(dialect):
    grammar = grammar_of(dialect, tools=TOOLS, tool_choice="required")
    for members in permutations({"city": "a", "days": 1, "where": {"y": 1, "x": 2}}.items()):
        assert accepts(grammar, calls(dialect, ("get", dict(members))))
    assert not accepts(grammar, calls(dialect, ("get", {"city": "a", "dayz": "b"})).replace("dayz", "city"))


def test_a_tool_with_many_keys_still_needs_its_required_ones():
    big = tool("big", **{f"k{n}": NUMBER for n in range(30)})
    big["function"]["parameters"]["required"] = ["k3", "k20"]
    grammar = grammar_of("hermes", tools=[big])
    assert accepts(grammar, calls("hermes", ("big", {"k29": 1, "k20": 1, "k0": 1, "k3": 1})))
    assert not accepts(grammar, calls("hermes", ("big", {"k29": 1, "k20": 1})))


@pytest.mark.parametrize("dialect", ONE)
def test_tool_choice(dialect):
    candidates = {"text": "Hello", "get": ONE[dialect], "now": calls(dialect, ("now", {})), "json": '{"n": 1}'}

    def allowed(**fields):
        grammar = grammar_of(dialect, tools=TOOLS, **fields)
        return {name for name, text in candidates.items() if accepts(grammar, reply(dialect, text, reasoning="Hm."))}

    assert allowed(tool_choice="none") == {"text", "json"}
    assert allowed(tool_choice="required") == {"get", "now"}
    assert allowed(tool_choice=NAMED) == allowed(tool_choice=NAMED, **ANSWER) == {"now"}
    assert allowed(tool_choice={"type": "allowed_tools", "allowed_tools": {"tools": [NAMED]}}) == {
        "text",
        "now",
        "json",
    }
    assert allowed(**ANSWER) == {"get", "now", "json"}


@pytest.mark.parametrize("dialect", REGIONS)
def test_parallel_calls(dialect):
    two = calls(dialect, ("now", {}), ("get", {"city": "a"}))
    assert accepts(grammar_of(dialect, tools=TOOLS), TWO[dialect])
    for choice in ("auto", "required"):
        assert accepts(grammar_of(dialect, tools=TOOLS, tool_choice=choice), two)
        assert not accepts(grammar_of(dialect, tools=TOOLS, tool_choice=choice, parallel_tool_calls=False), two)


@pytest.mark.parametrize(
    ("schema", "allowed", "refused"),
    [
        (TEXT, ["", "a\n</parameter>\nb", "ends on </parameter>", "</tool_call>\n\n"], []),
        ({"type": ["boolean", "null"]}, ["true", "False", "None", "null"], ["yes"]),
        ({"enum": ["a b", 2]}, ["a b", "2"], ['"a b"', "a"]),
        (TEXT | {"format": "date"}, ["2026-12-25"], ["tomorrow"]),
        (TEXT | {"pattern": "^<.*>$"}, ["<a>"], []),
        ({"type": "array", "items": NUMBER}, ["[1, 2]"], ["1"]),
    ],
)
def test_tagged_values(schema, allowed, refused):
    grammar = grammar_of("qwen3-coder", forces_limits=True, tools=[tool("save", v=schema)], tool_choice="required")
    assert [text for text in allowed + refused if accepts(grammar, qwen(v=text))] == allowed


def test_names_and_keys_stay_text():
    name, key = 'a" | "b\\ ]', 'k" root ::= "é'
    for dialect in ("hermes", "qwen3-coder", "kimi-k2"):
        grammar = grammar_of(dialect, tools=[tool(name, **{key: NUMBER})], tool_choice="required")
        assert accepts(grammar, calls(dialect, (name, {key: 1})))
        assert not accepts(grammar, calls(dialect, ("a", {})))


@pytest.mark.parametrize("dialect", WITH_CALLS)
def test_every_family_is_steered(dialect):
    syntax = shipped()[dialect]
    good = ("get", {"city": "a", "where": {"x": 1, "y": 2}})
    one, two, wrong, incomplete = (
        spelled(dialect, *each).removeprefix(syntax.prompted)
        for each in ([good], [good, ("now", {})], [("get", {"city": "a", "days": "x"})], [("get", {"days": 1})])
    )
    text, answer = (syntax.answer_prefix(Start.CONTENT) + each for each in ("Hello", '{"n": 1}'))
    candidates = [one, two, text, answer, wrong, incomplete]

    def allowed(**fields):
        grammar = grammar_of(dialect, Start.CONTENT, tools=TOOLS, **fields)
        return [each for each in candidates if accepts(grammar, each)]

    assert allowed() == [one, two, text, answer]
    assert allowed(tool_choice="required", parallel_tool_calls=False) == [one]
    assert allowed(**ANSWER) == [one, two, answer]


@pytest.mark.parametrize("dialect", IN_REGIONS)
def test_a_quoted_call_forces_nothing(dialect):
    syntax, grammar = shipped()[dialect], grammar_of(dialect, tools=TOOLS)
    example = spelled(dialect, ("example", {"a": "b"})).replace("```", "")
    first_line = example.strip().splitlines()[0]
    text = f'The {syntax.calls.opening[0]} tag, `{first_line}`:\n```\n{example}\n```\n{{"name": "get"}}'
    assert accepts(grammar, syntax.answer_prefix(Start.CONTENT) + text)


def test_after_code_a_call_is_steered_again():
    grammar = grammar_of("hermes", tools=TOOLS)
    for code in ("`a`", "`a\n", "``a``\n", "```\n`\n```"):
        assert [accepts(grammar, code + calls("hermes", (name, {}))) for name in ("now", "put")] == [True, False], code


@pytest.mark.parametrize(
    ("dialect", "template", "allowed", "refused"),
    [
        (
            "lfm2",
            "<|tool_call_start|>[f(v={'on': %s})]<|tool_call_end|>",
            ["True", "true", "'a'", '"2026-12-25"', "[{a key: None}]"],
            ["'b'", "1", "[a]"],
        ),
        (
            "gemma-4",
            "<|tool_call>call:f{v:{on:%s}}<tool_call|>",
            ['<|"|>a<|"|>', '[<|"|>"\\<|"|>]', '<|"|>2026-12-25<|"|>'],
            ['<|"|>b<|"|>', "a"],
        ),
        (
            "seed-oss",
            "<seed:tool_call><function=f><parameter=v>%s</parameter></function></seed:tool_call>",
            ["{'on': False}", '{"on": "a"}'],
            ["{'on': 1}"],
        ),
        (
            "minimax-m3",
            '§<tool_call>§<invoke name="f">§<v>§<on>%s§</on>§</v>§</invoke>§</tool_call>'.replace("§", "]<]minimax[>["),
            ["true", "a", "", "]<]minimax[>[<item>x]<]minimax[>[</item>"],
            ["b", "]<]minimax[>[<other>x]<]minimax[>[</other>"],
        ),
    ],
    ids=["python", "gemma", "python in tags", "nested tags"],
)
def test_nested_values_in_other_encodings(dialect, template, allowed, refused):
    options = [{"type": "boolean"}, {"const": "a"}, TEXT | {"format": "date"}, {"type": "array"}]
    grammar = grammar_of(
        dialect,
        tools=[tool("f", v={"properties": {"on": {"anyOf": options}}})],
        tool_choice="required",
        forces_limits=True,
    )
    assert [text for text in allowed + refused if accepts(grammar, template % text)] == allowed


def test_an_answer_may_be_fenced_or_followed_by_the_dialects_ending():
    assert accepts(grammar_of("mistral", **ANSWER), '[THINK]a[/THINK]```json\n{"n": 1}\n```')
    text = 'a<|close|>think<|sep|><|open|>response<|sep|>{"n": 1}<|close|>response<|sep|><|close|>message<|sep|>'
    assert accepts(grammar_of("kimi-k3", Start.REASONING, **ANSWER), text)


def test_many_tools_with_no_marker_are_steered_as_far_as_the_grammar_has_room():
    grammar = grammar_of("llama-3", tools=[tool(f"{n}_{'x' * 30}", a=NUMBER) for n in range(100)])
    assert not accepts(grammar, spelled("llama-3", (f"0_{'x' * 30}", {"a": "b"})))
    assert accepts(grammar, spelled("llama-3", (f"99_{'x' * 30}", {"a": 1})))


def test_a_plain_request_has_no_grammar():
    assert grammar_of("hermes") is None
