"""The rules of a turn: which calls the model may make, and where its answer stands."""

from functools import partial

from proxy.core.errors import RefusedCall, Violation, WithheldCall
from proxy.core.events import (
    TEXTS,
    CallArguments,
    CallBroken,
    CallEnded,
    CallStarted,
    Content,
    Event,
    Finished,
    Progress,
    Reasoning,
    Repaired,
)
from proxy.core.repairs import Repair
from proxy.core.sinks import Pending, Sink, deliver
from proxy.core.turn import Turn
from proxy.schema import Contract


class Judge:
    """The first sink of one try. It passes events on until one breaks a rule, and then raises a `Violation`."""

    def __init__(self, turn: Turn, contract: Contract, starts_in_reasoning: bool, sink: Sink) -> None:
        self._sink = sink
        self._answer = contract.answer
        self._choice = turn.tool_choice
        self._offered = contract.strictness
        self._withheld = turn.withheld_names
        self._allows_any = turn.allows_any_call
        self._calls = 0
        self._surplus = False
        # Some models write the JSON at once, in the reasoning that the prompt opened. None once this one has not.
        self._suspect: list[str] | None = [] if contract.answer and starts_in_reasoning else None
        self._initial = ""  # its first character that is not white space

    def send(self, events: list[Event]) -> Pending | None:
        """Judge events, as a `Sink`."""
        if len(events) == 1 and type(events[0]) in TEXTS and self._suspect is None and not self._surplus:
            return self._sink(events)
        passed: list[Event] = []
        try:
            for event in events:
                if self._suspect is None or not self._holds(event, passed):
                    self._judge(event, passed)
        except Violation as violation:
            return partial(self._refuse, passed, violation)
        return self._sink(passed)

    async def _refuse(self, passed: list[Event], violation: Violation) -> None:
        await deliver(self._sink, passed)
        raise violation

    def _holds(self, event: Event, passed: list[Event]) -> bool:
        """Tell whether `event` is held as a possible answer. What is no longer held goes to `passed`."""
        assert self._suspect is not None
        assert self._answer
        if isinstance(event, Repaired | Progress):
            return False
        if isinstance(event, Reasoning):
            self._initial = self._initial or event.text.lstrip()[:1]
            if self._initial in ("", "{", "["):
                self._suspect.append(event.text)
                return True
        text, self._suspect = "".join(self._suspect), None
        if isinstance(event, Finished) and event.reason == "stop" and self._answer.resembles(text):
            passed += Repaired(Repair.ANSWER_IN_REASONING), Content(text.strip())
        elif text:
            passed.append(Reasoning(text))
        return False

    def _judge(self, event: Event, passed: list[Event]) -> None:
        """Add to `passed` what is to go on in the place of `event`. Raises Violation."""
        match event:
            case CallStarted(name):
                self._begin_call(name, passed)
                return
            case CallArguments() | CallEnded() if self._surplus:
                return
            case CallEnded():
                self._calls += 1
            case CallBroken(name, sent) if (sent and not self._surplus) or self._offered.get(name):
                raise RefusedCall(f"the model's call to {name} is malformed", "malformed_call")
            case Finished(reason) if reason != "length" and self._choice.required and not self._calls:
                names = ", ".join(self._offered)
                raise Violation(f"the model called none of these tools: {names}", "tool_choice_ignored")
        passed.append(event)

    def _begin_call(self, name: str, passed: list[Event]) -> None:
        is_withheld = name in self._withheld
        self._surplus = self._calls > 0 and (is_withheld or not self._choice.parallel)
        if is_withheld:
            passed.append(Repaired(Repair.WITHHELD_CALL))
        elif self._surplus:
            passed.append(Repaired(Repair.SURPLUS_CALL))
        if self._surplus:
            return
        if name not in self._offered and not self._allows_any:
            kind = WithheldCall if is_withheld else Violation
            raise kind(f"the model called {name}, which tool_choice does not allow", "tool_choice_ignored")
        passed.append(CallStarted(name))
