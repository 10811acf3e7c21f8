"""Tool calls. Whatever does not turn out to be a well-formed call to a declared tool is given back as text."""

import re
from collections.abc import Mapping

from proxy.core.events import CallBroken
from proxy.core.repairs import Repair
from proxy.core.turn import Json
from proxy.parse.arguments import Signature
from proxy.parse.closers import CloserMatcher
from proxy.parse.dialects import Calls, Dialect
from proxy.parse.dialects.markup import Pattern, is_markup
from proxy.parse.elements import ElementReader
from proxy.parse.headers import Header, HeaderMatcher
from proxy.parse.json_text import decode, escape, read_arguments, read_members
from proxy.parse.leaks import has_leaked
from proxy.parse.literals import LiteralReader
from proxy.parse.names import NAME_REPAIRS
from proxy.parse.output import CallDraft, Output
from proxy.parse.parameters import Parameters
from proxy.parse.quotations import Quotations
from proxy.parse.reader import CutOff, Found, Malformed, Reader, Step
from proxy.parse.tags import TagReader

Tools = Mapping[str, Json]
"""The declared tools: each name with the schema of its arguments."""

_REST = re.compile(r".+", re.DOTALL)


class CallReader:
    """A parser for one run of calls, which writes their events to `output`. The reader must be recording."""

    def __init__(
        self, reader: Reader, output: Output, dialect: Dialect, tools: Tools, hold: int | None, quotations: Quotations
    ) -> None:
        self.settled = reader.offset
        """The offset up to which the input has become events."""
        self.is_closed = False
        """Whether the run ended with a closing tag."""
        self._reader = reader
        self._output = output
        self._dialect = dialect
        self._tools = tools
        self._hold = hold
        self._quotations = quotations
        self._headers = HeaderMatcher(reader, dialect, tools)
        self._draft: CallDraft | None = None
        self._is_marked = True
        self._in_section = False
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
            if not self._has_begun or self._is_quoted():
                return False
            if self._draft and not self._draft.live:
                self._output.repaired(Repair.CUT_OFF_CALL)
            raise
        except Malformed:
            draft = self._draft
            if draft and draft.name and (self._is_marked or draft.text) and not self._is_quoted():
                self._output.add(CallBroken(draft.name, sent=draft.live))
                if draft.live:
                    self.settled = self._reader.offset
            return False
        return True

    def _body(self, name: str, repairs: set[Repair]) -> Step[None]:
        draft = self._draft = CallDraft(self._output, self._hold, repairs, self._needs_holding)
        draft.named(name)
        yield from read_arguments(self._reader, draft)
        self._refuse_quotation()
        self._end(draft)
        if end := (yield from self._reader.look_past(("}",))):
            self._reader.consume(end)
            self._output.repaired(Repair.STRAY_CLOSER)

    def _run(self, header: Header | None) -> Step[None]:
        reader = self._reader
        while header:
            self._in_section |= Repair.MISSING_OPENER not in header.repairs and not self._done
            closers = CloserMatcher(reader, self._headers, header.syntax, self._in_section)
            yield from self._call(header, closers)
            syntax, section = header.syntax, header.syntax.section
            header = yield from self._headers.next_in(syntax)
            if header and (section.open or _is_unambiguous(header)):
                header = header._replace(is_marked=header.is_marked or (self._is_marked and bool(section.open)))
                continue
            if section.close:
                is_call_closed = self.is_closed
                if not (yield from self._close(section.close)):
                    self._output.repaired(Repair.MISSING_CLOSER)
                    self.is_closed |= is_call_closed and not self._in_section
            while strays := (yield from closers.strays(self.is_closed)):
                reader.consume(strays[-1].end)
                self._output.repaired(Repair.STRAY_CLOSER)
                self.is_closed |= any(is_markup(stray.text) for stray in strays)
            self.settled = reader.offset
            header = yield from self._headers.first()
            if header and not _is_unambiguous(header):
                return

    def _call(self, header: Header, closers: CloserMatcher) -> Step[None]:
        reader, syntax = self._reader, header.syntax
        self._is_marked = header.is_marked
        draft = self._draft = CallDraft(self._output, self._hold, header.repairs, self._needs_holding)
        reader.consume(header.end)
        if syntax.members:
            tags = tuple(filter(is_markup, closers.own))
            yield from read_members(reader, draft, syntax.members, self._tools, tags, strictly=not header.is_marked)
        else:
            draft.named(header.name)
            if header.name in syntax.code and Repair.MISSING_OPENER not in header.repairs:
                yield from self._code(draft, syntax, closers)
            else:
                yield from self._skip_doubled(header, draft)
                yield from self._arguments(draft, syntax, closers)
        self._refuse_quotation()
        if not (yield from self._close(syntax.close)):
            draft.repairs.add(Repair.MISSING_CLOSER)
        self._end(draft)

    def _skip_doubled(self, header: Header, draft: CallDraft) -> Step[None]:
        """Consume a repetition of the header, or of its last tag."""
        again: Header | Found | None = yield from self._headers.next_in(header.syntax)
        if not (isinstance(again, Header) and again.is_marked and again.name == header.name):
            again = yield from self._reader.look(list(filter(is_markup, header.syntax.open.words[-1:])))
        if again:
            self._reader.consume(again.end)
            draft.repairs.add(Repair.DOUBLED_OPENER)

    def _arguments(self, draft: CallDraft, syntax: Calls, closers: CloserMatcher) -> Step[None]:
        reader, signature = self._reader, self._signature(draft.name)
        of_header = set(draft.repairs)
        if syntax.has_json_arguments:
            return (yield from read_arguments(reader, draft))
        if syntax.literals and not syntax.tags:
            literals = LiteralReader(reader, draft.arguments, syntax.literals, signature.parameters, draft.repairs)
            yield from literals.arguments()
            if Repair.REQUOTED_VALUE in draft.repairs and not (yield from closers.call_ends(0, strictly=False)):
                raise Malformed  # a bracket in a string was taken for the end
        elif (yield from reader.expect("{")):
            draft.repairs.add(Repair.OTHER_SYNTAX)
            return (yield from read_arguments(reader, draft))
        elif syntax.tags:
            yield from TagReader(reader, draft, closers, syntax, signature).read()
        else:
            yield from ElementReader(reader, draft, closers, syntax, signature).read()
        if has_leaked(syntax, signature, decode(draft.text), is_repaired=draft.repairs != of_header):
            raise Malformed
        return None

    def _code(self, draft: CallDraft, syntax: Calls, closers: CloserMatcher) -> Step[None]:
        """Read the rest of the turn, as the tool's one argument."""
        reader, key = self._reader, Parameters(self._tools[draft.name]).sole_key()
        yield from reader.wait_for(len(syntax.open.trail))
        is_apart = reader.peek(len(syntax.open.trail)) == syntax.open.trail
        if not (key and is_apart) or (yield from reader.expect("{")) or (yield from reader.ends()):
            yield from self._arguments(draft, syntax, closers)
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

    def _signature(self, name: str) -> Signature:
        return Signature(name, self._tools[name])

    def _needs_holding(self, name: str, beginning: bytes) -> bool:
        return self._signature(name).may_be_wrapped(beginning) or self._is_quoted()

    def _is_quoted(self) -> bool:
        """Return whether the call that is being read is a copy so far. One that is live was seen not to be."""
        draft, quotations = self._draft, self._quotations
        if not draft or draft.live or (quotations.forces_call and not draft.repairs):
            return False
        return quotations.has_call(self._reader.recorded(self.settled), draft.name, draft.text)

    def _refuse_quotation(self) -> None:
        if self._is_quoted():
            raise Malformed

    def _end(self, draft: CallDraft) -> None:
        signature = self._signature(draft.name)
        if not draft.live and (inner := signature.unwrapped(draft.text)):
            draft.rewrite(lambda _: inner)
            draft.repairs.add(Repair.WRAPPED_ARGUMENTS)
        if draft.repairs & NAME_REPAIRS and not signature.takes(decode(draft.text)):
            raise Malformed
        draft.end()
        self._done.append(draft)
        self._draft = None
        self.settled = self._reader.offset


def _is_unambiguous(header: Header) -> bool:
    """Return whether a header is clear enough to follow a call, where a tool's name alone does not begin another."""
    return header.is_marked or bool(header.syntax.members) or not header.repairs
