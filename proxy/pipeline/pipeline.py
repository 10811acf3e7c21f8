"""One Turn, from the choice of a backend to the last event of its last choice."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial

import msgspec

from proxy.attempts import steering
from proxy.attempts.raw import RawAttempt, raw_prompt
from proxy.attempts.relay import RelayAttempt
from proxy.attempts.relay.expectations import Expectations, start_by_template
from proxy.backends import Route
from proxy.core.errors import BackendError, BusyError, RequestError, Violation, WithheldCall
from proxy.core.events import Batches, Event, Finished, Outlet, Repair, Repaired, Usage
from proxy.core.turn import Turn
from proxy.offload import pacing
from proxy.pipeline.context import RequestContext
from proxy.pipeline.delivery import Delivery
from proxy.pipeline.judge import Judge
from proxy.routing import Pool, Service, first_up, in_order_for
from proxy.schema import Compiled, Contract, check_sizes, compiled_answer, contract_for
from proxy.settings import Settings
from proxy.telemetry import metrics

Attempt = RawAttempt | RelayAttempt


class Pipeline:
    def __init__(self, pool: Pool, settings: Settings) -> None:
        self.pool = pool
        self._settings = settings

    async def run(
        self, name: str, turn: Turn, streamed: bool, context: RequestContext, outlet: Outlet | None = None
    ) -> Batches:
        """Closing the result cancels generation. Another replica is tried only until a backend has sent something.

        While the result is being waited for, text may go to `outlet` instead.
        """
        service = self.pool.services.named(name)
        context.model = context.served_name = service.name
        turn, answer = await self._prepared(service, turn)
        replicas = in_order_for(turn, service.replicas)
        while True:
            before = context.age
            route, permit = await self.pool.admit(service, name, replicas, context.headers)
            context.queue_time = (context.queue_time or 0) + context.age - before
            context.permit, has_begun = permit, False
            _book(context, service, route)
            try:
                if not route.is_recent:  # it has waited in the queue
                    _book(context, service, route := await route.renewed())
                route = context.on_route(route, service) if context.on_route else route
                async with aclosing(await self._choices(route, turn, answer, streamed, context, outlet)) as batches:
                    async for batch in batches:
                        has_begun = True
                        yield batch
                return
            except (BackendError, BusyError) as error:
                route.backend.blame(error)
                replicas.remove(route.backend)
                if has_begun or not replicas:
                    raise
                metrics.failovers.inc()
            finally:
                permit.release()

    async def count_tokens(self, name: str, turn: Turn, context: RequestContext) -> int:
        """Of the prompt. A chat route has no way to count but to read it and write one token."""
        service = self.pool.services.named(name)
        prepared, _ = await self._prepared(service, turn)
        backend = first_up(in_order_for(prepared, service.replicas))
        route = await backend.route(service.backend_model or name, service.config, context.headers)
        if llama := route.model.raw_path(prepared):
            _, sent = await raw_prompt(llama, route.raw, self._for_raw_path(prepared))
            return await llama.count(route.raw, sent)
        unbound = replace(prepared, answer=None, tool_choice=replace(turn.tool_choice, required=False), max_tokens=1)
        async with aclosing(self.run(name, unbound, False, context)) as batches:
            async for _ in batches:
                pass
        if not (context.usage and context.usage.prompt):
            raise BackendError("the backend does not count tokens")
        return context.usage.prompt

    async def _prepared(self, service: Service, turn: Turn) -> tuple[Turn, Compiled | None]:
        """Return the turn as any backend is to get it, and the schema of its answer."""
        if turn.tools or turn.answer:
            await pacing.in_thread_if_slow(partial(check_sizes, turn))
        for defaults in service.defaults:
            turn = turn.with_defaults(defaults)
        if turn.thinking.budget is None and self._settings.reasoning_budget >= 0:
            turn = replace(turn, thinking=replace(turn.thinking, budget=self._settings.reasoning_budget))
        is_shown = self._settings.schema_in_prompt
        if (answer := await compiled_answer(turn, is_shown)) and is_shown:
            turn = await pacing.in_thread_if_slow(partial(steering.with_schema_in_words, turn, answer))
        # Beside a forced call only the schema's words stay, so that the prompt does not change with `tool_choice`.
        return (turn, answer) if turn.wants_json or not turn.answer else (replace(turn, answer=None), None)

    def _for_raw_path(self, turn: Turn) -> Turn:
        """Where our grammar enforces `tool_choice`, the prompt's list of tools need not change with it."""
        is_enforced = turn.tools and self._settings.grammar and steering.may_steer(turn)
        return replace(turn, shows_all_tools=True) if is_enforced else turn

    async def _choices(
        self,
        route: Route,
        turn: Turn,
        answer: Compiled | None,
        streamed: bool,
        context: RequestContext,
        outlet: Outlet | None,
    ) -> Batches:
        settings, llama = self._settings, route.model.raw_path(turn)
        context.path = "raw" if llama else "relay"
        turn = steering.with_slot_among(self._for_raw_path(turn) if llama else turn, route.model.slots)
        dialect = llama.templates.prompter(turn).dialect_for(turn) if llama else RelayAttempt.dialect()
        with context.own_work():
            contract = await contract_for(turn, answer, dialect, settings.strict_tools)
        # Only an answer that nobody has seen yet can be tried again.
        is_held = not streamed or (settings.hold_until_valid and contract.is_binding)
        is_held = is_held or (turn.tool_choice.required and RelayAttempt.ignores_tool_choice(route.model))
        choice = partial(self._choice, route, contract, is_held, context)
        if turn.choices == 1:
            return choice(turn, 0, outlet)
        # With no outlet, or text would overtake what waits in their queue.
        choices = [choice(_reseeded(turn, index), index, None) for index in range(turn.choices)]
        return _interleaved(choices, route.model.slots or 1)

    async def _choice(
        self,
        route: Route,
        contract: Contract,
        is_held: bool,
        context: RequestContext,
        turn: Turn,
        index: int,
        outlet: Outlet | None,
    ) -> Batches:
        settings, spent, retries = self._settings, Usage(), 0
        violation: Violation | None = None
        kept: list[Event] = []  # of an attempt that was not wrong, and that a stream would have delivered
        while True:
            try:
                with context.own_work():
                    attempt = await self._attempt(route, turn, contract, is_held, is_retry=retries > 0)
                await route.confirm()
                judge = Judge(turn, contract, attempt.starts_in_reasoning)
                delivery = Delivery(attempt, judge, context, settings.max_held_characters, is_held, outlet)
                async with aclosing(attempt.events(delivery.express)) as batches:
                    async for events in batches:
                        yield index, await delivery.judged(events)
                        if judge.violation:
                            break
                if not (violation := judge.violation):
                    held = [_with_usage(event, spent) for event in (*kept, *delivery.held)]
                    context.note(held)
                    yield index, held
                    return
                spent += attempt.usage
                if isinstance(violation, WithheldCall):
                    kept = [*delivery.held, Repaired(Repair.WITHHELD_CALL)]
                    turn = replace(turn, shows_all_tools=False)
                    continue
                if not is_held or retries == settings.retries:
                    raise violation
                retries += 1
                metrics.retries.inc()
                context.rejections.append(str(violation))
                turn = steering.with_correction(turn, attempt.answer.content, violation)
            except RequestError as error:
                raise violation or error from None  # the client is not to blame for a correction that does not fit

    async def _attempt(self, route: Route, turn: Turn, contract: Contract, is_held: bool, is_retry: bool) -> Attempt:
        if llama := route.model.raw_path(turn):
            prompt, sent = await raw_prompt(llama, route.raw, turn)
            return RawAttempt(llama, route.raw, turn, prompt, sent, contract, self._settings)
        expected = Expectations(route.model, turn, await start_by_template(route.model, turn))
        return RelayAttempt(route, turn, expected, contract, self._settings, is_held, is_retry)


