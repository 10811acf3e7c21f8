"""Answers that arrive as reasoning alone.

A server may take the answer for reasoning. So do we, when a model that has always begun in reasoning does not.
"""

from proxy.backends.chat.filter import AnswerFilter, Trust
from proxy.backends.memory import Findings
from proxy.core.events import CallStarted, Content, Event, Reasoning, Repaired
from proxy.core.repairs import Repair


class Relabeller:
    """The step that holds or relabels reasoning as far as the server's `faults` call for, until an answer comes."""

    def __init__(self, faults: AnswerFilter, findings: Findings, is_whole: bool, expects_json: bool) -> None:
        self.has_content = False
        self._faults = faults
        self._findings = findings
        self._expects_json = expects_json
        self._trust = Trust.SOME if is_whole else faults.trust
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
                if self._trust is not Trust.SOME:
                    passed.append(Content(event.text) if self._trust is Trust.NONE else event)
            elif isinstance(event, CallStarted) or (isinstance(event, Content) and not event.text.isspace()):
                self._has_answer = True
                if self._reasoning:
                    self._faults.note_answer_after_reasoning()
                return passed + self.release() + self.feed(events[position:])
            elif isinstance(event, Content) and self._reasoning and self._trust is Trust.SOME:
                self._blank.append(event)
            else:
                passed.append(event)
        return passed

    def finish(self, cut: bool, was_our_guess: bool) -> list[Event]:
        """Return what was held, as the answer if the evidence says so. Raises ModelOutputError for one that is lost."""
        text = "".join(self._reasoning)
        if self._has_answer or cut or not text.strip():
            return self.release()
        if self._expects_json and text.lstrip().startswith(("{", "[")):  # validation will tell
            return self.release()
        if was_our_guess:
            self._findings.leaks, self._findings.last_leaked, self._findings.start = False, None, None
        elif not self._faults.takes_for_answer():
            return self.release()
        unsent = [] if self._trust is Trust.NONE else [Content(text), *self._blank]
        return [Repaired(Repair.ANSWER_IN_REASONING), *unsent]

    def release(self) -> list[Event]:
        """Return what was held as the reasoning that it has turned out to be."""
        text, self._reasoning = "".join(self._reasoning), []
        blank, self._blank = self._blank, []
        return [Reasoning(text), *blank] if text and self._trust is Trust.SOME else []
