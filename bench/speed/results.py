"""Samples, the tables made of them, and the targets."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from bench.speed.contenders import BARE, CPU_LIMITS, OURS


class Samples(defaultdict):
    """By measure and contender."""

    def __init__(self) -> None:
        super().__init__(list)

    def of(self, measure: str, name: str) -> float:
        return median(self[measure, name])

    def ratio(self, measure: str, name: str, other: str) -> float:
        """Round by round, since the machine's own speed drifts."""
        return median(ours / theirs for ours, theirs in zip(self[measure, name], self[measure, other], strict=True))

    def print(self, title: str) -> None:
        measures, names = (list(dict.fromkeys(each)) for each in zip(*self, strict=True))
        rows = [[each, *(f"{self.of(each, n):.1f}" if (each, n) in self else "" for n in names)] for each in measures]
        print_table([[title, *names], *rows])


@dataclass(frozen=True)
class Target:
    name: str
    figure: float
    limit: float
    unit: str = "times"
    contender: str = OURS

    @property
    def is_met(self) -> bool:
        return self.figure <= self.limit

    @property
    def row(self) -> list[str]:
        verdict = "met" if self.is_met else "MISSED"
        return [self.name, f"{self.figure:.2f} {self.unit}", f"{self.limit:g} {self.unit}", verdict]


def cpu_targets(samples: Samples, workloads: Iterable[str], streams: str) -> Iterator[Target]:
    for name, limit in CPU_LIMITS.items():
        for workload in workloads:
            if (measure := f"CPU per token of {workload}, µs", name) in samples:
                label = f"CPU per token over the bare relay's: {name}, {workload}, {streams}"
                yield Target(label, samples.ratio(measure, name, BARE), limit, contender=name)


def in_rounds(names: Iterable[str], rounds: int) -> Iterator[str]:
    """Each once a round, and every other round backwards."""
    order = list(names)
    for number in range(rounds):
        yield from order[:: -1 if number % 2 else 1]


def print_table(rows: Sequence[Sequence[str]]) -> None:
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    for label, *cells in rows:
        print("  ".join([label.ljust(first), *map(str.rjust, cells, others)]))
    print(flush=True)
