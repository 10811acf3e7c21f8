"""What can be expected of one relayed answer, from the settings, the template and what the model has shown so far."""

from contextlib import suppress
from dataclasses import replace

from proxy.backends import Model
from proxy.backends.chat.filter import Outlook
from proxy.core.errors import RequestError
from proxy.core.turn import Turn
from proxy.parse import Quotations
from proxy.parse.dialects import Dialect, Start, shipped
from proxy.pipeline.attempts.relay.sniffer import DialectSignatures, signatures_of
from proxy.pipeline.attempts.rendering import render

_MOST_DOUBTS = 3  # streams; one that a limit or a stop string ends shows nothing, and some clients have no others


async def start_by_template(model: Model, turn: Turn) -> Start | None:
    """Return the state in which the prompt will leave the model, where its template is known."""
    if model.templates:
        with suppress(RequestError):  # the backend's own rendering decides
            return (await render(model.templates.prompter(turn), turn)).start
    return None


class Expectations:
    """What is known beforehand of one answer. `by_template` is the result of `start_by_template`."""

    def __init__(self, model: Model, turn: Turn, by_template: Start | None = None) -> None:
        self.model = model
        self.quirks = model.quirks
        self.quotations = Quotations.of(turn)
        self.findings = model.adapter.findings_in(model.memory, turn)
        self.dialect = model.config.dialect
        """The model's own dialect, where it is known."""
        self._turn = turn
        self._thinking = turn.thinking.enabled
        self._stated = by_template
        if model.templates:
            self.dialect = model.templates.prompter(turn).dialect
        match model.config.settings.starts_in_reasoning:
            case "yes":
                self._stated = None if self._thinking is False else Start.REASONING
            case "no":
                self._stated = Start.CONTENT if self._thinking is False else Start.UNDECIDED

    def learn_nothing(self) -> None:
        """Keep what this answer shows from being remembered for the next."""
        self.findings = replace(self.findings)

    @property
    def signatures(self) -> DialectSignatures:
        """The markers to look for: those of the model's dialect, or else of all."""
        return signatures_of(self.dialect) if self.dialect and self.dialect.has_calls else self.all_signatures

    @property
    def all_signatures(self) -> DialectSignatures:
        return signatures_of(*self.model.config.catalog.values())

    @property
    def start(self) -> Start | None:
        """The state in which the prompt leaves the model, if that is known."""
        return self._stated or self.findings.start or (Start.CONTENT if self._thinking is False else None)

    def outlook(self, is_whole: bool) -> Outlook:
        """Return what the adapter needs to know of all this."""
        return Outlook(
            turn=self._turn,
            is_whole=is_whole,
            settings=self.model.config.settings,
            memory=self.model.memory,
            findings=self.findings,
            start=self.start,
            is_closed=self._stated is Start.CONTENT if self._stated else self._thinking is False,
        )

    @property
    def reasoning_dialect(self) -> Dialect:
        """The dialect by which the end of the reasoning is found."""
        return self.dialect or self.findings.dialect or shipped()["think"]

    @property
    def knows_closer(self) -> bool:
        """Whether a grammar can let the model out of the reasoning in which it starts."""
        return bool(self.dialect or self.findings.dialect or self._stated)

    @property
    def may_leak(self) -> bool:
        """Whether a closer with no opener may be the end of reasoning."""
        return self._stated in (None, Start.REASONING)

    @property
    def leaks(self) -> bool:
        """Whether content begins as reasoning."""
        if self._stated is Start.REASONING and not self.model.memory.splits:
            return True
        return self.may_leak and self.findings.leaks

    @property
    def doubts_start(self) -> bool:
        """Whether content may begin as reasoning, so that it must be held until it shows that."""
        if not self.may_leak or self.leaks or self.model.memory.splits:
            return False
        findings = self.findings
        is_unknown = self.start is None and findings.last_leaked is None and findings.doubts < _MOST_DOUBTS
        return bool(findings.last_leaked) or (is_unknown and not self._turn.has_prefill)

    @property
    def is_thinking_off(self) -> bool:
        return self._thinking is False
