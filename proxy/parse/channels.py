"""Output laid out as messages, each with a header that says whether it is reasoning, content or a call."""

import re

from proxy.dialects.description import Channels, Start
from proxy.parse.calls import CallReader, Tools
from proxy.parse.output import Output
from proxy.parse.reader import Reader, Sink, Step


class Messages:
    def __init__(self, reader: Reader, output: Output, syntax: Channels, tools: Tools, hold: int | None) -> None:
        self._reader = reader
        self._output = output
        self._syntax = syntax
        self._tools = tools
        self._hold = hold

    def turn(self, start: Start) -> Step[None]:
        if start is Start.MID_ANSWER or (yield from self._reader.ends()):
            yield from self._body(self._output.content)
        while not (yield from self._reader.ends()):
            yield from self._message()

    def _message(self) -> Step[None]:
        reader, output, syntax = self._reader, self._output, self._syntax
        started = yield from reader.expect(syntax.start.words)
        if started and (yield from reader.ends(started.end)):
            reader.take(started.end)
            return
        delimiter = syntax.body.words[0]
        has_header = started or (yield from reader.expect((*syntax.header, delimiter)))
        if not (has_header and (header := (yield from reader.expect_line(delimiter)))):
            output.content(reader.take(started.end if started else 0))
            yield from self._body(output.content)
            return

        calls = CallReader(reader, output, self._tools, self._hold)
        reader.record()
        yield from reader.skip(header.end + len(delimiter), syntax.body.trail)
        is_reasoning = syntax.reasoning in "".join(header.text.split())
        sink = output.reasoning if is_reasoning else output.content
        if recipient := re.search(re.escape(syntax.recipient) + r"([^\s<]+)", header.text):
            # The recipient decides, not the channel: gpt-oss often calls tools on `analysis`.
            if recipient[1] in self._tools and (yield from calls.body(recipient[1])):
                reader.stop_recording()
                yield from reader.accept(syntax.end)
                return
            sink(reader.stop_recording(calls.settled))
        reader.stop_recording()
        output.thinking = is_reasoning
        yield from self._body(sink)
        output.thinking = False

    def _body(self, sink: Sink) -> Step[None]:
        syntax = self._syntax
        if found := (yield from self._reader.until((syntax.end, syntax.start), sink)):
            marker, size = found
            if marker is syntax.end:
                yield from self._reader.skip(size, marker.trail)
