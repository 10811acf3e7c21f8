"""Work grows in step with the answer, and a healthy token takes little of it. Work is counted, never timed."""

import json
import sys
import tracemalloc

import pytest

from proxy.backends.chat.delta import Delta, Fragment
from proxy.backends.chat.wire import DeltaDecoder
from proxy.core.events import CallArguments, CallEnded, Content, Reasoning
from proxy.core.turn import AnswerSchema, Tool
from proxy.parse import JsonAnswer
from proxy.parse.dialects import Start
from tests.support.canned import call, calling, chunk, frame, thought
from tests.support.mending import LOCALAI, PLAIN, mended, mender_for, steps, texts
from tests.support.parsing import joined, parse_pieces

TOOLS = (Tool("get"),)


def calls_made_by(work):
    """How many Python functions it calls."""
    count = 0

    def profile(frame, event, argument):
        nonlocal count
        count += event == "call"

    sys.setprofile(profile)
    try:
        work()
    finally:
        sys.setprofile(None)
    return count


def work_of(answer, size):
    """The lines of Python that it runs, and the memory that they take anew, which shows text being copied again."""
    lines = copied = base = 0

    def trace(frame, event, argument):
        nonlocal lines, copied, base
        now, peak = tracemalloc.get_traced_memory()
        lines, copied, base = lines + 1, copied + max(peak - base, 0), now
        tracemalloc.reset_peak()
        return trace

    previous = sys.gettrace()
    tracemalloc.start()
    sys.settrace(trace)
    try:
        answer(size)
    finally:
        sys.settrace(previous)
        tracemalloc.stop()
    return lines, copied


def part(arguments, index=0, id="a", name="get", content=""):
    return Delta(content=content, calls=[Fragment(index, id, name, arguments)])


def bare(number):
    return json.dumps({"name": "get", "arguments": {"n": number}})


def reports(count):
    return [part(f'{{"n": {n}}}', n, f"id{n}") for n in range(count)]


def relayed(deltas, adapter=PLAIN, **options):
    return steps(adapter, deltas, tools=TOOLS, **options)


LONG = "word " * 200
OPEN = "<tool_call>\n<function=get>\n<parameter=city>\nOslo"
ANSWERS = {
    "many calls": lambda n: relayed(reports(n)),
    "many calls under one id": lambda n: relayed([part(f'{{"n": {each}}}') for each in range(n)]),
    "a call sent again and again": lambda n: relayed([part(f'{{"n": {each}}}') for each in range(n)], LOCALAI),
    "many live calls": lambda n: relayed(
        [part(text, at, f"id{at}") for at in range(n) for text in ('{"n": 1000', "}")]
    ),
    "a name in each fragment": lambda n: relayed(map(part, ['{"a": "', *["{" + LONG + "}"] * n, '"}']), hold=None),
    "many objects as one": lambda n: relayed([part("".join(f'{{"{LONG}": {each}}}' for each in range(n)))]),
    "text beside each fragment": lambda n: relayed([part("[", name="", content=f"{each}{LONG}") for each in range(n)]),
    "many echoes": lambda n: relayed(texts([], ["".join(bare(each) + " " * 200 for each in range(n))]) + reports(n)),
    "calls in the text too": lambda n: relayed(
        texts([], ["".join(f"<tool_call>{bare(each)}</tool_call>" for each in reversed(range(n)))]) + reports(n)
    ),
    "many quoted openers": lambda n: relayed(texts([], [f"Use <tool_call> so. {LONG}" * n])),
    "reasoning twice": lambda n: relayed(texts([LONG] * 5 * n, ["<think>", *[LONG] * 5 * n, "</think>A"])),
    "many begun tags": lambda n: steps(LOCALAI, [Delta(), *texts([], [LONG, "<think"] * 10 * n)]),
    "a long run of copies": lambda n: steps(
        PLAIN, texts([], [*[f'["{LONG}", '] * 4 * n, "1]"]), answer=AnswerSchema(True, False, "")
    ),
    "many calls between prose": lambda n: parse_pieces("hermes", [f"<tool_call>{bare(1)}</tool_call>{LONG}\n" * n]),
    "values that reasoning leaves open": lambda n: parse_pieces(
        "qwen3-coder", [f"{OPEN} `</think>` " * n], start=Start.REASONING
    ),
}


@pytest.mark.parametrize("answer", ANSWERS.values(), ids=ANSWERS)
def test_work_is_linear(answer):
    answer(2)  # patterns are compiled once
    for small, large in zip(work_of(answer, 12), work_of(answer, 48), strict=True):
        assert large < 4.6 * small


def test_thousands_of_calls_arrive_once_each():
    events = mended(PLAIN, reports(3000) * 2, tools=TOOLS)
    assert [event.text for event in events if isinstance(event, CallArguments)] == [
        f'{{"n": {n}}}' for n in range(3000)
    ]
    assert events.count(CallEnded()) == 3000


def test_a_scalar_after_a_long_blank_run_in_a_fence():
    answer = JsonAnswer(["integer"])
    events = answer.feed([Content("```\n" + " " * 300_000 + "1\n```")]) + answer.finish(cut=False)
    assert events[0] == Content("1")


@pytest.mark.parametrize(
    ("opening", "token", "kind"),
    [
        ("So", " word", Content),
        ("<think>So", " word", Reasoning),
        (thought("So"), thought(" word"), Reasoning),
        (calling(call("get", '{"city": "So', 0, "a")), calling(call(None, " word")), CallArguments),
    ],
)
@pytest.mark.parametrize("settings", [{}, {"dialect": "hermes"}])
def test_a_healthy_token_takes_few_calls(opening, token, kind, settings):
    decoder, mender, events = DeltaDecoder(), mender_for(PLAIN, settings=settings, tools=TOOLS), []

    def relay(frames):
        for data in frames:
            for delta in decoder.feed(data):
                events.extend(mender.feed(delta))

    tokens = [frame(chunk(token))] * 100
    relay([frame(chunk(opening)), *tokens])
    events.clear()
    assert calls_made_by(lambda: relay(tokens)) <= 36 * len(tokens)
    assert joined(events) == [kind(" word" * 100)]
