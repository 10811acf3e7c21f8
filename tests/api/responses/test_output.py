"""Replies and their events, held to the SDK's types and to the fields that Open Responses requires."""

import json

import jsonschema
import pytest
from openai.types.beta import BetaResponseStreamEvent
from openai.types.responses import CompactedResponse, ResponseStreamEvent
from pydantic import TypeAdapter

from proxy.api.responses.compaction import CompactionReply, read_compaction
from proxy.api.responses.reply import ResponsesReply
from proxy.api.responses.request import read_request
from proxy.core.errors import ModelOutputError
from proxy.core.events import CallArguments, CallEnded, CallStarted, Content, Finished, Reasoning, Usage

STABLE, BETA = TypeAdapter(ResponseStreamEvent), TypeAdapter(BetaResponseStreamEvent)
STOP, LENGTH = Finished("stop", Usage(5, 0, 3)), Finished("length", Usage(5, 0, 3))
USER = {"role": "user", "content": "Hi"}
NULLABLE = {
    *("completed_at", "incomplete_details", "previous_response_id", "instructions", "error", "reasoning"),
    *("max_output_tokens", "max_tool_calls", "safety_identifier", "prompt_cache_key"),
}
NOT_NULL = {
    *("id", "object", "created_at", "status", "model", "output", "tools", "tool_choice", "truncation", "text", "top_p"),
    *("parallel_tool_calls", "presence_penalty", "frequency_penalty", "top_logprobs", "temperature", "store"),
    *("background", "service_tier", "metadata", "usage"),
}
CLICK = {"type": "click", "button": "left", "x": 1, "y": 2}
PREVIEW = {"type": "computer_use_preview", "display_width": 8, "display_height": 6, "environment": "linux"}
VIDEO = {"type": "video_read", "execution": "client"}
INTERVAL = {"video_id": "v", "start_seconds": 0.5, "end_seconds": 1.5, "modalities": ["audio"]}
DELETION, CREATION = {"type": "delete_file", "path": "a"}, {"type": "create_file", "path": "a", "diff": "+é\n"}


def called(name, arguments):
    text = json.dumps(arguments)
    return [CallStarted(name), CallArguments(text[:4]), CallArguments(text[4:]), CallEnded()]


def without_ids(items):
    return [{name: value for name, value in item.items() if name not in ("id", "call_id")} for item in items]


def answered(events, types=STABLE, **fields):
    """The events of the stream. The last has the response, which a whole reply must equal."""
    asked = read_request({"input": [USER]} | fields)
    reply = ResponsesReply(asked, "reasoning_content", "m", {})
    frames = b"".join(reply.frames(0, [event]) for event in events) + reply.end()
    found = [json.loads(frame.partition(b"data: ")[2]) for frame in frames.split(b"\n\n")[:-1]]
    for number, event in enumerate(found):
        assert types.validate_json(json.dumps(event), strict=True).sequence_number == number
        if response := event.get("response"):
            assert response.keys() >= NULLABLE
            assert response.get("user", "") is not None
            assert {name for name, value in response.items() if value is not None} >= NOT_NULL
    output = found[-1]["response"]["output"]
    assert [event["item"] for event in found if event["type"] == "response.output_item.done"] == output
    assert [event["item"]["id"] for event in found if event["type"].endswith("item.added")] == [i["id"] for i in output]
    assert reply.call_ids == [item["call_id"] for item in output if "call_id" in item]
    whole = ResponsesReply(asked, "reasoning_content", "m", {}).whole([(0, events)])
    assert without_ids(whole["output"]) == without_ids(output)
    return found


def output_of(events, types=STABLE, **fields):
    return answered(events, types, **fields)[-1]["response"]["output"]


@pytest.mark.parametrize(
    ("tool", "name", "arguments"),
    [
        ({"type": "shell"}, "shell", {"commands": ["ls", "pwd"], "timeout_ms": 50}),
        ({"type": "local_shell"}, "local_shell", {"command": ["ls", "-l"]}),
        ({"type": "apply_patch"}, "apply_patch", CREATION),
        ({"type": "apply_patch"}, "apply_patch", DELETION),
        ({"type": "tool_search", "execution": "client"}, "tool_search", {"query": "mail"}),
        ({"type": "computer"}, "computer", {"actions": [CLICK, {"type": "double_click", "x": 1, "y": 2, "keys": []}]}),
        (PREVIEW, "computer", {"action": CLICK}),
        (VIDEO, "video_metadata", {"video_id": "v"}),
        (VIDEO, "video_read", INTERVAL),
    ],
)
def test_a_call_to_a_client_tool_has_its_own_item_and_is_read_back(tool, name, arguments):
    (item,) = output_of([*called(name, arguments), STOP], BETA if tool is VIDEO else STABLE, tools=[tool])
    assert (item["type"], item["status"]) == (f"{name}_call", "completed")
    turn = read_request({"input": [USER, item], "tools": [tool]}).turn
    (call,) = turn.messages[1].calls
    assert (call.id, call.name, call.arguments) == (item["call_id"], name, json.dumps(arguments, ensure_ascii=False))
    jsonschema.validate(arguments, next(each.parameters for each in turn.tools if each.name == name))


