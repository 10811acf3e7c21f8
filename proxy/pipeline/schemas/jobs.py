"""What the gateway asks of a worker about schemas.

The jobs are called by name, which saves the gateway's own process the memory of their libraries.
"""

from functools import partial
from typing import Any

from proxy.core.turn import Json, JsonPath
from proxy.parse.shapes.places import Places
from proxy.runtime.offload import workers
from proxy.runtime.offload.worker_main import call_by_name
from proxy.schema.findings import CompiledSchema, Fault, Holes, Review, SchemaError, SchemaSource

LONGEST = 5.0  # seconds of CPU time, to compile a schema or to validate by it

_COMPILER, _REVIEW = "proxy.schema.compiler", "proxy.schema.review"

workers.preload(_COMPILER)
workers.preload(_REVIEW)


async def compile_all(sources: list[SchemaSource], limit: float) -> list[CompiledSchema | SchemaError]:
    """Do as `compiler.compile_all` does. Raises OverrunError after `limit` seconds of CPU time."""
    return list(await workers.run(partial(call_by_name, f"{_COMPILER}:compile_all", sources), limit))


async def reviewed(text: str, compiled: CompiledSchema) -> Review:
    """Do as `review.review` does. A text that takes too long has a fault."""
    overrun = Review(text, [Fault((), f"it could not be checked in {LONGEST:g} seconds")])
    result: Review = await _in_worker("review", compiled, text) or overrun
    return result


async def checked_at(text: str, path: JsonPath, compiled: CompiledSchema) -> bool:
    """Do as `review.is_sound_at` does. A value that takes too long is not sound."""
    return bool(await _in_worker("is_sound_at", compiled, text, path))


async def guide_to(text: str, holes: Holes, compiled: CompiledSchema) -> Json | None:
    """Do as `review.guide_for` does, or return None if that takes too long."""
    guide: Json | None = await _in_worker("guide_for", compiled, text, holes)
    return guide


async def places_in(compiled: CompiledSchema) -> Places | None:
    """Do as `review.places_of` does, or return None if that takes too long."""
    places: Places | None = await _in_worker("places_of", compiled)
    return places


async def words_without_nulls(compiled: CompiledSchema) -> str:
    """Do as `review.outline_without_nulls` does, or return the usual outline if that takes too long."""
    words: str = await _in_worker("outline_without_nulls", compiled) or compiled.outline
    return words


async def _in_worker(name: str, compiled: CompiledSchema, *arguments: Any) -> Any:
    job = partial(call_by_name, f"{_REVIEW}:{name}", *arguments, compiled.schema, compiled.draft)
    try:
        return await workers.run(job, LONGEST)
    except (workers.OverrunError, RecursionError):
        return None
