"""Output laid out as messages, each with a header that says whether it is reasoning, content or a call."""

import re
from functools import lru_cache

from proxy.core.events import Repair
from proxy.dialects import Dialect, Start
from proxy.dialects.blocks import Channels
from proxy.dialects.markup import Marker, fill, squeezed
from proxy.parse.calls import CallReader, Tools
from proxy.parse.headers import HeaderMatcher
from proxy.parse.output import Output
from proxy.parse.reader import Found, Reader, Sink, Step

_NOISE = ".,:;?!\"'"  # after a recipient


class ChannelParser:
    """The parser for a dialect whose output is a series of messages on channels."""

    def __init__(self, reader: Reader, output: Output, dialect: Dialect, tools: Tools, hold: int | None) -> None:
        assert dialect.channels
        self._reader = reader
        self._output = output
        self._dialect = dialect
        self._syntax = dialect.channels
        self._tools = tools
        self._hold = hold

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
        if not (has_header and (header := (yield from self._header(started.end if started else 0)))):
            output.content(reader.consume(started.end if started else 0))
            yield from self._content()
            return

        calls = CallReader(reader, output, self._dialect, self._tools, self._hold)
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
        reader.stop_recording()
        yield from self._reasoning() if is_reasoning else self._content()

    def _header(self, at: int) -> Step[Found | None]:
        """Peek at a header with its delimiter. A call's header that has none ends where the arguments begin."""
        reader, delimiters = self._reader, self._syntax.body.words
        if not (header := (yield from reader.expect_line((*delimiters, "{"), at))):
            return None
        if delimiter := (yield from reader.look(delimiters, header.end)):
            return Found(header.text + delimiter.text, delimiter.end)
        return header if self._recipient(header.text) else None

    def _recipient(self, header: str) -> str:
        """Return the declared tool that `header` names after at least half of the recipient's prefix, or ""."""
        before, sign, after = self._syntax.recipient.partition("=")
        prefixes = "|".join(map(re.escape, filter(None, (before + sign, after))))
        found = re.findall(rf"(?:(?:{prefixes})\s*)+([^\s<]+)", header) if prefixes else ()
        return next((name for each in found for name in (each, each.rstrip(_NOISE)) if name in self._tools), "")

    def _is_addressed(self, header: str) -> bool:
        syntax = self._syntax
        if syntax.recipient:
            return syntax.recipient in header or bool(self._recipient(header))
        return any(fill(each) in header for each in syntax.calls)

    def _is_for_text(self, header: str) -> bool:
        syntax = self._syntax
        known = (syntax.reasoning, syntax.answer, *syntax.preambles)
        return squeezed(header) in (squeezed(syntax.before_text(each)) for each in known)

    def _calls(self, calls: CallReader, header: str) -> Step[bool]:
        syntax, name = self._syntax, self._recipient(header)
        if not self._tools or (self._is_for_text(header) and not name):
            return False
        if self._dialect.calls:
            first = yield from HeaderMatcher(self._reader, self._dialect, self._tools).first()
            return first is not None and (yield from calls.run(first._replace(is_marked=True)))
        address = re.escape(syntax.recipient + name) + r"[\s<]"
        is_clean = header.endswith(syntax.body.words) and re.search(address, header)
        return bool(name) and (yield from calls.body(name, set() if is_clean else {Repair.NOISY_HEADER}))

    def _reasoning(self) -> Step[None]:
        self._output.thinking = True
        yield from self._text(self._output.reasoning, _next_header(self._syntax))
        self._output.thinking = False

    def _content(self) -> Step[None]:
        return self._text(self._output.content, self._dialect.end)

    def _text(self, sink: Sink, doubtful: Marker | None) -> Step[None]:
        """Pass a message's text to `sink`.

        `doubtful` ends the text only where the end of the turn follows it, or the rest of a header.
        """
        reader, syntax = self._reader, self._syntax
        markers = (syntax.end, syntax.start, doubtful) if doubtful else (syntax.end, syntax.start)
        while found := (yield from reader.until(markers, sink)):
            marker, size = found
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
