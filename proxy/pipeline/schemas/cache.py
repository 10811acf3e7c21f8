"""Compiled schemas: each is compiled once, in a worker, for all the requests that wait for it."""

import asyncio
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from cachetools import LRUCache

from proxy.pipeline.schemas.jobs import LONGEST, compile_all
from proxy.runtime.offload import workers
from proxy.schema.findings import CompiledSchema, SchemaError, SchemaSource

Result = CompiledSchema | SchemaError

_MOST_OVERRUNS = 2  # in one request; its other new schemas are then not tried
_PLACE_SIZE = 1024  # bytes
_TOO_SLOW = SchemaError("", f"it could not be compiled in {LONGEST:g} seconds")
# Handing a job to a worker costs as much as compiling a small schema, so several go together.
_MOST_TOGETHER, _LARGEST_TOGETHER, _LONGEST_TOGETHER = 16, 16 << 10, 1.0  # schemas, bytes and seconds

_cache: LRUCache[SchemaSource, tuple[Result, int]] = LRUCache(16 << 20, getsizeof=lambda entry: entry[1])
_compiling: dict[SchemaSource, asyncio.Task[dict[SchemaSource, Result]]] = {}


async def compile_each(sources: Sequence[SchemaSource]) -> tuple[list[Result], set[SchemaSource]]:
    """Compile the sources that are not cached. Return every result, and the sources compiled for this request.

    One batch is compiled after the other, so that a request with many schemas takes turns with the other requests.
    """
    known, new, overruns = _cached(sources), set[SchemaSource](), 0
    for batch in _batches(source for source in dict.fromkeys(sources) if source not in known):
        known |= _cached(batch)
        if ours := [source for source in batch if source not in known and source not in _compiling]:
            new.update(ours)
            _start(ours)
        for task in {_compiling[source] for source in batch if source not in known}:
            known |= await asyncio.shield(task)
        overruns = overruns + sum(known.get(source) is _TOO_SLOW for source in batch)
        if overruns >= _MOST_OVERRUNS:
            break
    return [known.get(source, _TOO_SLOW) for source in sources], new


def _cached(sources: Iterable[SchemaSource]) -> dict[SchemaSource, Result]:
    return {source: entry[0] for source in sources if (entry := _cache.get(source))}


def _batches(sources: Iterable[SchemaSource]) -> Iterator[list[SchemaSource]]:
    batch: list[SchemaSource] = []
    for source in sources:
        if len(batch) == _MOST_TOGETHER or sum(len(each.text) for each in (*batch, source)) > _LARGEST_TOGETHER:
            yield batch
            batch = []
        batch.append(source)
    yield batch


def _start(batch: list[SchemaSource]) -> None:
    def forget(_: object) -> None:
        for source in batch:
            del _compiling[source]

    task = asyncio.create_task(_compile(batch))
    task.add_done_callback(forget)
    _compiling.update(dict.fromkeys(batch, task))


async def _compile(batch: list[SchemaSource]) -> dict[SchemaSource, Result]:
    """Compile a batch in a worker. If its schemas take too long together, they are tried one by one."""
    if len(batch) > 1:
        with suppress(workers.OverrunError):
            together = await compile_all(batch, _LONGEST_TOGETHER)
            return {source: _kept(source, result) for source, result in zip(batch, together, strict=True)}
    results: dict[SchemaSource, Result] = {}
    for source in batch:
        try:
            (result,) = await compile_all([source], LONGEST)
            results[source] = _kept(source, result)
        except workers.OverrunError:
            results[source] = _kept(source, _TOO_SLOW)
            if sum(result is _TOO_SLOW for result in results.values()) == _MOST_OVERRUNS:
                break
    return results


def _kept(source: SchemaSource, result: Result) -> Result:
    written = 0
    if isinstance(result, CompiledSchema):  # each result has brought its own copy of the shared rules
        result = replace(result, schema=source.text, shared=tuple(map(sys.intern, result.shared)))
        written = len(result.rules) + 2 * len(result.outline) + len(result.steering or b"")
        written += _PLACE_SIZE * len(result.places)
    size = 1024 + len(source.text) + written
    if size <= _cache.maxsize:
        _cache[source] = result, size
    return result
