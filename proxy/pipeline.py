"""One Turn, from the prompt to the last event of its last choice."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace
from itertools import count

from proxy import metrics, steering
from proxy.backends import LlamaServer, Model
from proxy.config import Settings
from proxy.dialects import Start
from proxy.errors import RequestError
from proxy.events import Event, Finished, Repaired, Usage
from proxy.generation import Generation
from proxy.judge import Judge, Violation
from proxy.prompt import Prompt
from proxy.schema import Contract, check_sizes, contract_for
from proxy.turn import Turn

Batches = AsyncGenerator[tuple[int, list[Event]]]
"""The events that arrived together, with the index of their choice."""


class Pipeline:
    def __init__(self, backend: LlamaServer, settings: Settings) -> None:
        self.backend = backend
        self._settings = settings

    async def run(self, model: Model, turn: Turn, streamed: bool) -> Batches:
        """Closing the result cancels generation."""
        settings = self._settings
        check_sizes(turn)
        contract = await contract_for(turn, model.dialect_for(turn), settings.strict_tools)
        if settings.schema_in_prompt:
            turn = steering.with_schema_in_words(turn)
        prompt = _prompt(model, turn)
        _count(list(map(Repaired, prompt.repairs)))
        # Only an answer that nobody has seen yet can be tried again.
        is_held = not streamed or (settings.hold_until_valid and contract.is_binding)
        choices = [
            self._choice(model, _reseeded(turn, index), prompt, contract, is_held, index)
            for index in range(turn.choices)
        ]
        return choices[0] if len(choices) == 1 else _interleaved(choices, model.props.total_slots)

    async def _choice(
        self, model: Model, turn: Turn, prompt: Prompt, contract: Contract, is_held: bool, index: int
    ) -> Batches:
        spent = Usage()
        violation: Violation | None = None
        for attempt in count():
            generation = Generation(turn, prompt, contract, self._settings)
            judge = Judge(turn, contract, starts_in_reasoning=prompt.start is Start.REASONING)
            held: list[Event] = []
            try:
                async with aclosing(generation.events(self.backend, model)) as batches:
                    async for events in batches:
                        passed = await judge.feed(events)
                        if is_held:
                            held += passed
                        yield index, [] if is_held else _count(passed)
                        if judge.violation:
                            break
                if not (violation := judge.violation):
                    yield index, _count([_with_usage(event, spent) for event in held])
                    return
                if not is_held or attempt == self._settings.retries:
                    raise violation
                metrics.retries.inc()
                spent += generation.usage
                turn = steering.with_correction(turn, generation.content, violation)
                prompt = _prompt(model, turn)
            except RequestError as error:
                raise violation or error from None  # the client is not to blame for a correction that does not fit


def _prompt(model: Model, turn: Turn) -> Prompt:
    return steering.fitted_to_own_grammar(model.prompt(turn), turn)


def _count(events: list[Event]) -> list[Event]:
    for event in events:
        if isinstance(event, Repaired):
            metrics.repairs[event.kind].inc()
    return events


def _with_usage(event: Event, earlier: Usage) -> Event:
    return replace(event, usage=earlier + event.usage) if isinstance(event, Finished) else event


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
