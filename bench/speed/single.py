"""One stream at a time, from a real llama-server with a scripted model."""

import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from bench.speed.contenders import (
    BARE,
    DIRECT,
    MESSAGES,
    OURS,
    RESPONSES,
    contenders_before,
    cpu_seconds,
    resident_bytes,
    workers_bytes,
)
from bench.speed.results import Samples, Target, cpu_targets, in_rounds
from bench.speed.workloads import CALL, WORKLOADS, in_api_of, prose, qwens_call, request_for
from tests.support import tools
from tests.support.servers import Server, backend, scripted

FIRST_TOKEN, MEMORY = "first token, ms", "resident memory, MB"
_TEXT = re.compile(rb'"(?:content|reasoning_content|delta|text|thinking)": ?"[^"]')
_CALL = re.compile(rb'"(?:tool_calls|function_call|tool_use)"')
_TOKENS = re.compile(rb'"(?:completion|output)_tokens": ?(\d+)')
_WARM_UP, _SHORT_REQUESTS = 5, 20
_SCRIPTS = {
    "short": "Yes.\n</think>\n\nHi.",
    "text": f"{prose(2500, 1)}\n</think>\n\n{prose(2500, 2)}",
    "call": f"Save.\n</think>\n\n{qwens_call(prose(4000, 3))}",
}


def one_stream(names: tuple[str, ...], rounds: int) -> Iterator[Target]:
    samples = Samples()
    with _contenders("b9222", names) as (servers, cues):
        for name in in_rounds(names, rounds):
            samples[FIRST_TOKEN, name] += _first_tokens(name, servers[name], cues["short"])
            for workload in WORKLOADS if name != DIRECT else ():
                before = cpu_seconds(servers[name])
                _, tokens = _ask(name, servers[name], cues[workload], workload)
                spent = cpu_seconds(servers[name]) - before
                samples[f"CPU per token of {workload}, µs", name].append(spent / tokens * 1e6)
        for name in set(names) - {DIRECT}:
            worker = workers_bytes(servers[name])
            samples[MEMORY, name].append((resident_bytes(servers[name]) + worker) / 1e6)
            if worker:
                samples["of which its worker, MB", name].append(worker / 1e6)
    samples.print("1 stream from b9222")
    yield from cpu_targets(samples, WORKLOADS, "1 stream")
    yield Target("first token over the direct path's: b9222", _delay(samples), 0, "ms")
    yield Target("resident memory, with the worker's, over the bare relay's", samples.ratio(MEMORY, OURS, BARE), 2.5)


def newest_build(names: tuple[str, ...], rounds: int) -> Iterator[Target]:
    samples, names = Samples(), tuple(name for name in names if name not in (RESPONSES, MESSAGES))
    with _contenders("f5e6915", names) as (servers, cues):
        for name in in_rounds(names, 3 * rounds):
            samples[FIRST_TOKEN, name] += _first_tokens(name, servers[name], cues["short"])
    samples.print("1 stream from f5e6915")
    yield Target("first token over the direct path's: f5e6915", _delay(samples), 2, "ms")


@contextmanager
def _contenders(build: str, names: tuple[str, ...]) -> Iterator[tuple[dict[str, Server], dict[str, str]]]:
    with tempfile.TemporaryDirectory() as folder:
        cues = scripted(model := Path(folder, "m.gguf"), tools.template(tools.QWEN35), _SCRIPTS)
        with backend(model, build=build) as behind, contenders_before(behind, names) as servers:
            yield servers, cues


def _delay(samples: Samples) -> float:
    return samples.of(FIRST_TOKEN, OURS) - samples.of(FIRST_TOKEN, DIRECT)


def _first_tokens(name: str, server: Server, cue: str) -> list[float]:
    return [_ask(name, server, cue)[0] * 1e3 for _ in range(_WARM_UP + _SHORT_REQUESTS)][_WARM_UP:]


def _ask(name: str, server: Server, cue: str, workload: str = "text") -> tuple[float, int]:
    """The seconds to the first text, and the tokens."""
    request = request_for(cue, workload, max_tokens=4000, stream_options={"include_usage": True})
    start, first, tokens, is_call = time.perf_counter(), 0.0, 0, False
    with closing(server.send(*in_api_of(name, request))) as connection:
        for line in connection.getresponse():
            first = first or (time.perf_counter() - start if _TEXT.search(line) else 0)
            is_call = is_call or bool(_CALL.search(line))
            tokens = int(count[1]) if (count := _TOKENS.search(line)) else tokens
    assert first and 0 < tokens < 4000 and is_call == (workload == CALL), "the answer is not the script's"  # noqa: PT018
    return first, tokens
