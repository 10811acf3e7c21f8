"""Arguments in the encodings beyond JSON and flat tags, and long strings in all of them."""

import ast
import json

import pytest

from proxy.core.events import CallArguments, CallBroken, Content, Repaired
from proxy.core.repairs import Repair
from proxy.parse.dialects import Start, shipped
from tests.support.families import WITH_CALLS, spelled
from tests.support.parsing import NUMBER, TEXT, calls_in, parse, parse_pieces, parser_for

NS = "]<]minimax[>["


def python(arguments):
    return f"<|tool_call_start|>[save({arguments})]<|tool_call_end|>"


def gemma(arguments):
    return "<|tool_call>call:save{" + arguments.replace("§", '<|"|>') + "}<tool_call|>"


@pytest.mark.parametrize(
    "literal",
    [
        r"'a\'b\\n\n\t\x41\101\u00e9\U0001F600\0'",
        '"é, (a) = [b]"',
        '"""three "quotes"\nand a line"""',
        "''",
        "'a\\\nb'",
        "[True, False, None, -1.5e-3, 123456789012345678901234567890,]",
        "{'a': {\"b\": []}, 'c, d': {}}",
    ],
)
def test_a_python_literal_means_what_it_does_in_python(literal):
    assert calls_in(parse("lfm2", python(f"v = {literal}, w=1"))) == [
        ("save", {"v": ast.literal_eval(literal), "w": 1})
    ]


@pytest.mark.parametrize(
    ("dialect", "text", "value"),
    [
        ("lfm2", python(r'v="\d+ \ud83d\ude00"'), "\\d+ 😀"),
        ("lfm2", python("v='it's\nraw'"), "it's\nraw"),
        ("lfm2", python("v=(true, null)"), [True, None]),
        ("gemma-4", gemma('v:§ "a",\\n} b:§'), ' "a",\\n} b:'),
        ("gemma-4", gemma("v:§the § mark§"), 'the <|"|> mark'),
        ("gemma-4", gemma("""v:{§a:b§:1,'c-d':None,"e":2,é f:[§§]}"""), {"a:b": 1, "c-d": None, "e": 2, "é f": [""]}),
    ],
)
def test_literals_beyond_python(dialect, text, value):
    assert calls_in(parse(dialect, text)) == [("save", {"v": value})]


@pytest.mark.parametrize(
    "arguments", ["'a'", "v=a", "v=1 w=2", "v=1 + 2", "v=[1)", "v='a", "v=" + "[" * 3000, "v=01"], ids=len
)
def test_what_is_no_literal_comes_back_as_text(arguments):
    text = python(arguments)
    assert parse("lfm2", text) == [CallBroken("save", sent=False), Content(text)]


@pytest.mark.parametrize(
    ("schema", "inside", "value"),
    [
        (TEXT, " <b>2</b>\n", " <b>2</b>\n"),
        (TEXT, "§<w>§</w>§</invoke>§</tool_call>.", f"{NS}<w>{NS}</w>{NS}</invoke>{NS}</tool_call>."),
        ({"type": "array"}, "", []),
        ({"type": ["object", "null"]}, "", {}),
        ({"items": {"type": ["integer", "null"]}}, "§<item>1§</item>\n§<item>§</item>", [1, None]),
        ({"prefixItems": [NUMBER, TEXT]}, "§<item>1§</item>§<item>1§</item>", [1, "1"]),
        ({"properties": {"item": NUMBER}}, "§<item>1§</item>", {"item": 1}),
        ({"additionalProperties": {"$ref": "#"}}, "§<a>§<n>1§</n>§</a>", {"a": {"n": 1}}),
        ({"anyOf": [NUMBER, {"properties": {"x": NUMBER}}]}, "§<x>1§</x>", {"x": 1}),
        ({}, "§<x>§<item>1§</item>§</x>", {"x": ["1"]}),
        ({"type": "array"}, "[1]", [1]),
    ],
)
def test_nested_tags_are_typed_by_the_schema(schema, inside, value):
    text = f'§<tool_call>§<invoke name="save">§<v>{inside}§</v>§</invoke>§</tool_call>'.replace("§", NS)
    tools = {"save": {"properties": {"v": schema, "n": NUMBER}}}
    assert calls_in(parse("minimax-m3", text, tools=tools)) == [("save", {"v": value})]


def test_tags_that_nest_without_end_come_back_as_text():
    text = f'{NS}<tool_call>{NS}<invoke name="save">' + f"{NS}<v>" * 1200
    assert parse("minimax-m3", text) == [CallBroken("save", sent=False), Content(text)]


