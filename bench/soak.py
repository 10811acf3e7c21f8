"""Does a gateway grow? 10,000 requests in all three APIs, of which a tenth are abandoned, before a replaying backend.

    python -m bench.soak [--requests N]

It fails if, after the first round has warmed the gateway up, its sockets or tasks grow at all or its memory by 2 MB.
"""

import asyncio
import sys
import time

import aiohttp
import click
import psutil

from proxy.transport.reuse import IDLE
from tests.support import tools
from tests.support.chat import user
from tests.support.servers import Server, gateway, serving, wait_until

ROUNDS, AT_ONCE = 10, 48
MOST_GROWTH = 2e6  # bytes
STORED = 500_000  # bytes, which the first round fills


async def one(http: aiohttp.ClientSession, number: int) -> None:
    is_abandoned, is_streamed = number % 10 == 0, number % 7 > 1
    order = f"hang n{number} 1" if is_abandoned else f"say n{number} 20"
    path, field = (("chat/completions", "messages"), ("responses", "input"), ("messages", "messages"))[number % 3]
    body = {"model": f"m{number}", field: user(order), "stream": is_streamed}
    try:
        # In the queue, before the headers or after them, as the case may be.
        async with asyncio.timeout(0.05 if is_abandoned else None), http.post(f"/v1/{path}", json=body) as response:
            assert f"n{number}:19 " in await response.text()
    except TimeoutError:
        assert is_abandoned


async def load(server: Server, numbers: range) -> None:
    waiting = iter(numbers)

    async def client(http: aiohttp.ClientSession) -> None:
        for number in waiting:
            await one(http, number)

    async with aiohttp.ClientSession(server.url) as http:
        await asyncio.gather(*(client(http) for _ in range(AT_ONCE)))


def at_rest(server: Server, replay: Server) -> tuple[int, int, int]:
    """The least of some readings, since a health check may be under way."""
    wait_until(lambda: not (server.metric("truestream_requests_in_flight") or replay.json("/open")))
    time.sleep(2 * IDLE)  # for the connections that are kept open to the backend
    process = psutil.Process(server.process.pid)
    readings = [(int(server.metric("truestream_tasks")), process.num_fds()) for _ in range(20)]
    return process.memory_info().rss, min(files for _, files in readings), min(tasks for tasks, _ in readings)


@click.command(help=__doc__)
@click.option("--requests", default=10_000)
def main(requests: int) -> None:
    size, rows = requests // ROUNDS, []
    with (
        serving([sys.executable, "-m", "tests.support.replay"], cwd=tools.ROOT) as replay,
        gateway("--backend", replay.url, "--max-in-flight", AT_ONCE * 2 // 3, "--store-max-bytes", STORED) as server,
    ):
        print("requests  memory (MB)  files  tasks")
        for done in range(size, requests + 1, size):
            asyncio.run(load(server, range(done - size, done)))
            rows.append(at_rest(server, replay))
            print(f"{done:8}  {rows[-1][0] / 1e6:11.1f}  {rows[-1][1]:5}  {rows[-1][2]:5}")
        has_failed = "Traceback" in server.log
    memory, files, tasks = (last - first for first, last in zip(rows[0], rows[-1], strict=True))
    sys.exit(has_failed or memory > MOST_GROWTH or files > 0 or tasks > 0)


if __name__ == "__main__":
    main()
