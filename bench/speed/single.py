"""One stream at a time, from a real llama-server with a scripted model."""

import json
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from bench.speed.contenders import BARE, DIRECT, OURS, contenders_before, cpu_seconds, resident_bytes
from bench.speed.results import Samples, Target, in_rounds
from bench.speed.workloads import CALL, WORKLOADS, prose, qwens_call, request_for
from tests.support import tools
from tests.support.servers import Server, backend, scripted

FIRST_TOKEN, MEMORY = "first token, ms", "resident memory, MB"
_TEXT = re.compile(rb'"(?:content|reasoning_content)": ?"[^"]')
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
            samples[FIRST_TOKEN, name] += _first_tokens(servers[name], cues["short"])
            for workload in WORKLOADS if name != DIRECT else ():
                before = cpu_seconds(servers[name])
                _, tokens = _ask(servers[name], cues[workload], workload)
                spent = cpu_seconds(servers[name]) - before
                samples[f"CPU per token of {workload}, µs", name].append(spent / tokens * 1e6)
        for name in set(names) - {DIRECT}:
            samples[MEMORY, name].append(resident_bytes(servers[name]) / 1e6)
    samples.print("1 stream from b9222")
    for workload in WORKLOADS:
        ratio = samples.ratio(f"CPU per token of {workload}, µs", OURS, BARE)
        yield Target(f"CPU per token over the bare relay's: {workload}, 1 stream", ratio, 1.5)
    yield Target("first token over the direct path's: b9222", _delay(samples), 0, "ms")
    yield Target("resident memory over the bare relay's", samples.ratio(MEMORY, OURS, BARE), 2)


def newest_build(names: tuple[str, ...], rounds: int) -> Iterator[Target]:
    samples = Samples()
    with _contenders("f5e6915", names) as (servers, cues):
        for name in in_rounds(names, rounds):
            samples[FIRST_TOKEN, name] += _first_tokens(servers[name], cues["short"])
    samples.print("1 stream from f5e6915")
    yield Target("first token over the direct path's: f5e6915", _delay(samples), 3, "ms")


@contextmanager
def _contenders(build: str, names: tuple[str, ...]) -> Iterator[tuple[dict[str, Server], dict[str, str]]]:
    with tempfile.TemporaryDirectory() as folder:
        cues = scripted(model := Path(folder, "m.gguf"), tools.template(tools.QWEN35), _SCRIPTS)
        with backend(model, build=build) as behind, contenders_before(behind, names) as servers:
            yield servers, cues


def _delay(samples: Samples) -> float:
    return samples.of(FIRST_TOKEN, OURS) - samples.of(FIRST_TOKEN, DIRECT)


def _first_tokens(server: Server, cue: str) -> list[float]:
    return [_ask(server, cue)[0] * 1e3 for _ in range(_WARM_UP + _SHORT_REQUESTS)][_WARM_UP:]


def _ask(server: Server, cue: str, workload: str = "text") -> tuple[float, int]:
    """The seconds to the first text, and the tokens."""
    request = request_for(cue, workload, max_tokens=4000, stream_options={"include_usage": True})
    start, first, tokens, is_call = time.perf_counter(), 0.0, 0, False
    with closing(server.send("/v1/chat/completions", request)) as connection:
        for line in connection.getresponse():
            first = first or (time.perf_counter() - start if _TEXT.search(line) else 0)
            is_call |= b'"tool_calls"' in line
            if b'"completion_tokens"' in line:
                tokens = json.loads(line.removeprefix(b"data:"))["usage"]["completion_tokens"]
    assert first and 0 < tokens < 4000 and is_call == (workload == CALL), "the answer is not the script's"  # noqa: PT018
    return first, tokens
