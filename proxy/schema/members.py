"""The order of an object's members, in JSON or in tags."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from proxy.schema.gbnf import Rules

MOST_IN_ORDER = 150  # each optional member adds to a chain of rules, and llama.cpp allows 256
_MOST_REQUIRED_TRACKED, _MOST_TRACKED = 8, 5  # n tracked members take 2**n rules


class Member(NamedTuple):
    expression: str
    required: bool


def in_order(rules: Rules, members: Sequence[Member], extra: str | None, separator: str) -> str | None:
    """One member or more: the listed ones in their order, then any extra ones. None where there can be none."""
    rest = extra and f"{extra} {rules.repeat(f'{separator} {extra}')}"
    needed = False
    for member in reversed(members):
        here = f"{member.expression} {_then(rules, separator, rest, needed)}"
        rest = rules.choice(here) if member.required or not rest else rules.choice(here, rest)
        needed |= member.required
    return rest


def in_any_order(rules: Rules, members: Sequence[Member], extra: str | None, separator: str) -> str | None:
    """The same in any order. In a large object, some members may be repeated or missing; validation tells."""
    required = [member for member in members if member.required][:_MOST_REQUIRED_TRACKED]
    tracked = members if len(members) <= _MOST_TRACKED else required
    others = [member.expression for member in members if member not in tracked] + ([extra] if extra else [])
    other = rules.choice(*others) if others else None

    @cache
    def rest(left: tuple[Member, ...]) -> str | None:
        if not (left or other):
            return None
        name = rules.reserve()
        ways = [f"{other} {_then(rules, separator, name, any(m.required for m in left))}"] if other else []
        for member in left:
            after = tuple(each for each in left if each is not member)
            ways.append(f"{member.expression} {_then(rules, separator, rest(after), any(m.required for m in after))}")
        rules.define(name, ways)
        return name

    return rest(tuple(tracked))


def _then(rules: Rules, separator: str, rest: str | None, needed: bool) -> str:
    if not rest:
        return ""
    return f"{separator} {rest}" if needed else rules.optional(f"{separator} {rest}")
