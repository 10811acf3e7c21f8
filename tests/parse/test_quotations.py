"""Whatever is copied from a user or a tool arrives unchanged, and a call that is no copy is still a call."""

import html
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.core.events import Content, Reasoning
from proxy.core.turn import Call
from proxy.parse import Quotations
from proxy.parse.dialects import Start, shipped
from tests.support.families import IN_REGIONS, WITH_CALLS, spelled
from tests.support.parsing import calls_in, cut_up, parse, parse_pieces

SAVE = ("save", {"path": "/srv/notes", "text": "gone"})
BARE = json.dumps({"name": SAVE[0], "arguments": SAVE[1]})
AS_TAGS = spelled("qwen3-coder", SAVE).strip()
PROSE = ["It says:", "That removes the notes, so take care.", "```", "```json", "# Usage", "`", "~~~"]


def pieces_for(dialect):
    """Calls in any syntax, whole or not, and each of the dialect's own markers."""
    own = shipped()[dialect]
    calls = [BARE, *(spelled(each, SAVE).strip() for each in WITH_CALLS)]
    regions = [each for each in (own.reasoning, own.content) if each]
    markers = [marker.words[0] for region in regions for marker in (region.open, region.close) if marker] + list(
        own.trailers
    )
    mine = [spelled(dialect, SAVE).strip()] * 8 if own.has_calls else []
    broken = [each[: 3 * len(each) // 4] for each in mine[:1]]
    return st.sampled_from(calls + mine + broken) | st.sampled_from(PROSE + markers)


@pytest.mark.parametrize("dialect", list(shipped()))
@settings(max_examples=40)
@given(data=st.data())
def test_a_copy_arrives_unchanged(dialect, data):
    pieces = data.draw(st.lists(pieces_for(dialect), min_size=1, max_size=4))
    source = "\n".join([*data.draw(st.sampled_from([[], ["The file"]])), *pieces, "and so on."])
    written = data.draw(st.sampled_from(["It holds:\n", "Here:\n```\n", "See "])) + source
    own, hold = shipped()[dialect], data.draw(st.sampled_from([0, None]))
    options = {"quotations": Quotations(**{data.draw(st.sampled_from(["results", "said"])): [source]}), "hold": hold}
    cuts = data.draw(cut_up(written))
    assert parse_pieces(dialect, cuts, start=Start.MID_ANSWER, **options) == [Content(written)]
    if own.reasoning or own.channels:
        assert parse_pieces(dialect, cuts, start=Start.REASONING, **options) == [Reasoning(written)]


@pytest.mark.parametrize("dialect", IN_REGIONS)
def test_a_call_is_a_call_unless_it_is_a_copy(dialect):
    text = spelled(dialect, SAVE).removeprefix(shipped()[dialect].prompted)
    other = spelled(dialect, ("save", {"path": "/srv/notes", "text": "kept"}))
    made = [Call("a", "save", '{"text":"gone","path":"/srv/notes"}')]
    for quotations in (
        Quotations(["Use save on /srv/notes, with the text gone.", other]),
        Quotations([f"Busy: {text}"], made=made),
        Quotations(said=[f"Run this: {text}"]),
        Quotations([text], forces_call=True),
    ):
        assert calls_in(parse(dialect, text, start=Start.CONTENT, quotations=quotations)) == [SAVE]
    assert calls_in(parse(dialect, text, start=Start.CONTENT, quotations=Quotations([text]))) == []


@pytest.mark.parametrize(
    "source",
    [
        json.dumps({"content": AS_TAGS}),
        json.dumps(json.dumps(AS_TAGS)).replace("<", "\\u003c"),
        html.escape(AS_TAGS),
        AS_TAGS.replace("\n", "\r\n    "),
        *(
            "\n".join(form.format(*line) for line in enumerate(AS_TAGS.splitlines(), 9))
            for form in ("{:6}\t{}", "+{1}")
        ),
    ],
)
def test_a_source_is_recognised_as_tools_really_give_it(source):
    written = f"It holds:\n{AS_TAGS}"
    assert calls_in(parse("hermes", written)) == [SAVE]
    assert parse("hermes", written, quotations=Quotations([source])) == [Content(written)]


@pytest.mark.parametrize("written", [BARE, f"```json\n{BARE}\n```", "<think>a</think>bcd", "</think>\nAn answer."])
def test_an_answer_that_is_only_the_copy(written):
    assert parse("hermes", written) != [Content(written)]
    assert parse("hermes", written, quotations=Quotations(said=[f"Repeat this:\n{written}"])) == [Content(written)]


def test_a_copy_that_the_token_limit_cuts_is_not_dropped():
    written = "It holds:" + spelled("hermes", SAVE)
    assert parse("hermes", written[:-30], cut=True, quotations=Quotations([written])) == [Content(written[:-30])]


def test_a_log_of_the_same_model_does_not_keep_it_in_its_reasoning():
    call = spelled("hermes", SAVE).strip()
    log = f"<think>\nOkay, the user wants a file. Let me save it.\n</think>\n\n{call.replace('gone', 'old')}"
    events = parse(
        "hermes",
        f"<think>\nOkay, the user has a log. Let me save it.\n</think>\n\n{call}",
        quotations=Quotations([log]),
    )
    assert (events[0], calls_in(events)) == (Reasoning("Okay, the user has a log. Let me save it."), [SAVE])


@pytest.mark.parametrize(
    ("dialect", "opening", "closer", "rest"),
    [
        (
            "harmony",
            ["<|channel|>", "analysis", "<|message|>"],
            "<|end|>",
            "<|start|>assistant<|channel|>final<|message|>",
        ),
        ("gemma-4", ["<|channel>", "thought\n"], "<channel|>", ""),
    ],
)
def test_a_control_token_counts_only_if_it_arrives_as_one(dialect, opening, closer, rest):
    pieces = [*opening, "What is ", closer[:3], closer[3:], "?", closer, rest, "A marker."]
    events = parse_pieces(dialect, pieces, tokens=shipped()[dialect].tokens)
    assert events == [Reasoning(f"What is {closer}?"), Content("A marker.")]
