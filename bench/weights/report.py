"""The two sides' outcomes, compared entry by entry."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bench.speed.results import print_table
from bench.weights.sides import Outcome

_MOST_WORSE = 0.01
_SIGNIFICANT = 0.05
_HEADINGS = ["", "entries", "right", "error", "silently wrong", "better", "worse", "gain, 95%", "generated", "read"]


class Pair(NamedTuple):
    category: str
    is_held_out: bool
    alone: Outcome
    gateway: Outcome

    @property
    def change(self) -> int:
        return self.gateway.is_right - self.alone.is_right


@dataclass(frozen=True)
class Comparison:
    pairs: Sequence[Pair]

    def count(self, change: int) -> int:
        return sum(pair.change == change for pair in self.pairs)

    @property
    def gain(self) -> tuple[float, float]:
        """Return the 95% interval of the gain in the share of right answers, by Agresti and Min's rule for pairs."""
        size, better, worse = len(self.pairs) + 2, self.count(1) + 0.5, self.count(-1) + 0.5
        margin = 1.96 * math.sqrt(better + worse - (better - worse) ** 2 / size)
        return max((better - worse - margin) / size, -1), min((better - worse + margin) / size, 1)

    @property
    def is_behind(self) -> bool:
        """Return whether more entries got worse than chance explains, by a one-sided sign test."""
        changed = self.count(1) + self.count(-1)
        return sum(math.comb(changed, n) for n in range(self.count(1) + 1)) / 2**changed < _SIGNIFICANT

    def sums(self, field: str) -> list[int]:
        """Return the sum of one field of the outcomes, alone and through the gateway."""
        return [sum(getattr(getattr(pair, side), field) for pair in self.pairs) for side in ("alone", "gateway")]

    @property
    def cells(self) -> list[str]:
        def both(*fields: str) -> list[str]:
            return ["{:,} / {:,}".format(*self.sums(field)) for field in fields]

        verdicts = both("is_right", "is_error", "is_silently_wrong")
        changes = [str(self.count(1)), str(self.count(-1)), "{:+.0%} to {:+.0%}".format(*self.gain)]
        return [str(len(self.pairs)), *verdicts, *changes, *both("generated", "read")]


def report(pairs: Sequence[Pair]) -> bool:
    """Print the entries that got worse, the table and the targets. Return whether all targets are met."""
    for pair in pairs:
        if pair.change < 0:
            print(f"Worse: {pair.alone.entry}{' (held out)' * pair.is_held_out}")
            for label, outcome in (("alone", pair.alone), ("gateway", pair.gateway)):
                print(f"  {label}: {json.dumps(outcome.replies[-1], ensure_ascii=False)}")
    names = dict.fromkeys(pair.category for pair in pairs)
    categories = {name: Comparison([pair for pair in pairs if pair.category == name]) for name in names}
    everything, held_out = Comparison(pairs), Comparison([pair for pair in pairs if pair.is_held_out])
    rows = categories | {"all": everything, "of which held out": held_out}
    print("\nAnswers and tokens, on the server alone / through the gateway:")
    print_table([_HEADINGS, *([name, *each.cells] for name, each in rows.items() if each.pairs)])
    wrong_alone, wrong_through = everything.sums("is_silently_wrong")
    targets = {
        "The gateway is ahead": everything.count(1) > everything.count(-1),
        "It has no more silently wrong answers": wrong_through <= wrong_alone,
        "It is behind in no category beyond noise": not any(each.is_behind for each in categories.values()),
        f"At most {_MOST_WORSE:.0%} of the entries got worse": everything.count(-1) <= _MOST_WORSE * len(pairs),
    }
    print_table([[name, "met" if is_met else "MISSED"] for name, is_met in targets.items()])
    return all(targets.values())
