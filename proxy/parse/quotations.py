"""Whether the model has copied some text from a user or a tool. What it has copied stays text, whatever it looks like.

Texts are compared without what a model changes when it shows one: white space, quotes, escapes and line numbers.
"""

import html
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from os.path import commonprefix

from proxy.core.turn import Call, Turn
from proxy.parse.json_text import decode
from proxy.parse.reader import Malformed

CONTEXT = 256
"""The characters on either side of a marker that `surrounds` needs to see."""

_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|([nrt]))")
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}
_LINE_PREFIX = re.compile(r"^[ \t]{0,16}(?:\d+[\t→:|]|[>+#]+|//)", re.MULTILINE)
_IGNORED = re.compile(r"""[\s"'\\]+""")
_WORD = re.compile(r"[A-Za-z_]{3,}")
_SAMPLE, _MOST_WORDS = 400, 12  # of a text, by which most sources are ruled out without being read
_MOST_PLACES = 256  # of one marker in the sources
# The characters that have to agree. Two answers of one model often share a few words, and their openings many.
_ON_EACH_SIDE, _AT_THE_START, _BESIDE_AN_EDGE = 24, 64, 3
_SHORTEST_PASSAGE = 64


class Quotations:
    """The texts that an answer may quote: what users have `said`, and the `results` of tools.

    `made` are the model's own earlier calls. `forces_call` says that it has to call, so that a call in its own syntax
    is one whatever it repeats.
    """

    def __init__(
        self,
        results: Iterable[str] = (),
        said: Iterable[str] = (),
        made: Iterable[Call] = (),
        forces_call: bool = False,
    ) -> None:
        self.forces_call = forces_call
        self._results = list(results)
        self._sources = [*self._results, *said]
        self._made = list(made)
        self._plain: dict[int, str] = {}
        self._places: dict[str, list[tuple[str, str]]] = {}

    @classmethod
    def of(cls, turn: Turn) -> "Quotations":
        """Return what users and tools have said in a turn. System text is left out, since its examples are meant."""
        results, said = ([each.content for each in turn.messages if each.role == role] for role in ("tool", "user"))
        made = (call for message in turn.messages for call in message.calls)
        return cls(results, said, made, turn.tool_choice.required)

    def of_tools(self) -> "Quotations":
        """Return those that count for a well-formed call that opens the answer. A user may dictate such a call."""
        return Quotations(self._results, (), self._made, self.forces_call)

    def has(self, text: str) -> bool:
        """Tell whether a source holds `text`."""
        return any(_plain(text).lstrip(",;") in source for source in self._like(text))

    def has_call(self, text: str, name: str, arguments: str) -> bool:
        """Tell whether a source holds the `text` of a call, which is not one that the model has made before."""
        if not self.has(text):
            return False
        return not any(call.name == name and _are_equal(call.arguments, arguments) for call in self._made)

    def has_marker(self, word: str) -> bool:
        """Tell whether a source holds a marker."""
        return bool(self._places_of(word))

    def surrounds(self, before: str, word: str, after: str) -> bool:
        """Tell whether a source holds the marker `word` between the same texts."""
        left, right = _plain(before)[::-1], _plain(after)
        return any(_agree(left, right, *place) for place in self._places_of(word))

    def length_of_run(self, passage: str) -> int:
        """Return how many characters of the sources are repetitions of `passage`."""
        head, end, tail = passage.partition("\n")
        unit = (tail + head + end) * (_SHORTEST_PASSAGE // len(passage) + 1)  # it begins where a line does
        plain = _plain(unit)
        return len(unit) * sum(source.count(plain) for source in self._like(unit)) if plain else 0

    def _places_of(self, word: str) -> list[tuple[str, str]]:
        """Return the texts on both sides of each `word` in the sources, each leading away from it."""
        if word not in self._places:
            plain, core = _plain(word), word.strip().strip("<>[]")
            sources = (self._plain_source(index) for index, source in enumerate(self._sources) if core in source)
            places = (
                (
                    source[max(found.start() - CONTEXT, 0) : found.start()][::-1],
                    source[found.end() : found.end() + CONTEXT],
                )
                for source in sources
                for found in re.finditer(re.escape(plain), source)
            )
            self._places[word] = list(islice(places, _MOST_PLACES)) if plain else []
        return self._places[word]

    def _like(self, text: str) -> Iterator[str]:
        """Yield the sources that have the first words of `text`. Nearly always there is none."""
        words = _WORD.findall(_unescaped(text[:_SAMPLE]))[:_MOST_WORDS]
        words.sort(key=len, reverse=True)
        for index, source in enumerate(self._sources):
            if all(map(source.__contains__, words)):
                yield self._plain_source(index)

    def _plain_source(self, index: int) -> str:
        if index not in self._plain:
            self._plain[index] = _plain(self._sources[index])
        return self._plain[index]


def _unescaped(text: str) -> str:
    return html.unescape(_ESCAPE.sub(lambda found: _CONTROLS.get(found[2]) or chr(int(found[1], 16)), text))


def _plain(text: str) -> str:
    return _IGNORED.sub("", _LINE_PREFIX.sub("", _unescaped(text)))


def _agree(left: str, right: str, source_left: str, source_right: str) -> bool:
    """Tell whether both sides of a marker agree with a source: for long enough, or up to an edge of the source."""
    before, after = len(commonprefix([left, source_left])), len(commonprefix([right, source_right]))
    is_from_edge, is_to_edge = before == len(source_left), after == len(source_right)
    if not left:
        return after >= _AT_THE_START or (is_to_edge and after >= _BESIDE_AN_EDGE)
    if is_from_edge and is_to_edge:
        return before + after >= _BESIDE_AN_EDGE
    if (is_from_edge and before) or (is_to_edge and after):
        return min(before, after) >= _BESIDE_AN_EDGE
    return (is_from_edge or before >= min(_ON_EACH_SIDE, len(left))) and (is_to_edge or after >= _ON_EACH_SIDE)


def _are_equal(first: str, second: str) -> bool:
    with suppress(Malformed):
        return bool(decode(first) == decode(second))
    return False
