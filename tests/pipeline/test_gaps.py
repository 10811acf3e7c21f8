"""A null that the question belies is filled in, at the price of one request, which is spent only where it can pay."""

import datetime
import json

import pytest
from pydantic import BaseModel

from tests.support.canned import Reply, outcome, raw
from tests.support.grammars import schema_format


class Invoice(BaseModel):
    vendor: str
    date: datetime.date | None
    total: float | None = None


class Contact(BaseModel):
    email: str | None
    phone: str | None


INVOICE, CONTACT = (schema_format(each.model_json_schema()) for each in (Invoice, Contact))
EMPTY = '{\n  "vendor": "Acme",\n  "date": null\n}'
BILL = "Acme, 12 March 2024, total 450.00"
pytestmark = pytest.mark.parametrize("streamed", [False, True])


async def test_stated_values_are_filled_in(raw_before, streamed):
    client = await raw_before(raw(*EMPTY), raw('{"vendor": "Acme", "date": "2024-03-12", "total": 450.00}'))
    answer, repairs = await outcome(client, BILL, streamed, **INVOICE)
    assert answer.content == '{\n  "vendor": "Acme",\n  "date": "2024-03-12", "total": 450.00\n}'
    assert repairs == {"false_null"}
    words = [each["prompt"].partition(BILL)[0] for each in client.received]
    assert [("null" in each, "optional" in each) for each in words] == [(True, True), (False, False)]


@pytest.mark.parametrize("phone", ["555-0100", "mia@example.com", "example", None])
async def test_a_value_that_is_invented_or_used_already_is_not(raw_before, streamed, phone):
    first = {"email": "mia@example.com", "phone": None}
    client = await raw_before(raw(*json.dumps(first)), raw(json.dumps(first | {"phone": phone})))
    answer, repairs = await outcome(client, "Write to mia@example.com.", streamed, **CONTACT)
    assert (answer.content, repairs, len(client.received)) == (json.dumps(first), set(), 2)


async def test_a_failure_of_the_question_costs_no_answer(raw_before, streamed):
    client = await raw_before(raw(*EMPTY), Reply((b"",), 500))
    assert (await outcome(client, BILL, streamed, **INVOICE))[0].content == EMPTY


@pytest.mark.parametrize(
    ("question", "thought", "options"),
    [
        ("A bill from Acme.", "", {}),
        (BILL, "<think>\nNo date.\n</think>\n\n", {}),
        (BILL, "", {"size": 3 * 10**9}),
        (BILL, "", {"schema_in_prompt": False}),
    ],
    ids=["nothing to find", "it has reasoned", "a larger model", "it was not told of null"],
)
async def test_no_request_is_spent_where_it_cannot_pay(raw_before, streamed, question, thought, options):
    client = await raw_before(raw(*thought, *EMPTY), **options)
    answer, _ = await outcome(client, question, streamed, **INVOICE)
    assert (answer.content, len(client.received)) == (EMPTY, 1)


async def test_nor_on_a_form_that_is_meant_to_stay_mostly_empty(raw_before, streamed):
    client = await raw_before(raw(*"{}"))
    form = schema_format({"properties": {f"key{number}": {"type": "string"} for number in range(21)}})
    assert ((await outcome(client, BILL, streamed, **form))[0].content, len(client.received)) == ("{}", 1)
