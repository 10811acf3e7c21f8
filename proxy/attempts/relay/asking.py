"""What a chat route is asked for one attempt, and what is changed when it refuses."""

import re
from dataclasses import replace
from functools import partial

from proxy.attempts.relay import forcing
from proxy.attempts.relay.expectations import Expectations
from proxy.attempts.relay.history import has_late_system, learn_from_refusal, with_roles_accepted
from proxy.attempts.steering import may_steer
from proxy.backends import RelayedRequest, Route
from proxy.core.errors import GatewayError
from proxy.core.events import Note, Repair
from proxy.core.turn import Json, Thinking, Turn
from proxy.dialects import Start
from proxy.offload import pacing
from proxy.prompt.control_text import WORD_JOINER
from proxy.schema import Contract


class RequestBuilder:
    """The maker of one attempt's requests. `may_constrain` is the setting `grammar`."""

    def __init__(self, route: Route, turn: Turn, expected: Expectations, may_constrain: bool, is_retry: bool) -> None:
        # Backends refuse a constraint beside tools, so a forced call gets one only as a last resort.
        is_wanted = turn.tool_choice.required and is_retry if turn.offered_tools else bool(turn.answer)
        self.wants_constraint = is_wanted and may_constrain and may_steer(turn)
        self.is_marked = False
        """Whether the request has word joiners of ours."""
        self.asks_call_as_json = False
        """Whether the content of the answer is to be read with `forcing.as_call`."""
        self._route = route
        self._turn = turn
        self._expected = expected
        self._is_retry = is_retry
        self._grammar: str | None = None
        self._had_late_system = False
        self._sent: set[str] = set()
        self._refused: set[str] = set()

    async def prepare(self, contract: Contract) -> None:
        """Choose the constraint by what is now known of the model, and keep the users' text from its control tokens."""
        if self.wants_constraint:
            self._constrain(contract)
        if control_text := self._route.model.control_text:
            turn = self._turn
            marked = partial(control_text.marked, turn, WORD_JOINER, only_borders=True)
            self._turn = await pacing.in_thread_if_slow(marked)
            self.is_marked = self._turn is not turn

    def _constrain(self, contract: Contract) -> None:
        turn, expected = self._turn, self._expected
        quirks, start, dialect = expected.quirks, expected.start, expected.reasoning_dialect
        if quirks.constrains_reasoning:  # its own grammar would not wait for the reasoning either
            start = start or Start.UNDECIDED
        can_leave_reasoning = start is not Start.REASONING or expected.knows_closer
        if quirks.takes_grammar and start and can_leave_reasoning and not (turn.offered_tools and dialect.channels):
            if turn.offered_tools:
                self._turn = forcing.with_tools_in_words(turn)
                dialect = expected.dialect = forcing.with_forced_syntax(dialect)
            self._grammar = contract.grammar(dialect, start)
            return
        if turn.offered_tools and quirks.ignores_tool_choice:
            self._turn, self.asks_call_as_json = forcing.with_call_as_answer(turn), True
        if quirks.format_needs_reasoning and self._is_retry:
            self._turn = replace(self._turn, thinking=Thinking(False))

    def body(self, is_held: bool, note: Note) -> Json:
        """Return the body of the next request. Raises RequestError."""
        turn, model = self._turn, self._route.model
        self._had_late_system = has_late_system(turn, model)  # now, since another request may learn meanwhile
        # A backend would match stop strings in reasoning too. Where there is none, it saves tokens and keeps the count.
        keeps_stop = turn.names_stop or model.memory.splits or self._expected.start is Start.REASONING
        variables = model.templates.prompter(turn).variables(turn) if model.templates else turn.template_variables
        turn = replace(turn, stop=() if keeps_stop else turn.stop, template_variables=variables)
        request = RelayedRequest(
            turn=with_roles_accepted(turn, model, note),
            model=self._route.name,
            settings=model.config.settings,
            grammar=self._grammar,
            is_held=is_held,
            note=note,
        )
        body = {name: value for name, value in model.adapter.chat_body(request).items() if name not in self._refused}
        if self._refused:
            note(Repair.REFUSED_FIELD)
        self._sent = set(body)
        return body

    def amend(self, refusal: GatewayError) -> bool:
        """Change the next body by what the backend has said of the last, and tell whether it is worth sending."""
        if self._had_late_system and learn_from_refusal(refusal, self._route.model):
            return True
        optional = self._expected.quirks.optional_fields.items()
        refused = {name for name, words in optional if name in self._sent and re.search(words, str(refusal))}
        self._refused |= refused
        return bool(refused)
