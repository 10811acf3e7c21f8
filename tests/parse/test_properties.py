"""What holds for any text and any way of cutting it."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.core.events import CallArguments, CallBroken, CallEnded, CallStarted, Content, Reasoning, Repaired
from proxy.parse import StopFilter
from proxy.parse.dialects import Start, shipped
from tests.parse.test_calls import TWO
from tests.support.families import IN_REGIONS, spelled
from tests.support.parsing import TOOLS, calls_in, cut_up, joined, parse_pieces

FRAGMENTS = [
    *'\n <>"\\{}[],:/é`',
    "```",
    "\n\n",
    "get",
    "get_all",
    "city",
    "days",
    "2",
    "null",
    '"name"',
    '"arguments"',
]


@st.composite
def damaged_output(draw, dialect):
    """Markers, fragments and stretches of good calls, in any order."""
    calls = [("get", {"city": "a'b", "days": 2, "more": [{"k": None}]}), ("get_all", {})]
    sample = TWO.get(dialect, "")
    if shipped()[dialect].has_calls:
        sample = spelled(dialect, *calls) + sample + spelled("hermes", calls[0])
    stretch = st.builds(lambda a, b: sample[a : a + b], st.integers(0, len(sample)), st.integers(0, 150))
    word = st.sampled_from([*shipped()[dialect].tokens, *shipped()[dialect].trailers, *FRAGMENTS])
    beginning = st.builds(lambda size: sample[:size], st.integers(0, len(sample)))
    return "".join(draw(st.lists(word | stretch | beginning, max_size=12)))


@pytest.mark.parametrize("dialect", shipped())
@settings(max_examples=25)
@given(st.data(), st.sampled_from(Start), st.booleans(), st.sampled_from([0, 12, None]))
def test_every_way_of_cutting_gives_the_same_events(dialect, data, start, cut, hold):
    text = data.draw(damaged_output(dialect))
    options = {"start": start, "cut": cut, "hold": hold}
    events = parse_pieces(dialect, [text], **options)
    assert parse_pieces(dialect, text, **options) == events
    assert parse_pieces(dialect, data.draw(cut_up(text)), **options) == events

    for index, event in enumerate(events):
        if isinstance(event, CallStarted):
            arguments, *rest = (later for later in events[index + 1 :] if not isinstance(later, Repaired))
            assert isinstance(arguments, CallArguments)
            if rest[:1] == [CallEnded()]:
                assert isinstance(json.loads(arguments.text), dict)
            else:
                assert rest[:1] == [CallBroken(event.name, sent=True)] or (cut and not rest)


@pytest.mark.parametrize("dialect", [name for name, dialect in shipped().items() if not dialect.channels])
@settings(max_examples=15)
@given(st.data())
def test_an_answer_that_calls_no_declared_tool_is_unchanged(dialect, data):
    text = "A" + data.draw(damaged_output(dialect)) + "A"
    text = re.sub("|".join(TOOLS), "other", text)  # so that it names no declared tool
    events = parse_pieces(dialect, data.draw(cut_up(text)))
    said = joined(event for event in events if not isinstance(event, CallBroken))
    # A trailer before the header of a call is markup, even if that call turns out to be malformed.
    trailers = re.compile("|".join(rf"\s*{re.escape(each)}\s*" for each in shipped()[dialect].trailers) or "(?!)")
    kept = [(type(each), trailers.sub("", getattr(each, "text", ""))) for each in said]
    assert kept == [(Content, trailers.sub("", text))]


TRICKY = st.text('ab \n\t"\\<>/&{}é晴', max_size=20)


@given(
    st.data(),
    st.sampled_from([name for name in IN_REGIONS if shipped()[name].reasoning and not shipped()[name].calls.is_bare]),
    TRICKY,
    TRICKY,
    st.lists(st.fixed_dictionaries({"city": TRICKY, "days": st.integers()}), max_size=3),
)
@settings(max_examples=300)
def test_a_reply_comes_back_as_it_was_written(data, dialect, reasoning, content, arguments):
    region, reasoning, content = shipped()[dialect].reasoning, f"{reasoning}.", f".{content}."
    text = region.open.text + reasoning + region.close.text + content
    if arguments:
        text += spelled(dialect, *(("get", each) for each in arguments))
    events = parse_pieces(dialect, data.draw(cut_up(text)))
    assert events[:2] == [Reasoning(reasoning), Content(content)]
    assert calls_in(events) == [("get", each) for each in arguments]
    assert len(events) == 2 + 3 * len(arguments)


@given(st.data(), st.text("abc", max_size=20), st.lists(st.text("abc", min_size=1, max_size=4), min_size=1, max_size=3))
def test_content_ends_where_the_first_stop_string_is_completed(data, text, stops):
    expected = text
    for end in range(len(text) + 1):
        if lengths := [len(stop) for stop in stops if text[:end].endswith(stop)]:
            expected = text[: end - max(lengths)]
            break
    stopper = StopFilter(stops)
    events = [event for piece in data.draw(cut_up(text)) for event in stopper.feed([Content(piece)])]
    assert joined(events + stopper.flush()) == ([Content(expected)] if expected else [])
    assert bool(stopper.matched) == (expected != text)
