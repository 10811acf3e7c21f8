"""The model's slips, each kind in every dialect, and the text that must not be taken for one."""

import json
import re

import pytest

from proxy.core.events import Content, Reasoning, Repaired
from proxy.core.repairs import Repair
from proxy.parse.dialects import Start, shipped
from tests.support.families import IN_REGIONS, WITH_CALLS, spelled
from tests.support.parsing import NUMBER, TEXT, call, calls_in, parse

TOOLS = {
    "get": {"properties": {"city": TEXT, "days": NUMBER}, "required": ["city", "days"]},
    "python": {"properties": {"code": TEXT}},
}
OSLO = ("get", {"city": "Oslo", "days": 2})
BARE = '{"name": "get", "arguments": {"city": "Oslo", "days": 2}}'
MID = Start.MID_ANSWER
TAGGED = [name for name in WITH_CALLS if (c := shipped()[name].calls) and (c.tags or c.elements)]
WITH_OPENER = [name for name in IN_REGIONS if shipped()[name].telltale_calls]
WITH_CLOSER = [name for name in WITH_CALLS if (c := shipped()[name].calls) and (c.close or c.section.close)]


def read(dialect, text, **options):
    """The content, the calls and the repairs."""
    events = parse(dialect, text, **{"tools": TOOLS} | options)
    content = "".join(event.text for event in events if isinstance(event, Content))
    return content, calls_in(events), {event.kind for event in events if isinstance(event, Repaired)}


def without_opener(dialect, *calls):
    syntax = shipped()[dialect].calls
    opener = syntax.section.open.text if syntax.section.open else syntax.open.lead + syntax.opening[0]
    return spelled(dialect, *calls).removeprefix(opener).lstrip()


@pytest.mark.parametrize("dialect", WITH_CALLS)
def test_healthy_calls_need_no_repair(dialect):
    text = spelled(dialect, OSLO, OSLO).removeprefix(shipped()[dialect].prompted)
    assert read(dialect, text) == ("", [OSLO, OSLO], set())


@pytest.mark.parametrize("dialect", WITH_CALLS)
def test_a_call_to_an_undeclared_tool_is_text(dialect):
    text = spelled(dialect, ("gets", OSLO[1]))
    start = Start.UNDECIDED if shipped()[dialect].channels else MID
    assert parse(dialect, text, tools=TOOLS, start=start) == [Content(text)]


@pytest.mark.parametrize("dialect", WITH_OPENER)
def test_a_missing_opener(dialect):
    content, calls, repairs = read(dialect, without_opener(dialect, OSLO, OSLO))
    assert (content, calls) == ("", [OSLO, OSLO])
    assert Repair.MISSING_OPENER in repairs


@pytest.mark.parametrize("dialect", WITH_OPENER)
def test_a_missing_opener_is_not_made_up_for_a_call_that_lacks_a_required_argument(dialect):
    text = without_opener(dialect, ("get", {"city": "Oslo"}))
    assert read(dialect, text) == (text, [], set())


@pytest.mark.parametrize("dialect", WITH_CLOSER)
def test_missing_closers(dialect):
    syntax, text = shipped()[dialect].calls, spelled(dialect, OSLO)
    ending = syntax.close.text + syntax.section.close.text
    for rest in filter(str.strip, {syntax.close.text, syntax.section.close.text} - {ending}):
        assert read(dialect, text.removesuffix(ending) + rest) == ("", [OSLO], {Repair.MISSING_CLOSER}), rest
    assert read(dialect, text.removesuffix(ending)) == ("", [OSLO], {Repair.MISSING_CLOSER})


@pytest.mark.parametrize("dialect", TAGGED)
def test_a_missing_closer_of_the_last_value(dialect):
    syntax = shipped()[dialect].calls
    closer = syntax.tags.close.text.rstrip() if syntax.tags else syntax.elements.close.text.replace("{key}", "city")
    arguments = {"days": 2, "city": "Oslo"}
    text = spelled(dialect, ("get", arguments), OSLO).replace(f"Oslo{closer}", "Oslo", 1)
    assert read(dialect, text) == ("", [("get", arguments), OSLO], {Repair.MISSING_CLOSER})


@pytest.mark.parametrize("dialect", ["qwen3-coder", "glm", "minimax-m2", "deepseek-v4", "seed-oss"])
def test_a_missing_closer_before_a_required_argument(dialect):
    closer = shipped()[dialect].calls.tags.close.text
    text = spelled(dialect, OSLO).replace(closer, "\n", 1)
    assert read(dialect, text) == ("", [OSLO], {Repair.MISSING_CLOSER})


