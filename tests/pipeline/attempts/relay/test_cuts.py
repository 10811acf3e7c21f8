"""What the client gets does not depend on where the backend cuts its text."""

import json
import random

import pytest

from proxy.backends.chat.delta import Delta, Fragment
from proxy.core.errors import ModelOutputError
from proxy.core.events import CallArguments, CallBroken, CallEnded, CallStarted, Content, Reasoning, Repaired
from proxy.core.repairs import Repair
from proxy.core.turn import Thinking, Tool
from proxy.parse.dialects import shipped
from tests.support.families import spelled
from tests.support.faults import HERMES, OSLO, ROME
from tests.support.mending import LOCALAI, PLAIN, mended, steps, texts
from tests.support.parsing import TOOLS as SCHEMAS
from tests.support.parsing import joined

SEEDS = range(200)
TOOLS = tuple(Tool(name, parameters=schema) for name, schema in SCHEMAS.items())
OTHER = HERMES.replace("Oslo", "Rome")
WORDS = [
    *'[]{}"<>`é,; \n',
    "So",
    " be it.",
    "\n\n",
    "```",
    " " * 250,
    "<think>",
    "</think>",
    "<tool_call>",
    '{"name": ',
]
HARMONY = ["<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"]
MARKUP = [spelled(name, ("get", {"city": "Oslo"})) for name, dialect in shipped().items() if dialect.telltale_calls]
ARGUMENTS = [
    *(OSLO, ROME, "{}", f" {OSLO}\n", OSLO * 2, OSLO + ROME, json.dumps(OSLO)),
    *('{"city": "a\nb {c}"}', '{"a": {"b": [{}, "\\"}"]}}', '{"city": "\\ud83d"}'),
]


def some_text(rng):
    pieces = [rng.choice(rng.choice([WORDS, WORDS, WORDS, HARMONY, MARKUP, [HERMES, OTHER]])) for _ in range(8)]
    return "".join(piece[: rng.choice([None, None, rng.randint(1, 60)])] for piece in pieces[: rng.randint(0, 8)])


def some_options(rng):
    settings = rng.choice([{}, {}, {"starts_in_reasoning": "yes"}, {"dialect": rng.choice(list(shipped()))}])
    return {
        "finish": rng.choice(["stop", "length"]),
        "hold": rng.choice([0, 8, None]),
        "settings": settings | {"doubled_first_token": "no"},
        "tools": rng.choice([TOOLS, TOOLS, ()]),
        "thinking": Thinking(rng.choice([None, None, False])),
    }


