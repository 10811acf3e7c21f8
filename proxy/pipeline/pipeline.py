"""One Turn, from the choice of a backend to the last event of its last choice."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial

import msgspec

from proxy.attempts import Attempt, RawAttempt, RelayAttempt, raw_prompt, steering
from proxy.attempts.relay.expectations import Expectations, start_by_template
from proxy.backends import Backend, Route
from proxy.core.errors import BackendError, BusyError, GatewayError, RequestError, Violation, WithheldCall
from proxy.core.events import Batches, Event, Finished, Repair, Repaired, Usage
from proxy.core.turn import Turn
from proxy.pipeline.context import RequestContext
from proxy.pipeline.delivery import Delivery
from proxy.pipeline.judge import Judge
from proxy.pipeline.preparation import Preparation
from proxy.routing import Pool, Service, first_up, in_order_for
from proxy.schema import Contract, contract_for
from proxy.settings import Settings
from proxy.telemetry import metrics


class Pipeline:
    """What every API hands its Turn to."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool

    async def run(self, name: str, turn: Turn, streamed: bool, context: RequestContext) -> Batches:
        """Yield the events of the answer. Closing the result cancels generation. Raises GatewayError.

        Another replica is tried only until a backend has sent something. While the result is being waited for, text
        may go to `context.write` instead.
        """
        service = context.services.named(name)
        context.model = context.served_name = service.name
        preparation = Preparation(turn, service, context.settings, context.note_once)
        await preparation.prepare()
        failed: set[Backend] = set()

        def replicas() -> Sequence[Backend]:
            return in_order_for(turn, [backend for backend in service.replicas if backend not in failed])

        while True:
            before = context.age
            with context.trace.queue():
                route, permit = await self.pool.admit(service, name, replicas, context.caller, context.headers)
            context.queue_time = (context.queue_time or 0) + context.age - before
            context.permit, has_begun = permit, False
            _note_route(context, service, route)
            try:
                if not route.is_recent:  # it has waited in the queue
                    _note_route(context, service, route := await route.renewed())
                route = context.on_route(route, service) if context.on_route else route
                async with aclosing(self._amending(route, preparation, streamed, context)) as batches:
                    async for batch in batches:
                        has_begun = True
                        yield batch
                return
            except (BackendError, BusyError) as error:
                route.backend.blame(error)
                failed.add(route.backend)
                if has_begun or not replicas():
                    raise
                metrics.failovers.inc()
            finally:
                permit.release()

    async def count_tokens(self, name: str, turn: Turn, context: RequestContext) -> int:
        """Return the prompt's size in tokens. A chat route has no way to count but to read it and write one token."""
        service = context.services.named(name)
        preparation = Preparation(turn, service, context.settings, lambda _: None)
        await preparation.prepare()
        backend = first_up(in_order_for(turn, service.replicas))
        route = await backend.route(service.backend_model or name, service.config, context.headers)
        if (raw_route := route.model.raw_route) and not preparation.turn.first_media:
            _, sent = await raw_prompt(raw_route, route.client, _for_raw_path(preparation.turn, context.settings))
            return await raw_route.count(route.client, sent)
        unbound = replace(preparation.turn, answer=None, hosted_tools=(), may_truncate=False, max_tokens=1)
        unbound = replace(unbound, tool_choice=replace(turn.tool_choice, required=False))
        async with aclosing(self.run(name, unbound, False, context)) as batches:
            async for _ in batches:
                pass
        if not (context.usage and context.usage.prompt):
            raise BackendError("the backend does not count tokens")
        return context.usage.prompt

    async def _amending(self, route: Route, prepared: Preparation, streamed: bool, context: RequestContext) -> Batches:
        """Yield the answer, asking again for as long as a refusal shows how the turn can be amended."""
        has_begun = False
        while True:
            try:
                async with aclosing(await self._choices(route, prepared, streamed, context)) as batches:
                    async for batch in batches:
                        has_begun = True
                        yield batch
                return
            except GatewayError as refusal:
                with context.own_work():
                    if has_begun or not await prepared.amend(refusal):
                        raise

    async def _choices(self, route: Route, prepared: Preparation, streamed: bool, context: RequestContext) -> Batches:
        turn, answer = prepared.turn, prepared.answer
        settings, raw_route = context.settings, route.model.raw_route_for(turn)
        context.path = "raw" if raw_route else "relay"
        turn = steering.with_slot_among(_for_raw_path(turn, settings) if raw_route else turn, route.model.adapter.slots)
        dialect = raw_route.templates.prompter(turn).dialect_for(turn) if raw_route else RelayAttempt.dialect()
        with context.own_work():
            contract = await contract_for(turn, answer, dialect, settings.strict_tools)
        # Only an answer that nobody has seen yet can be tried again.
        is_held = not streamed or (settings.hold_until_valid and contract.is_binding)
        is_held = is_held or (turn.tool_choice.required and route.model.quirks.ignores_tool_choice)
        choice = partial(self._choice, route, contract, is_held, context)
        if turn.choices == 1:
            return choice(turn, 0)
        context.write = None  # or text would overtake what waits in their queue
        choices = [choice(_reseeded(turn, index), index) for index in range(turn.choices)]
        return _interleaved(choices, route.model.adapter.slots or 1)

    async def _choice(
        self,
        route: Route,
        contract: Contract,
        is_held: bool,
        context: RequestContext,
        turn: Turn,
        index: int,
    ) -> Batches:
        settings, spent, retries = context.settings, Usage(), 0
        violation: Violation | None = None
        kept: list[Event] = []  # of an attempt that was not wrong, and that a stream would have delivered
        while True:
            try:
                with context.trace.attempt(route.backend.label, route.client.headers) as span:
                    traced = route.with_headers(span.headers)
                    with context.own_work():
                        attempt = await _attempt(traced, turn, contract, settings, is_held, is_retry=retries > 0)
                    await route.confirm()
                    judge = Judge(turn, contract, attempt.starts_in_reasoning)
                    delivery = Delivery(attempt, judge, context, settings.max_held_characters, is_held)
                    async with aclosing(attempt.events(delivery)) as batches:
                        async for events in batches:
                            yield index, await delivery.judged(events)
                            if judge.violation:
                                break
                    span.rejection = judge.violation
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


