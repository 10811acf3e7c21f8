"""One choice of an answer: the loop of its tries, and the chain of sinks through which each of them goes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from proxy.backends import Backend, Encoded, RawRoute, Route
from proxy.core.errors import ContextOverflowError, GatewayError, RefusedCall, Violation
from proxy.core.repairs import Repair
from proxy.core.sinks import ReplySink
from proxy.core.turn import Turn
from proxy.parse.dialects import Dialect
from proxy.pipeline.attempts import Attempt, Form, FormError, RawAttempt, RelayAttempt, raw_prompt, steering
from proxy.pipeline.attempts.relay.expectations import Expectations, start_by_template
from proxy.pipeline.context import RequestContext
from proxy.pipeline.gaps import GapFiller
from proxy.pipeline.hold import Hold
from proxy.pipeline.inspector import Inspector
from proxy.pipeline.judge import Judge
from proxy.pipeline.preparation import Preparation
from proxy.pipeline.questions import Question, Questioner, QuestionReply
from proxy.pipeline.schemas.contracts import compiled_answer, contract_for
from proxy.pipeline.seat import Seat
from proxy.pipeline.settler import Settler
from proxy.pipeline.tries import Sent, Try, next_try
from proxy.routing import is_another_up
from proxy.runtime.offload import pacing
from proxy.runtime.settings import Settings
from proxy.runtime.telemetry import metrics
from proxy.schema import CompiledSchema, Contract
from proxy.schema.values.statements import Statements


class ChoiceRun:
    """The work on one choice. Each is a request of its own, since builds before b7880 ignore `n`, and others cap it."""

    def __init__(
        self,
        index: int,
        preparation: Preparation,
        seat: Seat,
        streamed: bool,
        context: RequestContext,
        reply: ReplySink,
    ) -> None:
        self._index = index
        self._first = Try(preparation, context.settings.retries)
        self._seat = seat
        self._streamed = streamed
        self._context = context
        self._hold = Hold(index, preparation.said, reply, context)

    async def run(self) -> None:
        """Ask until a try is accepted, or `next_try` gives up. Raises GatewayError."""
        async with self._seat.booking.running:
            try:
                await self._try_until_accepted()
            finally:
                self._seat.leave()
        if pending := self._hold.release():
            await pending()

    async def _try_until_accepted(self) -> None:
        seat, this = self._seat, self._first
        while True:
            replica = await seat.find(this.failed)
            try:
                async with replica.unless_frozen(partial(self._may_leave, replica, this)):
                    return await self._answer(this, await seat.confirmed())
            except GatewayError as failure:
                replica.blame(failure)
                has_other = bool(seat.booking.replicas({*this.failed, replica}))
                decide = partial(next_try, this, failure, self._hold.sent, replica, has_other)
                with seat.own_work():
                    following = await pacing.paced(decide)
                if not following:
                    raise this.error_for(failure) from None
                self._count(this, following)
                this = following

    def _may_leave(self, replica: Backend, this: Try) -> bool:
        return self._hold.sent is Sent.NOTHING and is_another_up(replica, self._seat.booking.replicas(this.failed))

    def _count(self, last: Try, following: Try) -> None:
        if following.failed != last.failed:
            metrics.failovers.inc()
        if not following.preparation.has_restored_reasoning:
            self._context.repairs.pop(Repair.RESTORED_REASONING, None)
        if following.violations != last.violations:
            metrics.retries.inc()
            self._context.rejections.append(str(following.violations[-1]))

    async def _answer(self, this: Try, route: Route) -> None:
        """Make one try, whose events go to the judge, the inspector and the hold, in this order."""
        settings, hold = self._context.settings, self._hold
        with self._seat.own_work():
            turn, answer = await self._asked(this, route)
            dialect = _dialect_for(turn, route)
            contract = await contract_for(turn, answer, dialect, settings.strict_tools, settings.force_limits)
            settler = await self._settler(this, route, turn, answer)
        is_held = self._must_hold(turn, contract, route)
        form = replace(this.form, is_whole=this.form.is_whole or is_held, insists=bool(this.violations))
        async with self._attempt(route, turn, contract, form) as attempt:
            hold.begin(attempt, is_held)
            inspector = Inspector(turn, contract, settler, not is_held, hold.send)
            judge = Judge(turn, contract, attempt, route.model.adapter, inspector.send)
            try:
                await attempt.run(judge.send)
                await inspector.finish()
            except GatewayError as failure:
                hold.spent += attempt.usage
                hold.is_broken_off |= isinstance(failure, FormError) and bool(attempt.written)
                if isinstance(failure, Violation):
                    failure.written = attempt.answer.content
                if isinstance(failure, RefusedCall):
                    hold.keep_sound_parts()
                raise

    async def _settler(self, this: Try, route: Route, turn: Turn, answer: CompiledSchema | None) -> Settler:
        settings, may_steer = self._context.settings, steering.may_steer(turn)
        said = Statements(this.preparation.said)
        questioner = Questioner(partial(self._ask, this, route), self._seat)
        gaps = GapFiller(said, questioner)
        if answer and may_steer and settings.schema_in_prompt:  # only the gateway's own words make a model write null
            await gaps.arm(answer.places, route.model.memory.parameters)
        return Settler(said, questioner, gaps, may_steer and settings.grammar, settings.force_limits, self._seat)

    async def _ask(self, this: Try, route: Route, question: Question) -> str:
        """Return the model's JSON for a question about some values of a try. The client gets none of it."""
        replies = QuestionReply(self._context.settings.max_held_characters)
        if question.is_about_nulls:
            this = replace(this, preparation=this.preparation.without_nulls())
        with self._seat.own_work():
            turn = question.in_place_of((await self._asked(this, route))[0])
            guided = question.guided(turn)
            answer = await compiled_answer(guided, is_shown=False, forces_limits=True)
            contract = await contract_for(guided, answer, _dialect_for(turn, route), True, forces_limits=True)
        # On the raw path only the grammar differs, which keeps the prompt in the backend's cache.
        turn = turn if route.model.raw_route_for(turn) else guided
        async with self._attempt(route, turn, contract, replace(this.form, is_whole=True, insists=True)) as attempt:
            metrics.questions["nulls" if question.is_about_nulls else "limits"].inc()
            await attempt.run(replies.send)
        self._hold.spent += attempt.usage
        return replies.text

    async def _asked(self, this: Try, route: Route) -> tuple[Turn, CompiledSchema | None]:
        """Return the turn as this try asks it on this route, and its answer's schema. Raises RequestError."""
        turn, answer = await this.preparation.prepared()
        raw_route = route.model.raw_route_for(turn)
        self._context.path = "raw" if raw_route else "relay"
        if raw_route and not this.hides_withheld:
            turn = with_all_tools_shown(turn, raw_route, self._context.settings)
        return this.corrected(_reseeded(turn, self._index)), answer

    @asynccontextmanager
    async def _attempt(self, route: Route, turn: Turn, contract: Contract, form: Form) -> AsyncIterator[Attempt]:
        """Return a context for one request that makes the model write, with a span of its own."""
        context = self._context
        with context.trace.attempt(route.backend.label, route.client.headers) as headers:
            with self._seat.own_work():
                attempt = await _new_attempt(route.with_headers(headers), turn, contract, context.settings, form)
            await self._seat.reclaim()
            await route.confirm()
            yield attempt

    def _must_hold(self, turn: Turn, contract: Contract, route: Route) -> bool:
        """Tell whether the client is to see nothing of a try before it has been accepted."""
        if not self._streamed or self._hold.sent is not Sent.NOTHING:
            return True
        model = route.model
        if turn.offered_tools and model.adapter.findings_in(model.memory, turn).guesses_calls:
            return True
        may_not_call = turn.tool_choice.required and model.quirks.ignores_tool_choice
        return may_not_call or (self._context.settings.hold_until_valid and contract.is_binding)


