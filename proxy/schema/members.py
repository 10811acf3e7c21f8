"""The order of an object's members, in JSON or in tags."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from proxy.schema.gbnf import Rules

MOST_IN_ORDER = 150  # the rules grow with the square of their number
_MOST_STATES = 64  # of an object in order; each optional member doubles them
_MOST_REQUIRED_TRACKED, _MOST_TRACKED = 8, 5  # n tracked members take 2**n rules


class Member(NamedTuple):
    """One member of an object: the expression for its key and its value, and whether it must be present."""

    expression: str
    required: bool


def in_order(rules: Rules, members: Sequence[Member], extra: str | None, separator: str) -> str | None:
    """Return the rule for one member or more in the order listed, or None where there can be none.

    No member comes before a required one that is listed before it. An optional member that was passed over stays
    allowed, since a model that may not write it would drop its value or make up a key for it. In a large object
    optional members are only counted, so one may be repeated.
    """
    stops = [position for position, member in enumerate(members) if member.required]
    groups = [tuple(members[start + 1 : end]) for start, end in pairwise([-1, *stops, len(members)])]
    is_tracked = len(groups) << (len(members) - len(stops)) <= _MOST_STATES

    @cache
    def rest(passed: int, left: tuple[Member, ...]) -> str | None:
        """Return the rule for what follows `passed` required members, with the optional ones in `left` on offer."""
        needed = passed < len(stops)
        if not (needed or left or extra):
            return None
        name = rules.reserve()
        if needed:
            after = rest(passed + 1, left + groups[passed + 1])
            onward = f"{members[stops[passed]].expression} {_then(rules, separator, after, passed + 1 < len(stops))}"
        else:
            onward = f"{extra} {_then(rules, separator, name, False)}" if extra else ""
        ways = [onward] if onward else []
        if is_tracked:
            for member in left:
                after = rest(passed, tuple(each for each in left if each is not member))
                ways.append(f"{member.expression} {_then(rules, separator, after, needed)}")
        elif left:
            one = rules.choice(*(member.expression for member in left))
            more = rules.repeat(f"{separator} {one}", 0, len(left) - 1)
            ways.append(f"{one} {more} {_then(rules, separator, onward, needed)}")
        rules.define(name, ways)
        return name

    return rest(0, groups[0])


def in_any_order(rules: Rules, members: Sequence[Member], extra: str | None, separator: str) -> str | None:
    """Return the rule for one member or more in any order, or None where there can be none.

    In a large object, some members may be repeated or missing; validation tells.
    """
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
