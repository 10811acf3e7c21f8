"""Answers that arrive as reasoning alone.

LocalAI takes the answer for reasoning when its template so much as mentions a think tag (#10225, #11135). And we do so
ourselves when a model that has always begun in reasoning does not.
"""

from enum import Enum, auto

from proxy.core.errors import ModelOutputError
from proxy.core.events import CallStarted, Content, Event, Reasoning, Repair, Repaired
from proxy.pipeline.attempts.relay.expectations import Expectations
from proxy.pipeline.attempts.relay.shortcut import TextEventType


class _Mode(Enum):
    """What becomes of reasoning that no answer has followed yet."""

    PASS = auto()
    HOLD = auto()
    """It waits until it is seen whether content follows."""
    RELABEL = auto()
    """It goes out as content."""


class Relabeller:
    """The step that tells an answer that came as reasoning from reasoning.

    There are two kinds of evidence: that thinking is off, and that the last answer came as reasoning alone. With one,
    reasoning is held. With both, it is content at once.
    """

    def __init__(self, expected: Expectations, is_whole: bool, expects_json: bool) -> None:
        self.has_content = False
        self._expected = expected
        self._expects_json = expects_json
        self._is_closed = expected.is_closed
        quirks, evidence = expected.quirks, (self._is_closed, expected.findings.mislabels)
        is_suspected = quirks.may_mislabel_answers and any(evidence)
        if is_suspected and all(evidence) and not is_whole:
            self._mode = _Mode.RELABEL
        else:
            self._mode = _Mode.HOLD if is_suspected or is_whole else _Mode.PASS
        self._is_known_fault = is_suspected or (is_whole and quirks.mislabels_whole_answers)
        self._reasoning: list[str] = []
        self._blank: list[Event] = []  # content that must not overtake the reasoning that is held
        self._has_answer = False

    def feed(self, events: list[Event]) -> list[Event]:
        """Return the events that may go out now."""
        if self._has_answer:
            self.has_content = self.has_content or Content in map(type, events)
            return events
        passed: list[Event] = []
        for position, event in enumerate(events):
            if isinstance(event, Reasoning):
                self._reasoning.append(event.text)
                if self._mode is not _Mode.HOLD:
                    passed.append(Content(event.text) if self._mode is _Mode.RELABEL else event)
            elif isinstance(event, CallStarted) or (isinstance(event, Content) and not event.text.isspace()):
                self._has_answer = True
                if self._reasoning:
                    self._expected.findings.mislabels = False
                return passed + self._release() + self.feed(events[position:])
            elif isinstance(event, Content) and self._reasoning and self._mode is _Mode.HOLD:
                self._blank.append(event)
            else:
                passed.append(event)
        return passed

    def finish(self, was_ended_by_model: bool, was_our_guess: bool) -> list[Event]:
        """Return what was held, as the answer if the evidence says so. Raises ModelOutputError for one that is lost."""
        expected, text = self._expected, "".join(self._reasoning)
        if self._has_answer or not (was_ended_by_model and text.strip()):
            return self._release()
        if self._expects_json and text.lstrip().startswith(("{", "[")):  # validation will tell
            return self._release()
        if was_our_guess:
            expected.findings.leaks, expected.findings.last_leaked, expected.findings.start = False, None, None
        elif expected.has_tools and not self._is_closed and expected.quirks.loses_answer_after_reasoning:
            message = "only reasoning arrived: beside tools, LocalAI before v4.2.0 loses a thinking model's answer"
            raise ModelOutputError(message, code="empty_answer")
        else:
            expected.findings.mislabels = True
            if not self._is_known_fault:
                return self._release()
        unsent = [] if self._mode is _Mode.RELABEL else [Content(text), *self._blank]
        return [Repaired(Repair.ANSWER_IN_REASONING), *unsent]

    def passes(self, kind: TextEventType) -> bool:
        """Tell whether more text of this kind would go out as it comes."""
        return self.has_content if kind is Content else self._has_answer or self._mode is _Mode.PASS

    def start_over(self) -> list[Event]:
        """Return what was held as reasoning, since the backend has begun another attempt."""
        return self._release()

    def _release(self) -> list[Event]:
        text, self._reasoning = "".join(self._reasoning), []
        blank, self._blank = self._blank, []
        return [Reasoning(text), *blank] if text and self._mode is _Mode.HOLD else []
