"""A healthy answer comes through the relay unchanged, and a doubled one as if it had been healthy."""

import json

from hypothesis import assume, given
from hypothesis import strategies as st

from proxy.backends.chat.delta import Delta, Fragment
from proxy.core.events import CallArguments, CallEnded, CallStarted, Content, Reasoning, Repaired
from proxy.core.turn import AnswerSchema, Tool
from proxy.transport.sse import EventDecoder
from tests.support.mending import LOCALAI, PLAIN, mended, texts
from tests.support.parsing import joined

# Much of it looks like a fault: repeats, white space, and the beginnings of markup and of calls.
TOKENS = [*'[]{}*1"<>`é晴 \n', "ha", "\n\n", "think", "</", "<tool_call>", "<|", '{"name"', '"get"', "to=", "```"]
tokens = st.lists(st.sampled_from(TOKENS), min_size=1, max_size=12).filter(
    lambda found: "think>" not in "".join(found) and "".join(found).strip() not in ("{", '{"', "")
)
values = st.recursive(
    st.none() | st.integers(0, 11) | st.text('{["a'),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text('{["a', max_size=2), inner, max_size=2),
    max_leaves=6,
)


def cut(data, text):
    ends = sorted(data.draw(st.sets(st.integers(1, len(text)))) | {len(text)})
    return [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]


@given(st.just([]) | tokens, tokens, st.booleans(), st.booleans(), st.sampled_from(["stop", "length"]))
def test_healthy_text(reasoning, content, is_localai, has_tools, finish):
    finish = "stop" if "<" in "".join(content) else finish  # at the limit, the beginning of a call is dropped
    assume(not ("".join(reasoning).endswith("\n") and content[0].startswith("\n")))  # those belong to the closer
    slot = [Delta()] if is_localai and not has_tools else []
    tools = (Tool("get"),) if has_tools else ()
    events = mended(LOCALAI if is_localai else PLAIN, slot + texts(reasoning, content), finish, tools=tools)
    assert events == [Reasoning("".join(reasoning))] * bool(reasoning) + [Content("".join(content))]


@given(values, st.data())
def test_healthy_json(value, data):
    text = json.dumps(value)
    assert mended(PLAIN, texts([], cut(data, text)), answer=AnswerSchema(True, False, "")) == [Content(text)]


@given(values.filter(lambda value: isinstance(value, dict | list)), st.integers(2, 5), st.data())
def test_json_with_any_number_of_copies(value, copies, data):
    text = json.dumps(value)
    first, *rest = [text[0], *cut(data, text[1:])]
    events = mended(PLAIN, texts([], [first] * copies + rest), answer=AnswerSchema(True, False, ""))
    assert joined(event for event in events if not isinstance(event, Repaired)) == [Content(text)]


@given(tokens.filter(lambda found: found[:2] != [found[0]] * 2 or not any(map(str.isalpha, found[0]))))
def test_a_doubled_stream(content):
    events = mended(LOCALAI, texts([], content[:1] + content))
    assert joined(event for event in events if not isinstance(event, Repaired)) == [Content("".join(content))]


@given(st.lists(st.dictionaries(st.text('{a"', max_size=2), values, max_size=2), min_size=1, max_size=3), st.data())
def test_healthy_calls(calls, data):
    deltas, expected = [], []
    for index, arguments in enumerate(map(json.dumps, calls)):
        deltas.append(Delta(calls=[Fragment(index, f"id{index}", "get", "")]))
        deltas += (Delta(calls=[Fragment(index, "", "", text)]) for text in cut(data, arguments))
        expected += CallStarted("get"), CallArguments(arguments), CallEnded()
    assert mended(PLAIN, deltas, "tool_calls", tools=(Tool("get"),)) == expected


@given(st.lists(st.lists(st.text("a:{ é", max_size=4), min_size=1, max_size=3), min_size=1, max_size=3), st.data())
def test_events_are_the_same_in_any_framing_and_cut_anywhere(events, data):
    end = data.draw(st.sampled_from(["\n", "\r", "\r\n"]))
    stream = "".join("".join(f"data: {line}{end}: so{end}" for line in lines) + end for lines in events).encode()
    decoder = EventDecoder()
    found = [event for piece in cut(data, stream) for event in decoder.feed(piece)] + decoder.finish()
    assert found == [("\n".join(lines).encode(), False) for lines in events]
