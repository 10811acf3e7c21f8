"""LocalAI and its faults. Numbers are those of its issues, and versions those of its core, not of its backends."""

from proxy.backends.localai.adapter import LocalAI

__all__ = ["LocalAI"]
