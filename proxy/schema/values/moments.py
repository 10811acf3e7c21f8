"""Dates and times of day, in the ways in which people and models write them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, time
from typing import NamedTuple

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR, _MONTH, _DAY = r"(?P<year>\d{4})", r"(?P<month>\d\d?)", r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_NAME = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]{{0,6}}\.?"
_DATES = [
    re.compile(rf"(?<![\da-z]){form}(?!\d)", re.IGNORECASE | re.ASCII)
    for form in (
        rf"{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}",
        r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)",
        rf"{_DAY}[-/.]{_MONTH}[-/.]{_YEAR}",
        rf"{_MONTH}[-/]{_DAY}[-/]{_YEAR}",  # nobody puts the month first with full stops
        rf"{_DAY}\.?(?: of |[ -]){_NAME},?[ -]{_YEAR}",
        rf"{_NAME} {_DAY},? {_YEAR}",
    )
]
_CLOCK = re.compile(
    r"(?P<hour>\d\d?)(?=:| ?[ap])(?::(?P<minute>\d\d)(?::(?P<second>\d\d)(?P<fraction>\.\d+)?)?)?"
    r"(?: ?(?P<half>[ap])\.?m\.?)? ?(?P<zone>Z|UTC|[+-]\d\d:?\d\d)?",
    re.IGNORECASE | re.ASCII,
)
_BEFORE_CLOCK = re.compile(r"T|,? (?:at )?", re.IGNORECASE)
_LONGEST = 64  # characters
_ZONES = ("Z", *(f"{hours:+03}:00" for hours in range(-12, 15) if hours), "+03:30", "+05:30", "+09:30")


class _Clock(NamedTuple):
    time: time
    fraction: str = ""
    zone: str = ""


class Moment(NamedTuple):
    """A date, a time of day, or both."""

    day: date | None
    clock: _Clock | None


def dates_in(text: str) -> set[date]:
    """Return each date that a text may state."""
    return {day for form in _DATES for found in form.finditer(text) for day in _date_of(found)}


def moments_of(text: str) -> list[Moment]:
    """Return the ways in which all of `text` can be read as a moment. `03/04/2027` has two."""
    if len(text) > _LONGEST:
        return []
    moments = [Moment(None, clock) for clock in _clock_of(text)]
    for found in filter(None, (form.match(text) for form in _DATES)):
        rest = text[found.end() :]
        gap = _BEFORE_CLOCK.match(rest)
        clocks = _clock_of(rest[gap.end() :]) if gap else []
        moments += (Moment(day, clock) for day in _date_of(found) for clock in (clocks if rest else [None]))
    return list(dict.fromkeys(moments))


def spellings_of_moment(moment: Moment) -> Iterator[list[str]]:
    """Yield groups of spellings, the most usual first. Those of one group say different things to some readers."""
    day, clock = moment
    if day and (not clock or clock.time == time()):
        year, month, number = day.isoformat().split("-")
        yield from ([mark.join((year, month, number))] for mark in ("-", "", "/", "."))
        yield [f"{number}.{month}.{year}"]
        yield from ([mark.join((number, month, year)), mark.join((month, number, year))] for mark in "/-")
    clock = clock or _Clock(time())
    exact = clock.time.isoformat() + clock.fraction
    for before in (f"{day}T", f"{day} ") if day else ("",):
        yield [before + exact + clock.zone]
        yield [before + exact.removesuffix(":00") + clock.zone]
        if not clock.zone:
            yield [before + exact + zone for zone in _ZONES]


def _date_of(found: re.Match[str]) -> Iterator[date]:
    month = found["month"].lower()
    with suppress(ValueError):
        yield date(int(found["year"]), _MONTHS.index(month) + 1 if month in _MONTHS else int(month), int(found["day"]))


def _clock_of(text: str) -> list[_Clock]:
    found = _CLOCK.fullmatch(text)
    if not found:
        return []
    hour = int(found["hour"])
    if found["half"]:
        hour = hour % 12 + (12 if found["half"].lower() == "p" else 0)
    zone = (found["zone"] or "").upper().replace("UTC", "Z").replace(":", "")
    if len(zone) > 1:
        zone = f"{zone[:3]}:{zone[3:]}"
    try:
        return [_Clock(time(hour, int(found["minute"] or 0), int(found["second"] or 0)), found["fraction"] or "", zone)]
    except ValueError:
        return []
