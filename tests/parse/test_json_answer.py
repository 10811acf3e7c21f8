"""The lossless fixes: finding the one JSON value in an answer."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.core.events import Content, Repaired
from proxy.core.repairs import Repair
from proxy.parse import JsonAnswer, Quotations
from tests.support.parsing import joined

AROUND = Repaired(Repair.TEXT_AROUND_JSON)


def extract(pieces, types, cut=False, has_calls=False):
    answer = JsonAnswer(types)
    events = [event for piece in pieces for event in answer.feed([Content(piece)])]
    return joined(events + answer.finish(cut, has_calls))


@pytest.mark.parametrize(
    ("text", "types", "expected"),
    [
        ('\n{"b": 1e400, "a": "}"}\n', {"object"}, [Content('{"b": 1e400, "a": "}"}')]),
        ('```json\n{"a": 1}\n```', {"object"}, [Content('{"a": 1}'), AROUND]),
        ('Here, {name} and [1]: {"a": 1} or {"a":1}', {"object"}, [Content('{"a": 1}'), AROUND]),
        ("It is [as asked]: [1, [2]].", {"array"}, [Content("[1, [2]]"), AROUND]),
        ('[{"a": 1}]', {"object"}, []),
        ('{"a": [1]}', {"array"}, []),
        ("{'a': {}}", {"object"}, []),
        ('[1, oops, {"a": 1}]', {"object"}, []),
        ('As [table 2] shows: {"a": 1}', {"object"}, [Content('{"a": 1}'), AROUND]),
        ('{"a": 1', {"object"}, [Content('{"a": 1')]),
        (' "a {\\"b\\"}" ', {"string", "object"}, [Content('"a {\\"b\\"}"')]),
        (" 12\n", {"integer"}, [Content("12")]),
        ("Sure:\n```\ntrue\n```", {"boolean"}, [Content("true"), AROUND]),
        ("3 of 4", {"integer"}, []),
    ],
)
def test_the_value_is_the_models_own_text(text, types, expected):
    assert extract([text], types) == extract(text, types) == expected


@pytest.mark.parametrize(
    ("text", "chosen", "doubt"),
    [
        ('In the form {"n": 0}, it is {"n": 42}.', '{"n": 42}', ""),
        ('By {"rule": 2}, it is {"n": 42}.', '{"n": 42}', ""),
        ('{"n": 42} has the form {"n": 0}.', '{"n": 42}', ""),
        ('```\n{"n": 0}\n```', '{"n": 0}', ""),
        ('It is {"n": 41}, or {"n": 42}.', "", "several"),
        ('{"n": 41} No, {"n": 42}', '{"n": 41}', "several"),
        ('"n is 41", or "n is 42"', '"n is 41"', "several"),
        ('{"n": 42} I repeat: {"n":42}', '{"n": 42}', ""),
        ('I cannot fill in {"n": 0}.', "", "quotation"),
        ("Not\n```\n41\n```\nbut\n```\n42\n```", "", ""),
    ],
)
def test_among_several_values_none_is_guessed(text, chosen, doubt):
    quotations = Quotations(['Use the form {"n": 0}.'])
    answer = JsonAnswer({"object", "string", "integer"}, lambda value: '"n' in value, quotations)
    events = [event for piece in text for event in answer.feed([Content(piece)])] + answer.finish(cut=False)
    assert "".join(event.text for event in events if isinstance(event, Content)) == chosen
    assert (bool(answer.doubt), doubt in answer.doubt) == (bool(doubt), True)


def test_prose_before_a_call_or_the_token_limit_is_dropped_and_counted():
    assert extract(["Well,"], {"object"}, has_calls=True) == extract(["Well,"], {"object"}, cut=True) == [AROUND]


def test_cut_off_json_is_never_closed():
    assert extract(['{"a": "rm /tm'], {"object"}, cut=True) == [Content('{"a": "rm /tm')]
    assert extract(["{"], {"object"}, cut=True) == [Content("{")]


def test_the_value_streams_from_its_start():
    answer = JsonAnswer({"object"})
    assert [answer.feed([Content(piece)]) for piece in ("```json\n", "{", '"a', '": 1}.')] == [
        [],
        [],
        [Content('{"a')],
        [Content('": 1}')],
    ]


@given(st.text('{}[]"\\a1 \n`,:', max_size=30), st.sets(st.sampled_from(["object", "array", "string"])), st.booleans())
def test_every_way_of_cutting_gives_the_same_events(text, types, cut):
    assert extract([text], types, cut) == extract(text, types, cut)
