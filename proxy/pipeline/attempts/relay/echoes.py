"""The JSON of a call that a backend reports, and leaves in the text as well.

Text is an *echo* only if it has the name and the arguments of a call that was made, and either nothing but other
calls follows it in its field, or it opens the field on lines of its own. Anywhere else it is a quotation. Since the
calls come last, text in those places is a *suspect*, and is held until the turn ends.
"""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from itertools import pairwise
from typing import Any

from proxy.backends.chat.arguments import fingerprint, value_of
from proxy.core.events import Content, Event, Reasoning
from proxy.core.repairs import Note, Repair
from proxy.parse import Quotations
from proxy.parse.bare_json import NAME_KEYS, calls_in, is_truncated
from proxy.parse.json_text import encode, read_container
from proxy.parse.reader import Malformed, Reader, Step


def _or_begun(*parts: str) -> str:
    """Return a pattern for `parts` in a row, or for as many of them as come before the end of the text."""
    return "".join(rf"(?:{part}|\Z)" for part in parts)


_GAP = r"[ \t\r\n]{0,64}+"
_KEY = rf"(?:\[{_GAP})?" + _or_begun(r"\{", _GAP, '"')
_NAMED = f"(?:{'|'.join(_or_begun(*key) for key in NAME_KEYS)})" + _or_begun('"', _GAP, ":", _GAP, '"')
_UNNAMED = _or_begun(*'arguments"', _GAP, "(?P<colon>:)")
_OPENING = re.compile(
    rf'(?P<gap>[ \t\r\n,;]{{0,256}}+){_KEY}(?:{_NAMED}(?P<name>[^"\n]{{0,256}}+)(?:(?P<quote>")|\Z)|{_UNNAMED})'
)
_LONGEST_OPENING = 1024
_PROSE = re.compile(rf"(?:[^\[{{]+|(?!{_KEY}(?:{_NAMED}|{_or_begun(*'arguments')})).)++", re.DOTALL)
_ENDS_LINE = re.compile(r"[ \t\r]{0,64}\n")
_WORD = re.compile(r"\w+")
_SEPARATORS = " \t\r\n,;"


class _FieldScanner:
    """A scanner that finds the suspects in one field's text."""

    def __init__(self, names: Collection[str]) -> None:
        self.first: list[str] = []
        """The suspects that open the field, if prose follows them. Each begins with the gap before it."""
        self.prose: list[str] = []
        """Text that is no suspect, and has not gone out."""
        self.last: list[str] = []
        """The suspects that nothing has followed so far."""
        self.has_prose = False
        self.is_idle = True
        """Whether it holds nothing."""
        self._names = names
        self._reader = Reader()
        self._steps = self._read()

    def feed(self, text: str) -> str:
        """Return what can go out now."""
        if self._reader.feed(text):
            next(self._steps, None)
        if self.first:
            return ""
        text = "".join(self.prose)
        self.prose.clear()
        return text

    def end(self) -> None:
        self._reader.end(cut=False)
        next(self._steps, None)

    def _read(self) -> Step[None]:
        reader = self._reader
        yield from reader.wait_for(1)
        while reader.peek(1):
            self.is_idle = False
            while (gap := (yield from self._opening())) is not None:
                start = reader.offset
                reader.record()
                reader.consume(len(gap))
                with suppress(Malformed):
                    yield from read_container(reader, _ignore, set())
                self.last.append(reader.stop_recording(start))
            if not reader.peek(1):
                return
            if self.last and not self.has_prose and _ENDS_LINE.match(reader.peek(_LONGEST_OPENING)):
                self.first = self.last
            else:
                self.prose += self.last or reader.consume(1)
            self.last, self.has_prose, self.is_idle = [], True, not self.first
            yield from reader.run(_PROSE, self.prose.append)

    def _opening(self) -> Step[str | None]:
        """Return the gap before the JSON of a call, if one comes next or the text ends where it still could."""
        reader = self._reader
        while opening := _OPENING.match(reader.peek(_LONGEST_OPENING)):
            if opening["quote"] and opening["name"] not in self._names:
                break
            if opening["quote"] or opening["colon"] or reader.ended:
                return opening["gap"] if opening[0] else None
            yield
        return None


