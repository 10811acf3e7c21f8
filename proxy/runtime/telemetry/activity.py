"""What the status page shows of the past: the last hour by minutes, and the latest requests. All of it is bounded."""

import math
import re
import time
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from cachetools import LRUCache

from proxy.core.errors import GatewayError, ModelOutputError
from proxy.core.turn import Json
from proxy.runtime.telemetry.summary import Summary

MINUTES = 60
MOST_REQUESTS = 100

_MOST_CALLERS = 200
_LONGEST_REASON = 500
# A field's path, up to where it would go on with the names in a client's schema.
_FIELD = re.compile(r"format|json_schema|.{0,100}?\b(?:parameters|input_schema|schema|metadata)\b|.{1,100}")
_STEP = 1.1  # between the buckets of a histogram, and so the precision of a percentile
_SUMS = ("requests", "failed", "repaired", "prompt_tokens", "cached_tokens", "completion_tokens")


class Cause(NamedTuple):
    """Why a request has failed. The `reason` may quote its text, and so belongs to its `owner`."""

    status: int
    by: str
    field: str
    reason: str
    owner: bytes

    @classmethod
    def of(cls, error: GatewayError, status: int, owner: bytes) -> "Cause":
        """Return the cause of an error that a client has got with this status."""
        by = "backend" if error.is_backends else "gateway"
        if isinstance(error, ModelOutputError):
            by = "model"
        field = _FIELD.match(error.param or "")
        return cls(status, by, field[0] if field else "", str(error)[:_LONGEST_REASON], owner)


class Ended(NamedTuple):
    """A request, with its number among all that have ended, and the time at which it did."""

    number: int
    time: float
    summary: Summary
    cause: Cause | None

    @property
    def is_notable(self) -> bool:
        return self.summary.has_failed or bool(self.summary.repairs)


@dataclass(slots=True)
class Period:
    """The sums of some requests, and the histograms of their times."""

    sums: Counter[str] = field(default_factory=Counter)
    repairs: Counter[str] = field(default_factory=Counter)
    first_token: Counter[int] = field(default_factory=Counter)
    seconds: Counter[int] = field(default_factory=Counter)

    def add(self, summary: Summary) -> None:
        """Count a request. Only an answer that has succeeded is timed."""
        tokens = summary.prompt_tokens, summary.cached_tokens, summary.completion_tokens
        for name, amount in zip(_SUMS, (1, summary.has_failed, bool(summary.repairs), *tokens), strict=True):
            self.sums[name] += max(amount or 0, 0)
        self.repairs.update(summary.repairs)
        if summary.outcome == "ok" and summary.queued is not None:
            self.seconds[_bucket(summary.seconds)] += 1
            if summary.first_token is not None:
                self.first_token[_bucket(summary.first_token)] += 1

    def include(self, other: "Period") -> None:
        """Add all that another period holds."""
        for name in self.__slots__:
            getattr(self, name).update(getattr(other, name))

    def figures(self) -> Json:
        """Return the sums, and the median and 95th percentile of the times, which are None without an answer."""
        times = {
            f"{name}_p{share}": _percentile(getattr(self, name), share)
            for name in ("first_token", "seconds")
            for share in (50, 95)
        }
        return {name: self.sums[name] for name in _SUMS} | times


@dataclass(slots=True)
class _Latest:
    """One caller's requests. The notable ones have a list of their own, or healthy traffic would push them out."""

    all: deque[Ended] = field(default_factory=lambda: deque(maxlen=MOST_REQUESTS))
    notable: deque[Ended] = field(default_factory=lambda: deque(maxlen=MOST_REQUESTS))


class Activity:
    """The gateway's recent past. Each caller has its own latest requests, so a batch job hides no other's."""

    def __init__(self) -> None:
        self.began = time.time()
        self.settings_fault = ""
        """Why the last reload was refused, if it was."""
        self.needs_restart: list[str] = []
        """The settings that have been changed, and have not taken effect."""
        self._minutes: dict[int, Period] = {}
        self._latest: LRUCache[bytes, _Latest] = LRUCache(_MOST_CALLERS)
        self._count = 0

    def add(self, caller: bytes, summary: Summary, cause: Cause | None = None) -> None:
        """Take note of a request that has just ended."""
        self._count += 1
        ended = Ended(self._count, time.time(), summary, cause)
        minute = int(ended.time // 60)
        if minute not in self._minutes:
            self._minutes = {each: period for each, period in self._minutes.items() if 0 < minute - each < MINUTES}
            self._minutes[minute] = Period()
        self._minutes[minute].add(summary)
        latest = self._latest.get(caller)
        if not latest:
            latest = self._latest[caller] = _Latest()
        latest.all.append(ended)
        if ended.is_notable:
            latest.notable.append(ended)

    def last_hour(self) -> dict[int, Period]:
        """Return each minute up to the present one, by the time at which it began."""
        now = int(time.time() // 60)
        return {60 * minute: self._minutes.get(minute) or Period() for minute in range(now - MINUTES + 1, now + 1)}

    def latest(self, caller: bytes | None) -> Iterator[Ended]:
        """Yield the requests that are remembered of one caller, or with None of all, in no order."""
        for each in list(self._latest) if caller is None else [caller]:
            if latest := self._latest.get(each):
                yield from latest.all
                yield from (ended for ended in latest.notable if ended.number < latest.all[0].number)


def _bucket(seconds: float) -> int:
    return round(math.log(max(seconds, 0.001), _STEP))


def _percentile(histogram: Counter[int], share: int) -> float | None:
    rest = histogram.total() * share / 100
    for bucket in sorted(histogram):
        rest = rest - histogram[bucket]
        if rest <= 0:
            return round(_STEP**bucket, 3)
    return None
