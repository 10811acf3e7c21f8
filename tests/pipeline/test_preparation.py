"""What becomes of a history that a model or its backend cannot take as it is."""

import json
import re
from base64 import b64encode
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.api.chat.request import read_request
from proxy.core.errors import RequestError
from proxy.core.repairs import Repair
from proxy.core.turn import Call, Media, Message, Turn
from proxy.pipeline.parts import with_parts_read
from proxy.pipeline.truncation import Truncation
from tests.support import tools
from tests.support.canned import CHAT, Reply, call, calling, outcome, stream, whole
from tests.support.chat import request_for, tool, user
from tests.support.servers import backend, gateway, scripted
from tests.support.vision import disc

LOOK = [tool("look", place={"type": "string"})]
NOTED = {"role": "assistant", "content": "Noted."}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + b64encode(disc(b"\0\0\0", 8)).decode()}}


def file(data, name="list.txt", header="data:text/plain;base64,"):
    return {"type": "file", "file": {"filename": name, "file_data": header + b64encode(data).decode()}}


PDF = file(b"%PDF-1.4\n1 0 obj", "plan.pdf", "data:application/pdf;base64,")


def exchange(result, name="look"):
    made = {"id": "c1", "type": "function", "function": {"name": name, "arguments": "{}"}}
    return [{"role": "assistant", "tool_calls": [made]}, {"role": "tool", "tool_call_id": "c1", "content": result}]


def refusing(message, status=400):
    return Reply((json.dumps({"error": {"message": message}}).encode(),), status)


