"""Output laid out as regions: reasoning, content and calls between markers.

Reasoning and the content wrapper open only where a region begins. Further on, their openers are the model's text.
"""

from proxy.dialects.description import Calls, Dialect, Region, Start
from proxy.dialects.markup import Marker
from proxy.events import Repair
from proxy.parse.calls import CallReader, Tools
from proxy.parse.output import Output
from proxy.parse.reader import CutOff, Reader, Step, position_of


class Regions:
    def __init__(self, reader: Reader, output: Output, dialect: Dialect, tools: Tools, hold: int | None) -> None:
        self._reader = reader
        self._output = output
        self._dialect = dialect
        self._tools = tools
        self._hold = hold
        self._calls = dialect.calls if tools else None
        self._triggers = (self._calls.trigger,) if self._calls else ()

    def turn(self, start: Start) -> Step[None]:
        reader, reasoning, wrapper = self._reader, self._dialect.reasoning, self._dialect.content
        if start is Start.MID_ANSWER:
            yield from self._content(wrapper.close if wrapper else None)
            return
        reasoned = reasoning and (yield from self._opening(reasoning, start))
        wrapped = wrapper and (yield from reader.accept(wrapper.open))
        if wrapper and not wrapped and reasoned and reader.is_cut_inside(wrapper.open):
            raise CutOff
        yield from self._content(wrapper.close if wrapper and wrapped else None)

    def _opening(self, region: Region, start: Start) -> Step[bool]:
        """Read all reasoning that comes before the answer. Return whether there was any."""
        reader, output = self._reader, self._output
        if inside := start is Start.REASONING:
            output.thinking = True
            if (yield from self._opens(region)):
                output.repaired(Repair.DOUBLED_OPENER)
        elif not (inside := (yield from self._opens(region))):
            if start is Start.UNDECIDED and reader.is_cut_inside(region.open):
                raise CutOff
            if (yield from reader.accept(region.close)):
                output.repaired(Repair.STRAY_CLOSER)
            return False
        while inside:
            yield from self._reasoning(region)
            inside = yield from self._opens(region)
        return True

    def _opens(self, region: Region) -> Step[bool]:
        if found := (yield from self._reader.look(region.open.words)):
            self._output.thinking = True
            yield from self._reader.skip(found.end, region.open.trail)
        return found is not None

    def _reasoning(self, region: Region) -> Step[None]:
        reader, output = self._reader, self._output
        while found := (yield from reader.until((region.close, *self._triggers), output.reasoning)):
            marker, size = found
            output.thinking = False
            if marker is region.close:
                yield from reader.skip(size, marker.trail)
                return
            assert self._calls
            yield from self._calls_in_reasoning(self._calls, size, region.close)
            output.thinking = True

    def _calls_in_reasoning(self, syntax: Calls, trigger_size: int, closer: Marker) -> Step[None]:
        """A call here may be a rehearsal. It counts only if the turn ends on it."""
        reader, output = self._reader, self._output
        start, candidates = reader.offset, Output(reader)
        reader.record()
        try:
            complete = yield from CallReader(reader, candidates, self._tools, hold=None).section(syntax)
        except CutOff:
            complete = False
        if complete:
            closed = yield from reader.look(closer.words)
            if (yield from reader.ends(closed.end if closed else 0)) and not reader.cut:
                reader.stop_recording()
                reader.take(len(reader.unread))
                output.repaired(Repair.CALL_IN_REASONING)
                output.events += candidates.events
                return
        text = self._not_a_call(start, start + trigger_size)
        # A value that was left open may have run past the end of the reasoning.
        end = len(text) if complete else position_of(closer, text)
        reader.give_back(text[end:])
        output.reasoning(text[:end])

    def _content(self, closer: Marker | None) -> Step[None]:
        reader, output = self._reader, self._output
        markers = (closer, *self._triggers) if closer else self._triggers
        if self._calls and (found_first := (yield from reader.look(self._calls.trigger.words))):
            yield from self._calls_in_content(self._calls, found_first.end)  # white space alone is no content
        while found := (yield from reader.until(markers, output.content)):
            marker, size = found
            if self._calls and marker is self._calls.trigger:
                yield from self._calls_in_content(self._calls, size)
            elif (yield from reader.ends(size)):
                return
            elif self._calls and (call := (yield from reader.look(self._calls.trigger.words, size))):
                reader.take(call.end - len(call.text))
            else:
                output.content(reader.take(size))

    def _calls_in_content(self, syntax: Calls, trigger_size: int) -> Step[None]:
        reader = self._reader
        start = reader.offset
        reader.record()
        calls = CallReader(reader, self._output, self._tools, self._hold)
        if (yield from calls.section(syntax)):
            reader.stop_recording()
            if (yield from reader.ends()):
                reader.take(len(reader.unread))
        else:
            self._output.content(self._not_a_call(calls.settled, start + trigger_size))

    def _not_a_call(self, since: int, trigger_end: int) -> str:
        """The text of a failed attempt. It includes the trigger at least, so the same attempt is not made again."""
        self._reader.take(max(0, trigger_end - self._reader.offset))
        return self._reader.stop_recording(since)
