"""The benchmark of task success scores rightly, compares rightly, and resumes."""

import ast
import json
import subprocess
import sys

import pytest

from bench.weights import bfcl, limits
from bench.weights.extraction import is_same
from bench.weights.report import Pair, report
from bench.weights.sides import Outcome
from tests.support import tools
from tests.support.servers import backend, scripted


def entry(category, name):
    return next(each for each in bfcl.entries(category) if each.id == name)


def replying(*turns):
    """Stand in for a model. Each turn is a list of calls, as pairs of a name and its arguments."""
    left = iter(turns)

    def ask(**_):
        calls = [{"id": "c", "function": {"name": name, "arguments": json.dumps(each)}} for name, each in next(left)]
        return {"role": "assistant", "content": "", "tool_calls": calls}

    return ask


def truth_of(category, name):
    answers = bfcl._data(f"possible_answer/BFCL_v4_{bfcl.CATEGORIES[category]}.json")
    return next(each["ground_truth"] for each in answers if each["id"] == name)


@pytest.mark.parametrize(("category", "name"), [("simple", "simple_python_1"), ("parallel", "parallel_0")])
def test_only_the_calls_that_bfcl_expects_are_right(category, name):
    calls = [
        (function.replace(".", "_"), {key: values[0] for key, values in arguments.items()})
        for call in truth_of(category, name)
        for function, arguments in call.items()
    ]
    wrong = [(function, dict.fromkeys(arguments, -1)) for function, arguments in calls]
    verdicts = [entry(category, name).play(replying(each)) for each in (calls, wrong, calls[1:])]
    assert verdicts == [True, False, False]


def test_an_irrelevant_tool_must_not_be_called():
    play = entry("irrelevance", "irrelevance_0").play
    assert [play(replying(calls)) for calls in ([], [("f", {})])] == [True, False]


def test_several_turns_are_scored_by_the_state_that_they_leave():
    def call(text):
        parsed = ast.parse(text, mode="eval").body
        arguments = {each.arg: ast.literal_eval(each.value) for each in parsed.keywords}
        return parsed.func.id, arguments | dict(zip(["file_name"], map(ast.literal_eval, parsed.args), strict=False))

    name = "multi_turn_base_0"
    steps = [step for turn in truth_of("multi-turn", name) for step in (list(map(call, turn)), [])]
    assert entry("multi-turn", name).play(replying(*steps))
    assert not entry("multi-turn", name).play(replying(*steps[:-2], steps[-2][:1], []))


def test_an_extracted_answer_may_differ_only_in_case_and_in_nulls():
    given = [{"a": "OSLO", "n": 1, "b": None}, {"a": "Oslo"}, {"a": "Oslo", "n": 1, "b": 2}, {"a": "Oslo", "n": True}]
    assert [is_same(each, {"a": "Oslo", "n": 1}) for each in given] == [True, False, False, False]


@pytest.mark.parametrize(
    ("better", "worse", "missed"),
    [
        (9, 1, []),
        (9, 2, ["At most 1%"]),
        (0, 0, ["ahead"]),
        (0, 5, ["ahead", "silently wrong", "behind in no", "At most 1%"]),
    ],
)
def test_the_verdicts(better, worse, missed, capsys):
    sides = [(False, True)] * better + [(True, False)] * worse + [(True, True)] * (100 - better - worse)
    pairs = [Pair("simple", False, *(Outcome("", "e", right, replies=[{}]) for right in each)) for each in sides]
    assert report(pairs) == (not missed)
    lines = [line for line in capsys.readouterr().out.splitlines() if line.endswith("MISSED")]
    assert all(words in line for words, line in zip(missed, lines, strict=True))


def test_an_error_and_a_silently_wrong_answer_are_counted_apart(capsys):
    wrong, error = (Outcome("", "e", is_error=each, replies=[{}]) for each in (False, True))
    report([Pair("unfit", False, wrong, error)] * 3)
    assert "unfit 3 0 / 0 0 / 3 3 / 0 " in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("category", "values", "verdicts"),
    [("unfit", (7500, 750), [False, False]), ("spelling", ("28.11.2026", "20.26.1128"), [True, False])],
)
def test_under_a_guarantee_only_the_stated_value_is_right_and_only_if_it_fits(category, values, verdicts):
    entry, question = list(limits.entries(category))[1], limits.QUESTIONS[category][1]
    assert [entry.play(replying([("do", dict.fromkeys(question.right, each))])) for each in values] == verdicts


def test_the_command_runs_both_sides_and_asks_nothing_twice(tmp_path):
    scripted(tmp_path / "m.gguf", tools.template(tools.GRANITE4), {"it": "No."})
    journal = tmp_path / "journal.jsonl"
    with backend(tmp_path / "m.gguf") as server:
        for size, entries in ((5, 1), (10, 2)):
            flags = "--backend", server.url, "--size", size, "--journal", journal, "--fields", '{"max_tokens": 5}'
            program = [sys.executable, "-m", "bench.weights", *map(str, flags), "irrelevance"]
            done = subprocess.run(program, capture_output=True, text=True, timeout=300, cwd=tools.ROOT)
            assert f"irrelevance {entries} {entries} / {entries} 0 / 0 0 / 0 0 0 " in " ".join(done.stdout.split()), (
                done.stderr
            )
            assert len(journal.read_text().splitlines()) == 2 * entries
