"""One rule for each kind of slip, in every dialect that has the building block, and what each must leave alone."""

import json

import pytest

from proxy.core.events import CallBroken, Content, Reasoning
from proxy.core.repairs import Repair
from proxy.parse.dialects import Start, shipped
from tests.parse.test_slips import BARE, MID, OSLO, TOOLS, read
from tests.support.families import IN_REGIONS, WITH_CALLS, spelled
from tests.support.parsing import NUMBER, TEXT, parse


def having(block):
    return [name for name in WITH_CALLS if getattr(shipped()[name].calls, block, None)]


TAGS, LITERALS = having("tags"), [name for name in having("literals") if name not in having("tags")]
OPTIONAL = {"get": {"properties": {"city": TEXT, "days": NUMBER}, "required": ["city"]}}


def written(dialect, *calls):
    return spelled(dialect, *calls).removeprefix(shipped()[dialect].prompted)


class TestTags:
    @pytest.mark.parametrize("dialect", TAGS)
    def test_a_doubled_closer(self, dialect):
        closer = shipped()[dialect].calls.tags.close.text
        assert read(dialect, written(dialect, OSLO).replace(closer, closer * 2)) == ("", [OSLO], {Repair.STRAY_CLOSER})

    @pytest.mark.parametrize("dialect", TAGS)
    def test_a_missing_closer_before_an_optional_argument(self, dialect):
        closer = shipped()[dialect].calls.tags.close
        text = written(dialect, OSLO).replace(closer.text, closer.lead or closer.trail, 1)
        assert read(dialect, text, tools=OPTIONAL) == ("", [OSLO], {Repair.MISSING_CLOSER})

    @pytest.mark.parametrize("dialect", TAGS)
    @pytest.mark.parametrize("frame", ["Write {closer} to end it.", "Like\n{pair}\nor so.", "a\n{closer}\nb"])
    def test_a_string_about_the_syntax_is_kept(self, dialect, frame):
        tags = shipped()[dialect].calls.tags
        pair = tags.open.text.replace("{key}", "days").replace("{type}", tags.string_type) + "9" + tags.close.text
        call = ("get", {"city": frame.format(closer=tags.close.words[0], pair=pair.strip()), "days": 2})
        assert read(dialect, written(dialect, call)) == ("", [call], set())

    @pytest.mark.parametrize(
        ("dialect", "right", "wrong"),
        [
            ("qwen3-coder", "<parameter=days>", '<parameter name="days">'),
            ("qwen3-coder", "<function=get>", '<function="get">'),
            ("qwen3-coder", "Oslo\n</parameter>", "Oslo\n</city>"),
            ("minimax-m2", 'name="days"', "name=days"),
            ("minimax-m2", 'name="get"', "name='get'"),
            ("glm", "<arg_value>2", "2"),
            ("deepseek-v4", ' string="false"', ""),
            ("kimi-k2", "tool_calls_section_begin", "tool_call_section_begin"),
            ("kimi-k2", "get:0", "get"),
        ],
    )
    def test_markup_that_is_nearly_right(self, dialect, right, wrong):
        assert right in (text := written(dialect, OSLO))
        assert read(dialect, text.replace(right, wrong)) == ("", [OSLO], {Repair.MISSPELT_MARKUP})

    def test_an_invented_closer_is_markup_only_inside_the_call(self):
        text = written("qwen3-coder", OSLO)
        assert read("qwen3-coder", text.replace("</tool_call>", "</done>\n</tool_call>"))[:2] == ("", [OSLO])
        assert read("qwen3-coder", f"{text}</p> ends it.") == ("</p> ends it.", [OSLO], set())

    @pytest.mark.parametrize("dialect", TAGS + having("elements"))
    @pytest.mark.parametrize(
        ("schema", "values", "value"),
        [(TEXT, "aa", "a"), ({}, "ab", ["a", "b"]), ({"type": "array"}, [[1], [2]], [1, 2])],
    )
    def test_a_repeated_argument_loses_no_value(self, dialect, schema, values, value):
        text = written(dialect, ("get", dict(zip(("kept", "twin"), values, strict=True)))).replace("twin", "kept")
        tools = {"get": {"properties": {"kept": schema | ({"items": NUMBER} if value == [1, 2] else {})}}}
        assert read(dialect, text, tools=tools) == ("", [("get", {"kept": value})], {Repair.REPEATED_ARGUMENT})

    def test_two_values_for_one_string_both_reach_the_client(self):
        text = written("glm", ("get", {"city": "Oslo", "twin": "Bern"})).replace("twin", "city")
        assert '{"city": "Oslo", "city": "Bern"}' in [getattr(each, "text", "") for each in parse("glm", text)]


class TestLiterals:
    @pytest.mark.parametrize("dialect", LITERALS)
    @pytest.mark.parametrize("spelling", ["Oslo", "Oslo§"])
    def test_a_missing_quote(self, dialect, spelling):
        raw = shipped()[dialect].calls.literals.raw_quote
        quote = raw.text if raw else '"'
        text = written(dialect, OSLO).replace(f"{quote}Oslo{quote}", spelling.replace("§", quote))
        assert read(dialect, text) == ("", [OSLO], {Repair.REQUOTED_VALUE})

    @pytest.mark.parametrize("dialect", LITERALS)
    def test_quotes_where_the_schema_allows_no_string(self, dialect):
        assert read(dialect, written(dialect, ("get", OSLO[1] | {"days": "2"}))) == (
            "",
            [OSLO],
            {Repair.REQUOTED_VALUE},
        )
        call = ("get", {"city": "2", "days": "two"})
        assert read(dialect, written(dialect, call)) == ("", [call], set())

    @pytest.mark.parametrize("arguments", ["city:Oslo,other:1", "city:f(a)", "city:a}b", "days:two,city:Oslo"])
    def test_text_without_quotes_that_may_hide_something_is_no_string(self, arguments):
        text = f"<|tool_call>call:get{{{arguments}}}<tool_call|>"
        assert parse("gemma-4", text, tools=TOOLS) == [CallBroken("get", sent=False), Content(text)]


