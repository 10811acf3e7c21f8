"""A value is respelt only if the new spelling says the same, and loosening a schema only ever allows more."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.core.repairs import Repair
from proxy.schema.loosening import loosened
from proxy.schema.review import guide_for, review
from proxy.schema.validation import DRAFTS, faults_in

TEXT, WHOLE, NUMBER = ({"type": name} for name in ("string", "integer", "number"))
DRAFT = "2020-12"


def like(pattern):
    return TEXT | {"pattern": f"^{pattern}$"}


def among(*values):
    return {"enum": list(values)}


def reviewed(schema, value):
    return review(json.dumps({"v": value}), msgspec.json.encode({"properties": {"v": schema}}), DRAFT)


@pytest.mark.parametrize(
    ("schema", "written", "respelt"),
    [
        (like(r"[A-Z]{2}-\d{4}"), "kx 4821", "KX-4821"),
        (like(r"\(\d{3}\) \d{3}-\d{4}"), "555.867.5309", "(555) 867-5309"),
        (like(r"\d{10}"), 5558675309, "5558675309"),
        (like("[0-9a-f]{6}"), "#FFAA00", "ffaa00"),
        (like("[a-z0-9-]+"), "My First Post", "my-first-post"),
        (like(r"\d+\.\d\d"), "12.5", "12.50"),
        (like(r"\d\d\.\d\d\.\d{4}"), "1990-07-23", "23.07.1990"),
        (like(r"\d{8}"), "April 19th, 2027", "20270419"),
        (like(r"\d\d:\d\d"), "12:05 a.m.", "00:05"),
        (TEXT | {"format": "date"}, "5 of March 2027", "2027-03-05"),
        (TEXT | {"format": "date"}, "03/25/2027", "2027-03-25"),
        (TEXT | {"format": "date"}, "2027-03-25T00:00:00Z", "2027-03-25"),
        (TEXT | {"format": "time"}, "3 pm", "15:00:00"),
        (TEXT | {"format": "date-time"}, "2027-03-25 10:30 +0100", "2027-03-25T10:30:00+01:00"),
        (among("to_do", "in_progress"), "In Progress", "in_progress"),
        (among("Sao Paulo", "Lima"), "São Paulo", "Sao Paulo"),
        (among("DE", "FR"), "Germany", "DE"),
        (among("Germany", "France"), "DEU", "Germany"),
        (among("USD", "EUR"), "euros", "EUR"),
        (among("CA", "TX"), "Texas", "TX"),
        (like("[A-Z]{2}"), "South Korea", "KR"),
        (among("C", "F"), "Fahrenheit", "F"),
        (among("mon", "tue"), "Tuesday", "tue"),
        (among(1, 2), "2", 2),
        (NUMBER, "$1,250.50", 1250.5),
        (WHOLE, "twenty-five", 25),
        (WHOLE, 3.0, 3),
        ({"type": "boolean"}, "Yes", True),
        ({"anyOf": [TEXT | {"format": "date"}, {"type": "null"}]}, "N/A", None),
    ],
)
def test_a_value_that_fits_in_another_spelling(schema, written, respelt):
    result = reviewed(schema, written)
    assert (list(result.faults), result.repairs) == ([], {Repair.RESPELT_VALUE})
    assert repr(json.loads(result.text)["v"]) == repr(respelt)
    assert not reviewed(schema, respelt).repairs


@pytest.mark.parametrize(
    ("schema", "written"),
    [
        *((like(r"\d+"), each) for each in ("2.5", "-18", "3-5", "1/2", "1:30", "1234.567", "12%", "12\n")),
        (like(r"\d+mg"), "2.5 mg"),
        (like(r"\d{4}"), "831"),
        (like(r"\d{2}"), "007"),
        (like(r"\d+\.\d\d"), "12.505"),
        (like(r"\+\d+"), "5558675309"),
        (like(r"\d+\.\d+"), "1.2.3"),
        (like("[a-z]+"), "/etc/passwd"),
        (like(r"\d\d\.\d\d\.\d\d\d\d"), "1990-13-23"),
        (TEXT | {"format": "date"}, "2027-03-25T10:30:00Z"),
        (TEXT | {"format": "email"}, "jo bell@example.org"),
        (TEXT | {"maxLength": 7}, "New York"),
        *((among("A", "B", "C"), each) for each in ("A+", "A-", "AB", "C#", "C++")),
        (among("Java", "Go"), "JavaScript"),
        (among("English", "French"), "Polish"),
        (among("AU", "DE"), "Austria"),
        (among("m", "km"), "miles"),
        (among("S", "M", "L", "XL"), "XXL"),
        (WHOLE, 2.5),
        (WHOLE, "5 million"),
        (WHOLE | {"minimum": 0}, "-18"),
    ],
)
def test_one_that_would_say_something_else_is_left(schema, written):
    result = reviewed(schema, written)
    (fault,) = result.faults
    assert (json.loads(result.text)["v"], list(fault.spellings), fault.is_of_value) == (written, [], True)


def test_only_the_model_can_tell_the_day_from_the_month_or_name_a_time_zone():
    (fault,) = reviewed(TEXT | {"format": "date"}, "03/04/2027").faults
    assert sorted(fault.spellings) == ["2027-03-04", "2027-04-03"]
    (fault,) = reviewed(TEXT | {"format": "date-time"}, "2027-03-04T10:00").faults
    assert {each[:19] for each in fault.spellings} == {"2027-03-04T10:00:00"}


def pet(kind, **more):
    return {"properties": {"kind": {"const": kind}} | more, "required": ["kind", *more]}


PETS = {
    "$defs": {"cat": pet("cat", lives=WHOLE | {"maximum": 9}), "dog": pet("dog", lives=WHOLE | {"maximum": 1})},
    "type": "array",
    "items": {"oneOf": [{"$ref": "#/$defs/dog"}, {"$ref": "#/$defs/cat"}]},
}


def test_in_a_union_the_limit_is_that_of_the_alternative_that_was_meant():
    text, schema = '[{"kind": "dog", "lives": 1}, {"kind": "cat", "lives": 12}, 0]', msgspec.json.encode(PETS)
    assert str(review(text, schema, DRAFT).faults[0]) == "$[1].lives: 12 is greater than the maximum of 9"
    guide = msgspec.json.encode(guide_for(text, {(1, "lives"): ()}, schema, DRAFT))
    lives = (1, 9), (1, 10), (0, 9)
    tries = [json.dumps([{"kind": "dog", "lives": dog}, {"kind": "cat", "lives": cat}]) for dog, cat in lives]
    assert [not faults_in(each, guide, DRAFT) for each in tries] == [True, False, False]


def test_the_tags_of_a_union_are_its_syntax():
    loose = msgspec.json.encode(loosened(PETS, DRAFTS[DRAFT].uri))
    assert [not faults_in(f'[{{"kind": "{each}", "lives": 12.5}}]', loose, DRAFT) for each in ("cat", "cow")] == [
        True,
        False,
    ]


LEAVES = [
    WHOLE | {"maximum": 1},
    among("a", 2),
    {"const": None},
    TEXT | {"maxLength": 1},
    {"not": among("a")},
    like("b"),
]
SCHEMAS = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.one_of(
        st.builds(lambda each: {"items": each, "maxItems": 1}, inner),
        st.builds(lambda each: {"properties": {"enum": each}, "minProperties": 1}, inner),
        st.builds(
            lambda keyword, parts: {keyword: parts},
            st.sampled_from(["anyOf", "oneOf", "allOf"]),
            st.lists(inner, min_size=1),
        ),
        st.builds(lambda first, second: {"if": first, "then": second}, inner, inner),
    ),
    max_leaves=5,
)
VALUES = st.recursive(
    st.sampled_from([0, 2, "a", "b", None]),
    lambda inner: st.lists(inner, max_size=2) | st.fixed_dictionaries({"enum": inner}),
)


@given(SCHEMAS, st.lists(VALUES, min_size=10, max_size=10), st.booleans())
def test_whatever_is_valid_is_valid_under_the_loosened_schema(schema, values, has_slack):
    schema = json.loads(json.dumps(schema))  # so that no two parts are one object
    exact, loose = map(msgspec.json.encode, (schema, loosened(schema, DRAFTS[DRAFT].uri, has_slack)))
    for text in map(json.dumps, values):
        assert faults_in(text, exact, DRAFT) or not faults_in(text, loose, DRAFT)