def kinds_in(body):
    parts = [part for each in body["messages"] if isinstance(each["content"], list) for part in each["content"]]
    return [part["type"] for part in parts if part["type"] != "text"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m.gguf"
    (cue,) = scripted(path, tools.template(tools.QWEN35), {"done": "Hm.\n</think>\n\nDone."}).values()
    return path, cue


@pytest.fixture(scope="module", params=[("b9222", "auto"), ("b9222", "always"), ("b6441", "never")], ids="-".join)
def server(request, model):
    """A model that is blind, and whose template refuses a history without a question."""
    build, relay = request.param
    with (
        backend(model[0], "-c", "2048", build=build) as behind,
        gateway("--backend", behind.url, "--relay", relay) as server,
    ):
        server.cue = model[1]
        yield server


def repairs_for(server, path, body):
    before = server.repairs()
    status, text = server.call(path, body)
    assert (status, "Done." in text) == (200, True), text
    return server.repairs() - before


@pytest.mark.parametrize("streamed", [False, True])
def test_parts_of_a_result_that_the_model_cannot_take_become_notes(server, streamed):
    request = request_for(user(server.cue) + exchange([IMAGE, PDF]), tools=LOOK, stream=streamed)
    before = server.repairs()
    assert server.call(CHAT, request)[0] == 200
    assert server.repairs() - before == {"unreadable_part": 1}


@pytest.mark.parametrize("part", [IMAGE, PDF, file("Oats".encode("utf-16"))])
def test_in_the_newest_message_such_a_part_is_an_error_that_names_it(server, part):
    status, text = server.call(CHAT, request_for([*user([IMAGE]), NOTED, *user([{"type": "text", "text": "?"}, part])]))
    assert (status, json.loads(text)["error"]["param"]) == (400, "messages[2].content[1].type")


def test_the_message_after_a_refused_one_is_answered(server):
    assert repairs_for(server, CHAT, request_for(user([PDF]) + user(server.cue))) == {"unreadable_part": 1}


def test_a_text_file_reaches_the_model(server):
    assert not repairs_for(server, CHAT, request_for(user([file(server.cue.encode())])))


@pytest.mark.parametrize("rest", [[], exchange("Nothing.")])
def test_a_history_without_a_question_gets_one(server, rest):
    request = request_for([{"role": "system", "content": server.cue}, *rest], tools=LOOK)
    assert repairs_for(server, CHAT, request) == {"history_roles": 1}


def test_a_call_without_a_name_gets_one(server):
    request = request_for(user(server.cue) + exchange("No such tool.", name=""), tools=LOOK)
    assert repairs_for(server, CHAT, request) == {"history_name": 1}


def test_an_overflow_has_the_words_that_clients_look_for(server):
    def error(path, **fields):
        status, text = server.call(path, {"model": "m", "max_tokens": 9} | fields)
        assert status == 400
        return json.loads(text)["error"]

    long = user("pebble " * 3000)
    chat = error(CHAT, messages=long)
    assert chat["code"] == "context_length_exceeded"
    assert "exceeds the available context size" in chat["message"]
    assert f"this model's maximum context length is {chat['n_ctx']} tokens" in chat["message"]
    assert "exceeds the context window" in error("/v1/responses", input=long)["message"]
    assert re.match(r"prompt is too long: \d+ tokens > \d+ maximum", error("/v1/messages", messages=long)["message"])


def test_truncation_drops_the_oldest_turns_only_when_asked_to(server):
    items = [each for number in range(30) for each in (*user(f"{number} " + "pebble " * 20), NOTED)]
    request = {"model": "m", "input": items + user(server.cue), "max_output_tokens": 20}
    assert server.call("/v1/responses", request)[0] == 400
    assert repairs_for(server, "/v1/responses", request | {"truncation": "auto"}) == {"dropped_messages": 1}
    assert server.call("/v1/responses", request | {"truncation": "auto", "input": "pebble " * 3000})[0] == 400


async def test_only_the_kind_of_part_that_was_refused_is_dropped(canned):
    client = await canned(refusing("unsupported content[].type"), whole(content="A"))
    _, repairs = await outcome(client, user("Hi") + exchange([PDF, IMAGE]), streamed=False)
    assert (repairs, list(map(kinds_in, client.received))) == (
        {"unreadable_part"},
        [["file", "image_url"], ["image_url"]],
    )
    assert "file plan.pdf" in json.dumps(client.received[-1])


@pytest.mark.parametrize("held", [{"file_id": "file-1"}, {"file_data": "https://tides.example/a.pdf"}])
async def test_a_file_that_only_the_backend_can_find_goes_to_it(canned, held):
    client, part = await canned(whole(content="A")), {"type": "file", "file": held}
    await outcome(client, user([part]), streamed=False)
    assert client.received[0]["messages"][0]["content"] == [part]


@pytest.mark.parametrize(("message", "status"), [("temperature is too high", 400), ("image: no key", 401)])
async def test_another_refusal_drops_nothing(canned, message, status):
    client = await canned(refusing(message, status))
    response = await client.post(CHAT, json=request_for(user("Hi") + exchange([IMAGE])))
    assert (response.status, len(client.received)) == (status, 1)


@pytest.mark.parametrize(
    "part",
    [
        file("Öl\n".encode()),
        file("Öl\n".encode("utf-8-sig"), header="data:application/octet-stream;base64,"),
        file("Öl\n".encode(), header=""),
        {"type": "file", "file": {"filename": "list.txt", "file_data": "data:text/csv;charset=utf-8,%C3%96l%0A"}},
    ],
)
def test_a_text_file_is_read_however_it_is_labelled(part):
    turn = read_request({"messages": user([{"text": "See"}, part, {"text": "this"}])}).turn
    assert with_parts_read(turn, None).messages == (
        Message("user", 'See\n<file name="list.txt">\nÖl\n\n</file>\nthis'),
    )


def test_a_part_with_an_obstacle_is_a_note_once_it_has_been_answered():
    asked, notes = Message("user", media=(Media("file", "here", obstacle="It has only an id"),)), []
    with pytest.raises(RequestError, match="here: It has only an id"):
        with_parts_read(Turn((asked, Message("assistant", "It begins"))), notes.append)
    later = with_parts_read(Turn((asked, Message("assistant", "Yes.", is_finished=True))), notes.append)
    assert (later.first_media, "cannot be shown" in later.messages[0].content, notes) == (
        None,
        True,
        [Repair.UNREADABLE_PART],
    )


async def test_a_speakers_name_reaches_the_model(canned):
    client = await canned()
    said = [("user", "host", "Hi"), ("assistant", "bot", "Yes"), ("user", "User", "So"), ("user", "guest", "guest: Ah")]
    await outcome(client, [dict(zip(("role", "name", "content"), each, strict=True)) for each in said], streamed=False)
    assert [each["content"] for each in client.received[0]["messages"]] == ["host: Hi", "Yes", "So", "guest: Ah"]


@pytest.mark.parametrize("setting", ["omit", "refuse"])
async def test_the_model_is_told_of_a_hosted_tool_or_the_request_is_refused(canned, setting):
    client = await canned(hosted_tools=setting)
    request = {"model": "any", "instructions": "Be brief.", "input": "Hi", "tools": [{"type": "web_search"}]}
    response = await client.post("/v1/responses", json=request)
    if setting == "refuse":
        assert (response.status, "web_search" in await response.text(), client.received) == (400, True, [])
    else:
        system, question = client.received[0]["messages"]
        assert re.match(r"Be brief.\n\n.*unavailable: web_search", system["content"])
        assert question["content"] == "Hi"


@pytest.mark.parametrize(
    ("name", "flags", "fields", "stays"),
    [
        ("shell", {}, {"tools": LOOK}, True),
        ("shell", {"strict_tools": True}, {"tools": LOOK}, True),
        ("shell", {"undeclared_calls": "text"}, {"tools": LOOK}, False),
        ("shell", {}, {"tools": LOOK, "tool_choice": "none"}, False),
        ("shell", {}, {}, False),
        ("no name at all", {}, {"tools": LOOK}, False),
    ],
)
async def test_a_backends_call_to_an_undeclared_tool_stays_a_call(canned, name, flags, fields, stays):
    client = await canned(stream(calling(call(name, '{"line": "pwd"}', id="a")), finish="tool_calls"), **flags)
    for streamed in (False, True):
        answer, repairs = await outcome(client, streamed=streamed, **fields)
        assert (answer.calls, bool(answer.content)) == ([(name, {"line": "pwd"})] * stays, not stays)
        assert ("undeclared_call" in repairs) != stays


def conversation(shape):
    """Each item of `shape` is a question's length, and the lengths of the results that it took."""
    messages = [Message("system", "Rules")]
    for number, (length, results) in enumerate(shape):
        messages.append(Message("user", f"{number} " + "q" * length))
        for step, size in enumerate(results):
            made = Call(f"{number}.{step}", "look", "{}")
            messages += Message("assistant", calls=(made,)), Message("tool", "r" * size, call_id=made.id)
    return Turn(tuple(messages))


def truncations(turn):
    truncation = Truncation()
    while truncation := truncation.further(turn):
        yield truncation.applied_to(turn).messages


@given(st.lists(st.tuples(st.integers(0, 999), st.lists(st.integers(0, 999), max_size=4)), min_size=1, max_size=8))
def test_truncation_always_gains_and_keeps_what_the_model_needs(shape):
    turn = conversation(shape)
    stages = [turn.messages, *truncations(turn)]
    question = [each for each in turn.messages if each.role == "user"][-1]
    for before, after in pairwise(stages):
        assert len(after) < len(before)
        assert (after[0], after[1].role, after[-1], question in after) == (turn.messages[0], "user", before[-1], True)
        assert [each.id for message in after for each in message.calls] == [
            each.call_id for each in after if each.call_id
        ]
    assert len(stages[-1]) == 2 + 2 * bool(shape[-1][1])


def test_an_earlier_task_goes_step_by_step_and_its_question_last():
    first = next(truncations(conversation([(10, [500] * 8), (10, [])])))
    assert (first[1].content[0], first[2].calls[0].id, first[-2].call_id) == ("0", "0.3", "0.7")


def test_a_growing_conversation_is_seldom_cut_at_a_new_place():
    def first_kept(turns):
        fits = (each for each in truncations(conversation([(300, [])] * turns)) if len(each) <= 100)
        return next(fits)[1]

    assert len({first_kept(turns) for turns in range(200, 300)}) <= 6
