"""Deciding whether one attempt at an answer keeps its contract."""

from proxy.core.buffers import text_buffer
from proxy.core.errors import Violation, WithheldCall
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
    Repair,
    Repaired,
)
from proxy.core.turn import Call, Turn
from proxy.schema import Contract
from proxy.telemetry import metrics

_TEXTS = frozenset(TEXTS)


class Judge:
    """The check of one attempt. It lets events through until one breaks the contract, and then `violation` is set.

    A held call arrives in one batch with its end, so none of it gets through unless all of it is accepted.
    """

    def __init__(self, turn: Turn, contract: Contract, starts_in_reasoning: bool) -> None:
        self.violation: Violation | None = None
        self._contract = contract
        self._choice = turn.tool_choice
        self._offered = contract.strictness
        self._withheld = turn.withheld_names
        self._allows_any = turn.allows_any_call
        self._content = text_buffer()
        self._content.write(turn.begun_answer)
        self._name = ""
        self._arguments = text_buffer()
        self._calls = 0
        self._surplus = False
        self._unjudged = (Reasoning,) if contract.answer else (Content, Reasoning)
        # Some models write the JSON at once, in the reasoning that the prompt opened. None once this one has not.
        self._suspect: list[str] | None = [] if contract.answer and starts_in_reasoning else None
        self._initial = ""  # its first character that is not white space

    def passes_at_once(self, events: list[Event]) -> bool:
        """Accept a batch that is nothing but text, as most are. If this returns False, the batch must be fed."""
        if self._suspect is not None or self._surplus:
            return not events
        if len(events) == 1:
            if type(event := events[0]) is CallArguments:
                self._arguments.write(event.text)
                return True
            if type(event) in self._unjudged:
                return True
        if not _TEXTS.issuperset(map(type, events)):
            return False
        for event in events:
            self._keep(event)
        return True

    async def feed(self, events: list[Event]) -> list[Event]:
        """Return the events that may go on."""
        passed: list[Event] = []
        call_start = 0
        for event in events:
            try:
                if self._suspect is not None and await self._holds(event, passed):
                    continue
                if isinstance(event, CallStarted):
                    call_start = len(passed)
                if not isinstance(event, TEXTS):
                    passed += await self._judged(event)
                elif not (self._surplus and isinstance(event, CallArguments)):
                    self._keep(event)
                    passed.append(event)
            except Violation as violation:
                self.violation = violation
                return passed[:call_start] if isinstance(event, CallEnded) else passed
        return passed

    def _keep(self, event: Event) -> None:
        """Keep the text that will be validated."""
        if type(event) is CallArguments:
            self._arguments.write(event.text)
        elif self._contract.answer and type(event) is Content:
            self._content.write(event.text)

    async def _holds(self, event: Event, passed: list[Event]) -> bool:
        """Tell whether `event` is held as a possible answer. What is no longer held goes to `passed`."""
        assert self._suspect is not None
        if isinstance(event, Repaired | Progress):
            return False
        if isinstance(event, Reasoning):
            self._initial = self._initial or event.text.lstrip()[:1]
            if self._initial in ("", "{", "["):
                self._suspect.append(event.text)
                return True
        text, self._suspect = "".join(self._suspect), None
        if isinstance(event, Finished) and event.reason == "stop" and not await self._contract.fault_in_answer(text):
            self._content.write(text.strip())
            passed += Repaired(Repair.ANSWER_IN_REASONING), Content(text.strip())
        elif text:
            passed.append(Reasoning(text))
        return False

    async def _judged(self, event: Event) -> list[Event]:
        match event:
            case CallStarted(name):
                self._name, self._arguments = name, text_buffer()
                is_withheld = name in self._withheld
                self._surplus = self._calls > 0 and (is_withheld or not self._choice.parallel)
                if self._surplus:
                    return [Repaired(Repair.WITHHELD_CALL if is_withheld else Repair.SURPLUS_CALL)]
                if name not in self._offered and not self._allows_any:
                    kind = WithheldCall if is_withheld else Violation
                    raise kind(f"the model called {name}, which tool_choice does not allow", "tool_choice_ignored")
            case CallEnded() if self._surplus:
                return []
            case CallEnded() if self._name not in self._offered:
                self._calls += 1
            case CallEnded():
                await self._check_call(Call("rejected0", self._name, self._arguments.getvalue()))
            case CallBroken(name, sent) if (sent and not self._surplus) or self._offered.get(name):
                raise Violation(f"the model's call to {name} is malformed", "malformed_call")
            case Finished(reason) if reason != "length":
                await self._check_end()
        return [event]

    async def _check_call(self, call: Call) -> None:
        fault = await self._contract.fault_in_call(call.name, call.arguments)
        is_error = self._offered[call.name]
        metrics.validations["valid" if not fault else "rejected" if is_error else "tolerated"].inc()
        if fault and is_error:
            raise Violation(f"the arguments for {call.name} break their schema at {fault}", "invalid_arguments", call)
        self._calls += 1

    async def _check_end(self) -> None:
        if self._choice.required and not self._calls:
            raise Violation(f"the model called none of these tools: {', '.join(self._offered)}", "tool_choice_ignored")
        text = self._content.getvalue()
        if self._contract.answer and (text or not self._calls):
            fault = await self._contract.fault_in_answer(text) if text else self._no_value
            metrics.validations["rejected" if fault else "valid"].inc()
            if fault:
                raise Violation(f"the answer breaks the schema at {fault}", "invalid_answer")

    @property
    def _no_value(self) -> str:
        assert self._contract.answer
        return f"$: it holds no JSON {' or '.join(sorted(self._contract.answer.types))}"
