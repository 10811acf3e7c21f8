"""Compiled schemas: each is compiled once, in a worker, for all the requests that wait for it."""

import asyncio
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from cachetools import LRUCache

from proxy import workers
from proxy.schema.compiler import Compiled, Source, compile_schema
from proxy.schema.validation import SchemaError

LONGEST = 5.0  # seconds of CPU time, to compile a schema or to validate by it

Result = Compiled | SchemaError

_MOST_OVERRUNS = 2  # in one request; its other new schemas are then not tried
_TOO_SLOW = SchemaError("", f"it could not be compiled in {LONGEST:g} seconds")

_cache: LRUCache[Source, tuple[Result, int]] = LRUCache(16 << 20, getsizeof=lambda entry: entry[1])
_compiling: dict[Source, asyncio.Task[Result]] = {}


async def compile_each(sources: Sequence[Source]) -> tuple[list[Result], set[Source]]:
    """Return the results, and the sources that were compiled for this request.

    They are compiled one after the other, so that a request with many takes turns with the other requests.
    """
    results: list[Result] = []
    new, overruns = set(), 0
    for source in sources:
        if entry := _cache.get(source):
            results.append(entry[0])
        elif overruns == _MOST_OVERRUNS:
            results.append(_TOO_SLOW)
        else:
            if source not in _compiling:
                new.add(source)
                _compiling[source] = asyncio.create_task(_compile(source))
                _compiling[source].add_done_callback(lambda _, key=source: _compiling.pop(key))  # type: ignore[misc]
            results.append(await asyncio.shield(_compiling[source]))
            overruns += results[-1] is _TOO_SLOW
    return results, new


async def _compile(source: Source) -> Result:
    try:
        result = await workers.run(partial(compile_schema, source), LONGEST)
    except workers.OverrunError:
        result = _TOO_SLOW
    written = 0
    if isinstance(result, Compiled):  # each result has brought its own copy of the shared rules
        result = replace(result, schema=source.text, shared=tuple(map(sys.intern, result.shared)))
        written = len(result.rules) + len(result.outline)
    if (size := 1024 + len(source.text) + written) <= _cache.maxsize:
        _cache[source] = result, size
    return result
