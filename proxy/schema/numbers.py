"""Numbers between bounds, as automata that compare digit by digit."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

from proxy.parse.shapes import Bound
from proxy.schema.automata import Automaton, single
from proxy.schema.gbnf import Inexpressible, Ranges, Rules

_MOST_DIGITS = 40


def _digits(bound: Bound) -> tuple[str, str]:
    """Return the digits before and after the point. Raises `Inexpressible` if there are too many."""
    whole, _, fraction = f"{bound.value.copy_abs():f}".partition(".")
    if len(whole + fraction) > _MOST_DIGITS:
        raise Inexpressible
    return whole, fraction.rstrip("0")


class _State(NamedTuple):
    size: int
    """The number of digits read, before the point or else after it."""
    after_point: bool
    orders: tuple[int, ...]
    """For each bound, whether the digits so far are below (-1), the same as its own, or above (1)."""
    leading_zero: bool = False


def between(rules: Rules, low: Bound | None, high: Bound | None, integers: bool) -> str:
    """Return the rule for the numbers between two bounds. Raises `Inexpressible` if none can be written.

    An exponent may follow a number that is within the bounds; validation judges the result.
    """
    ways = []
    for sign, least, most in (("", low, high), ('"-" ', _negated(high), _negated(low))):
        if least is None or least.value < 0 or (sign and not least.value):
            least = Bound(Decimal(0), exclusive=bool(sign))
        if most is None or most.value >= 0:
            magnitudes = _magnitudes(least, most, integers)
            with suppress(Inexpressible):  # there may be none with this sign
                ways.append(sign + magnitudes.write(rules))
    if not ways:
        raise Inexpressible
    return rules.choice(*ways)


def _negated(bound: Bound | None) -> Bound | None:
    return bound and Bound(bound.value.copy_negate(), bound.exclusive)


def _magnitudes(least: Bound, most: Bound | None, integers: bool) -> Automaton[_State]:
    bounds = [(least, 1), (most, -1)] if most else [(least, 1)]
    wholes, fractions = zip(*(_digits(bound) for bound, _ in bounds), strict=True)
    exponent = "" if integers else "exponent?"

    def against_wholes(state: _State) -> tuple[int, ...]:
        pairs = zip(state.orders, wholes, strict=True)
        return tuple(_order(state.size, len(whole)) or order for order, whole in pairs)

    def is_settled(state: _State) -> bool:
        """Return whether any further digits are as good as none."""
        if state.after_point:
            return state.size > 0 and all(state.orders)
        return not most and state.size > len(wholes[0])

    def moves(state: _State) -> Iterator[tuple[Ranges, _State]]:
        if is_settled(state) or state.size > _MOST_DIGITS:
            return
        if not state.leading_zero and (state.after_point or state.size <= max(map(len, wholes))):
            theirs = [
                digits[state.size : state.size + 1] or "0" for digits in (fractions if state.after_point else wholes)
            ]
            for digit in "0123456789":
                orders = tuple(
                    order or _order(int(digit), int(other)) for order, other in zip(state.orders, theirs, strict=True)
                )
                is_zero = digit == "0" and not (state.size or state.after_point)
                yield single(digit), _State(state.size + 1, state.after_point, orders, is_zero)
        if state.size and not (state.after_point or integers):
            yield single("."), _State(0, True, against_wholes(state))

    def exit_from(state: _State) -> str | None:
        orders: Iterable[int] = state.orders if state.after_point else against_wholes(state)
        for order, fraction, (bound, inside) in zip(orders, fractions, bounds, strict=True):
            order = order or -(len(fraction) > (state.size if state.after_point else 0))
            if not state.size or order == -inside or (not order and bound.exclusive):
                return None
        if not is_settled(state):
            return exponent
        return f"digits {'' if integers or state.after_point else 'fraction?'} {exponent}"

    return Automaton(_State(0, False, (0,) * len(bounds)), moves, exit_from)


def _order(ours: int, theirs: int) -> int:
    return (ours > theirs) - (ours < theirs)
