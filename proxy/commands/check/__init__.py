"""`truestream check`: what an OpenAI-compatible server gets wrong, seen as one of its clients."""

from proxy.commands.check.report import Report, check

__all__ = ["Report", "check"]
