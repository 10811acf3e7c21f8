"""The settings, and their reading from a file, from variables and from flags."""

from proxy.runtime.settings.definitions import (
    DEFAULT_MODEL,
    ModelEntry,
    ModelSettings,
    ReasoningFormat,
    Settings,
    limit_of,
)
from proxy.runtime.settings.keys import ANYONE, Caller

__all__ = [
    "ANYONE",
    "DEFAULT_MODEL",
    "Caller",
    "ModelEntry",
    "ModelSettings",
    "ReasoningFormat",
    "Settings",
    "limit_of",
]
