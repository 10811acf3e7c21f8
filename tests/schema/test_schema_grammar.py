"""Schemas as grammars, judged by llama.cpp's own grammar engine."""

import json
import re
from decimal import Decimal

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.grammars import accepts, contract_of, grammar_of, schema_format

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
PAIR = {"type": "object", "properties": {"a": WHOLE, "b": TEXT, "c": WHOLE}, "required": ["b"]}
TREE = {"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#"}}}, "required": ["kids"]}
DRAFT4 = "http://json-schema.org/draft-04/schema#"
ZOD_EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"


def string(**keywords):
    return TEXT | keywords


@pytest.mark.parametrize(
    ("schema", "allowed", "refused"),
    [
        (PAIR, ['{"b":""}', '{"a": 1, "b": "", "c": 2, "cc": [{}]}', '{\n  "b": ""\n}'], ["{}", '{"c":1,"b":""}']),
        (PAIR, ['{"b":"","x":1,"":2}'], ['{"x":1,"b":""}', '{"b":"","c":"x"}', '{"b":"",}', '{"b":"","b":""}']),
        (PAIR, ['{"b": "\\u00e9\\n é"}'], ['{"b": "\n"}', '{"b":  ""}', '{\n\n"b":""}', " " * 9 + '{"b":""}']),
        (PAIR | {"additionalProperties": WHOLE}, ['{"b":"","x":1}'], ['{"b":"","x":""}']),
        ({"required": ["k"], "properties": {"no": False}}, ['{"k":1}'], ['{"no":1,"k":1}', "{}"]),
        ({"patternProperties": {"^x-": WHOLE}, "additionalProperties": False}, ['{"x-a":1}'], ['{"y":1}', '{"x-":""}']),
        ({"properties": {'é"\\\0': WHOLE}, "additionalProperties": False}, ['{"é\\"\\\\\\u0000":1}'], ['{"é":1}']),
        (TREE, ['{"kids":[{"kids":[{"kids":[]}]}]}'], ['{"kids":[{}]}']),
        ({"$ref": "#/$defs/A", "$defs": {"A": {"items": {"$ref": "#/$defs/B"}}, "B": WHOLE}}, ["[1]"], ["[[1]]"]),
        ({"items": {"$ref": "#n"}, "$defs": {"A": {"$anchor": "n"} | WHOLE}}, ["[1]"], ['[""]']),
        ({"$id": "urn:a", "items": {"$ref": "urn:b"}, "$defs": {"B": {"$id": "urn:b"} | WHOLE}}, ["[1]"], ['[""]']),
        (
            {"allOf": [PAIR, {"properties": {"d": TEXT}, "required": ["a", "d"]}]},
            ['{"a":1,"b":"","d":""}'],
            ['{"b":""}'],
        ),
        ({"allOf": [{"type": ["string", "number"]}, WHOLE]}, ["1"], ['""', "1.5"]),
        (PAIR | {"oneOf": [{"required": ["a"]}, {"required": ["c"]}]}, ['{"b":"","c":1}'], ['{"b":""}']),
        ({"anyOf": [WHOLE, {"type": "null"}]}, ["null", "-12345678901234567890123"], ["true", "01"]),
        ({"enum": ["é", 1.5, None, {"a": [1, 2]}]}, ['"é"', '"\\u00e9"', "1.5", '{"a":[1, 2]}'], ['"e"', "1"]),
        (string(enum=["a", 1]), ['"a"'], ["1"]),
        ({"items": WHOLE, "minItems": 2, "maxItems": 3}, ["[1,2]", "[1,2,3]"], ["[1]", "[1,2,3,4]"]),
        ({"items": WHOLE, "maxItems": 1}, ["[]", "[1]"], ["[1,2]"]),
        ({"prefixItems": [WHOLE, TEXT], "items": False, "minItems": 1}, ["[1]", '[1,""]'], ["[]", '[1,"",1]']),
        ({"items": [WHOLE], "additionalItems": TEXT}, ["[]", '[1,"",""]'], ["[1,1]"]),
        (string(minLength=2, maxLength=3), ['"ab"', '"晴\\nれ"'], ['"a"', '"abcd"']),
        (string(maxLength=0), ['""'], ['"a"']),
        (string(pattern=r"^[A-Z]{2}-\d{4}$"), ['"AB-1234"'], ['"AB-123"', '"AB-12345"']),
        (string(pattern=r"(?:ab)+\."), ['"x\\nabab.y"'], ['"ab"']),
        (string(pattern=r'^["\\]\s$'), ['"\\"\\t"', '"\\\\ "'], ['"" "']),
        (string(pattern="^a+$", minLength=2, maxLength=3), ['"aa"'], ['"a"', '"aaaa"']),
        (string(pattern=ZOD_EMAIL, format="email"), ['"a.b@c.no"'], ['"a..b@c.no"']),
        (string(format="date"), ['"2028-02-29"', '"2000-02-29"'], ['"2100-02-29"', '"2026-04-31"']),
        (string(format="date-time"), ['"2026-12-25T10:00:00.5+01:00"'], ['"2026-12-25"']),
        (string(format="uuid"), ['"123e4567-e89b-12d3-a456-426614174000"'], ['"123e4567"']),
        (string(format="uri"), ['"https://example.com/a?b=%20#c"'], ['"example"']),
        (string(format="duration"), ['"P1DT2.5S"'], ['"P"']),
        ({"$schema": DRAFT4, "type": "integer", "minimum": 3, "exclusiveMinimum": True}, ["4", "1000"], ["3", "-4"]),
        ({"type": "number", "minimum": 0, "maximum": 1}, ["0", "0.25", "1.000", "1e-05"], ["1.01", "2", "-0.1"]),
        (WHOLE | {"minimum": -(2**53) + 1, "maximum": 2**53 - 1}, [str(2**53 - 1), "-7"], [str(2**53)]),
    ],
)
def test_the_grammar_follows_the_schema(schema, allowed, refused):
    grammar = grammar_of(forces_limits=True, **schema_format(schema))
    assert [text for text in allowed + refused if accepts(grammar, text)] == allowed


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        (string(pattern=r"^(a)\1$"), '"aa"'),
        (string(pattern=r"^\p{L}+$"), '"é"'),
        (string(pattern="(?i)^a$"), '"A"'),
        (string(pattern="^(a|b)*a(a|b){20}$"), '"' + "a" * 21 + '"'),
        (string(maxLength=100_000), '"' + "a" * 2100 + '"'),
        (string(minLength=3, maxLength=2), '"abc"'),
        ({"enum": []}, "1"),
        ({"enum": list(range(2000))}, "1999"),
        ({"properties": {f"k{n}": WHOLE for n in range(501)}}, '{"k0": "x"}'),
        ({"not": TEXT}, "1"),
        ({"type": "number", "maximum": 1e308}, "1e300"),
        (WHOLE | {"minimum": 2, "maximum": 1}, "1"),
        (True, "[]"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_what_a_grammar_cannot_say_is_relaxed(schema, text):
    assert accepts(grammar_of(forces_limits=True, **schema_format(schema)), text)


@pytest.mark.parametrize(("strict", "is_shown"), [(True, True), (False, False)])
def test_a_schema_that_is_strict_or_not_shown_allows_only_the_keys_that_it_states(strict, is_shown):
    schema = {"properties": {"pair": PAIR, "free": {"type": "object"}, "open": PAIR | {"additionalProperties": True}}}
    grammar = grammar_of(is_shown=is_shown, **schema_format(schema, strict))
    assert accepts(grammar, '{"pair":{"b":""},"free":{"x":1},"open":{"b":"","x":1}}')
    assert not accepts(grammar, '{"pair":{"b":"","x":1}}')


def test_unions_that_begin_alike_do_not_multiply_with_depth():
    """Followed faithfully, this takes 2**60 stacks."""
    nodes = [{"properties": {"next": {"$ref": "#"}, key: WHOLE}} for key in "ab"]
    assert accepts(grammar_of(**schema_format({"anyOf": nodes})), '{"next":' * 60 + "{}" + "}" * 60)


DECIMALS = st.decimals(-200, 200, places=2) | st.integers(-12, 12).map(Decimal)


@given(
    st.dictionaries(st.sampled_from(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]), DECIMALS),
    st.data(),
)
@settings(max_examples=100)
def test_number_bounds_are_exact(bounds, data):
    schema = {"type": data.draw(st.sampled_from(["number", "integer"]))} | {key: float(v) for key, v in bounds.items()}
    steps = [Decimal(step) for step in ("0", "0.001", "-0.001", "1", "-1", "1000")]
    near = [value + step for value in (*bounds.values(), data.draw(DECIMALS)) for step in steps]
    texts = [str(int(value)) if schema["type"] == "integer" else f"{value + 0:f}" for value in near]
    valid = [text for text in texts if jsonschema.Draft202012Validator(schema).is_valid(json.loads(text))]
    if valid:  # an empty range is relaxed
        grammar = grammar_of(forces_limits=True, **schema_format(schema))
        assert [text for text in texts if accepts(grammar, text)] == valid


