"""The parser and the grammar read a schema alike, and no schema makes the parser's work unbounded."""

import asyncio
import json
import sys

import pytest

from proxy.parse.parameters import Parameters
from proxy.pipeline.schemas import jobs
from tests.support.families import spelled
from tests.support.grammars import accepts, contract_of, grammar_of
from tests.support.parsing import NUMBER, TEXT, calls_in, parse

DRAFT_4, DRAFT_7 = (f"http://json-schema.org/draft-0{number}/schema#" for number in (4, 7))
BY_PREFIX = {"patternProperties": {"^v": NUMBER, "^w": TEXT}, "additionalProperties": {"type": "boolean"}}


def with_v(schema, **more):
    return {"type": "object", "properties": {"v": schema}, **more}


def declared(parameters):
    return [{"type": "function", "function": {"name": "f", "parameters": parameters, "strict": True}}]


def read(parameters, arguments, dialect="qwen3-coder"):
    ((_, found),) = calls_in(parse(dialect, spelled(dialect, ("f", arguments)), tools={"f": parameters}))
    return found


@pytest.mark.parametrize("dialect", ["qwen3-coder", "minimax-m3"])
@pytest.mark.parametrize(
    ("parameters", "arguments"),
    [
        (with_v({"$ref": "#n"}, **{"$defs": {"a": {"$anchor": "n", **NUMBER}}}), {"v": 2}),
        (with_v({"$ref": "N"}, **{"$defs": {"a": {"$id": "N", **NUMBER}}}), {"v": 2}),
        (with_v({"$ref": "#n"}, definitions={"a": {"id": "#n", **NUMBER}}, **{"$schema": DRAFT_4}), {"v": 2}),
        (with_v({"$ref": "#/definitions/a", **TEXT}, definitions={"a": NUMBER}, **{"$schema": DRAFT_7}), {"v": 2}),
        (with_v({"$id": "urn:a", "$ref": "#/$defs/n", "$defs": {"n": NUMBER}}, **{"$defs": {"n": TEXT}}), {"v": 2}),
        (with_v({"$ref": "#/components/a"}, components={"a": {"$ref": "#/components/b"}, "b": NUMBER}), {"v": 2}),
        (with_v({"type": ["string", "null"], "not": {"type": "null"}}), {"v": "null"}),
        (with_v({"type": ["string", "null"], "not": {"const": None}}), {"v": "null"}),
        (with_v({"not": TEXT}), {"v": 2}),
        (with_v({"not": {"type": "null"}}), {"v": "2"}),
        (with_v({"type": ["integer", "string"], "not": {**NUMBER, "minimum": 5}}), {"v": 2}),
        (with_v({"oneOf": [{"const": number} for number in range(300)]}), {"v": 299}),
        (BY_PREFIX, {"v1": 2, "w1": "2", "x1": True}),
        ({"patternProperties": {r"^\p{L}+$": NUMBER}, "additionalProperties": TEXT}, {"é": 2, "1": "2"}),
        ({"patternProperties": {"^[a-z]+(_[a-z]+)*$": NUMBER}}, {"a_b": 2}),
        ({"unevaluatedProperties": NUMBER}, {"v": 2}),
        (with_v(TEXT, **{"if": {"required": ["v"]}, "then": {"properties": {"w": NUMBER}}}), {"v": "2", "w": 2}),
    ],
)
async def test_what_the_grammar_admits_comes_back_valid(dialect, parameters, arguments):
    text, tools = spelled(dialect, ("f", arguments)), declared(parameters)
    assert accepts(await asyncio.to_thread(grammar_of, dialect, tools=tools), text)
    assert json.dumps(read(parameters, arguments, dialect)) == json.dumps(arguments)
    contract = await asyncio.to_thread(contract_of, dialect, tools=tools)
    assert not (await jobs.reviewed(json.dumps(arguments), contract.tools["f"])).faults


def test_the_grammar_leaves_out_a_type_that_is_negated():
    grammar = grammar_of("hermes", tools=declared(with_v({"type": ["integer", "null"], "not": {"type": "null"}})))
    assert [accepts(grammar, spelled("hermes", ("f", {"v": value}))) for value in (2, None)] == [True, False]


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "float"}, 0.5),
        ({"type": "INTEGER"}, 2),
        ({"type": "bool"}, True),
        ({"type": "List[int]"}, [2]),
        ({"type": "dict"}, {"a": 2}),
        ({**TEXT, "enum": ["a", None]}, None),
        ({"type": "str"}, "2"),
        ({"type": "point"}, "2"),
        ({**NUMBER, "required": True, "enum": None, "anyOf": None, "properties": None}, 2),
    ],
)
def test_a_schema_that_is_not_valid_still_gives_its_type(schema, value):
    assert read(with_v(schema), {"v": value}) == {"v": value}


def doubling(size):
    levels = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"} for _ in "ab"]} for n in range(size)}
    return with_v({"$ref": "#/$defs/d0"}, **{"$defs": levels})


@pytest.mark.parametrize(
    "hostile",
    [
        doubling,
        lambda size: with_v({"allOf": [{"anyOf": [{**NUMBER}, {**TEXT}]} for _ in range(size)]}),
        lambda size: with_v({"allOf": [{"enum": list(range(size))}, {"anyOf": [{} for _ in range(100)]}]}),
        lambda size: with_v({"$ref": "#x"}, **{"$defs": {str(n): {"$id": f"a/{n}"} for n in range(size)}}),
        lambda size: {"anyOf": [with_v({"const": n}) for n in range(size)]},
        lambda size: {"patternProperties": {f"^a{n}": NUMBER for n in range(size)}},
    ],
)
def test_the_work_does_not_grow_with_a_large_schema(hostile):
    def calls_made(schema):
        counted = []
        sys.setprofile(lambda *_: counted.append(None))
        try:
            Parameters(schema).types_at(["v"])
        finally:
            sys.setprofile(None)
        return len(counted)

    assert calls_made(hostile(40_000)) < 400_000


@pytest.mark.parametrize("pattern", ["^(a+)+$", "a*" * 30 + "b", "a?" * 50 + "a" * 50 + "b", "(?i)(a|a){99}b"])
def test_a_pattern_that_may_backtrack_is_not_run_and_may_match(pattern):
    assert Parameters({"patternProperties": {pattern: NUMBER}}).types_at(["a" * 99 + "!"]) == {"number"}


def test_a_long_call_does_not_use_up_the_budget():
    row = {"anyOf": [{"$ref": "#/$defs/row"}, {"type": "null"}]}
    parameters = with_v({"type": "array", "items": row}, **{"$defs": {"row": with_v(NUMBER)}})
    reading = Parameters(parameters)
    assert {reading.types_at(["v", position, "v"]) for position in range(3000)} == {frozenset({"number"})}
