"""Output laid out as messages, each with a header that says whether it is reasoning, content or a call."""

import re
from contextlib import suppress
from functools import lru_cache

from proxy.core.events import Repaired
from proxy.core.repairs import Repair
from proxy.parse.calls import CallReader, Tools
from proxy.parse.dialects import Dialect, Start
from proxy.parse.dialects.blocks import Channels
from proxy.parse.dialects.markup import Marker, fill, squeezed
from proxy.parse.headers import HeaderMatcher
from proxy.parse.mentions import Mentions
from proxy.parse.names import meant_name, repairs_of
from proxy.parse.output import Output
from proxy.parse.prose import ProseTracker
from proxy.parse.reader import CutOff, Found, Reader, Sink, Step

_NOISE = ".,:;?!\"'"  # after a recipient
_TOKEN = re.compile(r"<\|\w+\|>")
_PUNCTUATION = re.compile(r"[^\w<]*")
_WORD = re.compile(r"[\w<|>]*")


class ChannelParser:
    """The parser for a dialect whose output is a series of messages on channels."""

    def __init__(
        self, reader: Reader, output: Output, dialect: Dialect, tools: Tools, hold: int | None, mentions: Mentions
    ) -> None:
        assert dialect.channels
        self._reader = reader
        self._output = output
        self._dialect = dialect
        self._syntax = dialect.channels
        self._tools = tools
        self._hold = hold
        self._mentions = mentions

    def turn(self, start: Start) -> Step[None]:
        """Parse the model's whole turn, from where the prompt leaves it."""
        reader = self._reader
        if start is Start.REASONING:
            yield from self._reasoning()
        elif start is Start.MID_ANSWER or (yield from reader.ends()):
            yield from self._content()
        while not (yield from reader.ends((yield from reader.look_past(self._dialect.trailers)))):
            yield from self._message()

    def _message(self) -> Step[None]:
        reader, output, syntax = self._reader, self._output, self._syntax
        started = yield from reader.expect(syntax.start.words)
        if started and (yield from reader.ends(started.end)):
            reader.consume(started.end)
            return
        has_header = started or not syntax.header or (yield from reader.expect((*syntax.header, *syntax.body.words)))
        at = started.end if started else 0
        if not (has_header and (header := (yield from self._header(at)))):
            yield from self._undelimited(at)
            return

        calls = CallReader(reader, output, self._dialect, self._tools, self._hold, self._mentions.quotations.of_tools())
        reader.record()
        yield from reader.skip(header.end, syntax.body.trail)
        is_reasoning = squeezed(syntax.reasoning) in squeezed(header.text)
        # The recipient decides, not the channel: gpt-oss often calls tools on `analysis`.
        if self._is_addressed(header.text):
            if (yield from self._calls(calls, header.text)):
                reader.stop_recording()
                yield from reader.accept(syntax.end)
                return
            if not self._is_for_text(header.text):
                (output.reasoning if is_reasoning else output.content)(reader.stop_recording(calls.settled))
        elif not self._is_plain(header.text):
            output.repaired(Repair.NOISY_HEADER)
        reader.stop_recording()
        yield from self._reasoning() if is_reasoning else self._content_or_calls()

    def _undelimited(self, at: int) -> Step[None]:
        """Read a message whose header at `at` has no delimiter. Its text begins where the header stops being one."""
        reader, syntax = self._reader, self._syntax
        known = yield from reader.look(
            [each.strip() for each in (syntax.reasoning, syntax.answer, *syntax.preambles)], at
        )
        if known and (yield from reader.word_ends(known.end)):
            end = known.end
        else:
            known, end = None, (yield from self._token_end(at))
        noise = yield from reader.look_over(_PUNCTUATION, end)
        if end and (yield from reader.look((*syntax.end.words, *syntax.start.words), noise.end)):
            end = noise.end
        elif (not known and syntax.header) or (end and (yield from self._is_address(end))):
            end = 0
        if end:
            self._output.repaired(Repair.NOISY_HEADER)
            yield from reader.skip(end, " ")
        else:
            self._output.content(reader.consume(at))
        is_reasoning = end and known and known.text == syntax.reasoning.strip()
        yield from self._reasoning() if is_reasoning else self._content_or_calls()

    def _token_end(self, at: int) -> Step[int]:
        """Return the end of a control token at `at` that may stand in a header, or 0."""
        opening = yield from self._reader.look(("<|",), at)
        if not opening:
            return 0
        start = opening.end - len(opening.text)
        token = _TOKEN.match((yield from self._reader.look_over(_WORD, start)).text)
        is_known = token and token[0] in self._dialect.tokens and token[0] not in self._syntax.header
        return start + token.end() if token and not is_known else 0

    def _is_address(self, at: int) -> Step[bool]:
        before, sign, _ = self._syntax.recipient.partition("=")
        return bool(sign and (yield from self._reader.look((before + sign,), at)))

    def _content_or_calls(self) -> Step[None]:
        """Read the text of a message that is not addressed to a tool. It is calls if it holds nothing else."""
        reader, syntax, start = self._reader, self._syntax, self._reader.offset
        if self._tools and self._dialect.calls and not self._dialect.calls.is_bare:
            reader.record()
            with suppress(CutOff):
                held = Output(reader)
                calls = CallReader(reader, held, self._dialect, self._tools, None, self._mentions.quotations)
                header = yield from HeaderMatcher(reader, self._dialect, self._tools).first()
                is_sound = (
                    header and header.is_marked and (yield from calls.run(header)) and calls.has_required_arguments
                )
                ends = (*self._dialect.trailers, *syntax.start.words)
                if is_sound and ((yield from reader.look(ends)) or ((yield from reader.ends()) and not reader.cut)):
                    reader.stop_recording()
                    self._output.add(Repaired(Repair.NOISY_HEADER), *held.drain())
                    yield from reader.accept(syntax.end)
                    return
            self._output.content(reader.stop_recording(start))
        yield from self._content()

    def _header(self, at: int) -> Step[Found | None]:
        """Peek at a header with its delimiter. A call's header that has none ends where the arguments begin."""
        reader, delimiters = self._reader, self._syntax.body.words
        header = yield from reader.expect_line((*delimiters, "{", *self._syntax.end.words), at)
        if not header:
            return None
        if delimiter := (yield from reader.look(delimiters, header.end)):
            return Found(header.text + delimiter.text, delimiter.end)
        return header if self._recipient(header.text) else None

    def _recipient(self, header: str) -> str:
        """Return the name by which `header` means a declared tool, or "".

        Half of the recipient's prefix will do before a name that is spelt right.
        """
        before, sign, after = self._syntax.recipient.partition("=")
        prefixes = "|".join(map(re.escape, filter(None, (before + sign, after))))
        found = re.findall(rf"(?:(?:{prefixes})\s*)+([^\s<]+)", header) if prefixes else ()
        names = [name for each in found for name in (each, each.rstrip(_NOISE))]
        misspelt = (name for name in names if self._syntax.recipient + name in header and meant_name(name, self._tools))
        return next((name for name in names if name in self._tools), "") or next(misspelt, "")

    def _is_addressed(self, header: str) -> bool:
        syntax = self._syntax
        if syntax.recipient:
            return syntax.recipient in header or bool(self._recipient(header))
        return any(fill(each) in header for each in syntax.calls)

    def _is_for_text(self, header: str) -> bool:
        syntax = self._syntax
        known = (syntax.reasoning, syntax.answer, *syntax.preambles)
        return squeezed(header) in (squeezed(syntax.before_text(each)) for each in known)

    def _is_plain(self, header: str) -> bool:
        """Return whether the header of a text holds nothing but words that the dialect has."""
        syntax, rest = self._syntax, squeezed(header)
        words = (syntax.reasoning, syntax.answer, *syntax.preambles, *syntax.labels, *syntax.body.words)
        for word in sorted(map(squeezed, words), key=len, reverse=True):
            rest = rest.replace(word, "")
        return not rest

    def _calls(self, calls: CallReader, header: str) -> Step[bool]:
        syntax, name = self._syntax, self._recipient(header)
        if not self._tools or (self._is_for_text(header) and not name):
            return False
        if self._dialect.calls:
            first = yield from HeaderMatcher(self._reader, self._dialect, self._tools).first()
            return first is not None and (yield from calls.run(first._replace(is_marked=True)))
        address = re.escape(syntax.recipient + name) + r"[\s<]"
        is_clean = header.endswith(syntax.body.words) and re.search(address, header)
        meant = meant_name(name, self._tools)
        if not meant:
            return False
        return (yield from calls.body(meant, repairs_of(name, meant) | (set() if is_clean else {Repair.NOISY_HEADER})))

    def _reasoning(self) -> Step[None]:
        self._output.thinking = True
        yield from self._text(self._output.reasoning, self._output.thoughts, _next_header(self._syntax))
        self._output.thinking = False

    def _content(self) -> Step[None]:
        return self._text(self._output.content, self._output.prose, self._dialect.end)

    def _text(self, sink: Sink, written: ProseTracker, doubtful: Marker | None) -> Step[None]:
        """Pass a message's text to `sink`, of which `written` takes note.

        `doubtful` ends the text only where the end of the turn follows it, or the rest of a header.
        """
        reader, syntax = self._reader, self._syntax
        markers = (syntax.end, syntax.start, doubtful) if doubtful else (syntax.end, syntax.start)
        while found := (yield from reader.until(markers, sink)):
            marker, size = found
            if (yield from self._mentions.is_next(size, written.tail)):
                sink(reader.consume(size))
                continue
            if marker is syntax.end:
                yield from reader.skip(size, marker.trail)
                return
            if marker is syntax.start or (marker is self._dialect.end and (yield from reader.ends(size))):
                return
            if marker is not self._dialect.end and (yield from self._header_follows()):
                self._output.repaired(Repair.MISSING_CLOSER)
                return
            sink(reader.consume(size))

    def _header_follows(self) -> Step[bool]:
        """Return whether a header comes next that is exactly as the dialect has it, or that names a tool."""
        header = yield from self._header(0)
        return header is not None and (self._is_for_text(header.text) or bool(self._recipient(header.text)))


@lru_cache(maxsize=32)
def _next_header(syntax: Channels) -> Marker | None:
    return Marker(*syntax.openers) if syntax.openers else None
