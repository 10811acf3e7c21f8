"""From a turn's schemas to its contract."""

import logging

import msgspec

from proxy.core.errors import RequestError
from proxy.core.turn import Turn
from proxy.parse.dialects import Dialect
from proxy.pipeline.schemas.cache import compile_each
from proxy.runtime.offload import pacing
from proxy.schema import CompiledSchema, Contract
from proxy.schema.findings import SchemaError, SchemaSource

log = logging.getLogger(__name__)


async def compiled_answer(turn: Turn, is_shown: bool, forces_limits: bool = False) -> CompiledSchema | None:
    """Return the answer's schema compiled, or None if the turn has none.

    Raises `RequestError` if it cannot be used, unless a forced call makes it needless.

    A model that is not shown the schema can learn its keys only from the grammar, which then allows no others.
    """
    if not turn.answer:
        return None
    is_closed = turn.answer.strict or not is_shown
    source = SchemaSource(msgspec.json.encode(turn.answer.schema), False, is_closed, forces_limits=forces_limits)
    (result,), _ = await compile_each([source])
    return _usable(result, turn.answer.path) if turn.wants_json or isinstance(result, CompiledSchema) else None


async def contract_for(
    turn: Turn, answer: CompiledSchema | None, dialect: Dialect, all_strict: bool, forces_limits: bool = False
) -> Contract:
    """Compile the schemas of a turn's tools, and return its contract.

    `all_strict` makes every tool strict, and `forces_limits` puts the limits into the grammar wherever a fault is an
    error. Raises `RequestError` if the schema of a strict tool cannot be used.
    """
    syntax = dialect.calls if dialect.calls and not dialect.calls.has_json_arguments else None
    offered = turn.offered_tools
    if not offered:
        return Contract(turn, answer, {}, None, {})
    strictness = {tool.name: tool.strict or all_strict or turn.tool_choice.required for tool in offered}
    texts = await pacing.paced(lambda: [msgspec.json.encode(tool.parameters) for tool in offered])
    strict = [strictness[tool.name] for tool in offered]
    sources = [
        SchemaSource(text, True, is_strict, syntax, forces_limits and is_strict)
        for text, is_strict in zip(texts, strict, strict=True)
    ]
    results, new = await compile_each([*sources, SchemaSource(b"{}", True, syntax=syntax)])

    anything = _usable(results.pop(), "tools")
    tools: dict[str, CompiledSchema | None] = {}
    for tool, source, result in zip(offered, sources, results, strict=False):
        if isinstance(result, SchemaError) and not (tool.strict or all_strict):
            if source in new:
                log.warning("tool %r is left unconstrained: %r", tool.name, f"{result.path}: {result.reason}")
            tools[tool.name] = None
        else:
            tools[tool.name] = _usable(result, tool.path)
    return Contract(turn, answer, tools, anything, strictness)


def _usable(result: CompiledSchema | SchemaError, path: str) -> CompiledSchema:
    if isinstance(result, SchemaError):
        raise RequestError(f"{path}{result.path}: {result.reason}", param=path + result.path, code="invalid_schema")
    return result
