"""Ollama's request and stream, where a real one cannot be made to show them."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.backends.adapter import RelayedRequest
from proxy.backends.chat.delta import Delta
from proxy.backends.ollama.request import ModelFacts, chat_body
from proxy.backends.ollama.wire import LineDecoder
from proxy.core.errors import RequestError
from proxy.core.turn import Media, Message, Thinking, Turn, text_and_media
from proxy.runtime.settings import ModelSettings
from proxy.transport.feed import decode_whole

CALL = {"function": {"name": "count", "arguments": {"n": 3}}}
LINES = [
    {"message": {"thinking": "Hm… é"}},
    {"message": {"content": "a\nb"}},
    {"message": {"tool_calls": [CALL, CALL]}},
    {"done": True, "done_reason": "stop", "prompt_eval_count": 7, "eval_count": 4},
]
HI = (Message("user", "Hi"),)
SEEING = ModelFacts("m", frozenset({"vision", "thinking"}), ("<end>",))


def encoded(lines):
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines).encode()


def body_for(model=SEEING, messages=HI, version="0.24.0", **fields):
    return chat_body(RelayedRequest(turn=Turn(messages, **fields), model="m", settings=ModelSettings()), model, version)


def image(url):
    return Media("image", "here", url)


@given(st.lists(st.integers(0, len(encoded(LINES))), max_size=8))
def test_a_stream_reads_the_same_wherever_it_is_cut(cuts):
    data, decoder, places = encoded(LINES), LineDecoder(), [0, *sorted(cuts), None]
    read = Delta.joined([each for at, end in pairwise(places) for each in decoder.feed(data[at:end])])
    assert (read.reasoning, read.content, read.finish, read.usage.prompt) == ("Hm… é", "a\nb", "tool_calls", 7)
    assert [(call.index, call.arguments) for call in read.calls] == [(0, '{"n": 3}'), (1, '{"n": 3}')]
    assert (decoder.is_over, decoder.failure) == (True, None)


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        (b"", "ended before"),
        (b'{"error": "the runner has died"}\n', "the runner has died"),
        (b'{"done": true, "done_reason": "unload"}\n', "unload"),
        (b"<html>\n", "unreadable"),
    ],
)
def test_only_done_with_a_known_reason_ends_an_answer(ending, words):
    deltas, failure = decode_whole(LineDecoder(), encoded(LINES[:2]) + ending)
    assert (len(deltas), words in str(failure)) == (2, True)


def test_images_keep_their_place_among_the_words():
    content, media = text_and_media(["Is", image("data:image/png;base64,QQ=="), "like", image("data:a;base64,Qg==")])
    assert body_for(messages=(Message("user", content, media=media),))["messages"] == [
        {"role": "user", "content": "Is"},
        {"role": "user", "images": ["QQ=="]},
        {"role": "user", "content": "like"},
        {"role": "user", "images": ["Qg=="]},
    ]


def test_an_image_by_its_address_is_refused():
    with pytest.raises(RequestError, match=r"here: .*base64"):
        body_for(messages=(Message("user", media=(image("https://example.org/a.png"),)),))


@pytest.mark.parametrize(
    ("thinking", "model", "think"),
    [
        (Thinking(), SEEING, None),
        (Thinking(True, "minimal"), SEEING, "low"),
        (Thinking(True, "max"), SEEING, "high"),
        (Thinking(budget=0), SEEING, False),
        (Thinking(True, "high"), ModelFacts("m", frozenset()), None),
        (Thinking(False), ModelFacts("m"), False),
    ],
)
def test_thinking_is_asked_for_in_ollamas_words(thinking, model, think):
    assert body_for(model, thinking=thinking).get("think") == think


def test_the_options_keep_the_modelfiles_stop_strings_and_the_clients_own():
    body = body_for(stop=("x",), max_tokens=5, options={"top_k": 3, "options": {"num_gpu": 0}, "keep_alive": "1h"})
    assert body["options"] == {"top_k": 3, "num_gpu": 0, "num_predict": 5, "stop": ["<end>", "x"]}
    assert (body["keep_alive"], body["truncate"], body["shift"]) == ("1h", False, False)


@pytest.mark.parametrize(
    ("version", "is_sent"), [("0.12.6", True), ("0.29.1", True), ("0.30.0", False), ("1.2.0", False), ("0.0.0", False)]
)
def test_shift_is_sent_only_where_it_does_not_load_the_model_again(version, is_sent):
    body = body_for(version=version)
    assert (body.get("shift"), body["truncate"]) == (False if is_sent else None, False)
