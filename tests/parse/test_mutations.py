"""Valid calls of every dialect, with one piece of markup dropped, doubled or swapped with the next.

Whatever comes out must be the intended calls or their text. Another value would be run as if the model had meant it.
A plain quote is only dropped: doubled or moved, it spells another string, and no parser could tell.
"""

import re
from itertools import pairwise

import pytest

from proxy.core.events import Content, Reasoning
from proxy.parse.dialects import shipped
from tests.support.families import WITH_CALLS, spelled
from tests.support.parsing import NUMBER, TEXT, calls_in, parse_pieces

TOOLS = {
    "shelve": {"properties": {"title": TEXT, "row": NUMBER, "note": TEXT}, "required": ["title", "row", "note"]},
    "dust": {"properties": {"room": TEXT}, "required": ["room"]},
}
CALLS = [("shelve", {"title": "Moss Atlas", "row": 417, "note": "Heavy one"}), ("dust", {"room": "East wing"})]
_PIECE = re.compile(r'\]<\]minimax\[>\[<[^<>]*>|<[^<>]*>|\[[A-Z_]+\]|```|>>>|[\[\]{}(),:;="]')


def mutants(text):
    pieces = list(_PIECE.finditer(text))
    for piece in pieces:
        before, after = text[: piece.start()], text[piece.end() :]
        yield before + after.removeprefix("\n" if before.endswith("\n") else "")
        if piece[0] != '"':
            yield before + piece[0] * 2 + after
        if len(piece[0]) > 3:
            yield f"{before}{piece[0]}\n{piece[0]}{after}"
    for one, other in pairwise(pieces):
        if not (between := text[one.end() : other.start()]).strip() and '"' not in (one[0], other[0]):
            yield text[: one.start()] + other[0] + between + one[0] + text[other.end() :]


def outcome(dialect, text):
    events = parse_pieces(dialect, [text], tools=TOOLS)
    return calls_in(events), "".join(event.text for event in events if isinstance(event, Content | Reasoning))


@pytest.mark.parametrize("dialect", WITH_CALLS)
def test_one_slip_gives_the_intended_call_or_its_text(dialect):
    mended = 0
    for text in dict.fromkeys(mutants(spelled(dialect, *CALLS).removeprefix(shipped()[dialect].prompted))):
        calls, said = outcome(dialect, text)
        assert all(call in CALLS for call in calls), text
        assert all(call in calls or all(str(value) in said for value in call[1].values()) for call in CALLS), text
        mended += calls == CALLS
    assert mended
