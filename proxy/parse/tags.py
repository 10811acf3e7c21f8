"""Arguments written as tagged pairs, turned into a JSON object as they arrive.

A raw string may contain markup, so a tag counts only when the call goes on after it as a call does, and when it
has no partner inside the value. Where the closer is missing, a value ends at the end of the call, or at the opener
of an argument that the tool declares and the call has not given.
"""

from functools import lru_cache
from typing import NamedTuple

from proxy.core.repairs import Repair
from proxy.parse.arguments import Signature
from proxy.parse.closers import CloserMatcher
from proxy.parse.dialects import Calls
from proxy.parse.dialects.blocks import Tags
from proxy.parse.dialects.markup import Field, Marker, is_markup
from proxy.parse.json_text import escape, ran_out
from proxy.parse.output import CallDraft
from proxy.parse.reader import Malformed, Reader, Step
from proxy.parse.spellings import near
from proxy.parse.values import STRING, ValueWriter

_NOT_STRING = frozenset({"number", "boolean", "null", "array", "object"})
_SHORTEST_STEM = 5  # characters of a closer's name, by which a misspelling of it is known


class _Boundaries(NamedTuple):
    """The markers at which a value may end, or turn out to quote a call."""

    closer: Marker
    opener: Marker
    call_opener: Marker
    other_closer: Marker


class _Opener(NamedTuple):
    """The markup before a value, as it was found by looking ahead."""

    key: str
    stated_type: str | None
    end: int
    is_exact: bool


@lru_cache(maxsize=32)
def _boundaries(syntax: Calls, tags: Tags) -> _Boundaries:
    lead = tags.close.lead or tags.close.trail
    openers = (tags.open.parts, *near(tags.open.text))
    others = (*syntax.close.words[:1], "</")
    return _Boundaries(
        tags.close,
        Marker(*(lead + str(parts[0]) for parts in openers)),
        syntax.trigger,
        Marker(*(lead + word for word in others)),
    )


@lru_cache(maxsize=32)
def _end_of_quote(tags: Tags) -> Marker:
    assert tags.quote
    return Marker(tags.quote.close.text + tags.close.words[0])


