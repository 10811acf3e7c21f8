"""Rare turns of the parser. Each gives the call that the model meant, or all of its text."""

import pytest
from msgspec.structs import replace

from proxy.core.events import CallArguments, CallEnded, Content, Finished, Progress, Repaired, Usage
from proxy.core.repairs import Repair
from proxy.core.turn import Call
from proxy.parse import EndAfterCalls, Quotations
from proxy.parse.arguments import Signature
from proxy.parse.dialects import shipped
from proxy.parse.dialects.markup import Pattern
from proxy.parse.output import Output
from proxy.parse.reader import Malformed, Reader
from tests.support.families import spelled
from tests.support.parsing import NUMBER, TEXT, call, calls_in, parse

GET = ("get", {"city": "Oslo"})
PYTHON = {"python": {"properties": {"code": TEXT}}}
M3 = "]<]minimax[>["


def hermes(inside):
    return f"<tool_call>\n{inside}\n</tool_call>"


def text_of(events):
    return "".join(event.text for event in events if isinstance(event, Content))


@pytest.mark.parametrize(
    "text",
    [
        hermes('{"name": "get", "name": "save", "arguments": {}}'),
        hermes('{"name": 5, "arguments": {}}'),
        hermes('{"name": "get", "arguments": "[1]"}'),
        '<tool_call>\n{"name": "get", "id": 12',
    ],
)
def test_a_malformed_call_stays_text(text):
    events = parse("hermes", text)
    assert (calls_in(events), text_of(events)) == ([], text)


@pytest.mark.parametrize("arguments", ['{"input": "{oops"}', '{"input": 1, "name": "x"}'])
def test_a_wrapper_around_something_else_is_left_alone(arguments):
    tools = {"f": {"properties": {"name": TEXT}, "required": ["name"]}}
    events = parse("hermes", hermes(f'{{"name": "f", "arguments": {arguments}}}'), tools=tools)
    assert (len(calls_in(events)), Repaired(Repair.WRAPPED_ARGUMENTS) in events) == (1, False)


def test_code_is_the_one_argument_unless_it_is_json_or_cut_off():
    assert calls_in(parse("functionary-3.2", 'python\n{"code": "1"}', tools=PYTHON)) == [("python", {"code": "1"})]
    assert parse("functionary-3.2", "python\nprint(", tools=PYTHON, cut=True) == [Repaired(Repair.CUT_OFF_CALL)]


def test_a_word_that_only_begins_like_the_contents_opener_is_text():
    assert parse("functionary-3.2", "allow me") == [Content("allow me")]


def test_a_trailer_before_an_opener_that_begins_no_call_is_text():
    events = parse("granite-3", "<response>A</response><|tool_call|>[oops")
    assert events == [Content("A</response><|tool_call|>[oops")]


def test_a_long_run_of_trailers_is_not_looked_past_at_once():
    assert parse("granite-3", "<response>A" + "</response>" * 9) == [Content("A</response>")]


def test_an_item_whose_closer_is_missing_ends_at_the_next():
    tools = {"f": {"properties": {"v": {"type": "array", "items": TEXT}}}}
    text = spelled("minimax-m3", ("f", {"v": ["a", "b"]})).replace(f"{M3}</item>", "", 1)
    assert calls_in(parse("minimax-m3", text, tools=tools)) == [("f", {"v": ["a", "b"]})]


def test_an_element_whose_closer_is_missing_ends_with_its_parent():
    tools = {"f": {"properties": {"v": {"properties": {"w": TEXT}}}}}
    text = spelled("minimax-m3", ("f", {"v": {"w": "a"}})).replace(f"{M3}</w>", "")
    assert calls_in(parse("minimax-m3", text, tools=tools)) == [("f", {"v": {"w": "a"}})]


def test_a_key_that_was_taken_for_the_end_of_a_value_and_comes_again_makes_no_call():
    tools = {"f": {"properties": dict.fromkeys("abc", TEXT)}}
    text = spelled("qwen3-coder", ("f", {"a": "1\n<parameter=b>\n2\n<parameter=c>\n3", "b": "4"}))
    events = parse("qwen3-coder", text, tools=tools)
    assert (calls_in(events), text_of(events)) == ([], text)


