"""Half characters in JSON text."""

import json
import re

from hypothesis import example, given
from hypothesis import strategies as st

from proxy.core.reading import without_lone_surrogates

PIECES = [r"\ud83d", r"\uDE00", r"\uDBFF", r"\udc00", r"\ud7ff", r"\ue000", r"\\", r"\n", "ud83d", "ude00", "é"]


@given(st.lists(st.sampled_from(PIECES), max_size=6).map("".join))
@example(r"\\ud83d\ude00")
@example(r"\ud83d\\\ude00")
@example(r"\ud83d\ud83d\ude00\ude00")
def test_only_lone_surrogates_are_replaced(written):
    document = f'"{written}"'.encode()
    expected = re.sub("[\ud800-\udfff]", "\ufffd", json.loads(document))
    mended = without_lone_surrogates(document)
    assert json.loads(mended) == expected
    assert mended == document or "\ufffd" in expected
