"""Validation is JSON Schema's, not Python's."""

import json
import re
from decimal import Decimal

import msgspec
import pytest

from proxy.schema.compiler import compile_schema
from proxy.schema.findings import CompiledSchema, SchemaSource
from proxy.schema.validation import DRAFTS, faults_in
from tests.support import tools

SUITE = tools.ROOT / ".tools" / "schema-suite" / "tests"
OPTIONAL = ("bignum", "ecmascript-regex", "float-overflow", "non-bmp-regex")
DRAFT4 = {"$schema": "http://json-schema.org/draft-04/schema#"}

exactly = msgspec.json.Encoder(decimal_format="number").encode


def compiled(schema):
    """A request's own numbers are read as floats."""
    return compile_schema(SchemaSource(msgspec.json.encode(json.loads(exactly(schema))), is_arguments=False))


def fault(schema, text):
    result = compiled(schema)
    assert isinstance(result, CompiledSchema), result
    return next(map(str, faults_in(text, result.schema, result.draft)), None)


@pytest.mark.parametrize(("draft", "least"), [("2020-12", 1200), ("2019-09", 1200), ("7", 900), ("6", 800), ("4", 600)])
def test_the_official_suite(draft, least):
    """Schemas that name another document are left out, since none is fetched. So is `format` as a mere annotation."""
    tools.require(SUITE.exists(), "the JSON Schema Test Suite")
    folder, passed, left_out, failed = SUITE / f"draft{draft}", 0, 0, []
    for path in [*sorted(folder.glob("*.json")), *(folder / "optional" / f"{name}.json" for name in OPTIONAL)]:
        for group in json.loads(path.read_bytes(), parse_float=Decimal):
            schema = group["schema"]
            result = compiled({"$schema": DRAFTS[draft].uri} | schema if isinstance(schema, dict) else schema)
            is_usable = isinstance(result, CompiledSchema)
            is_remote = re.search(rb'"http://localhost:1234/[^"]*"', exactly(schema)) and (
                path.stem == "vocabulary" or (not is_usable and "never fetched" in result.reason)
            )
            for case in group["tests"]:
                if is_remote or (path.stem == "format" and "only an annotation" in case["description"]):
                    left_out += 1
                elif is_usable and case["valid"] != bool(
                    faults_in(exactly(case["data"]).decode(), result.schema, draft)
                ):
                    passed += 1
                else:
                    failed.append((path.stem, group["description"], case["description"]))
    print(f"draft {draft}: {passed} passed, {len(failed)} failed, {left_out} left out")
    assert failed == []
    assert passed > least


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        (r"^[0-9]+$", ["12"], ["12\n"]),
        (r"^\d\w$", ["1a"], ["٣a", "1é"]),
        (r"^.\s$", ["😀\ufeff"], ["\r ", "\u2028 ", "a\x85"]),
        (r"^\p{L}+\-\_$", ["é-_"], ["p{L}-_"]),
        (r"^\W*$", ["", "\0 #-/<>&~\\^$.*+?()[]{}|\n"], ["a"]),
        (r"a\b", ["aé"], ["ab"]),
        (r"^[^]$|^\u{1F600}\ud83d\ude00$", ["\n", "😀😀"], ["ab"]),
        (r"^\<(?<n>a)\k<n>\>$", ["<aa>"], ["aa"]),
        (r"^[\w-\.]+{x}$", ["a-.{x}"], ["é{x}", "a{x}\n"]),
        (r"(?i)\A(?P<n>a)\Z", ["A"], ["ab"]),
        (r"^a{,2}\Z", ["aa"], ["aaa"]),
    ],
)
def test_a_pattern_means_the_same_wherever_it_stands(pattern, matching, others):
    places = [
        ({"pattern": pattern}, lambda text: text),
        ({"propertyNames": {"pattern": pattern}}, lambda text: {text: 1}),
        ({"patternProperties": {pattern: True}, "additionalProperties": False}, lambda text: {text: 1}),
        ({"allOf": [{"patternProperties": {pattern: True}}], "unevaluatedProperties": False}, lambda text: {text: 1}),
        ({"$schema": DRAFTS["7"].uri, "pattern": pattern}, lambda text: text),
        (DRAFT4 | {"patternProperties": {pattern: {}}, "additionalProperties": False}, lambda text: {text: 1}),
        ({"not": {"patternProperties": {pattern: False}}}, lambda text: {text: 1}),
    ]
    for schema, value in places:
        assert [text for text in matching + others if not fault(schema, json.dumps(value(text)))] == matching, schema


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"multipleOf": 0.01}, ["19.99", "0.07", "1e400"], ["19.991", "19.990000000000000001"]),
        ({"maximum": 0.1}, ["0.1", "0.10"], ["0.10000000000000000001"]),
        ({"type": "integer"}, ["1.0", "1e2", str(10**40)], ["1.00000000000000000001"]),
        ({"uniqueItems": True}, [json.dumps([{"n": n} for n in range(30_000)]), "[1, true]"], ["[1, 1.0]"]),
        ({"maxLength": 1}, ['"\\ud83d"', '"\\ud83d\\ude00"'], ['"ab"']),
        ({"items": {"$ref": "#"}, "type": "array"}, ["[" * 300 + "]" * 300], ["[[1]]", "[" * 9000]),
        ({"$ref": "#/$defs/Page[a b]", "$defs": {"Page[a b]": {"type": "null"}}}, ["null"], ["1"]),
        ({"type": "null", "$defs": {"x": {"$ref": "http://example.invalid/", "pattern": "("}}}, ["null"], ["1"]),
        (
            {"patternProperties": {"a": {"type": "null"}, "^a": {}}, "items": {"$ref": "#/patternProperties/a"}},
            ["[null]", '{"a": null, "": 1}'],
            ["[1]", '{"a": 1}'],
        ),
        ({"const": {"patternProperties": {"a": 1}, "id": "a b"}}, ['{"patternProperties":{"a":1},"id":"a b"}'], ["{}"]),
        (DRAFT4 | {"minimum": 1, "exclusiveMinimum": True, "not": {"const": 3}}, ["2"], ["1", "3"]),
        ({"anyOf": [{"format": "ipv6"}, {"format": "date"}]}, ['"::1"', '"2028-02-29"'], ['"::1%a"', '"2027-02-29"']),
        ({"$schema": DRAFTS["7"].uri, "format": "json-pointer", "contentEncoding": "base64"}, ['"!"'], ["NaN"]),
    ],
    ids=lambda value: str(value)[:40],
)
def test_values(schema, valid, invalid):
    assert [text for text in valid + invalid if not fault(schema, text)] == valid


def test_the_reason_is_that_of_the_alternative_that_came_closest():
    schema = {"additionalProperties": {"anyOf": [{"type": "null"}, {"type": "array", "items": {"minimum": 1}}]}}
    assert fault(schema, '{"a b": [1, 0]}') == "$['a b'][1]: 0 is less than the minimum of 1"
    assert fault(schema, '{"a": 1}').startswith("$.a: 1 is not valid under any")
