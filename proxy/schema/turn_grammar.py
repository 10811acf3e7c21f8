"""The grammar of a whole turn: the dialect's structure around the answer and the calls, with reasoning left free.

There is no lazy grammar. A trigger fires inside reasoning too, and a token that runs past one kills most builds.
Free text is cheap, because the server tests only the token that was sampled.
"""

import json
from dataclasses import dataclass
from functools import lru_cache

from proxy.dialects import Dialect, Start
from proxy.dialects.description import Calls, Channels
from proxy.dialects.markup import fill
from proxy.schema.automata import free_text
from proxy.schema.gbnf import Rules, literal
from proxy.schema.markup_rules import USUAL_GAPS, markup


@dataclass(frozen=True, slots=True)
class Wanted:
    """What a turn may be. The expressions refer to rules that are written elsewhere."""

    answer: str | None
    """The JSON of the answer. None is any text."""
    answer_is_container: bool
    tools: tuple[tuple[str, str], ...]
    """Each tool that may be called, with its arguments."""
    must_call: bool
    one_call: bool
    forbids_calls: bool

    @property
    def is_free(self) -> bool:
        return not (self.answer or self.must_call)


@lru_cache(maxsize=32)
def turn_rules(dialect: Dialect, start: Start, wanted: Wanted) -> str:
    """With `root`."""
    rules = Rules("t")
    if dialect.channels:
        rules.define("root", [_messages(rules, dialect.channels, start, wanted)])
    else:
        rules.define("root", _regions(rules, dialect, start, wanted))
    return str(rules)


def _text(rules: Rules, exits: dict[str, str | None], may_end: bool) -> str:
    return free_text(exits, lambda _: may_end).write(rules)


def _regions(rules: Rules, dialect: Dialect, start: Start, wanted: Wanted) -> list[str]:
    answer, exits = rules.reserve(), dict[str, str | None]()
    ways = []
    if dialect.calls and wanted.tools:
        (opener, header), rest = _calls(rules, dialect.calls, wanted)
        rest = f"{rest} {answer if wanted.is_free and not wanted.one_call else 'gap'}"
        exits = {opener + gap + header: rest for gap in USUAL_GAPS}
        ways.append(f"gap {literal(opener)} gap {literal(header)} {rest}")
    elif dialect.calls and wanted.forbids_calls:
        exits = dict.fromkeys(dialect.calls.trigger.words)

    if wanted.is_free:
        ways = [_text(rules, exits, may_end=True)]
    elif wanted.answer and not wanted.must_call:
        ways.append(f"gap {wanted.answer} gap")
        if wrapper := dialect.content:
            opening, closing = literal(wrapper.open.words[0]), rules.optional(literal(wrapper.close.words[0]))
            ways.append(f"gap {opening} gap {wanted.answer} gap {closing}")
    rules.define(answer, ways)

    if not dialect.reasoning or start in (Start.CONTENT, Start.MID_ANSWER):
        return [answer]
    # In reasoning a call is only a possibility: the text may as well go on.
    reasoning = rules.reserve()
    rehearsals = {text: rules.choice(rest, reasoning) for text, rest in exits.items() if rest and not wanted.is_free}
    rules.define(
        reasoning,
        [_text(rules, {**rehearsals, **dict.fromkeys(dialect.reasoning.close.words, answer)}, wanted.is_free)],
    )
    if start is not Start.REASONING:
        return [answer, *(f"gap {literal(word)} {reasoning}" for word in dialect.reasoning.open.words)]
    skips_reasoning = wanted.answer and wanted.answer_is_container and not wanted.must_call
    return [reasoning, f"gap {wanted.answer} gap"] if skips_reasoning else [reasoning]


def _calls(rules: Rules, syntax: Calls, wanted: Wanted) -> tuple[tuple[str, str], str]:
    """The opener and the start of the header, by which calls have begun; and all that follows those."""
    section = syntax.section
    parts = [*section.open.parts, *syntax.open.parts, *(['{"'] if syntax.members else [])]
    words = next((index for index, part in enumerate(parts) if not isinstance(part, str)), len(parts))
    begun = min(words, 2)

    def call_from(position: int) -> str:
        lead = markup(parts[position:words])
        bodies = (
            _body(rules, syntax, markup(parts[words:], name=literal(name)), name, rule) for name, rule in wanted.tools
        )
        closer = f"gap {markup(syntax.close.parts)}" if syntax.close else ""
        return f"{'gap ' + lead if lead else ''} {rules.choice(*bodies)} {closer}"

    rest = call_from(begun)
    # Without a section, the free text around a call leads to the next one.
    if not wanted.one_call and (section.open or not wanted.is_free):
        separator = f"gap {markup(section.separator.parts)}" if section.separator else ""
        rest += " " + rules.repeat(f"{separator} {call_from(len(section.open.parts))}")
    if section.close:
        rest += f" gap {markup(section.close.parts)}"
    return (str(parts[0]), str(parts[1]) if begun > 1 else ""), rules.choice(rest)


def _body(rules: Rules, syntax: Calls, header: str, name: str, arguments: str) -> str:
    if not syntax.members:
        return f"{header} gap {arguments}"
    # The quote before the first key has been read with the opener.
    named = literal(f'{syntax.members.name[0]}":') + " ws " + literal(json.dumps(name, ensure_ascii=False))
    given = literal(f'{syntax.members.arguments[0]}":') + f" ws {arguments}"
    between = '"," ws "\\""'
    return f'{header} {rules.choice(f"{named} {between} {given}", f"{given} {between} {named}")} ws "}}"'


def _messages(rules: Rules, syntax: Channels, start: Start, wanted: Wanted) -> str:
    answer = f"gap {wanted.answer} gap" if wanted.answer else "any*"
    if start is Start.MID_ANSWER:
        return answer
    body = literal(syntax.body.text)
    labelled = f"{rules.choice(*map(literal, ('', *syntax.labels)))} {body}"
    endings = [] if wanted.must_call else [f"{literal(syntax.answer)} {labelled} {answer}"]
    for name, arguments in wanted.tools:
        headers = rules.choice(*(literal(fill(header, name=name)) for header in syntax.calls))
        endings.append(f"{headers} {labelled} gap {arguments} gap")

    message = rules.reserve()
    text = _text(rules, {syntax.end.words[0]: f"{literal(syntax.start.text)} {message}"}, wanted.is_free)
    asides = [] if start is Start.CONTENT else [syntax.reasoning]
    asides += syntax.preambles if wanted.is_free else ()
    rules.define(message, [*endings, *(f"{literal(header)} {body} {text}" for header in asides)])
    return message
