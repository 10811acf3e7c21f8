"""Tool calls. Whatever does not turn out to be a well-formed call to a declared tool is given back as text."""

from collections.abc import Mapping

from proxy.dialects.description import Calls
from proxy.dialects.markup import Pattern
from proxy.events import CallBroken, Repair
from proxy.parse.json_text import read_arguments, read_members
from proxy.parse.output import Draft, Output
from proxy.parse.reader import CutOff, Malformed, Reader, Step
from proxy.parse.tags import TagReader
from proxy.parse.values import Parameters
from proxy.turn import Json

Tools = Mapping[str, Json]
"""The declared tools: each name with the schema of its arguments."""


class CallReader:
    """Reads one run of calls into `output`."""

    def __init__(self, reader: Reader, output: Output, tools: Tools, hold: int | None) -> None:
        self.settled = reader.offset
        """The offset up to which the input has become events."""
        self._reader = reader
        self._output = output
        self._tools = tools
        self._hold = hold
        self._draft: Draft | None = None

    def section(self, syntax: Calls) -> Step[bool]:
        """Calls with their markup. False: the text from `settled` on is no call."""
        return self._attempt(self._section(syntax))

    def body(self, name: str) -> Step[bool]:
        """The JSON arguments of a call whose header has been read. False: they are no arguments."""
        return self._attempt(self._body(name))

    def _attempt(self, calls: Step[None]) -> Step[bool]:
        try:
            yield from calls
        except CutOff:
            if self._draft and not self._draft.live:
                self._output.repaired(Repair.CUT_OFF_CALL)
            raise
        except Malformed:
            if (draft := self._draft) and draft.name:
                self._output.events.append(CallBroken(draft.name, sent=draft.live))
                if draft.live:
                    self.settled = self._reader.offset
            return False
        return True

    def _body(self, name: str) -> Step[None]:
        draft = self._draft = Draft(self._output, self._hold)
        draft.named(name)
        yield from read_arguments(self._reader, draft)
        self._end(draft)

    def _section(self, syntax: Calls) -> Step[None]:
        reader, section = self._reader, syntax.section
        self._draft = Draft(self._output, self._hold)
        if not (opener := (yield from reader.expect_pattern(section.open))):
            raise Malformed
        yield from self._call(syntax, self._draft, opener.end)
        while (separator := (yield from reader.expect_pattern(section.separator))) and (
            yield from self._call_follows(syntax, separator.end)
        ):
            self._draft = Draft(self._output, self._hold)
            yield from self._call(syntax, self._draft, separator.end)
        if not (yield from self._close(section.close)):
            self._output.repaired(Repair.MISSING_CLOSER)

    def _call_follows(self, syntax: Calls, at: int) -> Step[bool]:
        if syntax.open and not isinstance(syntax.open.parts[0], str):
            return bool((yield from self._reader.expect(self._tools, at)))
        return bool((yield from self._reader.expect(syntax.open.words[:1] or ("{",), at)))

    def _call(self, syntax: Calls, draft: Draft, at: int) -> Step[None]:
        reader = self._reader
        if not (header := (yield from reader.expect_pattern(syntax.open, at, self._tools))):
            raise Malformed
        reader.take(header.end)
        if syntax.members:
            yield from read_members(reader, draft, syntax.members, self._tools)
        else:
            draft.named(header.text)
            if syntax.tags:
                yield from TagReader(reader, draft, syntax, syntax.tags, Parameters(self._tools[draft.name])).read()
            else:
                yield from read_arguments(reader, draft)
        if not (yield from self._close(syntax.close)):
            draft.repairs.add(Repair.MISSING_CLOSER)
        self._end(draft)

    def _close(self, closer: Pattern) -> Step[bool]:
        """Consume as much of `closer` as is there."""
        for word in closer.words:
            if not (found := (yield from self._reader.expect((word,)))):
                return False
            self._reader.take(found.end)
        return True

    def _end(self, draft: Draft) -> None:
        draft.end()
        self._draft = None
        self.settled = self._reader.offset
