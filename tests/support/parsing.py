"""Driving the parser."""

import json

from hypothesis import strategies as st
from msgspec.structs import replace

from proxy.core.events import CallArguments, CallEnded, CallStarted, Content, Reasoning, Repaired
from proxy.parse import Parser
from proxy.parse.dialects import Start, shipped

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
TOOLS = {
    "get": {"type": "object", "properties": {"city": TEXT, "days": NUMBER}},
    "get_all": {"type": "object", "properties": {}},
    "save": {"type": "object", "properties": {"path": TEXT, "text": TEXT}},
}


def parser_for(dialect, start=Start.UNDECIDED, tools=TOOLS, hold=None, **evidence):
    return Parser(shipped()[dialect] if isinstance(dialect, str) else dialect, start, tools, hold, **evidence)


@st.composite
def cut_up(draw, text):
    cuts = sorted(draw(st.lists(st.integers(0, len(text)), max_size=12)))
    return [text[start:end] for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True)]


def joined(events):
    result = []
    for event in events:
        if result and type(event) is type(result[-1]) and isinstance(event, Content | Reasoning | CallArguments):
            result[-1] = replace(result[-1], text=result[-1].text + event.text)
        else:
            result.append(event)
    return result


def parse_pieces(dialect, pieces, cut=False, **options):
    parser = parser_for(dialect, **options)
    return joined([event for piece in pieces for event in parser.feed(piece)] + parser.finish(cut))


def parse(dialect, text, **options):
    """The events of `text`, which must be the same whole and character by character."""
    events = parse_pieces(dialect, [text], **options)
    assert parse_pieces(dialect, text, **options) == events
    return events


def play(parser, *steps):
    """Each step is a piece of text and the events that it must bring out at once. None ends the turn."""
    for piece, expected in steps:
        assert joined(parser.finish(cut=False) if piece is None else parser.feed(piece)) == expected, piece


def call(name, arguments, *repairs):
    return [CallStarted(name), CallArguments(arguments), *map(Repaired, repairs), CallEnded()]


def calls_in(events):
    names = [event.name for event in events if isinstance(event, CallStarted)]
    arguments = [json.loads(event.text) for event in events if isinstance(event, CallArguments)]
    assert events.count(CallEnded()) == len(names)
    return list(zip(names, arguments, strict=True))
