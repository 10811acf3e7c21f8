"""The settings, and their reading from a file, from variables and from flags."""

from proxy.settings.definitions import DEFAULT_MODEL, ModelEntry, ModelSettings, ReasoningFormat, Settings, limit_of

__all__ = ["DEFAULT_MODEL", "ModelEntry", "ModelSettings", "ReasoningFormat", "Settings", "limit_of"]
