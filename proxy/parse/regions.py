"""Output laid out as regions: reasoning, content and calls between markers.

Reasoning and the content wrapper open only where a region begins. Further on, their openers are the model's text,
except that a control token outside code opens a second thought.

A call in the dialect's own syntax, where calls belong, is taken at its word and may stream. Any other is *tentative*:
one in reasoning, in code or in the middle of a sentence, and one whose opening needs a repair. It is held whole,
and stays text unless the turn ends on it, or it is closed and set apart by its lines or by control tokens.

A call or a marker that the model has copied from its prompt is text.
"""

import re
from contextlib import suppress

from proxy.core.events import Repaired
from proxy.core.repairs import Repair
from proxy.parse.calls import CallReader, Tools
from proxy.parse.dialects import Dialect, Start
from proxy.parse.dialects.blocks import Region
from proxy.parse.dialects.markup import Marker, is_control_token, is_markup
from proxy.parse.headers import Header, HeaderMatcher
from proxy.parse.mentions import Mentions
from proxy.parse.output import Output
from proxy.parse.prose import Place
from proxy.parse.reader import CutOff, Found, Reader, Step
from proxy.parse.search import position_of
from proxy.parse.spellings import triggers_of

_OPENING_QUOTE = re.compile(r"""[\s(]?([`"'])""")
_LINE = re.compile(r"[^\n]*")
_BACKTICKS = re.compile("`+")
_FENCES = ("```", "```json", "```xml", "```tool_call", "```tool_code")
_END_OF_FENCE = Marker("```")
_LONGEST_QUOTATION = 4096  # characters from a closer in a fence to the true one
_MOST_OVERRUNS = 8  # of values that reasoning leaves open; all text after each of them is read once more


