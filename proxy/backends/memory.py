"""What a relayed model's earlier answers and probes have shown. None of it is any client's text."""

import asyncio
import time
from dataclasses import dataclass, field

from proxy.parse.dialects import Dialect, Start

_LIFETIME = 3600.0  # seconds; LocalAI can change a model or its backend without restarting


@dataclass(slots=True)
class Findings:
    """What is known of one way of asking a model. The thinking switch changes the prompt, and with it all of this."""

    doubles: bool | None = None
    """Whether a stream's first token comes twice."""
    has_slot: bool = True
    """Whether a stream opens with the chunk that LocalAI's fault fills with a copy."""
    start: Start | None = None
    dialect: Dialect | None = None
    """The one whose closer was seen to end the reasoning."""
    leaks: bool = False
    """Whether reasoning comes as content, with no opener. It takes two such answers in a row to show that."""
    last_leaked: bool | None = None
    """Whether the last answer in prose closed reasoning that it had not opened."""
    doubts: int = 0
    """The number of streams that have been held for possible reasoning, while nothing was known."""
    mislabels: bool = False
    """Whether the last answer came as reasoning alone."""
    guesses_calls: bool = False
    """Whether a stream has had a call before the model had finished it, so that only a whole answer has it right."""
    probed: bool = False
    probing: asyncio.Lock = field(default_factory=asyncio.Lock)
    since: float = field(default_factory=time.monotonic)


class Memory:
    """All that is known of one model."""

    def __init__(self, splits: bool, parameters: int = 0) -> None:
        self.parameters = parameters
        """The number of its weights, or 0 if the server does not say."""
        self.splits = splits
        """Whether the backend is known to put reasoning into a field of its own."""
        self.refuses_late_system = False
        """Whether its template takes a system message only at the beginning."""
        self.by_way: dict[tuple[bool | None, bool], Findings] = {}

    def findings(self, thinking: bool | None, tools: bool) -> Findings:
        """Return the findings for one way of asking. Those about faults of the server expire."""
        findings = self.by_way.setdefault((thinking, tools), Findings())
        if time.monotonic() - findings.since > _LIFETIME:
            findings.doubles, findings.has_slot, findings.probed, findings.since = None, True, False, time.monotonic()
            findings.guesses_calls = False
        return findings

    @property
    def has_doubled(self) -> bool:
        """Whether any way of asking has shown a doubled first token."""
        return any(findings.doubles for findings in self.by_way.values())