def test_an_opener_in_a_string_is_text_if_its_argument_is_given_apart():
    call = ("get", {"city": "a\n<parameter=days>\nb", "days": 2})
    assert read("qwen3-coder", spelled("qwen3-coder", call)) == ("", [call], set())
    arguments = {"days": 2, "city": "a\n<parameter=days>\nb\n<parameter=other>\n"}
    assert read("qwen3-coder", spelled("qwen3-coder", ("get", arguments))) == ("", [("get", arguments)], set())


@pytest.mark.parametrize("dialect", [name for name in IN_REGIONS if name not in ("hermes", "ernie-4.5")])
def test_every_family_may_slip_into_the_commonest_syntax(dialect):
    content, calls, repairs = read(dialect, "On it." + spelled("hermes", OSLO), start=MID)
    assert (content.strip(), calls, repairs) == ("On it.", [OSLO], {Repair.OTHER_SYNTAX})


@pytest.mark.parametrize(
    ("dialect", "text"),
    [
        *[(dialect, spelled(sibling, OSLO)) for dialect, sibling in [
            ("hermes", "qwen3-coder"),
            ("deepseek-v4", "deepseek-v3.2"),
            ("deepseek-v4", "deepseek-v4.1"),
            ("deepseek-v3.1", "deepseek-r1"),
            ("mistral", "mistral-nemo"),
            ("mistral-small", "mistral"),
            ("llama-3", "functionary-3.1"),
        ]],
        ("hermes", f"<tools>\n{BARE}\n</tools>"),
        ("hermes", f"<tool_call>[{BARE}]</tool_call>"),
        ("mistral", '[TOOL_CALLS]get{"city": "Oslo", "days": 2}'),
        ("qwen3-coder", '<tool_call>\n<function=get>\n{"city": "Oslo", "days": 2}\n</function>\n</tool_call>'),
        ("llama-3", f"<|python_tag|>{BARE}"),
        ("llama-3", '<|python_tag|>get.call(city="Oslo", days=2)'),
        (
            "kimi-k3",
            '<|open|>tools<|sep|><|open|>call tool="get" index="1"<|sep|><|open|>json type="object"<|sep|>'
            '{"city": "Oslo", "days": 2}<|close|>json<|sep|><|close|>call<|sep|><|close|>tools<|sep|>',
        ),
    ],
)  # fmt: skip
def test_a_siblings_syntax(dialect, text):
    assert read(dialect, text) == ("", [OSLO], {Repair.OTHER_SYNTAX})


def test_a_siblings_closer_and_a_doubled_one_do_not_leak():
    mixed = spelled("deepseek-v4", OSLO).replace("</｜DSML｜tool_calls>", "</｜DSML｜function_calls>")
    assert read("deepseek-v4", mixed) == ("", [OSLO], {Repair.MISSING_CLOSER, Repair.STRAY_CLOSER})
    assert read("hermes", spelled("hermes", OSLO) + "\n</tool_call>") == ("", [OSLO], {Repair.STRAY_CLOSER})


@pytest.mark.parametrize("dialect", IN_REGIONS)
@pytest.mark.parametrize("before", ["", "I will look.\n"])
def test_bare_json_that_ends_the_turn(dialect, before):
    content, calls, _ = read(dialect, before + BARE, start=MID)
    assert (content.strip(), calls) == (before.strip(), [OSLO])


def test_a_closed_block_on_its_own_lines_may_have_text_after_it():
    text = f"First:\n{without_opener('qwen3-coder', OSLO)}\nThen we see."
    assert read("qwen3-coder", text) == ("First:\nThen we see.", [OSLO], {Repair.MISSING_OPENER})


def test_arguments_that_are_encoded_twice():
    text = f'<tool_call>{{"name": "get", "arguments": {json.dumps(json.dumps(OSLO[1]))}}}</tool_call>'
    assert read("hermes", text) == ("", [OSLO], {Repair.ENCODED_ARGUMENTS})


def test_kimi_may_drop_the_prefix_of_a_name():
    text = spelled("kimi-k2", OSLO).replace("functions.", "")
    assert read("kimi-k2", text) == ("", [OSLO], {Repair.MISSING_OPENER})


@pytest.mark.parametrize(
    ("dialect", "text"),
    [("functionary-3.2", "python\n"), ("functionary-3.1", "<|python_tag|>"), ("llama-3", "<|python_tag|>")],
)
def test_bare_code_is_the_argument_of_a_declared_interpreter(dialect, text):
    assert read(dialect, f'{text}if a:\n  print("é")\n')[:2] == ("", [("python", {"code": 'if a:\n  print("é")\n'})])
    assert read(dialect, f"{text}1", tools={"get": {}}) == (f"{text}1", [], set())


