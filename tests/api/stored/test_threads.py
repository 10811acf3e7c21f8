"""The threads of the Messages API."""

import anthropic
import pytest

from tests.support.canned import stream, whole
from tests.support.storing import asked, stopped_clock, texts_sent


def turn(text, after=None, **fields):
    thread = {"type": "continue", "previous_message_id": after} if after else {"type": "create"}
    return {"model": "any", "max_tokens": 9, "messages": [{"role": "user", "content": text}], "thread": thread} | fields


def sdk_of(client, key="k"):
    return anthropic.AsyncAnthropic(base_url=str(client.make_url("")), api_key=key, max_retries=0).beta.messages


@pytest.mark.parametrize("system", ["Be brief.", "Be brief." * 999], ids=["short", "long"])
async def test_a_thread_keeps_its_system_text_its_tools_and_its_turns(canned, system):
    client = await canned(whole(content="A"), stream("B"), whole(content="C"))
    sdk, tools = sdk_of(client), [{"name": "weather", "input_schema": {"type": "object"}}]
    first = await sdk.create(**turn("one", system=system, tools=tools))
    start, *_ = [event async for event in await sdk.create(**turn("two", first.id), stream=True)]
    await sdk.create(**turn("three", start.message.id))
    assert texts_sent(client) == [system, "one", "A", "two", "B", "three"]
    assert client.received[-1]["tools"] == client.received[0]["tools"]


async def test_a_lost_thread_gets_the_error_on_which_the_sdk_sends_everything_again(canned, monkeypatch):
    clock = stopped_clock(monkeypatch)
    client = await canned(store_ttl=60)
    first = await sdk_of(client).create(**turn("one"))
    for key, wait, reason in (("other", 0, "another key"), ("k", 61, "it has expired")):
        clock.now += wait
        with pytest.raises(anthropic.NotFoundError, match=reason) as error:
            await sdk_of(client, key).create(**turn("two", first.id))
        assert error.value.body["error"]["details"] == {"error_code": "thread_not_found"}


@pytest.mark.parametrize("thread", [{"type": "continue"}, {"type": "fork"}, "create"])
async def test_a_malformed_thread_is_named(canned, thread):
    refusal = await asked(await canned(), "POST /messages", turn("one", thread=thread), 400)
    assert refusal["error"]["message"].startswith("thread")
