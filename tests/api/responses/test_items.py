"""What the items of a request become in the turn."""

import json

import pytest

from proxy.api.encoded import encode_text
from proxy.api.responses.request import read_request
from proxy.backends.chat.media import part_for
from proxy.core.errors import RequestError
from proxy.core.turn import Call, Message
from tests.support.agents import IMAGE

USER = {"role": "user", "content": "Hi"}
THOUGHT = {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]}
CIPHERTEXT = "gAAAAABo" + "x-_9" * 30 + "=="


def turn_of(*items, **fields):
    return read_request({"input": [USER, *items]} | fields).turn


def said(text, **fields):
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]} | fields


def ran(stdout, stderr="", **outcome):
    return {"stdout": stdout, "stderr": stderr, "outcome": outcome}


@pytest.mark.parametrize(
    ("items", "begun"),
    [
        ([{"role": "assistant", "content": "One,"}], "One,"),
        ([said("One,", id="msg_1", status="incomplete")], "One,"),
        ([THOUGHT, {"role": "assistant", "content": "One,"}], "One,"),
        ([said("Done.", status="completed"), {"role": "assistant", "content": "One,"}], "One,"),
        ([said("Done.", status="completed")], None),
        ([THOUGHT, said("Done.", id="msg_1")], None),  # as Codex sends it back
        ([said("Done.", phase="commentary")], None),
        ([THOUGHT], None),  # Codex's retry of a stream that broke
    ],
)
def test_only_an_unfinished_item_is_continued(items, begun):
    turn = turn_of(*items)
    assert (turn.begun_answer if turn.has_prefill else None) == begun


@pytest.mark.parametrize(
    ("call", "result", "name", "arguments", "text"),
    [
        (
            {"type": "shell_call", "action": {"commands": ["ls", "cat x", "yes"], "timeout_ms": None}},
            {
                "output": [
                    ran("a\nb\n", type="exit", exit_code=0),
                    ran("", "no x\n", type="exit", exit_code=1),
                    ran("y", type="timeout"),
                ]
            },
            "shell",
            {"commands": ["ls", "cat x", "yes"]},
            "a\nb\n[exit code 0]\n\n[stderr]\nno x\n[exit code 1]\n\ny\n[timed out]",
        ),
        ({"type": "shell_call", "action": {}}, {"output": [{"out": 1}]}, "shell", {}, '{"out": 1}'),
        (
            {"type": "local_shell_call", "action": {"type": "exec", "command": ["pwd"], "env": {}, "user": None}},
            {"id": "c1", "call_id": None, "output": "/srv"},
            "local_shell",
            {"command": ["pwd"]},
            "/srv",
        ),
        (
            {"type": "apply_patch_call", "operation": {"type": "delete_file", "path": "a"}},
            {"status": "failed", "output": "No such file"},
            "apply_patch",
            {"type": "delete_file", "path": "a"},
            "The patch failed.\nNo such file",
        ),
        (
            {"type": "computer_call", "actions": [{"type": "wait"}], "pending_safety_checks": []},
            {"output": {"type": "computer_screenshot", "image_url": IMAGE}},
            "computer",
            {"actions": [{"type": "wait"}]},
            "",
        ),
        (
            {"type": "video_read_call", "video_id": "v", "execution": "client"},
            {"output": {"frames": [{"timestamp_seconds": 2, "image_url": IMAGE}]}},
            "video_read",
            {"video_id": "v"},
            "At 2 s:",
        ),
        ({"type": "function_call", "name": None, "arguments": "{}"}, {"output": {"n": 1}}, "", {}, '{"n": 1}'),
    ],
)
def test_a_past_call_and_its_result(call, result, name, arguments, text):
    result = {"type": f"{call['type']}_output", "call_id": "c1"} | result
    _, asked, answered = turn_of(call | {"call_id": "c1"}, result).messages
    assert asked.calls == (Call("c1", name, json.dumps(arguments)),)
    assert (answered.role, answered.call_id, answered.content) == ("tool", "c1", text)
    assert [media.source for media in answered.media] == [IMAGE] * (IMAGE in str(result))


def test_a_result_without_a_call_keeps_its_name():
    notice = {"type": "function_call_output", "call_id": None, "name": "watch", "namespace": "ci", "output": "Green"}
    assert turn_of(notice).messages[1] == Message("tool", "Green", name="ci__watch")