PATTERNS = st.recursive(
    st.sampled_from(["a", "b", ".", "[^a]", r"\d", "[a1]", '"', "()"]),
    lambda inner: st.one_of(
        st.builds("({}){}".format, inner, st.sampled_from(["*", "+", "?", "{2}", "{0,2}", "{1,}"])),
        st.builds("{}{}".format, inner, inner),
        st.builds("(?:{}|{})".format, inner, inner),
    ),
    max_leaves=5,
)


@given(
    st.sampled_from(["{}", "^{}", "{}$", "^{}$", "^{}$|^b"]),
    PATTERNS,
    st.lists(st.text('ab1"', max_size=5), min_size=8),
)
@settings(max_examples=100)
def test_patterns_are_exact(anchors, pattern, texts):
    pattern = anchors.format(pattern)
    grammar = grammar_of(forces_limits=True, **schema_format(string(pattern=pattern)))
    assert [t for t in texts if accepts(grammar, json.dumps(t))] == [t for t in texts if re.search(pattern, t)]


def test_compiled_schemas_are_cached_up_to_a_bound():
    def compiled(number):
        return contract_of(**schema_format({"title": f"{number:0500000}"})).answer

    first = compiled(0)
    assert compiled(0) is first
    for number in range(1, 36):
        compiled(number)
    assert compiled(0) is not first