def test_an_opener_in_a_value_that_the_turn_ends_in_makes_no_call():
    text = "<tool_call>\n<function=save>\n<parameter=text>\na\n<parameter=path>\nb"
    assert calls_in(parse("qwen3-coder", text)) == []


def test_a_repeated_argument_of_a_live_call_goes_out_as_it_was_written():
    text = spelled("qwen3-coder", ("get", {"city": "a", "days": 1})).replace("days", "city")
    assert CallArguments('{"city": "a", "city": "1"}') in parse("qwen3-coder", text, hold=0)


def test_without_a_prefix_only_the_calls_closer_stands_for_an_elements():
    dialect = shipped()["minimax-m3"]
    bare = replace(dialect.calls.elements, open=Pattern("<{key}>"), close=Pattern("</{key}>"))
    dialect = replace(dialect, calls=replace(dialect.calls, elements=bare))
    text = spelled("minimax-m3", GET).replace(f"{M3}<city>Oslo{M3}</city>", "<city>Oslo</b></city>")
    assert calls_in(parse(dialect, text)) == [("get", {"city": "Oslo</b>"})]


@pytest.mark.parametrize(
    "schema",
    [
        {"patternProperties": {"^v": NUMBER}},
        {"if": {"required": ["w"]}, "then": {"properties": {"v": NUMBER}}},
        {"properties": {"v": {"type": ["integer", "string"], "not": TEXT}}},
    ],
)
def test_a_tagged_value_has_the_type_that_any_keyword_gives_it(schema):
    assert calls_in(parse("qwen3-coder", spelled("qwen3-coder", ("f", {"v": 2})), tools={"f": schema})) == [
        ("f", {"v": 2})
    ]


def test_a_repeated_argument_that_is_too_deep_to_read_is_malformed():
    with pytest.raises(Malformed):
        Signature("f", {}).gathered((), '{"v": ' + "[" * 100_000 + "]" * 100_000 + "}")


def test_empty_reasoning_is_no_event():
    output = Output(Reader())
    output.reasoning("")
    assert output.drain() == []


def test_a_string_without_its_opening_quote_that_the_turn_ends_in_stays_text():
    text = "<|tool_call_start|>[get(city=Oslo, Norway"
    assert text_of(parse("lfm2", text)) == text


def test_an_earlier_call_with_broken_arguments_excuses_no_copy():
    text = spelled("hermes", GET)
    assert parse("hermes", text, quotations=Quotations([text], made=[Call("a", "get", "{")])) == [Content(text)]


@pytest.mark.parametrize(
    ("knows_calls", "after", "kept"), [(False, "Done.", ""), (True, "Done.", " Done."), (True, "<result>", "")]
)
def test_text_after_calls_ends_the_turn_unless_it_is_the_prose_of_a_model_that_knows_calls(knows_calls, after, kept):
    ending = EndAfterCalls(knows_calls)
    passed = ending.feed([Content("Hm"), CallEnded(), Content(" "), Content(after), Repaired(Repair.NO_ANSWER)])
    assert (text_of(passed), ending.has_ended) == ("Hm" + kept, not kept)


def test_an_opener_without_its_bracket_counts_at_the_end_of_a_line():
    text = spelled("qwen3-coder", GET).replace("city>", "city")
    assert calls_in(parse("qwen3-coder", text)) == [GET]


def test_every_event_can_be_hashed():
    def events():
        return {
            Content("a", logprobs=({"token": "a"},)),
            Progress({"timings": {}}),
            Finished("stop", Usage(), {"n": 1}),
        }

    assert events() == events()


def test_a_quoted_literal_that_spells_another_wrong_type_stays_a_string():
    text = "<|tool_call_start|>[get(days='true')]<|tool_call_end|>"
    assert parse("lfm2", text) == call("get", '{"days": "true"}')