class TagReader:
    """A parser for one call's arguments in tagged pairs."""

    def __init__(
        self, reader: Reader, draft: CallDraft, closers: CloserMatcher, syntax: Calls, signature: Signature
    ) -> None:
        assert syntax.tags
        self._reader = reader
        self._draft = draft
        self._closers = closers
        self._syntax = syntax
        self._tags = syntax.tags
        self._signature = signature
        self._boundaries = _boundaries(syntax, syntax.tags)
        self._keys: set[str] = set()
        self._guessed: set[str] = set()  # keys whose opener was taken for the end of the value before
        self._start = 0  # the offset of the value that is being read
        self._quoted_to = 0  # the offset up to which markup is known to be text

    def read(self) -> Step[None]:
        """Read the arguments into the draft as JSON. Raises `Malformed` or `CutOff` if they are not whole."""
        reader, draft = self._reader, self._draft
        while opener := (yield from self._opener()):
            if opener.key in self._keys:
                if opener.key in self._guessed:
                    raise Malformed
                draft.repairs.add(Repair.REPEATED_ARGUMENT)
            if not opener.is_exact:
                draft.repairs.add(Repair.MISSPELT_MARKUP)
            draft.arguments(f'{", " if self._keys else "{"}"{escape(opener.key)}": ')
            self._keys.add(opener.key)
            yield from reader.skip(opener.end, self._tags.open.trail if opener.is_exact else self._tags.close.trail)
            yield from self._value(opener.key, ValueWriter(draft.arguments, self._types(opener)))
        if not (self._keys or (yield from self._is_empty())):
            raise Malformed
        draft.arguments("}" if self._keys else "{}")
        if Repair.REPEATED_ARGUMENT in draft.repairs:
            draft.rewrite(lambda text: self._signature.gathered((), text))

    def _is_empty(self) -> Step[bool]:
        """Return whether the call closes with no argument, and none has been left behind its closer."""
        end, closers = yield from self._reader.expect_some(self._syntax.close.words)
        return bool(closers) and not (self._signature.required and (yield from self._opener(end)))

    def _types(self, opener: _Opener) -> frozenset[str]:
        tags, stated = self._tags, opener.stated_type
        if tags.is_typed and stated in (tags.string_type, *tags.other_types):
            return STRING if stated == tags.string_type else _NOT_STRING
        return self._signature.parameters.types_at([opener.key]) or (
            _NOT_STRING if tags.is_typed and stated else STRING
        )

    # Openers

    def _opener(self, at: int = 0) -> Step[_Opener | None]:
        """Return the opener at `at`. One that is misspelt must name an argument that the tool declares."""
        reader, tags = self._reader, self._tags
        if not (yield from reader.expect(self._boundaries.opener.words, at)):
            return None
        exact = None
        if match := (yield from reader.expect_parts(tags.open.parts, at)):
            exact = _Opener(tags.read_key(match.fields["key"]), match.fields.get("type"), match.end, is_exact=True)
            if exact.key in self._signature.keys:
                return exact
        for parts in near(tags.open.text):
            match = yield from reader.expect_parts(parts, at, self._signature.keys, field="key")
            if match and (yield from self._value_begins(parts[-1], match.end)):
                return _Opener(match.fields["key"], match.fields.get("type"), match.end, is_exact=False)
        return None if exact and "<" in exact.key else exact

    def _value_begins(self, last: str | Field, at: int) -> Step[bool]:
        """Return whether a misspelt opener whose `last` part ends at `at` has left none of its markup to the value."""
        reader, words = self._reader, self._tags.open.words
        if isinstance(last, Field) or not last.endswith(">"):
            return (yield from reader.character(at)) == "\n" and not (yield from reader.look(words, at))
        lacks_last_tag = is_markup(words[-1]) and last != words[-1]
        return not (yield from reader.look(("<",) if lacks_last_tag else tuple(filter(is_markup, words)), at))

    def _skip_doubled_opener(self, key: str) -> Step[None]:
        """Consume a repetition of the value's opener, or of its last tag."""
        reader, last = self._reader, self._tags.open.words[-1]
        again = yield from self._opener()
        end = again.end if again and again.key == key else 0
        if not again and is_markup(last) and (tag := (yield from reader.look((last,)))):
            end = tag.end
        if end and not (yield from self._is_mentioned(end)) and (yield from self._lacks_partner(end, "")):
            self._draft.repairs.add(Repair.DOUBLED_OPENER)
            yield from reader.skip(end, self._tags.open.trail)

    # Values

    def _value(self, key: str, value: ValueWriter) -> Step[None]:
        reader, quote, boundaries = self._reader, self._tags.quote, self._boundaries
        self._start = reader.offset
        yield from self._skip_doubled_opener(key)
        self._start, markers, quotes_a_call = reader.offset, tuple(boundaries), False
        if quote and (opener := (yield from reader.look(quote.open.words))) and opener.end == len(opener.text):
            reader.consume(opener.end)
            markers = (_end_of_quote(self._tags),)
        while found := (yield from reader.until(markers, value.add)):
            marker, size = found
            end = None
            if marker is boundaries.call_opener and not (yield from self._opener()):  # both may begin alike
                quotes_a_call = True
            elif reader.offset < self._quoted_to:
                pass
            elif marker is markers[0]:
                end = yield from self._closer(size, quotes_a_call)
            elif not quotes_a_call:
                end = yield from self._in_place_of_closer(key, marker)
            if end is not None:
                reader.consume(end)
                return value.end()
            value.add(reader.consume(1))  # the closer may begin inside what was found
        ran_out(reader)

    def _closer(self, size: int, quotes_a_call: bool) -> Step[int | None]:
        """Return the end of the closer that comes next and of its repetitions, or None if it is text."""
        words = self._tags.close.words
        if (yield from self._markup_follows(size, quotes_a_call)):
            return size
        end = yield from self._reader.look_past(words, size)
        if end > size and (yield from self._markup_follows(end, quotes_a_call)):
            if (yield from self._is_mentioned(size)) or self._has_opened(words[0]):
                return None
            self._draft.repairs.add(Repair.STRAY_CLOSER)
            return end
        return None

    def _in_place_of_closer(self, key: str, marker: Marker) -> Step[int | None]:
        """Return the end of a misspelt closer, or 0 where the markup goes on without one, or else None."""
        at, tag = 0, None
        if (yield from self._reader.look(self._tags.close.words)):
            return None
        if marker is self._boundaries.other_closer and not (yield from self._reader.look(self._closers.own)):
            tag = yield from self._closers.tag()
            if not (tag and self._resembles_closer(tag.text, key)):
                return None
            at = tag.end
        if opener := (yield from self._opener(at)):
            ends = yield from self._opens_next(opener)
        else:
            is_closed = yield from self._reader.expect(self._closers.own, at)
            ends = bool(is_closed) and (yield from self._closers.call_ends(at, strictly=True))
        if not ends or (tag and self._has_opened(tag.text)):
            return None
        self._draft.repairs.add(Repair.MISSPELT_MARKUP if tag else Repair.MISSING_CLOSER)
        return at

    def _opens_next(self, opener: _Opener) -> Step[bool]:
        """Return whether an opener inside a value begins the next argument.

        Should the guess be wrong, and the true opener come later than was looked, that makes the call malformed.
        """
        reader, trail = self._reader, self._tags.open.trail
        is_next = self._is_due(opener.key) and not (yield from self._is_mentioned(opener.end))
        if is_next and trail and reader.peek(1) != "\n":
            is_next = (yield from reader.character(opener.end)) == trail[0]
        if not ((yield from self._lacks_partner(opener.end, opener.key if is_next else None)) and is_next):
            return False
        self._guessed.add(opener.key)
        return True

    def _lacks_partner(self, at: int, key: str | None) -> Step[bool]:
        """Return whether the pairs from the opener that ends at `at` on are the call's own, and do not repeat `key`.

        They are not if a closer has anything but the call's markup after it: they then stand inside the value, and
        are noted as text. Without a `key`, the opener is taken to be text, and a due argument ends the search.
        """
        reader, start, is_own = self._reader, self._reader.offset, True
        reader.consume(at)
        while found := (yield from reader.until(self._boundaries, lambda _: None)):
            marker, size = found
            if marker is self._boundaries.other_closer and not (yield from reader.look(self._closers.own)):
                reader.consume(size)
                continue
            if marker is not self._tags.close:
                break
            following = yield from self._opener(size)
            if not following:
                is_own = yield from self._closers.call_ends(size, strictly=False)
                if not is_own:
                    self._quoted_to = reader.offset + size
                break
            if following.key == key or (key is None and self._is_due(following.key)):
                is_own = False
                break
            reader.consume(following.end)
        reader.give_back(reader.recorded(start))
        return is_own

    def _markup_follows(self, at: int, quotes_a_call: bool) -> Step[bool]:
        """Return whether the call's markup goes on at `at`.

        A value that quotes a call may quote its markup too, so what follows must then fit more closely.
        """
        if opener := (yield from self._opener(at)):
            return not quotes_a_call or self._is_due(opener.key)
        return (yield from self._closers.call_ends(at, strictly=quotes_a_call))

    # Evidence

    def _is_due(self, key: str) -> bool:
        return key not in self._keys and self._signature.declares(key)

    def _is_mentioned(self, end: int) -> Step[bool]:
        """Return whether the markup from here to `end` stands in the value as a word does in a sentence."""
        reader = self._reader
        is_apart = reader.peek(1) == "\n" or reader.offset == self._start
        before, after = "" if is_apart else reader.recorded(reader.offset - 1), (yield from reader.character(end))
        return after == " " or before in (" ", "\t", "`") or (before == after and before in ('"', "'"))

    def _has_opened(self, closer: str) -> bool:
        """Return whether the value so far holds an opening tag to which `closer` may belong."""
        text = self._reader.recorded(self._start)
        return closer.replace("</", "<").removesuffix(">") in text or self._tags.open.words[0] in text

    def _resembles_closer(self, tag: str, key: str) -> bool:
        """Return whether a closing tag is named after the argument, or after the tags around it."""
        name, tags = tag.strip("</>"), self._tags
        return (
            name == key
            or (len(name) >= _SHORTEST_STEM and name.removesuffix("s") in tags.open.text + tags.close.text)
            or name.startswith(tags.close.words[0].strip("</>"))
        )
