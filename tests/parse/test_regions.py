"""Reasoning and content: where they begin and end, and how early they come out."""

import pytest

from proxy.core.events import Content, Reasoning, Repaired
from proxy.core.repairs import Repair
from proxy.parse.dialects import Start
from tests.support.parsing import call, parse, parser_for, play

OPEN, CLOSED = {"start": Start.REASONING}, {"start": Start.CONTENT}
THINK = "<|channel|>analysis<|message|>"
FINAL = "<|end|><|start|>assistant<|channel|>final<|message|>"


@pytest.mark.parametrize(
    ("dialect", "text", "options", "expected"),
    [
        ("hermes", "thought</think>answer", OPEN, [Reasoning("thought"), Content("answer")]),
        ("hermes", "<think>Two</think>Four", {}, [Reasoning("Two"), Content("Four")]),
        ("hermes", "<think>\nTwo\n</think>\n\nFour", {}, [Reasoning("Two"), Content("Four")]),
        ("hermes", "\n<think>\n\n</think>\n\nFour", {}, [Content("Four")]),
        ("hermes", " a \n\n</think>\n\n\n    b\n", OPEN, [Reasoning(" a \n"), Content("\n    b\n")]),
        ("hermes", "  Four ", CLOSED, [Content("  Four ")]),
        ("hermes", "Use <think> and </think>.", {}, [Content("Use <think> and </think>.")]),
        ("hermes", "a <think> b</think>c</think>", OPEN, [Reasoning("a <think> b"), Content("c</think>")]),
        ("hermes", "a</think><think>b</think>c", OPEN, [Reasoning("ab"), Content("c")]),
        ("hermes", "<think>\na</think>b", OPEN, [Repaired(Repair.DOUBLED_OPENER), Reasoning("a"), Content("b")]),
        ("hermes", "</think>\n\nb", CLOSED, [Repaired(Repair.STRAY_CLOSER), Content("b")]),
        (
            "hermes",
            "A `</think>` or '</think>'</think>b",
            OPEN,
            [Reasoning("A `</think>` or '</think>'"), Content("b")],
        ),
        ("hermes", "Use `a`</think>`a`", OPEN, [Reasoning("Use `a`"), Content("`a`")]),
        ("hermes", 'Say "\n</think>"a"', OPEN, [Reasoning('Say "'), Content('"a"')]),
        ("hermes", "<think>x", {"start": Start.MID_ANSWER}, [Content("<think>x")]),
        ("plain", "<think>a</think><tool_call>", {}, [Content("<think>a</think><tool_call>")]),
        ("kimi-k2", "<think>\na\n</think>\nb", {}, [Reasoning("\na\n"), Content("\nb")]),
        ("granite-3", "<think>a</think>\n<response>b</response>\n", {}, [Reasoning("a"), Content("b")]),
        ("granite-3", "<response>Use </response> last</response>", {}, [Content("Use </response> last")]),
        ("granite-3", "Close with </response>", {}, [Content("Close with </response>")]),
        ("harmony", f"{THINK} a {FINAL} b\n", {}, [Reasoning(" a "), Content(" b\n")]),
        ("harmony", "<|channel|>final <|constrain|>json<|message|>{}", {}, [Content("{}")]),
        ("harmony", f"<|channel|>commentary<|message|>a{FINAL}b", {}, [Content("ab")]),
        ("harmony", f"{THINK}a{FINAL.removeprefix('<|end|>')}b", {}, [Reasoning("a"), Content("b")]),
        ("harmony", "<|channel|>final<|message|>`<|channel|>`<|end|>", {}, [Content("`<|channel|>`")]),
        ("harmony", "no header", {}, [Content("no header")]),
        ("harmony", "to= is\nno header", {}, [Content("to= is\nno header")]),
        ("harmony", "<|channel|>final never closed", {}, [Repaired(Repair.NOISY_HEADER), Content("never closed")]),
    ],
)
def test_text_is_split_exactly(dialect, text, options, expected):
    assert parse(dialect, text, **options) == expected


