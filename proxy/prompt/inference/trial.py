"""The trial of an inferred dialect, on samples that had no part in inferring it."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from proxy.core.events import CallArguments, CallStarted, Content, Reasoning, Repaired
from proxy.core.turn import Call, Json, Message
from proxy.parse import Parser
from proxy.parse.dialects import Dialect, Start
from proxy.prompt.inference.samples import ANSWER, THOUGHT, InferenceError, Samples
from proxy.prompt.round_trip import RoundTrip
from proxy.prompt.words import words

_THOUGHT = 'Is 1 < 2?\n\nIt is, so say "yes".'
_ANSWER = "Voilà: [a], {b} & <c>.\nThat's all."
_NOTHING = "nothing_here"
_ARGUMENTS: dict[str, Json] = {
    "lookUp": {"q": "x"},
    "fill-form2": {
        "amount": -12,
        "digits": "42",
        "empty": "",
        "flag": False,
        "nested": {"inner": {"on": True}, "label": "a b"},
        _NOTHING: None,
        "ratio": 2.5,
        "rows": [{"id": 1}, {"id": 2}],
        "tags": ["p", "q r"],
        "word": "true",
    },
    "write_file": {
        "body": '  if a < b && c > "d" then\n\tit\'s {e: [f]} = (g), </h> é晴😀\n',
        "file-path": "C:\\dir\\my file",
    },
    "ping": {},
}
_CALLS = tuple(
    Call(f"Trial{number}x9z", name, json.dumps(arguments, ensure_ascii=False))
    for number, (name, arguments) in enumerate(_ARGUMENTS.items())
)
_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", type(None): "null"}


def check(samples: Samples, dialect: Dialect, beyond: str) -> None:
    """Raise `InferenceError` unless `dialect` reads back exactly, with no repair, all that the template shows.

    `beyond` is the text that follows a turn with calls.
    """
    round_trip = RoundTrip(samples.capabilities, dialect, samples.template.source)
    tools = {name: _schema_of(arguments) for name, arguments in _ARGUMENTS.items()}
    for what, reply in _replies(samples):
        start, text = round_trip.written(reply)
        if reply.calls:
            text = text.rpartition(beyond)[0] if beyond else text
        else:
            closer = dialect.content.close.text if dialect.content and dialect.content.close else ""
            text = "".join(text.partition(_ANSWER + closer if _ANSWER + closer in text else _ANSWER)[:2])
        if _read(Parser(dialect, _start_of(text, start, dialect, samples), tools, hold=None), text) != _shown(
            reply, text
        ):
            raise InferenceError(f"what its samples suggest does not read back {what}")
    if not (round_trip.reads_calls() and round_trip.reads_answers()):
        raise InferenceError("it has markup for tools or reasoning that no rendered turn shows")
    history = "".join(samples.after_prompt(ANSWER, THOUGHT)).partition(ANSWER)[0]
    for prompt in round_trip.prompt_endings():
        if dialect.start_after(prompt) is Start.UNDECIDED and "".join(words(prompt.strip())[-1:]) not in history:
            raise InferenceError("its prompt ends with markup that no rendered turn shows")


def _start_of(text: str, start: Start, dialect: Dialect, samples: Samples) -> Start:
    """Return where the model would start a past turn, from which a template may drop either marker of reasoning."""
    closer = dialect.reasoning.close.words[0] if dialect.reasoning else ""
    if closer and text.lstrip().startswith(closer):
        return Start.REASONING
    return start if closer in text or THOUGHT in samples.turn(ANSWER, THOUGHT) else Start.UNDECIDED


def _replies(samples: Samples) -> Iterator[tuple[str, Message]]:
    """Yield the samples, each with the words for it in a message."""
    capabilities = samples.capabilities
    yield "an answer", Message("assistant", _ANSWER)
    yield "an answer with reasoning", Message("assistant", _ANSWER, _THOUGHT)
    if not capabilities.calls:
        return
    kinds = ("a call", "values of every type", "strings with markup and escapes", "a call without arguments")
    for what, call in zip(kinds, _CALLS, strict=True):
        yield what, Message("assistant", calls=(call,))
    calling = Message("assistant", calls=_CALLS[::-1] if capabilities.parallel_calls else _CALLS[:1])
    yield "several calls", calling
    yield "reasoning before calls", replace(calling, reasoning=_THOUGHT)
    if samples.content_before_calls:
        yield "content before calls", replace(calling, content=_ANSWER)
        yield "reasoning and content before calls", replace(calling, content=_ANSWER, reasoning=_THOUGHT)


def _shown(reply: Message, text: str) -> tuple[str, str, str]:
    """Return the reasoning, the content and the calls of `reply`, less what the template has left out of `text`."""
    calls = [
        (call.name, {key: value for key, value in _ARGUMENTS[call.name].items() if key != _NOTHING or key in text})
        for call in reply.calls
    ]
    reasoning = reply.reasoning if reply.reasoning[:4] in text else ""
    content = reply.content if reply.content[:10] in text or not calls else ""
    return reasoning, content, json.dumps(calls, sort_keys=True)


def _read(parser: Parser, text: str) -> tuple[str, str, str] | None:
    """Return the reasoning, the content and the calls in `text`, or None if they needed a repair."""
    events = parser.feed(text) + parser.finish(cut=False)
    calls: list[list[str]] = []
    for event in events:
        if isinstance(event, Repaired):
            return None
        if isinstance(event, CallStarted):
            calls.append([event.name])
        elif isinstance(event, CallArguments):
            calls[-1].append(event.text)
    reasoning, content = (
        "".join(event.text for event in events if isinstance(event, kind)).strip() for kind in (Reasoning, Content)
    )
    decoded = [(name, json.loads("".join(pieces))) for name, *pieces in calls]
    return reasoning, content, json.dumps(decoded, sort_keys=True)


def _schema_of(value: Any) -> Json:
    if isinstance(value, dict):
        return {"type": "object", "properties": {key: _schema_of(each) for key, each in value.items()}}
    if isinstance(value, list):
        return {"type": "array", "items": _schema_of(value[0])}
    return {"type": _TYPES[type(value)]}
