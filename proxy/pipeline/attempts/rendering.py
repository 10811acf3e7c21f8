"""Rendering a prompt without holding up other requests. Some templates take seconds for a long history."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from proxy.core.errors import ContextOverflowError
from proxy.core.turn import Turn
from proxy.prompt.prompter import Prompt, Prompter
from proxy.runtime.offload import pacing, workers

_LONGEST = 120.0  # seconds of CPU time
_STEP_WEIGHT = 512  # bytes that take as long as one message or call does
_MOST_STEPS = (
    400  # messages and calls; beyond them, a template that looks back from each one takes too long for a thread
)


async def render(prompter: Prompter, turn: Turn) -> Prompt:
    """Return the prompt of `turn`. Raises RequestError."""
    try:
        prompt = await _rendered(partial(prompter.prompt, turn), turn)
    except workers.OverrunError:
        reason = f"the model's chat template cannot render it in {_LONGEST:g} seconds and 2 GiB"
        raise ContextOverflowError(reason) from None
    dialect = prompter.dialect_for(turn)  # a worker returns a copy, and caches know a dialect by its identity
    return prompt if prompt.dialect is dialect else replace(prompt, dialect=dialect)


async def _rendered(rendering: Callable[[], Prompt], turn: Turn) -> Prompt:
    steps = sum(1 + len(message.calls) for message in turn.messages)
    if steps > _MOST_STEPS:
        return await workers.run(rendering, _LONGEST)
    pacing.weigh(steps * _STEP_WEIGHT)
    return await pacing.paced(rendering)