def cuts(rng):
    """Ways of cutting a text: not at all, at each character, and at random."""

    def at_random(text):
        ends = sorted({*(rng.randint(1, len(text)) for _ in range(len(text) // 4)), len(text)}) if text else []
        return [text[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    return [lambda text: [text] * bool(text), list, at_random]


def reported(calls, cut, name="", with_id=True):
    """With a `name`, each fragment repeats it."""
    deltas = []
    for index, arguments in enumerate(calls):
        deltas.append(Delta(calls=[Fragment(index, f"id{index}" * with_id, "get", "")]))
        deltas += (Delta(calls=[Fragment(index, "", name, text)]) for text in cut(arguments))
    return deltas


def outcome(adapter, deltas, **options):
    """The events, and apart from them the repairs, which may be reported at any point."""
    try:
        events = mended(adapter, deltas, **options)
    except ModelOutputError as error:
        return error.code, set()
    repairs = {event.kind for event in events if isinstance(event, Repaired)}
    return joined(event for event in events if not isinstance(event, Repaired)), repairs


def test_text_gives_the_same_events_however_it_is_cut():
    for seed in SEEDS:
        rng = random.Random(seed)
        reasoning, content = rng.choice(["", some_text(rng)]), some_text(rng)
        adapter, calls, options = rng.choice([PLAIN, LOCALAI]), rng.choice([[], [OSLO]]), some_options(rng)
        made = reported(calls, lambda text: [text])
        whole, *others = (outcome(adapter, texts(cut(reasoning), cut(content)) + made, **options) for cut in cuts(rng))
        assert others == [whole] * 2, (seed, reasoning, content, options)


def test_arguments_give_the_same_calls_however_they_are_cut():
    for seed in SEEDS:
        rng = random.Random(seed)
        calls = [*rng.choices(ARGUMENTS, k=rng.randint(0, 2)), rng.choice([*ARGUMENTS, OSLO[:-3], f"{OSLO} so"])]
        name, with_id = rng.choice(["", "get"]), rng.random() < 0.7
        adapter, options = rng.choice([PLAIN, PLAIN, LOCALAI]), some_options(rng) | {"tools": TOOLS}
        name = "" if adapter is LOCALAI else name  # there, a name after a whole object sends the call again
        found = [outcome(adapter, reported(calls, cut, name, with_id), **options)[0] for cut in cuts(rng)]
        if any(isinstance(event, CallBroken) for event in found[0]):  # an error, after any part that was live
            assert all(CallBroken("get", sent=True) in events for events in found), (seed, calls)
        else:
            assert found[1:] == [found[0]] * 2, (seed, calls, name, options["finish"], options["hold"])


GET = [CallStarted("get"), CallArguments(OSLO), CallEnded()]


@pytest.mark.parametrize(
    ("text", "left"),
    [
        (HERMES, ""),
        (f"\n[{HERMES}]\n", ""),
        (f"So.{HERMES}", "So."),
        (f"So: {HERMES}, {HERMES}\n", "So: "),
        (f"{HERMES}\nDone.", "Done."),
        (f"{OTHER}\n{HERMES}", OTHER),
        (f"So.\n{HERMES[:-4]}", "So.\n"),
        (json.dumps({"arguments": OSLO, "function": "get"}, indent=2), ""),
        (OTHER, None),
        (OTHER[:-4], None),
        (f"{OTHER}\nThat failed.", None),
        (f"I sent `{OTHER}`, so now I retry.", None),
        (f"I send `{HERMES}`", None),
        (f"{HERMES} is what I send.", None),
        (f"Like this:\n```json\n{HERMES}\n```", None),
        (f"[{HERMES}, 1]", None),
        ('{"name": "get"}', None),
        ("It opens with\n[", None),
        ("It opens with {", None),
    ],
)
@pytest.mark.parametrize("kind", [Content, Reasoning])
def test_only_the_echo_of_a_call_that_was_made_is_removed(text, left, kind):
    rest = text if left is None else left
    expected = [kind(rest)] * bool(rest) + GET, set() if left is None else {Repair.REPEATED_TEXT}
    for cut in cuts(random.Random(0)):
        said = texts([], cut(text)) if kind is Content else texts(cut(text), [])
        assert outcome(PLAIN, said + reported([OSLO], cut), tools=TOOLS, hold=None) == expected


def test_prose_goes_on_streaming_after_a_quoted_call():
    found = steps(PLAIN, texts([], ["I sent `", HERMES, "`, so", " now"]), tools=TOOLS)
    assert found[1:5] == [[Content("I sent `")], [], [Content(f"{HERMES}`, so")], [Content(" now")]]


@pytest.mark.parametrize(("beside", "left"), [("Let me see.", ""), ("LetLet me see.", ""), (" Wait.", " Wait.")])
def test_text_beside_a_call_is_removed_only_if_it_was_sent_before(beside, left):
    deltas = [
        Delta(content="Let me see."),
        Delta(content=beside, calls=[Fragment(0, "a", "get", ""), Fragment(0, "a", "", OSLO)]),
    ]
    assert outcome(LOCALAI, deltas, tools=TOOLS)[0] == [Content("Let me see." + left), *GET]


def test_a_name_in_pieces_may_begin_with_another_name():
    pieces = [Fragment(0, "a", "get", ""), Fragment(0, "", "_all", ""), Fragment(0, "", "", "{}")]
    assert outcome(PLAIN, [Delta(calls=pieces)], tools=TOOLS)[0][0] == CallStarted("get_all")


def test_the_inner_object_of_a_call_that_was_cut_off_is_not_taken_for_its_arguments():
    deltas = reported(['{"city": |{"city": "Oslo"}'], lambda text: text.split("|"))
    assert outcome(PLAIN, deltas, tools=TOOLS, hold=None, finish="length") == ([], {Repair.CUT_OFF_CALL})


def test_a_last_fragment_with_only_the_name_is_no_further_call():
    pieces = [Fragment(0, "a", "get", OSLO), Fragment(0, "a", "get", "")]
    assert outcome(PLAIN, [Delta(calls=pieces)], tools=TOOLS)[0] == GET


def test_a_call_goes_live_though_a_later_one_has_been_announced():
    names = [Fragment(0, "a", "get", ""), Fragment(1, "b", "get_all", "")]
    deltas = [Delta(calls=[each]) for each in (*names, Fragment(0, "", "", OSLO[:5]), Fragment(0, "", "", OSLO[5:12]))]
    assert steps(PLAIN, deltas, tools=TOOLS)[4] == [CallStarted("get"), CallArguments(OSLO[:12])]
