"""The rules of a turn: which calls the model may make, and where its answer stands."""

from functools import partial
from zlib import crc32

import msgspec

from proxy.backends import Adapter
from proxy.core.errors import FullContextError, GatewayError, RefusedCall, Violation, WithheldCall
from proxy.core.events import (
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
    Usage,
)
from proxy.core.repairs import Repair
from proxy.core.sinks import Pending, Sink, deliver
from proxy.core.turn import Turn
from proxy.pipeline.attempts import Attempt
from proxy.schema import Contract

_MOST_REPEATS = 24  # calls of one turn that equal an earlier one


class Judge:
    """The first sink of one try. It passes events on until one breaks a rule, and then raises its error."""

    def __init__(self, turn: Turn, contract: Contract, attempt: Attempt, adapter: Adapter, sink: Sink) -> None:
        self._turn = turn
        self._adapter = adapter
        self._sink = sink
        self._attempt = attempt
        self._answer = contract.answer
        self._choice = turn.tool_choice
        self._offered = contract.strictness
        self._withheld = turn.withheld_names
        self._allows_any = turn.allows_any_call
        self._calls = 0
        self._surplus = False
        self._checksum = 0  # of the latest call's name and arguments
        self._distinct: set[int] = set()
        self._has_reasoned = False
        self._has_answered = turn.has_prefill or bool(contract.answer)  # whose absence is for the schema to refuse
        # Some models write the JSON at once, in the reasoning that the prompt opened. None once this one has not.
        self._suspect: list[str] | None = [] if contract.answer and attempt.starts_in_reasoning else None
        self._passing: type | None = None  # the kind of text of which one more piece needs no judging
        self._initial = ""  # its first character that is not white space

    @property
    def _lacks_answer(self) -> bool:
        return self._has_reasoned and not (self._has_answered or self._calls)

    def send(self, events: list[Event]) -> Pending | None:
        """Judge events, as a `Sink`."""
        if len(events) == 1 and type(events[0]) is self._passing:
            if type(events[0]) is CallArguments:
                self._checksum = crc32(events[0].text.encode(errors="replace"), self._checksum)
            return self._sink(events)
        self._passing = None
        passed: list[Event] = []
        try:
            for event in events:
                if self._suspect is None or not self._holds(event, passed):
                    self._judge(event, passed)
        except (Violation, FullContextError) as error:
            return partial(self._refuse, passed, error)
        return self._sink(passed)

    async def _refuse(self, passed: list[Event], error: GatewayError) -> None:
        await deliver(self._sink, passed)
        raise error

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
        """Add to `passed` what is to go on in the place of `event`. Raises Violation or FullContextError."""
        match event:
            case CallStarted(name):
                self._begin_call(name, passed)
                return
            case CallArguments() | CallEnded() if self._surplus:
                return
            case CallEnded():
                self._calls += 1
                self._distinct.add(self._checksum)
            case CallArguments(text):
                self._checksum, self._passing = crc32(text.encode(errors="replace"), self._checksum), CallArguments
            case Reasoning():
                self._has_reasoned, self._passing = True, Reasoning
            case Content(text) if self._has_answered or text.strip():
                self._has_answered, self._passing = True, Content
            case CallBroken(name, sent) if (sent and not self._surplus) or self._offered.get(name):
                raise RefusedCall(f"the model's call to {name} is malformed", "malformed_call")
            case Finished("length", usage) if self._has_filled_context(usage):
                if not self._turn.compacts_by_usage:
                    raise FullContextError(usage.prompt + usage.completion)
                event = msgspec.structs.replace(event, is_context_full=True)
            case Finished(reason) if reason != "length" and self._choice.required and not self._calls:
                names = ", ".join(self._offered)
                raise Violation(f"the model called none of these tools: {names}", "tool_choice_ignored")
            case Finished("stop", stop=None) if self._lacks_answer and self._attempt.owes_answer:
                raise Violation("the model ended its turn after its reasoning, with no answer", "empty_answer")
        passed.append(event)

    def _has_filled_context(self, usage: Usage) -> bool:
        """Tell whether an agent must make room. It takes `length` for the end of its task, and leaves that undone."""
        limit = self._turn.max_tokens
        is_at_limit = limit is not None and usage.completion >= limit
        return (
            bool(self._turn.offered_tools) and not is_at_limit and self._adapter.has_filled_context(self._turn, usage)
        )

    def _begin_call(self, name: str, passed: list[Event]) -> None:
        if self._calls - len(self._distinct) >= _MOST_REPEATS:
            raise Violation(f"the model repeats its calls: {_MOST_REPEATS} of them equal earlier ones", "call_loop")
        self._checksum, self._passing = crc32(name.encode(errors="replace")), None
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
