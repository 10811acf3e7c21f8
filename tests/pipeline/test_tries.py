"""One loop: whether the model is asked again depends only on what the client has got."""

import asyncio

import pytest

from proxy.core.errors import (
    BackendError,
    BusyError,
    ContextOverflowError,
    RequestError,
    UnfitValueError,
    Violation,
    WithheldCall,
)
from proxy.core.turn import Message, Turn
from proxy.pipeline.attempts import Form, FormError
from proxy.pipeline.preparation import Preparation
from proxy.pipeline.tries import Sent, Try, next_try
from proxy.runtime.settings import Settings
from tests.support.canned import CHAT, Reply, frame, outcome, raw
from tests.support.chat import Answer, chunks_in, request_for, tool
from tests.support.families import spelled
from tests.support.grammars import schema_format

SAVE = tool("save", text={"type": "string"})
SAVE["function"] |= {"strict": True}
SAVE["function"]["parameters"] |= {"required": ["text"]}
NAMED = schema_format({"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]})
LONG = Turn(tuple(Message(role, "x" * 99) for role in ("user", "assistant", "user")), may_truncate=True)
FIRST = Try(Preparation(LONG, Settings(), lambda _: None), retries=1)
VIOLATION = Violation("No.", "invalid_answer")


def calls(*arguments):
    return spelled("hermes", *(("save", each) for each in arguments))


@pytest.mark.parametrize(
    ("failure", "after"),
    [
        (VIOLATION, {Sent.NOTHING, Sent.SOUND_PARTS}),
        (WithheldCall("No.", "tool_choice_ignored"), {Sent.NOTHING, Sent.SOUND_PARTS}),
        (FormError("No.", Form(is_whole=True)), {Sent.NOTHING, Sent.SOUND_PARTS}),
        (ContextOverflowError(), {Sent.NOTHING}),
        (BackendError("No."), {Sent.NOTHING}),
        (BusyError("No."), {Sent.NOTHING}),
        (RequestError("No."), set()),
        (UnfitValueError("No."), set()),
    ],
)
def test_what_the_client_has_got_decides_the_remedies(failure, after):
    tries = {sent: next_try(FIRST, failure, sent, "one", has_other=True) for sent in Sent}
    assert {sent for sent, following in tries.items() if following} == after
    assert FIRST not in tries.values()


def test_every_remedy_runs_out():
    second = next_try(FIRST, VIOLATION, Sent.NOTHING, "one", has_other=False)
    assert next_try(second, VIOLATION, Sent.NOTHING, "one", has_other=False) is None
    assert next_try(FIRST, BackendError("No."), Sent.NOTHING, "one", has_other=False) is None


def test_a_correction_is_shown_and_the_client_is_not_blamed_if_it_does_not_fit():
    second, overflow = next_try(FIRST, VIOLATION, Sent.NOTHING, "one", has_other=False), ContextOverflowError()
    assert second.corrected(LONG).messages[-1].content == "That was refused: No.. Try again."
    assert (FIRST.error_for(overflow), second.error_for(overflow)) == (overflow, VIOLATION)


@pytest.mark.parametrize("streamed", [False, True])
class TestStreamedOrWhole:
    async def test_a_refused_call_is_asked_for_again_and_no_text_is_sent_twice(self, raw_before, streamed):
        before = "<think>\n", "Hm.", "\n</think>\n\n", "Saving."
        client = await raw_before(raw(*before, calls({})), raw(*before, calls({"text": "a"})))
        answer, _ = await outcome(client, streamed=streamed, tools=[SAVE])
        assert answer == Answer("Saving.", "Hm.", [("save", {"text": "a"})], "tool_calls")
        assert '"text" is a required property' in client.received[1]["prompt"].replace('\\"', '"')

    @pytest.mark.parametrize("second", [[{"text": "b"}], [{"text": "a"}, {"text": "b"}]])
    async def test_a_sound_call_before_it_arrives_once(self, raw_before, streamed, second):
        client = await raw_before(raw(calls({"text": "a"}), calls({})), raw(calls(*second)))
        answer, _ = await outcome(client, streamed=streamed, tools=[SAVE])
        assert answer.calls == [("save", {"text": "a"}), ("save", {"text": "b"})]

    async def test_an_answer_in_words_after_the_refusal_is_added(self, raw_before, streamed):
        client = await raw_before(raw("Saving. ", calls({"text": "a"}), calls({})), raw("That is all."))
        answer, _ = await outcome(client, streamed=streamed, tools=[SAVE])
        assert answer == Answer("Saving. That is all.", "", [("save", {"text": "a"})], "tool_calls")

    async def test_prose_in_the_place_of_json_is_asked_for_again(self, raw_before, streamed):
        thought = "<think>\n", "Hm.", "\n</think>\n\n"
        client = await raw_before(raw(*thought, "Ann."), raw(*thought, '{"name": "Ann"}'))
        assert (await outcome(client, streamed=streamed, **NAMED))[0] == Answer('{"name": "Ann"}', "Hm.")

    async def test_each_choice_has_its_own_tries(self, raw_before, streamed):
        client = await raw_before(raw("Ann."), raw('{"name": "Ann"}'))
        body = await (await client.post(CHAT, json=request_for("Hi", stream=streamed, n=2, **NAMED))).text()
        assert (body.count("Ann"), len(client.received)) == (2, 3)
        assert not streamed or {each["choices"][0]["index"] for each in chunks_in(body)} == {0, 1}


async def test_a_stream_that_has_had_a_faulty_part_gets_the_error(raw_before):
    has_arrived = asyncio.Event()
    client = await raw_before(raw('{"nick": "Ann"', has_arrived, "}"), raw('{"name": "Ann"}'))
    response = await client.post(CHAT, json=request_for("Hi", stream=True, **NAMED))
    await response.content.readuntil(b"Ann")
    has_arrived.set()
    assert ("invalid_answer" in await response.text(), len(client.received)) == (True, 1)


async def test_a_whole_reply_fails_over_after_its_first_token(raw_before, gateway_with):
    broken, sound = await raw_before(Reply((frame({"content": "Half"}),))), await raw_before(raw("Whole"))
    urls = [each.pool.services.settings.backend for each in (broken, sound)]
    client = await gateway_with(models={"any": {"backends": urls}})
    while not broken.received:
        question = f"Question {len(sound.received)}"
        assert (await outcome(client, question, streamed=False))[0] == Answer("Whole")