def with_all_tools_shown(turn: Turn, route: RawRoute, settings: Settings) -> Turn:
    """Show all the tools where our grammar enforces `tool_choice`, so that the prompt does not change with it."""
    is_enforced = turn.tools and settings.grammar and steering.steers(route, turn)
    return replace(turn, shows_all_tools=True) if is_enforced else turn


def _dialect_for(turn: Turn, route: Route) -> Dialect:
    raw_route = route.model.raw_route_for(turn)
    return raw_route.templates.prompter(turn).dialect_for(turn) if raw_route else RelayAttempt.dialect()


async def _new_attempt(route: Route, turn: Turn, contract: Contract, settings: Settings, form: Form) -> Attempt:
    if raw_route := route.model.raw_route_for(turn):
        prompt, sent = await raw_prompt(raw_route, route.client, turn)
        if any(message.is_restored for message in turn.messages):
            await _check_room(route, raw_route, prompt.text, sent, turn.max_tokens)
        return RawAttempt(raw_route, route.client, turn, prompt, sent, contract, settings, form.insists)
    expected = Expectations(route.model, turn, await start_by_template(route.model, turn))
    return RelayAttempt(route, turn, expected, contract, settings, form)


async def _check_room(route: Route, raw_route: RawRoute, text: str, sent: Encoded, max_tokens: int | None) -> None:
    """Raise ContextOverflowError unless the answer has room for its limit, or for a quarter of the context."""
    size = route.model.adapter.context_size
    most = size - min(max_tokens or size, size // 4)
    surely_fits = len(text.encode()) < most  # no token is shorter than a byte
    if size and not surely_fits and await raw_route.count(route.client, sent) > most:
        raise ContextOverflowError("the prompt leaves too little room for the answer")


def _reseeded(turn: Turn, index: int) -> Turn:
    """Return the turn of one choice, since with one seed they would all be the same."""
    seed = turn.decoding.seed
    if seed is None or seed == -1:
        return turn
    return replace(turn, decoding=replace(turn.decoding, seed=seed + index))
