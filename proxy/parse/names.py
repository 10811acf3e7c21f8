"""The declared tool that a misspelt or qualified name stands for, where it can stand for only one."""

import re
from collections.abc import Collection

from proxy.core.repairs import Repair

NAME_REPAIRS = frozenset({Repair.QUALIFIED_NAME, Repair.MISSPELT_NAME})
"""The repairs that count only if the tool takes the call's arguments."""

_NAME = re.compile(r"\w[\w.:/-]{0,199}")
_SEPARATOR = re.compile(r"\.|::?|/|__")
_MOST_QUALIFIERS = 3


def meant_name(written: str, declared: Collection[str]) -> str | None:
    """Return the one declared name that is `written`, but for its case, its separators, or a namespace on one side."""
    if written in declared:
        return written
    if not _NAME.fullmatch(written):
        return None
    for reading in _readings(written, declared):
        if reading in declared:
            return reading
        if alike := [name for name in declared if _folded(name) == _folded(reading)]:
            return _sole(alike)
    return _sole([name for name in declared if _folded(_SEPARATOR.split(name)[-1]) == _folded(written)])


def repairs_of(written: str, meant: str) -> set[Repair]:
    """Return the repair that has made one name of the other, if they differ."""
    if written == meant:
        return set()
    return {Repair.QUALIFIED_NAME if written.endswith(meant) else Repair.MISSPELT_NAME}


def _readings(written: str, declared: Collection[str]) -> list[str]:
    """Return the name with ever fewer qualifiers. One that a declared tool has too is meant, and stays."""
    readings = [written]
    for separator in list(_SEPARATOR.finditer(written))[:_MOST_QUALIFIERS]:
        if any(name.startswith(written[: separator.end()]) for name in declared):
            break
        readings.append(written[separator.end() :])
    return readings


def _folded(name: str) -> str:
    return "".join(filter(str.isalnum, name)).casefold() or name


def _sole(names: list[str]) -> str | None:
    return names[0] if len(names) == 1 else None
