"""What flows of a JSON value is what no repair will change."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.core.turn import FREE_TEXT
from proxy.parse.json_flow import JsonFlow
from proxy.schema.compiler import compile_schema
from proxy.schema.findings import SchemaSource
from proxy.schema.review import is_sound_at, review
from tests.support.parsing import cut_up

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
LINE = {"properties": {"kind": {"const": "line"}, "n": WHOLE | {"maximum": 5}, "parts": {"items": {"$ref": "#"}}}}
NOTE = {"properties": {"kind": {"const": "note"}, "n": WHOLE, "text": TEXT, "size": {"enum": ["S", "M"]}}}
TREE = {"anyOf": [LINE, NOTE]}


def flowing(schema, pieces, may_fill=lambda _: False):
    """The text that has left after the last piece."""
    compiled = compile_schema(SchemaSource(msgspec.json.encode(schema), is_arguments=False))
    flow = JsonFlow(compiled.places, may_fill)
    for piece in pieces:
        flow.feed(piece)
        while flow.unchecked and is_sound_at(*flow.unchecked[0][1:], compiled.schema, compiled.draft):
            flow.unchecked.popleft()
    return "".join(pieces)[: flow.sound]


@pytest.mark.parametrize(
    ("schema", "sent", "held"),
    [
        (TREE, '{"kind": "note", "text": "Once upon', ""),
        (TREE, '{"kind": "note", "n": ', "12"),
        (TREE, '{"kind": "note", "n": 12, "size": ', '"S'),
        (TREE, '{"kind": "line", "n": ', '12, "parts": []}'),
        (TREE, '{"kind": "line", "parts": [{"kind": "note", "size": "S", "n": ', "1.0}]}"),
        (TREE, '{"kind": "note", "text": ', "12}"),
        (TREE, '{"text": "a", "size": ', '"S", "kind": "note"}'),
        ({"items": TEXT, "maxItems": 2}, "", '["a", "b"'),
        ({"items": TEXT, "maxItems": 2}, '["a", "b"]', ""),
        ({"items": TEXT | {"minLength": 1}, "minItems": 1}, '["a", "b', ""),
        ({"items": TEXT | {"minLength": 1}, "minItems": 1}, '["a", ', '""]'),
        ({"items": TEXT, "minItems": 1}, "", "[ ]"),
        ({"items": {"$ref": "#"}}, "[" * 32, "[" * 2000),
        ({"properties": {"a": TEXT}}, '{"a": "b", ', "oops: 1}"),
        ({"items": TEXT}, '["a"', "}"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_what_is_held(schema, sent, held):
    assert flowing(schema, [sent + held]) == flowing(schema, sent + held) == sent


def test_a_gap_that_may_be_filled_holds_the_rest():
    schema = {"properties": {"a": {"type": ["string", "null"]}, "b": WHOLE}, "required": ["a"]}
    texts = '{"a": null, "b": 1}', '{"a": "x" }'
    assert [flowing(schema, text, lambda gap: True) for text in texts] == ['{"a": ', '{"a": "x"']
    assert [flowing(schema, text) for text in texts] == list(texts)


NOTES = st.fixed_dictionaries(
    {"kind": st.just("note")},
    optional={"n": st.sampled_from([7, 2.0, "3"]), "text": st.text('a"\\}'), "size": st.sampled_from(["S", "m"])},
)
TREES = st.recursive(
    NOTES,
    lambda inner: st.fixed_dictionaries(
        {"kind": st.just("line")}, optional={"n": st.sampled_from([1, 4.0]), "parts": st.lists(inner, max_size=3)}
    ),
    max_leaves=6,
)


def tags_first(value):
    return {"kind": None} | value | ({"parts": list(map(tags_first, value["parts"]))} if "parts" in value else {})


@given(TREES, st.data())
def test_all_of_a_healthy_value_flows_and_nothing_that_is_respelt(value, data):
    indent, value = data.draw(st.sampled_from([None, 1])), data.draw(st.sampled_from([value, tags_first(value)]))
    text = json.dumps(value, indent=indent)
    result, sent = review(text, msgspec.json.encode(TREE), "2020-12"), flowing(TREE, data.draw(cut_up(text)))
    assert not result.faults
    assert result.text.startswith(sent)
    assert (sent == text) != bool(result.repairs) or text != json.dumps(tags_first(value), indent=indent)


def test_free_text_flows_only_under_its_own_key():
    assert flowing(FREE_TEXT, '{"input": "ls') == '{"input": "ls'
    assert flowing(FREE_TEXT, '{"script": "ls') == "{"
