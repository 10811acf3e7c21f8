"""Asking as a client does, and checking the wire format on the way."""

import json
from dataclasses import dataclass, field


@dataclass
class Answer:
    content: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)
    """Pairs of a name and the decoded arguments."""
    finish: str = "stop"


def tool(name, /, **properties):
    return {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": properties}}}


def user(text):
    return [{"role": "user", "content": text}]


def request_for(messages, **fields):
    messages = user(messages) if isinstance(messages, str) else messages
    return {"model": "any", "messages": messages, "temperature": 0, "max_tokens": 2000} | fields


def events_of(body):
    assert body.endswith("\n\n")
    frames = [frame.removeprefix("data: ") for frame in body[:-2].split("\n\n")]
    return [frame if frame == "[DONE]" else json.loads(frame) for frame in frames]


def chunks(server, request):
    status, body = server.call("/v1/chat/completions", request | {"stream": True})
    assert status == 200, body
    return chunks_in(body)


def chunks_in(body):
    *found, last = events_of(body)
    assert last == "[DONE]", last
    assert {(chunk["id"], chunk["object"]) for chunk in found} == {(found[0]["id"], "chat.completion.chunk")}
    return found


def streamed(server, request):
    return answer_in(chunks(server, request))


def answer_in(found):
    choices = [choice for chunk in found for choice in chunk["choices"]]
    assert [choice for choice in choices if "role" in choice["delta"]] == choices[:1]
    assert [choice for choice in choices if choice["finish_reason"]] == choices[-1:]
    calls = []
    for part in (part for choice in choices for part in choice["delta"].get("tool_calls", ())):
        if "id" in part:
            calls.append(part)
        else:
            assert part["function"].keys() == {"arguments"}
            calls[-1]["function"]["arguments"] += part["function"]["arguments"]
        assert part["index"] == len(calls) - 1
    texts = {key: "".join(c["delta"].get(key, "") for c in choices) for key in ("content", "reasoning_content")}
    return _answer(texts | {"tool_calls": calls}, choices[-1]["finish_reason"])


def whole(server, request):
    return answer_of(server.json("/v1/chat/completions", request))


def answer_of(reply):
    (choice,) = reply["choices"]
    return _answer(choice["message"], choice["finish_reason"])


def ask(server, messages, **fields):
    """The answer, which must be the same streamed and whole."""
    request = request_for(messages, **fields)
    answer = whole(server, request)
    assert streamed(server, request) == answer
    return answer


def _answer(message, finish):
    calls = message.get("tool_calls", [])
    assert len({call["id"] for call in calls}) == len(calls)
    decoded = [(call["function"]["name"], json.loads(call["function"]["arguments"])) for call in calls]
    return Answer(message["content"] or "", message.get("reasoning_content", ""), decoded, finish)
