"""Rendering a prompt without holding up other requests. Some templates take seconds for a long history."""

from dataclasses import replace
from functools import partial

from proxy.core.errors import ContextOverflowError
from proxy.core.turn import Turn
from proxy.prompt.prompter import Prompt, Prompter
from proxy.runtime.offload import pacing, workers

_LONGEST = 120.0  # seconds of CPU time


async def render(prompter: Prompter, turn: Turn) -> Prompt:
    """Return the prompt of `turn`. Raises RequestError."""
    try:
        prompt = await pacing.in_worker_if_slow(partial(prompter.prompt, turn), _LONGEST)
    except workers.OverrunError:
        reason = f"the model's chat template cannot render it in {_LONGEST:g} seconds and 2 GiB"
        raise ContextOverflowError(reason) from None
    dialect = prompter.dialect_for(turn)  # a worker returns a copy, and caches know a dialect by its identity
    return prompt if prompt.dialect is dialect else replace(prompt, dialect=dialect)