def _for_raw_path(turn: Turn, settings: Settings) -> Turn:
    """Show all the tools where our grammar enforces `tool_choice`, so that the prompt does not change with it."""
    is_enforced = turn.tools and settings.grammar and steering.may_steer(turn)
    return replace(turn, shows_all_tools=True) if is_enforced else turn


async def _attempt(
    route: Route, turn: Turn, contract: Contract, settings: Settings, is_held: bool, is_retry: bool
) -> Attempt:
    if raw_route := route.model.raw_route_for(turn):
        prompt, sent = await raw_prompt(raw_route, route.client, turn)
        return RawAttempt(raw_route, route.client, turn, prompt, sent, contract, settings)
    expected = Expectations(route.model, turn, await start_by_template(route.model, turn))
    return RelayAttempt(route, turn, expected, contract, settings, is_held, is_retry)


def _note_route(context: RequestContext, service: Service, route: Route) -> None:
    model = route.model
    context.served_name = service.name or model.name
    context.model = service.name or (model.name if model.is_listed else "")
    context.backend = route.backend.label
    context.provider = model.adapter.provider


def _with_usage(event: Event, earlier: Usage) -> Event:
    return msgspec.structs.replace(event, usage=earlier + event.usage) if isinstance(event, Finished) else event


def _reseeded(turn: Turn, index: int) -> Turn:
    """Return the turn of one choice, since with one seed they would all be the same."""
    seed = turn.sampling.get("seed", -1)
    return turn if seed == -1 or not index else replace(turn, sampling={**turn.sampling, "seed": seed + index})


async def _interleaved(choices: Sequence[Batches], at_once: int) -> Batches:
    """Run the choices as separate requests, since builds before b7880 ignore `n` and later ones cap it."""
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
