"""Compacting a conversation over HTTP, through the openai SDK."""

import openai
import pytest

from tests.support.canned import whole


def responses_of(client):
    return openai.AsyncOpenAI(base_url=str(client.make_url("/v1")), api_key="k", max_retries=0).responses


async def test_a_stored_conversation_goes_on_from_its_summary(canned):
    client = await canned(whole(content="Teal, at length."), whole(content="I chose teal."), whole(content="A"))
    responses = responses_of(client)
    first = await responses.create(model="any", input="Name a colour.")
    compacted = await responses.compact(model="any", previous_response_id=first.id)
    assert [item.type for item in compacted.output] == ["message", "compaction"]
    kept = compacted.to_dict(warnings=False)["output"]  # the types of the SDK have no message of the user here
    await responses.create(model="any", input=[*kept, {"role": "user", "content": "Why?"}])
    _, summarized, later = (" ".join(each["content"] for each in body["messages"]) for body in client.received)
    assert "Teal, at length." in summarized
    assert [text in later for text in ("Name a colour.", "I chose teal.", "at length")] == [True, True, False]


async def test_a_summary_that_is_cut_off_is_an_error(canned):
    with pytest.raises(openai.UnprocessableEntityError, match="did not finish a summary"):
        await responses_of(await canned(whole("length", content="I ch"))).compact(model="any", input="Hi")