def test_words_for_the_model_reach_it():
    parts = [{"type": "input_text", "text": "Task:"}]
    parts += ({"type": "encrypted_content", "encrypted_content": text} for text in ("Sort the post.", CIPHERTEXT))
    turn = turn_of(
        {"role": "assistant", "content": [{"type": "refusal", "refusal": "I will not."}]},
        {"type": "current_time_reminder", "id": "t", "current_time": "2026-01-02T03:04:05Z"},
        {"type": "agent_message", "author": "/main", "recipient": "/main/post", "content": parts},
        text={"format": {"type": "json_schema", "name": "n", "description": "A tally.", "schema": {}}},
    )
    assert turn.messages[1:] == (
        Message("assistant", "I will not."),
        Message("system", "The time is now 2026-01-02T03:04:05Z."),
        Message("user", "Task:\nSort the post.\n[Another service encrypted this, so it cannot be read.]", name="/main"),
    )
    assert turn.answer.description == "A tally."


@pytest.mark.parametrize(
    ("part", "kind", "data", "obstacle"),
    [
        ({"type": "input_image", "image_url": IMAGE, "detail": "original"}, "image_url", {"url": IMAGE}, ""),
        ({"type": "input_image", "file_id": "file-1"}, "image_url", {}, "stores no files"),
        ({"type": "input_file", "file_url": "data:,a"}, "file", {"file_data": "data:,a", "filename": "file"}, ""),
        ({"type": "input_file", "file_id": "file-1", "filename": "a"}, "file", {"filename": "a"}, "stores no files"),
        ({"type": "input_file", "file_url": "https://files.invalid/a"}, "file", {"filename": "file"}, "only a URL"),
        (
            {"type": "input_audio", "audio_url": "data:audio/mpeg;base64,AA=="},
            "input_audio",
            {"data": "AA==", "format": "mp3"},
            "",
        ),
        ({"type": "input_video", "video_url": "data:video/mp4,"}, "video_url", {"url": "data:video/mp4,"}, ""),
        ({"type": "input_scent"}, "file", {}, "does not know"),
    ],
)
def test_a_part_becomes_media(part, kind, data, obstacle):
    (media,) = turn_of({"role": "user", "content": [{"type": "input_text", "text": "See"}, part]}).messages[1].media
    assert (media.position, part_for(media), bool(media.obstacle)) == (4, {"type": kind, kind: data}, bool(obstacle))
    assert obstacle in media.obstacle


def test_an_unknown_item_is_left_out_unless_it_is_the_one_to_answer():
    hosted = {"type": "tool_search_call", "execution": "server", "arguments": {}}
    assert turn_of({"type": "wish"}, hosted, USER).messages == (Message("user", "Hi"),) * 2
    with pytest.raises(RequestError, match=r"input\[1\]\.type"):
        turn_of({"type": "wish"})


def test_the_latest_update_of_each_setting_holds():
    schema = {"format": {"type": "json_schema", "name": "n", "schema": {"type": "array"}}}
    updates = [{"reasoning": {"effort": "high"}, "text": schema}, {"reasoning": {"effort": "none"}}, {}]
    turn = turn_of(*({"type": "configuration_update"} | each for each in updates), reasoning={"effort": "low"})
    assert (turn.thinking.enabled, turn.answer.path) == (False, "input[1].text.format.schema")
    plain = {"type": "configuration_update", "text": {"format": {"type": "text"}}}
    assert turn_of(plain, text=schema).answer is None


def test_truncation():
    assert [turn_of(truncation=mode).may_truncate for mode in ("auto", "disabled")] == [True, False]


def test_a_summary_replaces_only_what_it_is_known_to_cover():
    summary = {"type": "compaction", "encrypted_content": encode_text("We met.")}

    def texts(*items):
        return [message.content.rpartition("\n")[2] for message in turn_of(said("Hello"), *items).messages]

    assert texts({"type": "compaction_trigger"}, summary) == ["Hi", "We met."]
    assert texts(summary) == ["Hi", "Hello", "We met."]
    assert "cannot be read" in texts(summary | {"encrypted_content": CIPHERTEXT})[-1]
