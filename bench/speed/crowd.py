"""Many streams at once, from the replayer. The figures are of a stretch in which all of them are under way."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress

import uvloop

from bench.speed.contenders import DIRECT, LITELLM, OURS, contenders_before, cpu_seconds, resident_bytes
from bench.speed.replayer import Script, replayer
from bench.speed.results import Samples, Target, cpu_targets, in_rounds
from bench.speed.workloads import (
    CALL,
    TEXT,
    WORKLOADS,
    call_deltas,
    in_api_of,
    prose,
    qwens_call,
    request_for,
    tokens_of,
)
from tests.support.servers import Server

_PAUSES = {16: 1 / 50, 256: 1 / 20}  # seconds between two tokens, by the number of streams
_STRETCH = 2.0  # seconds
_SETTLING = 0.5
_PATIENCE = 45.0
_HEAD_START = 400  # tokens of a call, which is past what the gateway holds back
_MEMORY = "more memory for each stream, KB"


class Stream(asyncio.Protocol):
    """A client that only counts."""

    def __init__(self, path: str, body: bytes) -> None:
        self.events = 0
        self.arrivals: list[float] = []
        self._path, self._body = path, body

    def connection_made(self, transport: asyncio.Transport) -> None:
        head = f"POST {self._path} HTTP/1.1\r\nHost: bench\r\nContent-Type: application/json\r\n"
        transport.write(f"{head}Content-Length: {len(self._body)}\r\n\r\n".encode() + self._body)

    def data_received(self, data: bytes) -> None:
        self.events += data.count(b"data: ")
        self.arrivals.append(time.perf_counter())


@asynccontextmanager
async def open_streams(server: Server, request: dict, count: int, name: str = OURS) -> AsyncIterator[list[Stream]]:
    """Once each has had some tokens."""
    connect = asyncio.get_running_loop().create_connection
    path, fields = in_api_of(name, request)
    body = json.dumps(fields).encode()
    opened = [await connect(lambda: Stream(path, body), "127.0.0.1", server.port) for _ in range(count)]
    try:
        async with asyncio.timeout(_PATIENCE):
            while min(len(stream.arrivals) for _, stream in opened) < 5:  # noqa: ASYNC110
                await asyncio.sleep(0.1)
        yield [stream for _, stream in opened]
    finally:
        for transport, _ in opened:
            transport.abort()


def many_streams(names: tuple[str, ...], rounds: int) -> Iterator[Target]:
    for count, pause in _PAUSES.items():
        samples = Samples()
        with replayer() as behind, contenders_before(behind, names) as servers:
            cues = {workload: behind.learn(_script(workload, pause)) for workload in WORKLOADS}
            requests = {workload: request_for(cue, workload) for workload, cue in cues.items()}
            for name in in_rounds((name for name in names if name != LITELLM), rounds):
                for workload in (CALL, TEXT):  # memory is measured with the first, and a call takes more
                    uvloop.run(_measure(samples, name, servers[name], requests[workload], count))
                    time.sleep(_SETTLING)
            # It falls behind, and works on for minutes after its clients have left. So it comes once, and last.
            if LITELLM in names:
                with suppress(TimeoutError):
                    uvloop.run(_measure(samples, LITELLM, servers[LITELLM], requests[TEXT], count))
        samples.print(f"{count} streams of {1 / pause:g} tokens a second")
        yield from cpu_targets(samples, WORKLOADS, f"{count} streams")
    yield Target(f"more memory for each of {count} streams", samples.of(_MEMORY, OURS), 200, "KB")


def _script(workload: str, pause: float) -> Script:
    text = prose(40_000)
    if workload == CALL:
        return Script(tokens_of(f"</think>\n\n{qwens_call(text)}"), call_deltas(text), pause, _HEAD_START)
    return Script(tokens_of(f"</think>\n\n{text}"), [{"content": token} for token in tokens_of(text)], pause)


async def _measure(samples: Samples, name: str, server: Server, request: dict, count: int) -> None:
    workload = CALL if "tools" in request else TEXT
    is_first = name not in (measured for _, measured in samples)
    if is_first:  # what is loaded on first use is no stream's
        async with open_streams(server, request, 1, name):
            pass
    at_rest = resident_bytes(server)
    async with open_streams(server, request, count, name) as streams:
        before = cpu_seconds(server), time.perf_counter(), sum(stream.events for stream in streams)
        await asyncio.sleep(_STRETCH)
        after = cpu_seconds(server), time.perf_counter(), sum(stream.events for stream in streams)
        growth = resident_bytes(server) - at_rest
    cpu, seconds, tokens = (late - early for early, late in zip(before, after, strict=True))
    samples[f"tokens a second of {workload}", name].append(tokens / seconds)
    if name != DIRECT:
        samples[f"CPU per token of {workload}, µs", name].append(cpu / max(tokens, 1) * 1e6)
        if is_first and count == max(_PAUSES):  # later rounds use the same memory again
            samples[_MEMORY, name].append(growth / count / 1e3)
