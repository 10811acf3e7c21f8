"""The public face of the gateway's parser."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from proxy import parse
from proxy.core import events
from truestream._events import Call, Content, Event, Reasoning
from truestream._inputs import dialect_of, turn_of


class Parser:
    """A parser for one answer, which follows the rendered `prompt`. Raises ValueError for a faulty argument.

    The model's syntax comes from its chat `template`, or from the name of a `dialect`. Without `tools` nothing is a
    call. What the model copies from a user or a tool in `messages` stays text. One of `end_tokens` at the very end of
    the text is left out.
    """

    def __init__(
        self,
        prompt: str,
        *,
        template: str = "",
        dialect: str = "",
        tools: Iterable[Mapping[str, Any]] = (),
        messages: Iterable[Mapping[str, Any]] = (),
        end_tokens: Sequence[str] = (),
    ) -> None:
        self.repairs: list[str] = []
        """The names of the repairs that the text has needed so far."""
        self._end_tokens = [end_tokens] if isinstance(end_tokens, str) else list(end_tokens)
        turn = turn_of(messages, tools)
        syntax = dialect_of(dialect, template, next(iter(self._end_tokens), ""), turn)
        schemas = {tool.name: tool.parameters for tool in turn.tools}
        self._parser = parse.Parser(syntax, syntax.start_after(prompt), schemas, quotations=parse.Quotations.of(turn))
        self._held = ""  # the end of the text so far, while it may be an end token
        self._call: list[str] = []  # a call's name, and the pieces of its arguments

    def feed(self, text: str) -> list[Event]:
        """Take the next piece of text, and return the events that it settles. Raises ValueError after `finish`."""
        text = self._held + text
        self._held = self._possible_end(text)
        return list(self._public(self._parser.feed(text.removesuffix(self._held))))

    def finish(self, *, cut: bool) -> list[Event]:
        """End the text, and return the last events. `cut` says that a limit has ended it, and not the model."""
        rest = "" if self._held in self._end_tokens else self._held
        return list(self._public(self._parser.feed(rest) + self._parser.finish(cut)))

    def _possible_end(self, text: str) -> str:
        beginnings = (token[:size] for token in self._end_tokens for size in range(1, len(token) + 1))
        return max(filter(text.endswith, beginnings), key=len, default="")

    def _public(self, found: list[events.Event]) -> Iterator[Event]:
        for event in found:
            match event:
                case events.Reasoning(text):
                    yield Reasoning(text)
                case events.Content(text):
                    yield Content(text)
                case events.CallStarted(name):
                    self._call = [name]
                case events.CallArguments(text):
                    self._call.append(text)
                case events.CallEnded():
                    yield Call(self._call[0], "".join(self._call[1:]))
                case events.Repaired(kind):
                    self.repairs.append(kind.label)
