"""Can a request harm the backend? Random sampling fields and grammars go through a gateway to real builds.

    python -m bench.fuzz [--seed N] [--requests N] [--first N] [--direct] [BUILD]...

Each build gets its own requests, on the raw path and relayed. It fails if a backend dies, hangs, grows or drops a
grammar, or if the gateway itself fails. With --direct the requests go to the backend, to show what is prevented.
"""

import http.client
import json
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import click
import psutil

from bench.fuzz_requests import request
from proxy.core.turn import Json
from tests.support import tools
from tests.support.servers import Server, backend, gateway, scripted

PATIENCE = 15  # seconds, for 24 tokens that take milliseconds
MOST_MEMORY, ADDRESS_SPACE = 600e6, 3 << 30  # bytes
HARMLESS = ("answered", "refused", "backend error")
SCRIPTS = {
    "prose": "<think>Hm.</think>Hello there, and goodbye.",
    "call": '<tool_call>\n{"name": "save", "arguments": {"n": 1}}\n</tool_call>',
    "long tokens": [b"a" * 12, b" " * 12],
}


@contextmanager
def servers(model: Path, build: str, relay: str | None) -> Iterator[tuple[Server, Server]]:
    """Start a backend with bounded memory, and a gateway unless `relay` is None. Yield the front one first."""
    with ExitStack() as stack:
        behind = stack.enter_context(backend(model, "-c", "2048", build=build))
        stack.callback(behind.process.kill)  # one that hangs does not heed a polite signal
        process = psutil.Process(behind.process.pid)
        process.rlimit(psutil.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
        process.rlimit(psutil.RLIMIT_CORE, (0, 0))
        flags = ("--backend", behind.url, "--relay", relay, "--retries", 0)
        yield stack.enter_context(gateway(*flags)) if relay else behind, behind


def outcome(front: Server, behind: Server, path: str, body: Json) -> str:
    logged, status = len(behind.log), 0
    connection = http.client.HTTPConnection("127.0.0.1", front.port, timeout=PATIENCE)
    try:
        with suppress(ConnectionError, http.client.HTTPException):
            connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            response = connection.getresponse()
            status = response.status
            for _ in range(10_000):  # keep-alives could go on for ever
                if (line := response.readline()).startswith(b":"):
                    return "hung"
                if not line:
                    break
    except TimeoutError:
        return "hung"
    finally:
        connection.close()
    if behind.call("/slots")[0] == 0:  # the thread that samples answers this
        return "died"
    if psutil.Process(behind.process.pid).memory_info().rss > MOST_MEMORY:
        return "grew"
    if status == 200 and any(words in behind.log[logged:] for words in ("failed to parse grammar", "left recursion")):
        return "dropped"
    if status in (0, 500) and front is not behind:
        return "gateway failed"
    return "answered" if status in (200, 422) else "refused" if status < 500 else "backend error"


def campaign(model: Path, build: str, relay: str | None, requests: list[tuple[int, str, Json]]) -> Counter[str]:
    """Send the requests, print each that does harm, and go on with new servers after it."""
    counts, waiting = Counter[str](), iter(requests)
    while counts.total() < len(requests):
        with servers(model, build, relay) as (front, behind):
            for number, path, body in waiting:
                counts[result := outcome(front, behind, path, body)] += 1
                if result not in HARMLESS:
                    print(f"  {result}: {build}, request {number}, {path} {json.dumps(body)[:1000]}", flush=True)
                    break
    return counts


@click.command(help=__doc__)
@click.option("--seed", default=1)
@click.option("--requests", default=500, help="For each build and path.")
@click.option("--first", default=0, help="The number of the first request, to send one again.")
@click.option("--direct", is_flag=True)
@click.argument("builds", nargs=-1)
def main(seed: int, requests: int, first: int, direct: bool, builds: tuple[str, ...]) -> None:
    total = Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.gguf")
        cues = list(scripted(model, tools.template(tools.QWEN3), SCRIPTS).values())
        for index, build in enumerate(builds or tools.BUILDS):
            numbers = range(first + index * requests, first + (index + 1) * requests)
            batch = [(number, *request(seed, number, cues)) for number in numbers]
            for name, relay in [("direct", None)] if direct else [("raw", "never"), ("relayed", "always")]:
                total += (counts := campaign(model, build, relay, batch))
                print(f"{build} {name}: {dict(counts.most_common())}", flush=True)
    harmful = sum(count for result, count in total.items() if result not in HARMLESS)
    print(f"{harmful} of {total.total()} requests did harm: {dict(total.most_common())}")
    sys.exit(harmful > 0)


if __name__ == "__main__":
    main()
