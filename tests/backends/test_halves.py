"""Characters that a backend cuts in two."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.backends.chat.wire import Delta, deltas_of
from tests.support.canned import DONE, Reply, call, calling, chunk, frame, outcome, stream, thought, whole
from tests.support.chat import Answer
from tests.support.faults import TOOLS, called

HALVES = pytest.mark.parametrize("half", [b"\xe2\x82", b"\xf0\x9f\x98", b"\xc3", rb"\ud83d", rb"\ude00"])
PLACES = {
    "content": lambda text: text,
    "parts": lambda text: {"content": [{"type": "text", "text": text}]},
    "reasoning": thought,
    "arguments": lambda text: calling(call(None, text)),
}


def with_half(reply, half):
    return Reply(tuple(piece.replace(b"@", half) for piece in reply.pieces))


def text_in(body):
    deltas, failure = deltas_of(body)
    assert not failure
    delta = Delta.joined(deltas)
    return delta.reasoning + delta.content + "".join(each.arguments for each in delta.calls)


@given(st.text("aé€😀💩📂\ufffd", min_size=1, max_size=5), st.sampled_from(list(PLACES)), st.booleans(), st.data())
def test_characters_are_joined_and_only_the_last_can_be_lost(text, place, as_escapes, data):
    encoding, size = ("utf-16-be", 2) if as_escapes else ("utf-8", 1)
    encoded = text.encode(encoding)
    encoded = encoded[: size * data.draw(st.integers(1, len(encoded) // size))]
    units = [encoded[at : at + size] for at in range(0, len(encoded), size)]
    units = [rb"\u" + unit.hex().encode() for unit in units] if as_escapes else units
    ends = sorted(data.draw(st.sets(st.integers(1, len(units)))) | {len(units)})
    pieces = [b"".join(units[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
    body = b"".join(frame(chunk(PLACES[place]("@"))).replace(b"@", piece) + frame(chunk()) for piece in pieces)
    ending = data.draw(st.sampled_from([DONE, frame(chunk(finish="length"))]))
    assert text_in(body + ending) == encoded.decode(encoding, errors="replace")


def test_the_halves_of_interleaved_calls_are_kept_apart():
    parts = [call("a", "\ud83d", 0), call("b", "\ud83c", 1), call(None, "\ude00", 0), call(None, "\udf0d", 1)]
    assert text_in(b"".join(stream(*map(calling, parts)).pieces)) == "😀🌍"


def test_the_log_probabilities_of_both_halves_are_kept():
    halves = [{"delta": {"content": half}, "logprobs": {"content": [{"token": half}]}} for half in "\ud83d\ude00"]
    delta = Delta.joined(deltas_of(b"".join(frame({"choices": [each]}) for each in halves) + DONE)[0])
    assert (delta.content, delta.logprobs) == ("😀", [{"token": "\ufffd"}] * 2)


@HALVES
def test_half_a_character_in_an_event_of_several_lines(half):
    event = b"data: " + json.dumps(chunk("A@", "length")).replace(", ", ",\ndata: ").encode() + b"\n\n"
    assert text_in(event.replace(b"@", half)) == "A\ufffd"


@HALVES
async def test_the_client_gets_its_answer(relay_to, half):
    city = call("get", '{"city": "@"}', 0, "a")
    for streamed, reply, answer in [
        (True, stream(thought("Hm@"), "A", "@", finish="length"), Answer("A\ufffd", "Hm\ufffd", [], "length")),
        (False, whole("length", reasoning="Hm@", content="A@"), Answer("A\ufffd", "Hm\ufffd", [], "length")),
        (True, stream(calling(city), finish="tool_calls"), called(("get", {"city": "\ufffd"}))),
        (False, whole("tool_calls", tool_calls=[city]), called(("get", {"city": "\ufffd"}))),
        (True, stream(calling(call("get", '{"city": "@', 0, "a")), finish="length"), Answer(finish="length")),
    ]:
        assert (await outcome(await relay_to(None, with_half(reply, half)), streamed=streamed, **TOOLS))[0] == answer