@pytest.mark.parametrize("dialect", [name for name in IN_REGIONS if shipped()[name].reasoning])
def test_a_call_in_reasoning_counts_only_if_the_turn_ends_on_it(dialect):
    text, closer = "Hm.\n" + spelled(dialect, OSLO), shipped()[dialect].end_of_reasoning()
    assert read(dialect, text, start=Start.REASONING) == ("", [OSLO], {Repair.CALL_IN_REASONING})
    events = parse(dialect, f"{text} or not.{closer}No.", tools=TOOLS, start=Start.REASONING)
    assert events == [Reasoning(f"{text} or not."), Content("No.")]


@pytest.mark.parametrize("dialect", ["deepseek-v3.1", "kimi-k2", "gemma-4", "lfm2", "minimax-m3"])
def test_a_call_in_control_tokens_counts_in_the_middle_of_a_sentence(dialect):
    assert read(dialect, f"So {spelled(dialect, OSLO).strip()} it is.", start=MID) == ("So  it is.", [OSLO], set())


class TestHeaders:
    @pytest.mark.parametrize(
        "header",
        [
            "<|channel|>commentary to=get<|message|>",
            "<|channel|>commentary to= functions.get <|constrain|>json<|message|>",
            "<|channel|>commentary <|constrain|>functions.get<|message|>",
            "<|channel|>commentary to=functions.get?<|message|>",
            "<|channel|>commentary to=functions.get json",
        ],
    )
    def test_noise(self, header):
        assert read("harmony", header + json.dumps(OSLO[1])) == ("", [OSLO], {Repair.NOISY_HEADER})

    @pytest.mark.parametrize("dialect", ["harmony", "llm-jp", "inkling", "solar"])
    def test_reasoning_that_runs_into_the_next_header(self, dialect):
        channels = shipped()[dialect].channels
        events = parse(dialect, "Hm." + channels.before_text(channels.answer) + "Hi", start=Start.REASONING)
        assert events == [Reasoning("Hm."), Repaired(Repair.MISSING_CLOSER), Content("Hi")]


class TestWhatStaysText:
    @pytest.mark.parametrize("dialect", IN_REGIONS)
    @pytest.mark.parametrize(
        "frame",
        [
            "Like this:\n~~~\n{}\n~~~",
            "````text\n{}\n````\nSee?",
            "Write ``{}`` for it.",
            'Write "{}" for it.',
        ],
    )
    def test_a_quoted_call(self, dialect, frame):
        text = frame.format(spelled(dialect, OSLO).strip())
        assert read(dialect, text, start=MID, hold=0) == (text, [], set())

    @pytest.mark.parametrize("dialect", ["hermes", "qwen3-coder", "glm", "minimax-m2", "llama-3", "pythonic"])
    def test_a_call_in_a_sentence_that_has_no_control_tokens(self, dialect):
        text = f"So {spelled(dialect, OSLO).strip()} it is."
        assert read(dialect, text, start=MID, hold=0) == (text, [], set())

    @pytest.mark.parametrize("dialect", IN_REGIONS)
    @pytest.mark.parametrize(
        "text",
        [
            '{"name": "Pickle", "arguments": {}}',
            '{"name": "get"}',
            '{"name": "get", "lives": 9}',
            '{"name": "get", "description": "d", "parameters": {"city": "Oslo", "days": 2}}',
            f"```json\n{BARE}\n```",
            f"```json\n{BARE}",
            f"Send:\n{BARE}\nand wait.",
            f"I could send {BARE}",
            "get",
            "get it?\n[get](here)",
            "python is fine\n>>> get(1)\n>>> python -V\n>>>python\t",
            "Action: none",
        ],
        ids=lambda text: text[:30],
    )
    def test_text_that_resembles_a_call(self, dialect, text):
        assert parse(dialect, text, tools=TOOLS, start=MID, hold=0) == [Content(text)]

    @pytest.mark.parametrize("dialect", IN_REGIONS)
    def test_each_marker_alone(self, dialect):
        text = "Use " + " or ".join(word for word in shipped()[dialect].tokens if "python_tag" not in word) + " here."
        assert parse(dialect, text, tools=TOOLS, start=MID) == [Content(text)]

    @pytest.mark.parametrize("before", ["A stray ` tick.\n", "```\ncode\n```\n", "```\nnever closed\n", "So I call "])
    def test_a_real_call_after_code_or_in_a_sentence_is_still_one(self, before):
        events = parse("hermes", before + spelled("hermes", OSLO).strip(), tools=TOOLS)
        assert events == [Content(re.sub(r"\n\Z", "", before)), *call("get", json.dumps(OSLO[1]))]

    def test_the_token_limit_drops_a_call_in_a_sentence_but_no_text_that_resembles_one(self):
        text = spelled("hermes", OSLO).strip()[:-20]
        assert read("hermes", f"So {text}", cut=True) == ("So ", [], {Repair.CUT_OFF_CALL})
        for each in (BARE[:-9], '{"na', "a\n<function=get>\n<parameter=city>\nOs", f"```\n{text}"):
            assert read("hermes", each, cut=True) == (each, [], set())