class RegionParser:
    """The parser for a dialect whose reasoning, content and calls stand between markers."""

    def __init__(
        self, reader: Reader, output: Output, dialect: Dialect, tools: Tools, hold: int | None, mentions: Mentions
    ) -> None:
        self._reader = reader
        self._output = output
        self._dialect = dialect
        self._tools = tools
        self._hold = hold
        self._triggers = triggers_of(dialect) if tools else ()
        self._headers = HeaderMatcher(reader, dialect, tools)
        self._mentions = mentions
        self._overruns = 0
        self._before_closer = ""  # the white space with which the last thought ended

    def turn(self, start: Start) -> Step[None]:
        """Parse the model's whole turn, from where the prompt leaves it."""
        reader, dialect = self._reader, self._dialect
        is_wrapped = start is Start.MID_ANSWER
        if not is_wrapped:
            reader.give_back(dialect.prompted)
            reasoned = dialect.reasoning and (yield from self._opening(dialect.reasoning, start))
            is_wrapped = yield from self._wrapper_opens()
            if dialect.content and not is_wrapped and reasoned and reader.is_cut_inside(dialect.content.open):
                raise CutOff
        if self._triggers:
            if dialect.end and (yield from reader.look(dialect.end.words)):
                yield from self._skips_trailers()
            if start is not Start.MID_ANSWER:
                yield from self._fenced_calls()
            opener = yield from reader.look(self._triggers[0].words)  # white space before it is no content
            yield from self._calls_in_content(opener and self._triggers[0], 0, Place.START)
        reader.consume(max(0, -reader.offset))  # what was prompted is not the model's text

        closer = dialect.content.close if dialect.content and is_wrapped else None
        region = dialect.reasoning
        reopener = region.open if region and is_control_token(region.open.words[0]) else None
        markers = (*filter(None, (reopener, closer, dialect.end)), *self._triggers)
        self._output.has_markers = bool(markers)
        while found := (yield from reader.until(markers, self._output.content)):
            marker, size = found
            spelled = reader.peek(size)
            place = self._output.prose.place(spelled[: size - len(spelled.lstrip())])
            if marker in self._triggers:
                yield from self._calls_in_content(marker, size, place)
            elif not (yield from self._reads_markup(size, place)):
                self._output.content(reader.consume(size))

    def _reads_markup(self, size: int, place: Place) -> Step[bool]:
        """Read what a marker in the content begins: the end of the turn, or a thought. Return False if it is text."""
        if (yield from self._is_copied(size)):
            return False
        return (yield from self._skips_trailers()) or (yield from self._second_thought(place))

    def _call_reader(self, output: Output, hold: int | None, opens_answer: bool = False) -> CallReader:
        quotations = self._mentions.quotations.of_tools() if opens_answer else self._mentions.quotations
        return CallReader(self._reader, output, self._dialect, self._tools, hold, quotations)

    def _is_copied(self, size: int) -> Step[bool]:
        """Return whether the marker that comes next, in the content or before it, is only mentioned."""
        return self._mentions.is_next(size, self._output.prose.tail)

    def _meant(self, marker: Marker) -> Step[Found | None]:
        """Peek at a marker that begins a region, unless it is the beginning of a copy."""
        found = yield from self._reader.look(marker.words)
        return None if not found or (yield from self._is_copied(found.end)) else found

    # Reasoning

    def _opening(self, region: Region, start: Start) -> Step[bool]:
        """Read all reasoning that comes before the answer. Return whether there was any."""
        reader, output = self._reader, self._output
        if start is Start.REASONING:
            output.thinking = True
            if (yield from self._opens(region)):
                output.repaired(Repair.DOUBLED_OPENER)
        elif not (yield from self._opens(region)):
            if start is Start.UNDECIDED and reader.is_cut_inside(region.open):
                raise CutOff
            if stray := (yield from self._meant(region.close)):
                yield from reader.skip(stray.end, region.close.trail)
                output.repaired(Repair.STRAY_CLOSER)
            return False
        yield from self._thoughts(region)
        return True

    def _thoughts(self, region: Region) -> Step[None]:
        """Read reasoning that is open, and any that directly follows it."""
        yield from self._reasoning(region)
        while (yield from self._opens(region)):
            yield from self._part_thoughts(region)
            yield from self._reasoning(region)

    def _part_thoughts(self, region: Region) -> Step[None]:
        """Keep the line break that ended one thought, if another with text follows it."""
        if self._output.thoughts.tail and not (yield from self._reader.look(region.close.words)):
            self._output.reasoning(self._before_closer)

    def _second_thought(self, place: Place) -> Step[bool]:
        """Read reasoning that interrupts the answer, if its whole opener comes next. Return whether it did."""
        region = self._dialect.reasoning
        if not (region and is_control_token(region.open.words[0])) or place in (Place.QUOTATION, Place.CODE):
            return False
        if place is Place.SENTENCE and not region.open.trail:  # nothing tells it from a mention
            return False
        opener = region.open.words[0] + region.open.trail
        yield from self._reader.wait_for(len(opener))
        if self._reader.peek(len(opener)) != opener:
            return False
        self._reader.consume(len(opener))
        self._output.thinking = True
        yield from self._part_thoughts(region)
        yield from self._thoughts(region)
        return True

    def _opens(self, region: Region) -> Step[bool]:
        if found := (yield from self._meant(region.open)):
            self._output.thinking = True
            yield from self._reader.skip(found.end, region.open.trail)
        return found is not None

    def _reasoning(self, region: Region) -> Step[None]:
        reader, output = self._reader, self._output
        while found := (yield from reader.until((region.close, *self._triggers), output.reasoning)):
            marker, size = found
            output.thinking = False
            if marker is not region.close:
                yield from self._calls_in_reasoning(size, region.close)
            elif (yield from self._is_quoted(marker, size)):
                output.reasoning(reader.consume(size))
            else:
                spelled = reader.peek(size)
                self._before_closer = spelled[: size - len(spelled.lstrip())]
                yield from reader.skip(size, marker.trail)
                return
            output.thinking = True

    def _is_quoted(self, closer: Marker, size: int) -> Step[bool]:
        """Return whether the closer that comes next is copied, alone between quotes, or in code that goes on."""
        reader, thoughts = self._reader, self._output.thoughts
        if (yield from self._mentions.is_next(size, thoughts.tail)):
            return True
        spelled, code = reader.peek(size), thoughts.open_code
        opening = None if spelled[0].isspace() else _OPENING_QUOTE.fullmatch(thoughts.tail[-2:])
        if opening and (yield from reader.character(size)) == opening[1]:
            return True
        if code.startswith(("```", "~~~")):  # which the model may have left open, so the true closer has to show
            return (yield from self._closes_again(closer, code, size))
        if not code or "\n" in spelled:
            return False
        line = yield from reader.look_over(_LINE, size)
        return _BACKTICKS.findall(line.text).count(code) % 2 == 1

    def _closes_again(self, closer: Marker, fence: str, at: int) -> Step[bool]:
        """Return whether the fence ends soon after `at`, and another closer comes after it."""
        reader = self._reader
        while True:
            ahead = reader.peek(at + _LONGEST_QUOTATION)[at:]
            closes = any(word in ahead.partition(f"\n{fence}")[2] for word in closer.words)
            if closes or reader.ended or len(ahead) == _LONGEST_QUOTATION:
                return closes
            yield

    def _calls_in_reasoning(self, trigger_size: int, closer: Marker) -> Step[None]:
        reader, output = self._reader, self._output
        start, held, complete = reader.offset, Output(reader), False
        reader.record()
        with suppress(CutOff):
            if self._overruns < _MOST_OVERRUNS and (header := (yield from self._headers.first())):
                calls = self._call_reader(held, hold=None)
                complete = yield from calls.run(header)
                is_sound = complete and (_is_own(header) or calls.has_required_arguments)
                if is_sound and (yield from self._turn_ends(*closer.words)):
                    reader.stop_recording()
                    reader.consume(len(reader.unread))
                    output.add(Repaired(Repair.CALL_IN_REASONING), *held.drain())
                    return
        text = self._not_a_call(start, start + trigger_size)
        # A value that was left open may have run past the end of the reasoning.
        end = len(text) if complete else max(trigger_size, position_of(closer, text))
        if end < len(text):
            self._overruns += 1
            reader.give_back(text[end:])
        output.reasoning(text[:end])

    # Content

    def _wrapper_opens(self) -> Step[bool]:
        reader, wrapper = self._reader, self._dialect.content
        if not (wrapper and (found := (yield from self._meant(wrapper.open)))):
            return False
        if found.text[-1].isalnum() and not (yield from reader.word_ends(found.end)):
            return False
        yield from reader.skip(found.end, wrapper.open.trail)
        return True

    def _skips_trailers(self) -> Step[bool]:
        """Consume trailers before a call or at the turn's end, where alone they are markup. Return whether it did."""
        reader = self._reader
        end = yield from reader.look_past(self._dialect.trailers)
        if (yield from reader.ends(end)):
            reader.consume(len(reader.unread))
            return True
        if not (end and self._triggers and (opener := (yield from reader.look(self._triggers[0].words, end)))):
            return False
        with suppress(CutOff):
            if not (yield from self._headers.first(end)):
                return False
        reader.consume(opener.end - len(opener.text))
        return True

    def _calls_in_content(self, trigger: Marker | None, trigger_size: int, place: Place) -> Step[None]:
        reader, start = self._reader, self._reader.offset
        try:
            header = yield from self._headers.first()
        except CutOff:
            if trigger is self._triggers[0] and is_markup(trigger.words[0]) and place is not Place.CODE:
                self._output.repaired(Repair.CUT_OFF_CALL)
                raise
            header = None
        if not header or (place is Place.CODE and not _is_own(header)):
            self._output.content(reader.consume(trigger_size))
            return
        reader.record()
        is_expected = _is_own(header) or (place is Place.START and not header.repairs)
        if is_expected and place not in (Place.SENTENCE, Place.QUOTATION, Place.CODE):
            calls = self._call_reader(self._output, self._hold, opens_answer=place is Place.START)
            are_calls = yield from calls.run(header)
            settled = calls.settled
        else:
            are_calls, settled = (yield from self._tentative_calls(header, place)), start
        if not are_calls:
            self._output.content(self._not_a_call(max(settled, 0), start + trigger_size))
            return
        reader.stop_recording()
        if not (yield from self._skips_trailers()):
            yield from self._wrapper_opens()

    def _tentative_calls(self, header: Header, place: Place) -> Step[bool]:
        held = Output(self._reader)
        calls = self._call_reader(held, hold=None)
        try:
            if not ((yield from calls.run(header)) and (_is_own(header) or calls.has_required_arguments)):
                return False
        except CutOff:
            if place is Place.CODE or not _is_own(header):
                return False
            self._output.add(*held.drain())
            raise
        # A closed block that is set apart is evidence enough, whatever follows it.
        in_tokens = _is_own(header) and is_control_token(header.syntax.opening[0])
        is_apart = place in (Place.START, Place.LINE) or (in_tokens and place is Place.SENTENCE)
        are_calls = bool(calls.is_closed and is_apart) or (yield from self._turn_ends())
        if are_calls:
            self._output.add(*held.drain())
        return are_calls

    def _fenced_calls(self) -> Step[None]:
        """Read an answer that is nothing but calls in a code fence. Any other is left unread."""
        reader, start, held = self._reader, self._reader.offset, Output(self._reader)
        fence = yield from reader.look(_FENCES)
        if not fence:
            return
        reader.record()
        with suppress(CutOff):
            reader.consume(fence.end)
            calls = self._call_reader(held, hold=None)
            header = yield from self._headers.first()
            if header and (yield from calls.run(header)):
                yield from reader.accept(_END_OF_FENCE)
                is_fenced = reader.recorded(start).endswith(_END_OF_FENCE.text)
                if is_fenced and calls.has_required_arguments and (yield from self._turn_ends()):
                    reader.stop_recording()
                    reader.consume(len(reader.unread))
                    self._output.add(Repaired(Repair.FENCED_CALL), *held.drain())
                    return
        reader.give_back(reader.stop_recording(start))

    def _turn_ends(self, *closers: str) -> Step[bool]:
        reader = self._reader
        end = yield from reader.look_past((*closers, *self._dialect.trailers))
        return (yield from reader.ends(end)) and not reader.cut

    def _not_a_call(self, since: int, trigger_end: int) -> str:
        """Return the text of a failed attempt. It includes the trigger, so the same attempt is not made again."""
        self._reader.consume(max(0, trigger_end - self._reader.offset))
        return self._reader.stop_recording(since)


def _is_own(header: Header) -> bool:
    """Return whether the dialect's own opener announces the call."""
    return not (header.repairs or header.syntax.is_bare)
