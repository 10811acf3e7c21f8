"""One Turn, from the choice of a backend to the last event of its last choice."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from proxy.backends import Backend
from proxy.core.errors import BackendError
from proxy.core.sinks import ReplySink
from proxy.core.turn import Turn
from proxy.pipeline.attempts import raw_prompt
from proxy.pipeline.choice import ChoiceRun, with_all_tools_shown
from proxy.pipeline.context import RequestContext
from proxy.pipeline.preparation import Preparation
from proxy.pipeline.seat import Booking, Seat
from proxy.routing import Demand, Pool, Service, in_order_for, with_failover


class Pipeline:
    """What every API hands its Turn to."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool

    async def run(self, name: str, turn: Turn, streamed: bool, context: RequestContext, reply: ReplySink) -> None:
        """Give the events of the answer to `reply`. Cancelling this cancels generation. Raises GatewayError."""
        service = context.services.named(name)
        context.model, context.served_name = service.known_name(name), service.name
        preparation = Preparation.of(turn, service, context.settings, context.note_once)
        await preparation.prepared()  # so that a faulty request is refused before it queues
        booking = Booking(self.pool, _demand(service, name, context), turn)
        seats = (Seat(booking, context) for _ in range(turn.choices))
        await _run_together(
            [ChoiceRun(index, preparation, seat, streamed, context, reply) for index, seat in enumerate(seats)]
        )

    async def count_tokens(self, name: str, turn: Turn, context: RequestContext) -> int:
        """Return the prompt's size in tokens. A chat route has no way to count but to read it and write one token."""
        service = context.services.named(name)
        prepared, _ = await Preparation.of(turn, service, context.settings, lambda _: None).prepared()

        async def count_raw(backend: Backend) -> int | None:
            route = await _demand(service, name, context).route_at(backend)
            raw_route = route.model.raw_route
            if not raw_route or prepared.first_media:
                return None
            _, sent = await raw_prompt(
                raw_route, route.client, with_all_tools_shown(prepared, raw_route, context.settings)
            )
            return await raw_route.count(route.client, sent)

        async with self.pool.within_limit(context.caller):
            count = await with_failover(in_order_for(turn, service.replicas), count_raw)
        if count is not None:
            return count
        unbound = replace(prepared, answer=None, hosted_tools=(), may_truncate=False, max_tokens=1)
        unbound = replace(unbound, tool_choice=replace(turn.tool_choice, required=False))
        await self.run(name, unbound, False, context, lambda *_: None)
        if not (context.usage and context.usage.prompt):
            raise BackendError("the backend does not count tokens")
        return context.usage.prompt


def _demand(service: Service, name: str, context: RequestContext) -> Demand:
    return Demand(service, name, context.caller, context.headers, context.query)


async def _run_together(choices: Sequence[ChoiceRun]) -> None:
    """Run the choices side by side. The first to fail ends them all."""
    if len(choices) == 1:
        return await choices[0].run()
    try:
        async with asyncio.TaskGroup() as group:
            for choice in choices:
                group.create_task(choice.run())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