class EchoFilter:
    """A filter that passes events on, and holds back the text in them that may be the echo of a call."""

    def __init__(self, names: Collection[str], note: Note) -> None:
        self._names = names
        self._note = note
        self._reasoning, self._content = _FieldScanner(names), _FieldScanner(names)

    def feed(self, events: list[Event]) -> list[Event]:
        """Return the events without the suspects in their text."""
        passed: list[Event] = []
        for event in events:
            if isinstance(event, Content):
                if not self._reasoning.is_idle:  # it was not the last thing that the model wrote
                    self._reasoning.end()
                    passed += self._rest_of(self._reasoning, Reasoning, _MadeCalls(()))
                    self._reasoning = _FieldScanner(self._names)
                if text := self._content.feed(event.text):
                    passed.append(Content(text))
            elif not isinstance(event, Reasoning):
                passed.append(event)
            elif text := self._reasoning.feed(event.text):
                passed.append(Reasoning(text))
        return passed

    def end(self) -> bool:
        """Take no more text. Return whether any is held."""
        holds = not (self._reasoning.is_idle and self._content.is_idle)
        self._reasoning.end()
        self._content.end()
        return holds

    def take_whole_answer(self, quotations: Quotations) -> list[tuple[str, Any]]:
        """Return the name and the arguments of each call, if calls are all the content. It is then not released."""
        text = "" if self._content.has_prose else "".join(self._content.last)
        found = list(calls_in(text))
        is_complete = all(name in self._names and isinstance(arguments, dict) for name, arguments, _ in found)
        if not (found and is_complete) or text[found[-1][2] :].strip():
            return []
        starts = [0, *(end for *_, end in found)]
        texts = (text[start:end].strip("[]" + _SEPARATORS) for start, end in pairwise(starts))
        if any(
            quotations.has_call(own, name, encode(given)) for own, (name, given, _) in zip(texts, found, strict=True)
        ):
            return []
        self._content.last = []
        return [(name, arguments) for name, arguments, _ in found]

    def release(self, made: Collection[tuple[str, str]]) -> list[Event]:
        """Return what is held, less the echoes of the calls whose names and arguments are in `made`."""
        calls = _MadeCalls(made)
        return self._rest_of(self._reasoning, Reasoning, calls) + self._rest_of(self._content, Content, calls)

    def _rest_of(self, field: _FieldScanner, kind: type[Content | Reasoning], made: "_MadeCalls") -> list[Event]:
        first, prose = self._without_echoes(field.first, made), "".join(field.prose)
        if field.first and not first:
            prose = prose.lstrip()
        text = first + prose + self._without_echoes(field.last, made)
        return [kind(text)] if text else []

    def _without_echoes(self, suspects: list[str], made: "_MadeCalls") -> str:
        kept, is_echo = [], False
        for position, suspect in enumerate(suspects, 1):
            if text := suspect.lstrip(_SEPARATORS):  # a gap at the end goes with the suspect before it
                is_echo = made.has(text) or (position == len(suspects) and made.has_one_beginning(text))
            if is_echo:
                self._note(Repair.REPEATED_TEXT)
            else:
                kept.append(suspect)
        return "".join(kept)


class _MadeCalls:
    """The calls that were made, each as its name and the text of its arguments."""

    def __init__(self, calls: Collection[tuple[str, str]]) -> None:
        self._calls = calls
        self._fingerprints = {(name, fingerprint(value_of(arguments))) for name, arguments in calls}

    def has(self, text: str) -> bool:
        """Return whether `text` begins with calls, and all of them were made."""
        found = list(calls_in(text))
        return bool(found) and all(
            arguments is not None and (name, _fingerprint_of(arguments)) in self._fingerprints
            for name, arguments, _ in found
        )

    def has_one_beginning(self, text: str) -> bool:
        """Return whether `text` is the unfinished JSON of a call that was made.

        A server may stop sending the text once its parser has seen the name. It may reorder the keys of the call
        that it reports, so words are compared.
        """
        if not (self._calls and '"' in text and is_truncated(text)):
            return False
        *words, last = _WORD.findall(text) or [""]
        for name, arguments in self._calls:
            spellings = (name, arguments, encode(value_of(arguments)), json.dumps(value_of(arguments)))
            known = {*NAME_KEYS, "arguments", "parameters", *_WORD.findall(" ".join(spellings))}
            if known.issuperset(words) and any(each.startswith(last) for each in known):
                return True
        return False


def _fingerprint_of(arguments: Any) -> str:
    return fingerprint(value_of(arguments if isinstance(arguments, str) else encode(arguments)) or arguments)


def _ignore(_: str) -> None:
    pass
