"""Tool calls. Whatever does not turn out to be a well-formed call to a declared tool is given back as text."""

import re
from collections.abc import Mapping

from proxy.core.events import CallBroken, Repair
from proxy.core.turn import Json
from proxy.dialects import Calls, Dialect
from proxy.dialects.markup import Pattern, is_markup
from proxy.parse.elements import ElementReader
from proxy.parse.headers import Header, HeaderMatcher
from proxy.parse.json_text import decode, escape, read_arguments, read_members
from proxy.parse.literals import LiteralReader
from proxy.parse.output import CallDraft, Output
from proxy.parse.parameters import Parameters
from proxy.parse.reader import CutOff, Malformed, Reader, Step
from proxy.parse.tags import TagReader

Tools = Mapping[str, Json]
"""The declared tools: each name with the schema of its arguments."""

_REST = re.compile(r".+", re.DOTALL)


class CallReader:
    """A parser for one run of calls, which writes their events to `output`."""

    def __init__(self, reader: Reader, output: Output, dialect: Dialect, tools: Tools, hold: int | None) -> None:
        self.settled = reader.offset
        """The offset up to which the input has become events."""
        self.is_closed = False
        """Whether the run ended with a closing tag."""
        self._reader = reader
        self._output = output
        self._dialect = dialect
        self._tools = tools
        self._hold = hold
        self._headers = HeaderMatcher(reader, dialect, tools)
        self._draft: CallDraft | None = None
        self._is_marked = True
        self._done: list[CallDraft] = []

    @property
    def _has_begun(self) -> bool:
        """Whether what was read can only have been meant as a call."""
        draft = self._draft
        return bool(self._done or self._is_marked or (draft and draft.name and draft.text))

    @property
    def has_required_arguments(self) -> bool:
        """Whether every finished call has the arguments that its tool requires."""
        return all(Parameters(self._tools[call.name]).required() <= decode(call.text).keys() for call in self._done)

    def run(self, header: Header) -> Step[bool]:
        """Read calls with their markup. Return False if the text from `settled` on is no call.

        Raises `CutOff` if the token limit falls inside a call.
        """
        return self._attempt(self._run(header))

    def body(self, name: str, repairs: set[Repair]) -> Step[bool]:
        """Read the JSON arguments of a call whose header has been read. Return False if they are no arguments.

        Raises `CutOff` if the token limit falls inside them.
        """
        return self._attempt(self._body(name, repairs))

    def _attempt(self, calls: Step[None]) -> Step[bool]:
        try:
            yield from calls
        except CutOff:
            if not self._has_begun:
                return False
            if self._draft and not self._draft.live:
                self._output.repaired(Repair.CUT_OFF_CALL)
            raise
        except Malformed:
            if (draft := self._draft) and draft.name and (self._is_marked or draft.text):
                self._output.add(CallBroken(draft.name, sent=draft.live))
                if draft.live:
                    self.settled = self._reader.offset
            return False
        return True

    def _body(self, name: str, repairs: set[Repair]) -> Step[None]:
        draft = self._draft = CallDraft(self._output, self._hold, repairs)
        draft.named(name)
        yield from read_arguments(self._reader, draft)
        self._end(draft)

    def _run(self, header: Header | None) -> Step[None]:
        reader = self._reader
        while header:
            yield from self._call(header)
            syntax, section = header.syntax, header.syntax.section
            if (header := (yield from self._headers.next_in(syntax))) and (section.open or _is_unambiguous(header)):
                header = header._replace(is_marked=header.is_marked or (self._is_marked and bool(section.open)))
                continue
            if section.close and not (yield from self._close(section.close)):
                self._output.repaired(Repair.MISSING_CLOSER)
            while stray := (yield from reader.look(self._dialect.closing_tags)):
                reader.consume(stray.end)
                self._output.repaired(Repair.STRAY_CLOSER)
                self.is_closed = True
            self.settled = reader.offset
            if (header := (yield from self._headers.first())) and not _is_unambiguous(header):
                return

    def _call(self, header: Header) -> Step[None]:
        reader, syntax = self._reader, header.syntax
        self._is_marked = header.is_marked
        draft = self._draft = CallDraft(self._output, self._hold, header.repairs)
        reader.consume(header.end)
        if syntax.members:
            yield from read_members(reader, draft, syntax.members, self._tools, strictly=not header.is_marked)
        else:
            draft.named(header.name)
            if header.name in syntax.code and Repair.MISSING_OPENER not in header.repairs:
                yield from self._code(draft, syntax)
            else:
                yield from self._arguments(draft, syntax)
        if not (yield from self._close(syntax.close)):
            draft.repairs.add(Repair.MISSING_CLOSER)
        self._end(draft)

    def _arguments(self, draft: CallDraft, syntax: Calls) -> Step[None]:
        reader, parameters = self._reader, Parameters(self._tools[draft.name])
        if syntax.has_json_arguments:
            yield from read_arguments(reader, draft)
        elif syntax.literals and not syntax.tags:
            yield from LiteralReader(reader, draft.arguments, syntax.literals).arguments()
            decode(draft.text)
        elif (yield from reader.expect("{")):
            draft.repairs.add(Repair.OTHER_SYNTAX)
            yield from read_arguments(reader, draft)
        elif syntax.tags:
            yield from TagReader(reader, draft, self._headers, syntax, parameters).read()
        else:
            yield from ElementReader(reader, draft, self._headers, syntax, parameters).read()

    def _code(self, draft: CallDraft, syntax: Calls) -> Step[None]:
        """Read the rest of the turn, as the tool's one argument."""
        reader, key = self._reader, Parameters(self._tools[draft.name]).sole_key()
        yield from reader.wait_for(len(syntax.open.trail))
        is_apart = reader.peek(len(syntax.open.trail)) == syntax.open.trail
        if not (key and is_apart) or (yield from reader.expect("{")) or (yield from reader.ends()):
            yield from self._arguments(draft, syntax)
            return
        reader.consume(len(syntax.open.trail))
        draft.arguments(f'{{"{escape(key)}": "')
        yield from reader.run(_REST, lambda text: draft.arguments(escape(text)))
        if reader.cut:
            raise CutOff
        draft.arguments('"}')

    def _close(self, closer: Pattern) -> Step[bool]:
        """Consume as much of `closer` as is there, and return whether that was all of it."""
        if not closer:
            self.is_closed = False
            return True
        if (yield from self._reader.look(self._dialect.trailers)):  # which may begin as a closer does
            end, present = 0, list[str]()
        else:
            end, present = yield from self._reader.expect_some(closer.words)
        self._reader.consume(end)
        self.is_closed = closer.words[-1] in present and any(map(is_markup, present))
        return len(present) == len(closer.words)

    def _end(self, draft: CallDraft) -> None:
        draft.end()
        self._done.append(draft)
        self._draft = None
        self.settled = self._reader.offset


def _is_unambiguous(header: Header) -> bool:
    """Return whether a header is clear enough to follow a call, where a tool's name alone does not begin another."""
    return header.is_marked or bool(header.syntax.members) or not header.repairs