class TestWrappers:
    @pytest.mark.parametrize("dialect", WITH_CALLS)
    def test_arguments_that_are_wrapped_once_more(self, dialect):
        text = written(dialect, ("get", {"arguments": OSLO[1] | {"days": 2}}))
        content, [(name, arguments)], repairs = read(dialect, text)
        assert (content, name, arguments["city"], repairs) == ("", "get", "Oslo", {Repair.WRAPPED_ARGUMENTS})

    @pytest.mark.parametrize(
        "schema",
        [{"properties": {"arguments": {"type": "object"}}}, {"properties": {"town": TEXT}, "required": ["town"]}, {}],
    )
    def test_a_wrapper_stays_unless_the_schema_leaves_one_reading(self, schema):
        call = ("get", {"arguments": OSLO[1]})
        assert read("hermes", written("hermes", call), tools={"get": schema}) == ("", [call], set())

    def test_a_long_call_in_a_wrapper_is_held_until_it_can_be_unwrapped(self):
        call = ("get", {"city": "o" * 200, "days": 2})
        assert read("hermes", written("hermes", ("get", {"input": call[1]})), hold=50)[1] == [call]

    @pytest.mark.parametrize("dialect", ["hermes", "qwen3-coder", "glm", "gemma-4", "mistral", "deepseek-v4", "muse"])
    def test_a_qualified_name(self, dialect):
        assert read(dialect, written(dialect, ("default_api.get", OSLO[1])))[:2] == ("", [OSLO])
        other = written(dialect, ("web.get", {"url": "u"}))
        assert read(dialect, other)[1] == []


class TestPlaces:
    @pytest.mark.parametrize("dialect", IN_REGIONS)
    def test_an_answer_that_is_one_fenced_call(self, dialect):
        start = Start.CONTENT if shipped()[dialect].reasoning else Start.UNDECIDED
        if not shipped()[dialect].prompted:
            content, calls, repairs = read(dialect, f"```json\n{BARE}\n```", start=start)
            assert (content, calls) == ("", [OSLO])
            assert Repair.FENCED_CALL in repairs
        for text in (f"See:\n```json\n{BARE}\n```", f"```json\n{BARE}\n```\nSee?", f"```json\n{BARE[:-12]}}}}}\n```"):
            assert read(dialect, text, start=start) == (text, [], set())

    @pytest.mark.parametrize("dialect", IN_REGIONS)
    def test_the_invoke_syntax_in_any_family(self, dialect):
        pairs = '<parameter name="city">Oslo</parameter>\n<parameter name="days">2</parameter>'
        content, calls, _ = read(dialect, f'So.\n<invoke name="get">\n{pairs}\n</invoke>', start=MID)
        assert (content.strip(), calls) == ("So.", [OSLO])

    @pytest.mark.parametrize(
        "thought",
        ["Try `/.*</think>/` on it.", "Try:\n```\ns.split('x</think>y')\n</think>\n```\nGood.", "``a </think> b``"],
    )
    def test_a_closer_in_code_in_the_reasoning(self, thought):
        events = parse("hermes", f"{thought}\n</think>\n\nDone.", start=Start.REASONING)
        assert events == [Reasoning(thought), Content("Done.")]

    @pytest.mark.parametrize("thought", ["A stray ` tick", "```\nnever closed"])
    @pytest.mark.parametrize("answer", ["Use `a`.", "```\ncode\n```"])
    def test_code_that_is_left_open_does_not_hide_the_closer(self, thought, answer):
        events = parse("glm", f"{thought}</think>{answer}", start=Start.REASONING)
        assert events == [Reasoning(thought), Content(answer)]


class TestMessages:
    def test_calls_in_a_message_to_nobody_count_only_if_it_holds_nothing_else(self):
        calls = spelled("muse", OSLO).removeprefix(" to=get<|message|>")
        assert read("muse", f" to=user<|message|>{calls}") == ("", [OSLO], {Repair.NOISY_HEADER})
        assert read("muse", f" to=user<|message|>{calls} Like so.") == (f"{calls} Like so.", [], set())

    def test_text_of_an_unknown_kind_is_content_and_is_counted(self):
        assert read("inkling", "<|content_note|>Hi.<|end_message|>") == ("Hi.", [], {Repair.NOISY_HEADER})

    def test_a_brace_too_many(self):
        assert read("harmony", spelled("harmony", OSLO) + "}") == ("", [OSLO], {Repair.STRAY_CLOSER})


def test_a_missing_last_brace_before_the_closer():
    text = f'<tool_call>{{"name": "get", "arguments": {json.dumps(OSLO[1])}</tool_call>'
    assert read("hermes", text) == ("", [OSLO], {Repair.MISSING_CLOSER})
