"""One Turn, from the prompt to the last event of its last choice."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace

from proxy import metrics
from proxy.backends import LlamaServer, Model
from proxy.config import Settings
from proxy.dialects import Start
from proxy.errors import ModelOutputError
from proxy.events import CallBroken, Event, Repaired
from proxy.generation import Generation
from proxy.prompt import Prompt
from proxy.turn import Turn

Batches = AsyncGenerator[tuple[int, list[Event]]]
"""The events that arrived together, with the index of their choice."""


class Pipeline:
    def __init__(self, backend: LlamaServer, settings: Settings) -> None:
        self.backend = backend
        self._settings = settings

    def run(self, model: Model, turn: Turn) -> Batches:
        """Closing the result cancels generation."""
        prompt = _fitted_to_grammar(model.prompt(turn), turn)
        for kind in prompt.repairs:
            metrics.repairs[kind].inc()
        choices = [self._choice(model, _reseeded(turn, index), prompt, index) for index in range(turn.choices)]
        return choices[0] if len(choices) == 1 else _interleaved(choices, model.props.total_slots)

    async def _choice(self, model: Model, turn: Turn, prompt: Prompt, index: int) -> Batches:
        settings = self._settings
        budget = settings.reasoning_budget if turn.thinking.budget is None else turn.thinking.budget
        if _has_own_grammar(turn):
            budget = -1  # the second request would start the grammar again
        generation = Generation(turn, prompt, _limit(budget), _limit(settings.call_hold_bytes))
        async with aclosing(generation.events(self.backend, model)) as batches:
            async for events in batches:
                for position, event in enumerate(events):
                    if isinstance(event, Repaired):
                        metrics.repairs[event.kind].inc()
                    elif isinstance(event, CallBroken):
                        yield index, events[:position]
                        raise ModelOutputError(f"the model's call to {event.name} is malformed", code="malformed_call")
                yield index, events


def _limit(setting: int) -> int | None:
    return None if setting < 0 else setting


def _has_own_grammar(turn: Turn) -> bool:
    return bool(turn.sampling.get("grammar") or turn.sampling.get("json_schema")) and not turn.sampling.get(
        "grammar_lazy"
    )


def _fitted_to_grammar(prompt: Prompt, turn: Turn) -> Prompt:
    """A client's grammar rules from the first token. Unless it provides for reasoning, that must be the answer's."""
    dialect = prompt.dialect
    if not _has_own_grammar(turn) or prompt.start is Start.MID_ANSWER:
        return prompt
    closer = dialect.channels.body if dialect.channels else dialect.reasoning.close if dialect.reasoning else None
    if not closer or closer.words[0] in turn.sampling.get("grammar", ""):
        return prompt
    way = dialect.way_to_answer(prompt.start)
    return replace(prompt, text=prompt.text + way, start=Start.MID_ANSWER) if way else prompt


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
