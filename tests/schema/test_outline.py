"""A schema in words: all that a model needs of it, and nothing that it could copy."""

from typing import Literal

import pytest
from pydantic import BaseModel, Field

from proxy.schema.document import Document
from proxy.schema.outline import outline

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


class Line(BaseModel):
    """One kind of goods."""

    item_name: str = Field(description="As printed")
    quantity: int = Field(1, ge=1)


class Order(BaseModel):
    """An order from the shop."""

    title: str
    status: Literal["open", "sent"]
    lines: list[Line]
    due: str | None = Field(None, title="Day of delivery")
    prices: dict[str, float]


def test_a_pydantic_model():
    assert outline(Document(Order.model_json_schema())).splitlines() == [
        "a JSON object with these keys:",
        '- "title" (string)',
        '- "status" (string, such as "open", "sent")',
        '- "lines" (array of objects): One kind of goods.',
        '  - "item_name" (string): As printed',
        '  - "quantity" (integer, default: 1, minimum: 1, optional)',
        '- "due" (string or null, optional): Day of delivery',
        '- "prices" (object whose values are numbers)',
        "An order from the shop.",
        "Use null for what is not known.",
    ]
    without = outline(Document(Order.model_json_schema()), says_null=False)
    assert '- "due" (string): Day of delivery' in without
    assert [word for word in ("null", "optional", "Leave out") if word in without] == []


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"type": "object"}, "a JSON object."),
        ({"type": "object", "additionalProperties": WHOLE}, "a JSON object whose values are integers."),
        (
            {"items": {"enum": [1, 2]}, "uniqueItems": True},
            "a JSON array of integers, such as 1, 2, uniqueItems: true.",
        ),
        ({"items": {"items": TEXT}}, "a JSON array of arrays of strings."),
        (
            WHOLE | {"minimum": 1 - 2**53, "maximum": 2**53 - 1, "not": {"const": 3}},
            'a JSON integer, not: {"const": 3}.',
        ),
        (TEXT | {"pattern": "^a$"}, "a JSON string, checked later by the regex pattern ^a$."),
        (TEXT | {"format": "email", "pattern": "@"}, "a JSON string, format: email."),
        (
            {"oneOf": [{"const": 1, "description": "Low"}, {"const": 2, "description": "High"}]},
            "JSON: 1 (Low) or 2 (High).",
        ),
        (
            {"properties": {"kids": {"items": {"$ref": "#"}}, "no": False}, "required": ["kids"]},
            'a JSON object with these keys:\n- "kids" (array of objects of the same form as the answer)',
        ),
        (
            {"properties": {"a": TEXT}, "additionalProperties": WHOLE},
            'a JSON object with these keys:\n- "a" (string, optional)\n- any other key (integer)\n'
            "Leave out what is not known.",
        ),
    ],
)
def test_other_forms(schema, words):
    assert outline(Document(schema)) == words


@pytest.mark.parametrize(
    "draft", ["http://json-schema.org/draft-07/schema#", "https://json-schema.org/draft/2020-12/schema"]
)
def test_every_description_reaches_the_model(draft):
    def described(number, **schema):
        return schema | {"description": f"Note {number}."}

    properties = {
        "referred": described(1, **{"$ref": "#/definitions/thing"}),
        "list": described(2, items=described(3, type="string")),
        "map": {"additionalProperties": described(4, type="integer")},
        "union": described(5, anyOf=[described(n, properties={f"k{n}": described(n + 2)}) for n in (6, 7)]),
        "pair": {"prefixItems": [described(10)]},
        "all": {"allOf": [described(11), described(12)]},
    }
    schema = described(0, properties=properties, definitions={"thing": described(13, properties={"k": described(14)})})
    schema |= {"$schema": draft, "if": {"required": ["map"]}, "then": {"properties": {"late": described(15)}}}
    words = outline(Document(schema))
    assert words.startswith("a JSON object, if: ")
    assert [number for number in range(16) if f"Note {number}." not in words] == []


def test_a_schema_that_would_grow_without_bound_is_shown_as_it_is():
    levels = {str(n): {"properties": {key: {"$ref": f"#/$defs/{n + 1}"} for key in "ab"}} for n in range(40)}
    words = outline(Document({"$ref": "#/$defs/0", "$defs": levels | {"40": TEXT}}))
    assert words.startswith('JSON that follows this JSON Schema:\n{"$ref": "#/$defs/0"')
