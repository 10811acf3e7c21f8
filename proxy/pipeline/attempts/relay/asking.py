"""What a chat route is asked for one attempt, and what is changed when it refuses."""

from dataclasses import dataclass, replace
from functools import partial

from proxy.backends import RelayedRequest, Route
from proxy.backends.chat import refusals
from proxy.core.errors import BackendError, GatewayError
from proxy.core.repairs import Note, Repair
from proxy.core.turn import Json, Thinking, Turn
from proxy.parse.dialects import Start
from proxy.pipeline.attempts.relay import forcing
from proxy.pipeline.attempts.relay.expectations import Expectations
from proxy.pipeline.attempts.relay.history import (
    has_late_system,
    is_about_roles,
    takes_late_system,
    with_roles_accepted,
)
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
    refused: tuple[str, ...] = ()
    """The optional fields that the backend has refused, once for each form in which it has."""
    moves_late_system: bool = False
    """Whether a system message in the middle of the conversation is sent as the user's."""


class FormError(GatewayError):
    """The backend has refused a request or lost its answer, and will do better if it is asked in this `form`."""

    status = 502
    kind = "backend_error"
    is_backends = True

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
        self._sent: Json = {}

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
        if turn.offered_tools and (quirks.ignores_tool_choice or "tool_choice" in self._form.refused):
            self._turn, self.asks_call_as_json = forcing.with_call_as_answer(turn), True
        if quirks.format_needs_reasoning and self._form.insists:
            self._turn = replace(self._turn, thinking=Thinking(False))

    def body(self, note: Note) -> Json:
        """Return the body of the request. Raises RequestError."""
        turn, model = self._turn, self._route.model
        keeps_late_system = takes_late_system(turn, model) and not self._form.moves_late_system
        self._had_late_system = keeps_late_system and has_late_system(turn)
        # A backend would match stop strings in reasoning too. Where there is none, it saves tokens and keeps the count.
        keeps_stop = turn.names_stop or model.memory.splits or self._expected.start is Start.REASONING
        variables = model.templates.prompter(turn).variables(turn) if model.templates else turn.template_variables
        turn = replace(turn, stop=() if keeps_stop else turn.stop, template_variables=variables)
        request = RelayedRequest(
            turn=with_roles_accepted(turn, keeps_late_system, note),
            model=self._route.name,
            settings=model.config.settings,
            grammar=self._grammar,
            is_held=self._form.is_whole,
            note=note,
        )
        if listener := self._route.client.listener:
            listener.note_words(request.turn)
        body = refusals.plainer(model.adapter.chat_body(request), self._form.refused, model.quirks)
        if self._form.refused:
            note(Repair.REFUSED_FIELD)
        self._sent = refusals.optional_part(body, model.quirks)
        if turn.decoding.grammar:  # the gateway cannot check an answer against the client's own
            self._sent.pop("grammar", None)
        return body

    def form_after(self, refusal: GatewayError) -> Form | None:
        """Return the form that avoids what the backend has said of the request, or None if there is none."""
        form, model = self._form, self._route.model
        if blamed := refusals.blamed_fields(str(refusal), self._sent, model.quirks):
            return replace(form, refused=form.refused + blamed)
        if not self._had_late_system:
            return None
        model.memory.refuses_late_system |= is_about_roles(refusal)
        may_be_template = type(refusal) is BackendError  # some servers give no reason when their template raises
        return replace(form, moves_late_system=True) if may_be_template or is_about_roles(refusal) else None