@pytest.mark.parametrize("dialect", ["hermes", "qwen3-coder", "kimi-k2", "minimax-m2", "granite-3", "harmony"])
@pytest.mark.parametrize("text", ['say "fern"', "a <", "<", "<think", "<|", "a\n", "\n", "a\n<tool_cal", "<respons"])
def test_the_end_of_the_turn_brings_out_all_held_text(dialect, text):
    assert parse(dialect, text) == [Content(text)]


@pytest.mark.parametrize(
    ("dialect", "text", "options", "expected"),
    [
        ("granite-3", "<think", {}, []),
        ("granite-3", "<", {}, []),
        ("granite-3", "<think>a</think><response", {}, [Reasoning("a")]),
        ("harmony", f"{THINK}a<|end|><|start|>assistant<|channel|>fin", {}, [Reasoning("a")]),
        ("harmony", f"{THINK}a<|end|><|start|>", {}, [Reasoning("a")]),
        ("hermes", "<thi", CLOSED, [Content("<thi")]),
        ("hermes", "<", {"start": Start.UNPROMPTED}, [Content("<")]),
        ("hermes", "a <", OPEN, [Reasoning("a <")]),
        ("hermes", "a</think><thi", OPEN, [Reasoning("a"), Content("<thi")]),
        ("hermes", "\n", {}, [Content("\n")]),
        ("harmony", "\n", {}, [Content("\n")]),
        ("granite-3", "a <think", {}, [Content("a <think")]),
        ("granite-3", "<resp", {}, [Content("<resp")]),
        ("minimax-m2", "1 <", CLOSED, [Content("1 <")]),
    ],
)
def test_the_token_limit_drops_a_held_piece_only_where_its_marker_was_due(dialect, text, options, expected):
    assert parse(dialect, text, cut=True, **options) == expected


def test_text_is_held_only_while_it_may_be_a_marker():
    play(
        parser_for("hermes"),
        ("<thi", []),
        ("nk>\nH", [Reasoning("H")]),
        ("m <", [Reasoning("m ")]),
        ("3 ", [Reasoning("<3 ")]),
        ("x\n", [Reasoning("x")]),
        ("y\n</think", [Reasoning("\ny")]),
        (">\n", []),
        ("\nA", [Content("A")]),
        (' "', [Content(' "')]),
        ("\n\n", [Content("\n")]),
        ("</thi", [Content("\n</thi")]),
        ("<tool", []),
        ("b", [Content("<toolb")]),
        ("<", []),
        (None, [Content("<")]),
    )


def test_nothing_is_held_for_calls_when_there_are_no_tools():
    play(parser_for("qwen3-coder", Start.CONTENT, tools={}), ("a\n", [Content("a\n")]), ("<", [Content("<")]))


def test_plain_text_is_never_held():
    play(parser_for("plain"), ("\n", [Content("\n")]), ("<", [Content("<")]))


def test_granite_tags_arrive_in_pieces_and_never_show():
    play(
        parser_for("granite-3"),
        *[(piece, []) for piece in ("<", "think", ">")],
        ("a", [Reasoning("a")]),
        *[(piece, []) for piece in ("</", "think", "><", "response", ">")],
        ("b", [Content("b")]),
        *[(piece, []) for piece in ("</", "response", ">", None)],
    )


def test_a_harmony_body_streams_from_its_first_character():
    play(
        parser_for("harmony"),
        *[(piece, []) for piece in ("<|channel|>", "analysis", "<|message|>")],
        ("a", [Reasoning("a")]),
        ("<|end|><|start|>assistant to=functions.get<|channel|>commentary json<|message|>{", []),
        ("}", call("get", "{}")),
    )


def test_thinking_is_true_only_where_a_closer_could_be_put_in():
    parser = parser_for("hermes")
    states = [(parser.feed(piece), parser.thinking)[1] for piece in ("<think>", "a", "</thi", "nk>", "b")]
    assert states == [True, True, False, False, False]
