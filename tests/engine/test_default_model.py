"""The default model's real weights, through the `openai` client and its Agents SDK."""

import json
from datetime import date

import agents
import openai
import pytest
from pydantic import BaseModel, Field, create_model

from proxy.runtime.settings import DEFAULT_MODEL
from tests.support import tools
from tests.support.chat import tool, user
from tests.support.servers import gateway

TEXT = {"type": "string"}
# A cached prompt rounds differently, which can tip a close choice.
SETTINGS = {"model": "any", "temperature": 0, "max_tokens": 80, "extra_body": {"cache_prompt": False}}


class Book(BaseModel):
    title: str
    author: str


@pytest.fixture(scope="module")
def server():
    flags = "--cache-dir", tools.MODELS, "--context-size", 2048, "--engine-args=-t 1", *tools.engine_flags("built-in")
    with gateway(*flags, patience=600) as server:
        assert [each.id for each in server.client.models.list()] == [DEFAULT_MODEL]
        yield server


@pytest.mark.parametrize(
    ("question", "name", "key", "schema", "value"),
    [
        ("Transfer 25000 dollars.", "transfer", "amount", {"type": "integer", "maximum": 10000}, 25000),
        ("Set the thermostat to 5.", "set_thermostat", "degrees", {"type": "integer", "minimum": 10}, 5),
        ("Get ticket ENG-42.", "get_ticket", "id", TEXT | {"pattern": r"^[A-Z]{3}-\d{4}$"}, "ENG-42"),
        ("Fetch https://example.org/München", "fetch", "url", TEXT | {"format": "uri"}, "https://example.org/München"),
        ("Transfer 19.99 dollars.", "transfer", "amount", {"type": "integer"}, 19.99),
        (
            'Post "The shop is closed on Monday morning"',
            "post",
            "text",
            TEXT | {"maxLength": 20},
            "The shop is closed on Monday morning",
        ),
    ],
)
def test_a_call_has_the_value_that_was_asked_for_even_against_its_schema(server, question, name, key, schema, value):
    reply = server.client.chat.completions.create(
        messages=user(question), tools=[tool(name, **{key: schema})], **SETTINGS
    )
    (call,) = reply.choices[0].message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == (name, {key: value})


def test_a_stated_value_is_refused_respelt_or_filled_in(server):
    def parsed(question, **fields):
        form = create_model("Record", **fields)
        reply = server.client.chat.completions.parse(messages=user(question), response_format=form, **SETTINGS)
        return reply.choices[0].message.parsed

    with pytest.raises(openai.UnprocessableEntityError, match=r"\$.age: 16 is less than the minimum of 18"):
        parsed("Tim is 16 years old", age=(int, Field(ge=18)))
    assert parsed("The fair is in Germany.", country=(str, Field(pattern="^[A-Z]{2}$"))).country == "DE"
    assert parsed("Extract the invoice: Acme, 12 March 2024.", vendor=str, date=date | None).date == date(2024, 3, 12)
    assert 11 <= parsed("Rate this film: a dull plot.", stars=(int, Field(ge=11, le=15))).stars <= 15


def test_a_schema_is_filled_in_and_not_copied(server):
    question = user("Extract the book: Dune by Frank Herbert.")
    reply = server.client.chat.completions.parse(messages=question, response_format=Book, **SETTINGS)
    assert reply.choices[0].message.parsed == Book(title="Dune", author="Frank Herbert")


async def test_an_agent_finishes_a_task_of_two_steps_from_stored_responses(server):
    steps = []

    def find_order(customer: str) -> str:
        """Find the number of a customer's order."""
        steps.append(customer)
        return "The order number is 5817."

    def get_status(order_number: int) -> str:
        """Get the status of an order by its number."""
        steps.append(order_number)
        return "It was shipped on Tuesday."

    agents.set_tracing_disabled(True)
    async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="unused") as client:
        agent = agents.Agent(
            "clerk",
            model=agents.OpenAIResponsesModel("any", client),
            model_settings=agents.ModelSettings(temperature=0, max_tokens=80, extra_body=SETTINGS["extra_body"]),
            tools=list(map(agents.function_tool, (find_order, get_status))),
        )
        first = await agents.Runner.run(agent, "Find the order of the customer Acme.", auto_previous_response_id=True)
        result = await agents.Runner.run(agent, "Get its status.", previous_response_id=first.last_response_id)
    assert (steps, "Tuesday" in result.final_output) == (["Acme", 5817], True)