def test_the_events_of_a_shell_call_add_up_to_its_commands():
    events = answered([*called("shell", {"commands": ["ls", "pwd"]}), STOP], tools=[{"type": "shell"}])
    assert events[2]["item"]["action"]["commands"] == []
    assert [(event["command_index"], event["delta"]) for event in events if "delta" in event] == [(0, "ls"), (1, "pwd")]


def test_a_patch_that_is_cut_off_cannot_be_applied():
    (item,) = output_of([*called("apply_patch", CREATION)[:-1], LENGTH], tools=[{"type": "apply_patch"}])
    assert (item["type"], item["status"], json.loads(item["arguments"])) == ("function_call", "incomplete", CREATION)


def test_a_call_to_an_undeclared_name_is_a_function_call():
    assert without_ids(output_of([*called("shell", {"line": "ls"}), STOP])) == [
        {"type": "function_call", "status": "completed", "name": "shell", "arguments": '{"line": "ls"}'}
    ]


@pytest.mark.parametrize(("summary", "stem"), [("auto", "reasoning_summary_text"), (None, "reasoning_text")])
def test_reasoning_is_streamed_as_its_summary_when_one_is_asked_for(summary, stem):
    events = answered([Reasoning("100% "), Reasoning("sure"), Content("A"), STOP], reasoning={"summary": summary})
    assert [(event["type"], event["delta"]) for event in events if "delta" in event] == [
        *((f"response.{stem}.delta", text) for text in ("100% ", "sure")),
        ("response.output_text.delta", "A"),
    ]
    item = events[-1]["response"]["output"][0]
    assert item["content"] == [{"type": "reasoning_text", "text": "100% sure"}]
    assert item["summary"] == [{"type": "summary_text", "text": "100% sure"}] * bool(summary)


def test_what_is_echoed_is_complete_and_has_no_credentials():
    server = {"type": "mcp", "server_label": "wiki"}
    response = answered(
        [Content("1"), STOP],
        tools=[{"name": "f"}, server | {"authorization": "secret", "headers": {"X-Key": "secret"}}],
        tool_choice={"type": "allowed_tools", "tools": [{"type": "function", "name": "f"}]},
        text={"format": {"type": "json_schema", "schema": {}}},
        reasoning={"effort": "low"},
        temperature=0.25,
    )[-1]["response"]
    function = {"type": "function", "name": "f", "description": None, "parameters": None, "strict": False}
    assert (response["tools"], response["tool_choice"]["mode"]) == ([function, server], "auto")
    assert response["text"]["format"].keys() == {"type", "name", "description", "schema", "strict"}
    assert (response["reasoning"], response["temperature"]) == ({"effort": "low", "summary": None}, 0.25)
    assert response["completed_at"] >= response["created_at"]


def test_a_trigger_is_answered_with_one_compaction_item():
    events = [Reasoning("Hm."), Content("We "), Content("met."), STOP]
    (item,) = output_of(events, input=[USER, {"type": "compaction_trigger"}])
    assert item["type"] == "compaction"
    assert read_request({"input": [item]}).turn.messages[0].content.endswith("\n\nWe met.")


def test_a_compacted_conversation_keeps_what_was_said_to_the_model():
    tools = {"type": "additional_tools", "role": "developer", "tools": [{"type": "apply_patch"}]}
    past = [{"role": "assistant", "content": "Hello"}, {"type": "function_call_output", "call_id": "c", "output": "7"}]
    asked = read_compaction(
        {"input": [tools, {"role": "developer", "content": "Be brief."}, USER, *past], "truncation": "auto"}
    )
    turn = asked.turn
    assert (len(turn.tools), turn.offered_tools, turn.may_truncate) == (1, (), False)
    assert [message.role for message in turn.messages] == ["system", "user", "assistant", "tool", "user"]

    body = CompactionReply(asked, "none", "m", {}).whole([(0, [Content("It was 7."), STOP])])
    assert [item["type"] for item in body["output"]] == ["additional_tools", "message", "message", "compaction"]
    # The SDK's type for the list has no message but the assistant's, though it documents that the user's are there.
    CompactedResponse.model_validate(body | {"output": body["output"][::3]}, strict=True)
    later = read_request({"input": body["output"]}).turn
    assert [message.content.rpartition("\n")[2] for message in later.messages] == ["Be brief.", "Hi", "It was 7."]
    assert later.tools == turn.tools


@pytest.mark.parametrize("events", [[Content("It wa"), LENGTH], [Reasoning("Hm."), Content("\n"), STOP]])
def test_a_summary_that_is_cut_off_or_empty_is_an_error(events):
    with pytest.raises(ModelOutputError, match="did not finish a summary"):
        CompactionReply(read_compaction({"input": "Hi"}), "none", "m", {}).whole([(0, events)])
