"""Only exact repetition is a loop, wherever the pieces are cut."""

import random
import tracemalloc
from itertools import cycle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.pipeline.attempts.loops import LEAST, LEAST_WORDLESS, LONGEST_PASSAGE, ROUNDS, STRIDE, LoopDetector
from tests.support import tools


def prose(size, seed=0, alphabet="abcdefgh \n"):
    return "".join(random.Random(seed).choices(alphabet, k=size))


def found_at(text, sizes=(STRIDE,)):
    """The offset of the first look that finds a loop, or None."""
    detector, position, sizes = LoopDetector(), 0, cycle(sizes)
    while position < len(text):
        size = next(sizes)
        is_loop = detector.feed(text[position : position + size])
        position = min(position + size, len(text))
        if is_loop:
            return position - position % STRIDE
    return None


def ends_in_loop(text):
    """The definition, tried for every period."""
    for period in range(1, min(len(text) // ROUNDS, LONGEST_PASSAGE) + 1):
        letters = {each for each in text[-period:] if each.isalpha()} if text[-1] == text[-1 - period] else ()
        length = max(ROUNDS * period, LEAST if len(letters) > 1 else LEAST_WORDLESS)
        if len(text) >= length and text[-length:-period] == text[period - length :]:
            return True
    return False


@st.composite
def stretches(draw):
    """Text that repeats, perhaps with repetition inside the passage too."""
    alphabet = draw(st.sampled_from(["ab", "0, ", "word 晴😀\n", "0x"]))
    inner = prose(draw(st.integers(1, 40)), draw(st.integers(0, 9)), alphabet)
    passage = inner * draw(st.integers(1, 25)) + draw(st.sampled_from(["", "!", "So.\n"]))
    return (passage * 9000)[: draw(st.sampled_from([300, LEAST - 1, LEAST + 200, 4500, LEAST_WORDLESS + 300]))]


@settings(max_examples=40)
@given(st.lists(stretches(), min_size=1, max_size=2).map("".join), st.lists(st.integers(1, STRIDE), min_size=1))
def test_the_detector_agrees_with_the_definition_in_any_pieces(text, sizes):
    looks = range(STRIDE, len(text) + 1, STRIDE)
    assert found_at(text, sizes) == next((end for end in looks if ends_in_loop(text[:end])), None)


@settings(max_examples=60)
@given(st.integers(2, LONGEST_PASSAGE) | st.just(LONGEST_PASSAGE), st.integers(0, 3000))
def test_a_passage_of_any_length_is_found_promptly_and_not_when_it_is_quoted_three_times(period, lead):
    before, passage = prose(lead, 1, "stuvw "), "xy" + prose(period - 2)
    needed = lead + max(ROUNDS * period, LEAST)
    assert needed <= found_at((before + passage * 2000)[: needed + STRIDE]) < needed + STRIDE
    assert found_at(before + passage * 3 + prose(600, 2)) is None


HEALTHY = {
    "counting": " ".join(map(str, range(9000))),
    "table": "".join(f"| {row} | the same words in every row | yes | 0.00 |\n" for row in range(900)),
    "zeros": "[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],\n" * 80,
    "identity": "".join(" ".join("01"[row == column] for column in range(150)) + "\n" for row in range(150)),
    "bytes": "0x00, " * 1024,
    "rule": "-" * 5000,
    "board": "None, " * 256,
    "equal lines": "2031-01-01 WARNING the disk is nearly full\n" * 40,
    "source": "".join(file.read_text() for file in sorted((tools.ROOT / "proxy" / "parse").glob("*.py"))),
}


@pytest.mark.parametrize("text", HEALTHY.values(), ids=HEALTHY)
def test_regular_text_is_no_loop(text):
    assert found_at(text) is None


@pytest.mark.parametrize("passage", ["\n", "0", ". ", "好"])
def test_a_passage_without_words_is_a_loop_in_the_end(passage):
    assert found_at(passage * 20_000) == LEAST_WORDLESS


def test_memory_does_not_grow_with_the_text():
    detector = LoopDetector()
    tracemalloc.start()
    try:
        assert not any(detector.feed(f"{number:>100}") for number in range(10_000))
        assert tracemalloc.get_traced_memory()[1] < 4 * ROUNDS * LONGEST_PASSAGE
    finally:
        tracemalloc.stop()
