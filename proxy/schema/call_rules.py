"""A run of calls as GBNF, and the text by which one has unmistakably begun."""

import json
from collections.abc import Sequence
from string import ascii_letters

from proxy.parse.dialects import Calls
from proxy.parse.dialects.blocks import Members
from proxy.parse.dialects.markup import fill, is_markup
from proxy.schema.gbnf import Rules, literal
from proxy.schema.json_rules import COMMA
from proxy.schema.markup_rules import USUAL_GAPS, markup
from proxy.schema.members import Member, in_any_order

Tools = Sequence[tuple[str, str]]
"""Each tool that may be called, with the expression for its arguments."""

_MOST_SPELLED = 800  # characters; each is a state of an automaton


def calls(rules: Rules, syntax: Calls, tools: Tools, one_call: bool, prompted: str = "") -> str:
    """Add the rules for a run of calls to `tools`, and return the name of the first.

    `prompted` is the beginning of their first word, where the prompt holds that.
    """
    section, head = syntax.section, syntax.open.head
    rest = rules.choice(*(_body(rules, syntax, name, arguments) for name, arguments in tools))
    if syntax.close:
        rest += f" gap {markup(syntax.close.parts)}"
    apart = "" if syntax.open.fields and syntax.open.before_fields[-1:].strip() else "gap"

    first = [*section.open.parts, *head]
    if prompted and first:
        first[0] = str(first[0]).removeprefix(prompted)
    expression = f"{markup(first)} {apart} {rest}" if first else rest
    if not one_call:
        words = (*section.separator.parts, *head)
        further = f"gap {markup(words)} {apart}" if words else "gap"
        expression += " " + rules.repeat(f"{further} {rest}")
    return rules.choice(f"{expression} gap {markup(section.close.parts)}" if section.close else expression)


def _body(rules: Rules, syntax: Calls, name: str, arguments: str) -> str:
    """Return the expression for one call, from the first field of its header on."""
    header = markup(syntax.open.parts[len(syntax.open.head) :], name=literal(name))
    inside = _object(rules, syntax.members, name, arguments) if syntax.members else arguments
    return f"{header} gap {inside}" if header else inside


def _object(rules: Rules, keys: Members, name: str, arguments: str) -> str:
    def member(key: str, value: str, required: bool = True) -> Member:
        return Member(f'{literal(json.dumps(key))} ":" ws {value}', required)

    listed = [member(keys.name[0], literal(json.dumps(name, ensure_ascii=False))), member(keys.arguments[0], arguments)]
    listed += [member(keys.id, "string", required=False)] if keys.id else []
    return f'"{{" ws {in_any_order(rules, listed, None, COMMA)} ws "}}"'


def beginnings(syntax: Calls, names: Sequence[str]) -> list[str]:
    """Return the texts by which a call has unmistakably begun.

    An opener alone is none, since it may be quoted. It takes the start of the header too.
    """
    words = [f'{word}"' if word == "{" else word for word in syntax.opening]
    if len(words) > 1 and not syntax.is_bare:
        return [words[0] + gap + words[1] for gap in USUAL_GAPS]
    if is_markup(words[0]):
        opener = (syntax.section.open or syntax.open).before_fields.lstrip()
        return [opener + initial for initial in sorted({*ascii_letters, *(name[:1] for name in names)})]
    # The opener is ordinary text, so only the name of a declared tool tells.
    spelled, size = [], 0
    for name in names:
        if syntax.members:
            spelled.append(f'{"".join(words)}{syntax.members.name[0]}": "{name}", "{syntax.members.arguments[0][0]}')
        else:
            bracket = syntax.literals.open if syntax.bare and syntax.literals else ""  # `[name` may begin a link
            spelled.append(fill(syntax.section.open.text + syntax.open.text, name=name).lstrip() + bracket)
        size = size + len(name) + 6
        if size > _MOST_SPELLED:
            return spelled[:-1]
    return spelled