def _book(context: RequestContext, service: Service, route: Route) -> None:
    model = route.model
    context.served_name = service.name or model.name
    context.model = service.name or (model.name if model.props or model.name in model.identity.names else "")
    context.backend = route.backend.label
    context.provider = "llama.cpp" if model.props else model.identity.kind.name.lower()


def _with_usage(event: Event, earlier: Usage) -> Event:
    return msgspec.structs.replace(event, usage=earlier + event.usage) if isinstance(event, Finished) else event


def _reseeded(turn: Turn, index: int) -> Turn:
    """With one seed, all the choices would be the same."""
    seed = turn.sampling.get("seed", -1)
    return turn if seed == -1 or not index else replace(turn, sampling={**turn.sampling, "seed": seed + index})


async def _interleaved(choices: Sequence[Batches], at_once: int) -> Batches:
    """Choices are separate requests, since builds before b7880 ignore `n` and later ones cap it at their slots."""
    queue: asyncio.Queue[tuple[int, list[Event]] | Exception | None] = asyncio.Queue(at_once)
    slots = asyncio.Semaphore(max(at_once, 1))

    async def drain(choice: Batches) -> None:
        try:
            async with slots, aclosing(choice):
                async for batch in choice:
                    await queue.put(batch)
        except Exception as error:
            await queue.put(error)
        else:
            await queue.put(None)

    tasks = [asyncio.create_task(drain(choice)) for choice in choices]
    try:
        for _ in tasks:
            while (item := await queue.get()) is not None:
                if isinstance(item, Exception):
                    raise item
                yield item
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
