"""What a chat route is asked for one attempt, and what is changed when it refuses."""

import re
from dataclasses import dataclass, replace
from functools import partial

from proxy.backends import RelayedRequest, Route
from proxy.core.errors import GatewayError
from proxy.core.repairs import Note, Repair
from proxy.core.turn import Json, Thinking, Turn
from proxy.parse.dialects import Start
from proxy.pipeline.attempts.relay import forcing
from proxy.pipeline.attempts.relay.expectations import Expectations
from proxy.pipeline.attempts.relay.history import has_late_system, learn_from_refusal, with_roles_accepted
from proxy.pipeline.attempts.steering import may_steer
from proxy.prompt.control_text import WORD_JOINER
from proxy.runtime.offload import pacing
from proxy.schema import Contract


@dataclass(frozen=True, slots=True)
class Form:
    """The way in which a chat route is asked, beyond what the turn says."""

    is_whole: bool = False
    """Whether nobody sees the answer before its end, so that it need not be streamed."""
    insists: bool = False
    """Whether an earlier answer was refused, so that any means of constraining this one will do."""
    refused: frozenset[str] = frozenset()
    """The optional fields that the backend has refused."""


class FormError(GatewayError):
    """The backend has refused a request or lost its answer, and will do better if it is asked in this `form`."""

    status = 502
    kind = "backend_error"

    def __init__(self, message: str, form: Form) -> None:
        super().__init__(message)
        self.form = form


class RequestBuilder:
    """The maker of one attempt's request. `may_constrain` is the setting `grammar`."""

    def __init__(self, route: Route, turn: Turn, expected: Expectations, may_constrain: bool, form: Form) -> None:
        # Backends refuse a constraint beside tools, so a forced call gets one only as a last resort.
        is_forcing_call = bool(turn.offered_tools) and turn.tool_choice.required and form.insists
        is_plain_schema = turn.answer is not None and not turn.offered_tools
        is_wanted = is_forcing_call or is_plain_schema
        self.wants_constraint = is_wanted and may_constrain and may_steer(turn)
        self.is_marked = False
        """Whether the request has word joiners of ours."""
        self.asks_call_as_json = False
        """Whether the content of the answer is to be read with `forcing.as_call`."""
        self._route = route
        self._turn = turn
        self._expected = expected
        self._form = form
        self._grammar: str | None = None
        self._had_late_system = False
        self._sent: set[str] = set()

    async def prepare(self, contract: Contract) -> None:
        """Choose the constraint by what is now known of the model, and keep the users' text from its control tokens."""
        is_constrained = self.wants_constraint or not self._expected.quirks.ignores_tool_schemas
        if self._turn.answer or self._turn.tools:
            self._turn = await pacing.paced(partial(contract.steered, self._turn, is_constrained))
        if self.wants_constraint:
            self._constrain(contract)
        if control_text := self._route.model.control_text:
            turn = self._turn
            marked = partial(control_text.marked, turn, WORD_JOINER, only_borders=True)
            self._turn = await pacing.paced(marked)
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
        if quirks.format_needs_reasoning and self._form.insists:
            self._turn = replace(self._turn, thinking=Thinking(False))

    def body(self, note: Note) -> Json:
        """Return the body of the request. Raises RequestError."""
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
            is_held=self._form.is_whole,
            note=note,
        )
        refused = self._form.refused
        body = {name: value for name, value in model.adapter.chat_body(request).items() if name not in refused}
        if refused:
            note(Repair.REFUSED_FIELD)
        self._sent = set(body)
        return body

    def form_after(self, refusal: GatewayError) -> Form | None:
        """Return the form that avoids what the backend has said of the request, or None if there is none."""
        if self._had_late_system and learn_from_refusal(refusal, self._route.model):
            return self._form
        optional = self._expected.quirks.optional_fields.items()
        refused = {name for name, words in optional if name in self._sent and re.search(words, str(refusal))}
        return replace(self._form, refused=self._form.refused | refused) if refused else None