@pytest.mark.parametrize("dialect", ["deepseek-v3.2", "deepseek-v4.1", "kimi-k3"])
def test_a_stated_type_needs_no_schema(dialect):
    arguments = {"text": 2, "a": "2", "b": "null", "c": None, "d": {"e": [True]}}
    assert calls_in(parse(dialect, spelled(dialect, ("save", arguments)))) == [("save", arguments)]


def test_a_key_may_be_escaped():
    text = spelled("kimi-k3", ("save", {'"a" &amp; b': "&amp;"}))
    assert 'key="&quot;a&quot; &amp;amp; b"' in text
    assert calls_in(parse("kimi-k3", text)) == [("save", {'"a" &amp; b': "&amp;"})]


def test_cdata_holds_anything_but_its_own_end():
    value = 'a]]> </param></function>\n<param name="path">'
    text = f'<function name="save"><param name="text"><![CDATA[{value}]]></param></function>'
    assert calls_in(parse("minicpm5", text)) == [("save", {"text": value})]


def test_a_variant_is_chosen_by_the_templates_variables():
    dialect = shipped()["k2-horizon"]
    bodies = {
        "json": '{"name": "get", "arguments": {"days": 2}}',
        "xml_typed": "get\n<ifm|arg_key>days</ifm|arg_key><ifm|arg_type>integer</ifm|arg_type>"
        "<ifm|arg_value>2</ifm|arg_value>",
    }
    for name, body in bodies.items():
        text = f"<ifm|tool_calls><ifm|tool_call>{body}</ifm|tool_call></ifm|tool_calls>"
        events = parse(dialect.under({"tool_call_format": name}), text)
        assert (calls_in(events), len(events)) == ([("get", {"days": 2})], 3)
    assert dialect.under({"tool_call_format": ["xml"]}) is dialect


@pytest.mark.parametrize("dialect", WITH_CALLS)
@pytest.mark.parametrize("schema", [TEXT, {"type": ["string", "object", "null"]}])
def test_a_long_string_streams_as_it_is_written(dialect, schema):
    value = 'line "one"\\ é\n' * 40
    text = spelled(dialect, ("save", {"text": value})).removeprefix(shipped()[dialect].prompted)
    parser = parser_for(dialect, Start.CONTENT, {"save": {"properties": {"text": schema}}}, hold=100)
    events = [event for character in text[: text.rindex("é")] for event in parser.feed(character)]
    so_far = "".join(event.text for event in events if isinstance(event, CallArguments))
    assert json.dumps({"text": value}, ensure_ascii=False).startswith(so_far)
    assert so_far.count("é") == 39


@pytest.mark.parametrize("dialect", WITH_CALLS)
def test_a_call_that_is_cut_anywhere_in_its_arguments_is_dropped_and_counted(dialect):
    text = spelled(dialect, ("get", {"city": "Oslo", "days": 22})).removeprefix(shipped()[dialect].prompted)
    for size in range(text.index("Oslo") - 2, text.index("22") + 3, 3):
        assert parse(dialect, text[:size], cut=True) == [Repaired(Repair.CUT_OFF_CALL)], text[:size]


@pytest.mark.parametrize("dialect", [name for name in WITH_CALLS if (calls := shipped()[name].calls) and calls.tags])
def test_a_string_may_hold_markup_that_leads_to_no_call(dialect):
    syntax = shipped()[dialect].calls
    closer, call_closer, opener = syntax.tags.close.text, syntax.close.text, syntax.opening[0]
    for value in (f"a{closer}{opener} opens", f"a\n{call_closer}\n{opener} b", f"a\n{call_closer}", f"{closer}."):
        calls = [("save", {"text": value, "path": "p"}), ("save", {"text": value})]
        assert calls_in(parse(dialect, spelled(dialect, *calls))) == calls


@pytest.mark.parametrize("dialect", WITH_CALLS)
def test_a_long_string_in_a_live_call_is_the_same_in_any_pieces(dialect):
    call = ("save", {"path": "a", "text": 'Plain "words" and\ta \\ go on. ' * 40 + "\nThen <b>a tag</b>, and more."})
    text = spelled(dialect, call).removeprefix(shipped()[dialect].prompted)
    for end, cut in ((len(text), False), (len(text) // 2, True)):
        whole = parse_pieces(dialect, [text[:end]], cut, hold=0)
        assert cut or calls_in(whole) == [call]
        for size in (1, 3):
            pieces = [text[start : min(start + size, end)] for start in range(0, end, size)]
            assert parse_pieces(dialect, pieces, cut, hold=0) == whole
