"""Keeping text that spells one of the template's tokens from becoming that token, and so from opening a turn.

Before the template is rendered, a mark is put after the first character of each such spelling. The prompt is then
tokenized in parts that end at the marks, which no tokenizer can join again, however its vocabulary flags the token.
"""

import json
import re
import secrets
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import msgspec

from proxy.core.turn import Call, Message, Tool, Turn

MARK = str(10**30 + secrets.randbelow(10**30))
"""The mark for a raw prompt. No text holds it, and no filter of a template changes digits."""
WORD_JOINER = "\u2060"
"""The mark for a chat route, which takes no token ids. It has no width, and means nothing."""

USUAL_TOKEN = r"<[|｜][^<>\s]{1,64}[|｜]>"  # nearly every vocabulary has more of these than its template uses
_NEVER = "(?!)"
_OWN_RESULTS = ("<tool_response>", "</tool_response>")


class Quoted(NamedTuple):
    """A stretch of a prompt that spells a token, in parts that are each to be tokenized by itself as plain text."""

    parts: list[str]


Segment = str | Quoted
"""A stretch of a prompt. In one that is a string, special tokens count."""


class _Spellings:
    def __init__(self, spellings: Collection[str], others: str = _NEVER, but: Collection[str] = ()) -> None:
        known = "|".join([*map(re.escape, sorted(spellings, key=len, reverse=True)), others])
        if but:
            known = f"(?!{'|'.join(map(re.escape, but))})(?:{known})"
        self.whole = re.compile(f"({known})")
        self._search = re.compile(known.removesuffix(f"|{_NEVER}")).search
        self._first_character = re.compile(f"(?={known}).")  # spellings can overlap

    def in_text(self, text: str, mark: str) -> str:
        return self._first_character.sub(rf"\g<0>{mark}", text) if text and self._search(text) else text

    def in_value(self, value: Any, mark: str) -> Any:
        """Mark the strings and keys of a JSON value. One that has no spelling is returned itself."""

        def marked(part: Any) -> Any:
            if isinstance(part, dict):
                return {self.in_text(key, mark): marked(each) for key, each in part.items()}
            if isinstance(part, list):
                return list(map(marked, part))
            return self.in_text(part, mark) if isinstance(part, str) else part

        return marked(value) if self._search(msgspec.json.encode(value).decode().replace('\\"', '"')) else value

    def in_json(self, text: str, mark: str) -> str:
        """Mark a call's arguments, in which a spelling may be escaped."""
        with suppress(ValueError, RecursionError):  # it is then shown as text
            if "\\" in text and (marked := self.in_value(value := msgspec.json.decode(text), mark)) is not value:
                return json.dumps(marked, ensure_ascii=False)
        return self.in_text(text, mark)


class ControlText:
    """A guard for one model's `tokens` of markup, and the `borders` among them, which stand between two messages.

    What comes from users and tools is kept from all of them. System and assistant text is kept only from the borders,
    since it may show a call or switch thinking on purpose. A last assistant message is continued as it is. The
    `switches` are the words that the template itself looks for in a user's message, where they stay as they are.
    """

    def __init__(
        self, tokens: Collection[str] = (), borders: Collection[str] = (), switches: Collection[str] = ()
    ) -> None:
        self.known = frozenset(tokens)
        self.borders = frozenset(borders)
        self._tokens = _Spellings(tokens, USUAL_TOKEN)
        self._around_results = _Spellings(set(tokens).difference(_OWN_RESULTS), USUAL_TOKEN)
        self._around_switches = _Spellings(tokens, USUAL_TOKEN, but=switches)
        self._switches = _Spellings(switches).whole if switches else None
        self._borders = _Spellings(borders)

    def split(self, prompt: str) -> list[str]:
        """Return the stretches between the prompt's real tokens, with each of those tokens between two."""
        return self._tokens.whole.split(prompt)

    def segments(self, prompt: str) -> list[Segment]:
        """Return a prompt in which each stretch that holds `MARK` is quoted."""
        if MARK not in prompt:
            return [prompt]
        runs = groupby(self.split(prompt), lambda stretch: MARK in stretch)
        texts = ((is_marked, "".join(run)) for is_marked, run in runs)
        return [Quoted(text.split(MARK)) if is_marked else text for is_marked, text in texts]

    def marked(self, turn: Turn, mark: str, only_borders: bool = False) -> Turn:
        """Return the turn with `mark` in each spelling, or `turn` itself if there is none."""
        foreign = self._borders if only_borders else self._tokens

        def text(value: str) -> str:
            return foreign.in_text(value, mark)

        def tool(given: Tool) -> Tool:
            fields = [given.name, given.description, given.parameters]
            name, description, parameters = marked = foreign.in_value(fields, mark)
            return given if marked is fields else Tool(name, description, parameters, given.strict, given.path)

        def call(given: Call) -> Call:
            fields = text(given.id), text(given.name), foreign.in_json(given.arguments, mark)
            return given if fields == (given.id, given.name, given.arguments) else Call(*fields)

        def message(given: Message) -> Message:
            spellings = foreign if given.role in ("user", "tool") else self._borders
            if spellings is self._tokens and given.role == "user":
                spellings = self._for_user(given.content, has_tools=bool(turn.tools))
            content, media = spellings.in_text(given.content, mark), given.media
            if media and content is not given.content:
                media = tuple(
                    replace(each, position=len(spellings.in_text(given.content[: each.position], mark)))
                    for each in media
                )
            reasoning, calls = self._borders.in_text(given.reasoning, mark), tuple(map(call, given.calls))
            fields = content, reasoning, calls, text(given.call_id), text(given.name)
            is_same = fields == (given.content, given.reasoning, given.calls, given.call_id, given.name)
            return given if is_same else Message(given.role, *fields, media, given.is_finished, given.is_restored)

        end, choice = len(turn.messages) - bool(turn.begun_answer), turn.tool_choice
        messages, tools = (*map(message, turn.messages[:end]), *turn.messages[end:]), tuple(map(tool, turn.tools))
        variables = turn.template_variables and self._borders.in_value(turn.template_variables, mark)
        if (messages, tools, variables) == (turn.messages, turn.tools, turn.template_variables):
            return turn
        choice = replace(choice, names=frozenset(map(text, choice.names))) if choice.names else choice
        return replace(turn, messages=messages, tools=tools, tool_choice=choice, template_variables=variables)

    def _for_user(self, text: str, has_tools: bool) -> _Spellings:
        """Return the spellings that are marked in a user's text, in which a few are meant as they stand."""
        opener, closer = _OWN_RESULTS
        if not has_tools and text.startswith(opener) and text.endswith(closer):
            return self._around_results  # the client runs tools by prompt, and writes results as the template would
        if not (self._switches and self._switches.search(text)):
            return self._tokens
        # The template removes its switches, which must not join the two halves of a token.
        rest = self._switches.sub("", self._around_switches.in_text(text, MARK))
        return self._tokens if self._tokens.whole.search(rest.replace(MARK, " ")) else self._around_switches
