"""Whether a value comes from the conversation."""

from decimal import Decimal

import pytest

from proxy.core.turn import Call, Media, Message, Turn
from proxy.schema.values.statements import Statements


def said(text, **fields):
    return Statements(Turn((Message("user", text, **fields),)))


@pytest.mark.parametrize(
    ("text", "stated", "own"),
    [
        ("It costs $1,250.50.", [Decimal("1250.5")], [1, 250, 50]),
        ("Es kostet 1.250,50 Euro.", [Decimal("1250.5")], [7]),
        ("Forty-two of them, or a dozen.", [42, 12], [40, 2]),
        ("The film is from 2016.", [2016], [16, 10]),
        ("Take 15% of it.", [15, Decimal("0.15")], [10]),
        ("The task is In Progress.", ["in_progress", "TASK"], ["gress", "done", ""]),
        ("Call 555-867-5309.", ["5558675309"], ["5558675300"]),
        ("この手紙はポーランド語です", ["ポーランド語"], ["英語"]),
        (
            "Invite Al, Bo and Cy.",
            [["Al", "Bo", "Cy", "me too"], [{"name": "Al", "n": 9}]],
            [["Al", "Di"], [], True, None],
        ),
    ],
)
def test_what_a_text_states(text, stated, own):
    assert [value for value in stated + own if said(text).has(value)] == stated


def test_a_title_in_the_users_words_is_no_copy():
    text = "Write a title on how bees find their way home."
    assert [said(text).has(each, is_of_length=True) for each in ("bees find their way", "Bees Find Their Way")] == [
        True,
        False,
    ]


def test_any_message_and_any_call_can_state_a_value_but_only_the_last_question_fills_a_gap():
    call = Message("assistant", calls=(Call("a", "f", '{"n": 31}'),))
    messages = Message("user", "Room 55?"), Message("assistant", "It is 41."), Message("user", "And 7?"), call
    statements = Statements(Turn((*messages, Message("tool", "19"))))
    assert [statements.has(each) for each in (55, 41, 31, 19, 99)] == [True, True, True, True, False]
    assert [statements.quotes(each) for each in (55, 41, 7, 19)] == [False, False, True, True]


def test_a_picture_may_state_any_number_and_leaves_a_label_to_the_model():
    statements = said("What is this?", media=(Media("image", "messages"),))
    assert [statements.has(each) for each in (16, "831", "cat")] == [True, True, False]
