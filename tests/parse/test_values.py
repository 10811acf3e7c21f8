"""Tagged values: their types, and every character of their text."""

import json

import pytest

from proxy.core.events import CallArguments
from tests.support.parsing import NUMBER, TEXT, calls_in, parse

NULL = {"type": "null"}
DEFINITIONS = {
    "Count": NUMBER,
    "Alias": {"$ref": "#/$defs/Count"},
    "Loop": {"anyOf": [{"$ref": "#/$defs/Loop"}, {"type": "boolean"}]},
    "a/b c": {"type": "array"},
}


def qwen(**values):
    pairs = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function=save>\n{pairs}</function>\n</tool_call>"


def minimax(**values):
    pairs = "".join(f'<parameter name="{key}">{value}</parameter>\n' for key, value in values.items())
    return f'<minimax:tool_call>\n<invoke name="save">\n{pairs}</invoke>\n</minimax:tool_call>'


def arguments_for(parameters, text):
    events = parse("qwen3-coder", qwen(v=text), tools={"save": parameters})
    return next(event.text for event in events if isinstance(event, CallArguments))


@pytest.mark.parametrize(
    ("schema", "text", "expected"),
    [
        (TEXT, "2", '"2"'),
        (TEXT, "null", '"null"'),
        (TEXT, '{"a": 1}', '"{\\"a\\": 1}"'),
        (TEXT, '"quoted"', '"\\"quoted\\""'),
        (NUMBER, " 2 ", "2"),
        (NUMBER, "123456789012345678901234567890", "123456789012345678901234567890"),
        (NUMBER, "several", '"several"'),
        ({"type": "number"}, "1.50", "1.50"),
        ({"type": "number"}, "NaN", '"NaN"'),
        ({"type": "boolean"}, "True", "true"),
        ({"type": "boolean"}, "false", "false"),
        ({"type": "object"}, '{"z": [1], "a": null}', '{"z": [1], "a": null}'),
        ({"properties": {}}, "{}", "{}"),
        ({"type": ["string", "null"]}, "4021", '"4021"'),
        ({"type": ["string", "null"]}, "null", "null"),
        ({"type": ["string", "null"]}, "nullable", '"nullable"'),
        ({"type": ["string", "null"]}, "", '""'),
        ({"type": "string", "nullable": True}, "None", "null"),
        ({"anyOf": [NUMBER, NULL]}, "6", "6"),
        ({"anyOf": [NUMBER, NULL]}, "None", "null"),
        ({"oneOf": [TEXT, NUMBER]}, "6", "6"),
        ({"oneOf": [TEXT, NUMBER]}, "true", '"true"'),
        ({"oneOf": [TEXT, NUMBER]}, '"6"', '"\\"6\\""'),
        ({"allOf": [{"type": ["string", "integer"]}, TEXT]}, "6", '"6"'),
        ({"enum": ["1", "2"]}, "1", '"1"'),
        ({"enum": [1, 2]}, "1", "1"),
        ({"anyOf": [{"enum": ["None", "Some"]}, NULL]}, "None", '"None"'),
        ({"enum": ["1", 2]}, "1", '"1"'),
        ({"const": True}, "True", "true"),
        ({"$ref": "#/$defs/Alias"}, "6", "6"),
        ({"$ref": "#/$defs/Loop"}, "true", "true"),
        ({"$ref": "#/$defs/a~1b%20c"}, "[]", "[]"),
        ({"$ref": "#/$defs/Missing"}, "6", '"6"'),
        ({"type": {"sloppy": True}, "anyOf": 3}, "6", '"6"'),
        ({}, "6", '"6"'),
    ],
)
def test_the_type_comes_from_the_schema(schema, text, expected):
    assert arguments_for({"properties": {"v": schema}, "$defs": DEFINITIONS}, text) == f'{{"v": {expected}}}'


@pytest.mark.parametrize(
    "parameters",
    [
        {"$ref": "#/definitions/A", "definitions": {"A": {"properties": {"v": NUMBER}}}},
        {"allOf": [{"properties": {"w": TEXT}}, {"properties": {"v": NUMBER}}]},
        {"additionalProperties": NUMBER},
    ],
)
def test_the_member_is_found_through_the_root(parameters):
    assert json.loads(arguments_for(parameters, "6")) == {"v": 6}


@pytest.mark.parametrize(("dialect", "write"), [("qwen3-coder", qwen), ("minimax-m2", minimax)])
@pytest.mark.parametrize(
    "text",
    [
        "",
        "\n",
        "\n\n\t indented  \n\n",
        "a &amp; b &lt;c&gt; \\n \r\n \u2028 晴れ",
        "Values end in </parameter>, calls in </tool_call> or </invoke>.",
        "one\n</parameter>\ntwo",
        "ends on </parameter>",
        "x\n</parameter>\n</function>\n</invoke>\nprose",
        "</think> <think>",
        "Write:\n" + qwen(a="1", b="2") + "\nand wait.",
        "Write:\n" + minimax(a="1", b="2") + "\nand wait.",
    ],
)
def test_a_string_survives_whole(dialect, write, text):
    for values in ({"text": text, "path": "p"}, {"path": "p", "text": text}):
        assert calls_in(parse(dialect, write(**values))) == [("save", values)]
