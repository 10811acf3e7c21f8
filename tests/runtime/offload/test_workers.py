"""Jobs in worker processes, and steps that leave the event loop."""

import asyncio
import os
import re
import resource
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import psutil
import pytest

from proxy.core.errors import RequestError
from proxy.core.turn import Tool, Turn
from proxy.pipeline.schemas import cache
from proxy.runtime.offload import pacing, workers
from proxy.schema import check_sizes
from proxy.schema.findings import CompiledSchema, SchemaSource

ENDLESS = partial(re.match, "(a+)+$", "a" * 99 + "!")


def busy():
    sum(number for number in range(3_000_000))
    return os.getpid(), threading.get_ident()


async def test_a_worker_stays_warm_and_passes_errors_on():
    assert len({await workers.run(os.getpid, 1) for _ in range(20)} - {os.getpid()}) in (1, 2, 3)
    large = Turn((), (Tool("f", parameters={"title": "x" * (2 << 20)}, path="here"),))
    with pytest.raises(RequestError) as raised:
        await workers.run(partial(check_sizes, large), 1)
    assert raised.value.param == "here"


async def test_a_job_is_stopped_at_its_limit_and_the_next_is_served():
    with pytest.raises(workers.OverrunError):
        await workers.run(ENDLESS, 0.3)
    assert await workers.run(partial(abs, -1), 1) == 1


def hoarding():
    hoard = b"x" * (200 << 20)
    time.sleep(60)
    return len(hoard)


async def test_a_job_is_stopped_for_its_memory_and_not_for_the_time_that_it_waits(monkeypatch):
    monkeypatch.setattr(workers, "_MOST_MEMORY", 200 << 20)
    assert await workers.run(partial(time.sleep, 0.5), 0.1) is None
    with pytest.raises(workers.OverrunError):
        await workers.run(hoarding, 60)


async def test_a_worker_that_is_killed_while_idle_costs_no_job():
    process = psutil.Process(await workers.run(os.getpid, 1))
    process.send_signal(signal.SIGKILL)
    while process.status() != psutil.STATUS_ZOMBIE:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    assert await workers.run(os.getpid, 1) != process.pid


def dying(ending, times, folder):
    """End the worker with a signal, in the first so many tries."""
    if len(list(folder.iterdir())) < times:
        (folder / str(os.getpid())).touch()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.kill(os.getpid(), ending)
    return "done"


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGHUP, signal.SIGSEGV])
async def test_a_job_whose_worker_is_killed_is_run_again(ending, tmp_path):
    assert await workers.run(partial(dying, ending, 1, tmp_path), 60) == "done"


@pytest.mark.parametrize(
    ("ending", "error"), [(signal.SIGKILL, workers.WorkerLostError), (signal.SIGABRT, workers.OverrunError)]
)
async def test_only_a_crash_that_repeats_is_blamed_on_the_job(ending, error, tmp_path):
    with pytest.raises(error):
        await workers.run(partial(dying, ending, 2, tmp_path), 60)


async def test_a_schema_is_not_banned_for_a_lost_worker(monkeypatch):
    async def lose(*_):
        raise workers.WorkerLostError("lost")

    sources = [SchemaSource(b'{"title": "innocent"}', True)]
    with monkeypatch.context() as patch:
        patch.setattr(workers, "run", lose)
        with pytest.raises(workers.WorkerLostError):
            await cache.compile_each(sources)
    assert isinstance((await cache.compile_each(sources))[0][0], CompiledSchema)


async def test_a_quick_job_overtakes_any_number_of_slow_ones_which_end_when_nobody_waits():
    slow = [asyncio.create_task(workers.run(ENDLESS, 600)) for _ in range(40)]
    await asyncio.sleep(0)
    assert await workers.run(partial(abs, -1), 1) == 1
    assert not any(task.done() for task in slow)
    for task in slow:
        task.cancel()
    assert (await workers.run(busy, 60))[0] != os.getpid()


async def test_a_schema_is_compiled_once_for_all_who_wait_even_if_the_first_leaves(monkeypatch):
    jobs, run = [], workers.run
    monkeypatch.setattr(workers, "run", lambda call, limit: jobs.append(call) or run(call, limit))
    sources = [SchemaSource(b'{"title": "compiled once %d"}' % number, True) for number in range(40)]
    first, *others = (asyncio.create_task(cache.compile_each(sources)) for _ in range(8))
    await asyncio.sleep(0)
    first.cancel()
    results = [compiled for compiled, _ in await asyncio.gather(*others)]
    assert (len(jobs), results) == (3, [results[0]] * 7)


async def test_a_schema_that_is_too_slow_to_compile_does_not_fail_those_beside_it(monkeypatch):
    async def run(call, _):
        if "slow" in repr(call.args):
            raise workers.OverrunError
        return call()

    monkeypatch.setattr(workers, "run", run)
    titles = [b"a", b"slow 1", b"b", b"slow 2", b"not tried"]
    sources = [SchemaSource(b'{"title": "%b"}' % title, True) for title in titles]
    for usable in ([True, False, True, False, False], [True, False, True, False, True]):
        results, _ = await cache.compile_each(sources)
        assert [isinstance(result, CompiledSchema) for result in results] == usable


def test_only_the_workers_load_the_validator():
    loaded = subprocess.check_output(
        [sys.executable, "-c", "import sys, proxy.commands.serve; print(*sys.modules)"], text=True
    )
    assert "proxy.schema.contract" in loaded.split()
    assert {"jsonschema_rs", "referencing"}.isdisjoint(loaded.split())


async def test_a_worker_that_compiles_schemas_loads_no_library_for_networks(monkeypatch):
    monkeypatch.setattr(workers, "_pool", pool := type(workers._pool)())
    pool.modules += ["proxy.schema.compiler", "proxy.schema.review"]
    await cache.compile_each([SchemaSource(b'{"title": "for a new worker"}', False)])
    loaded = await workers.run(partial(eval, "set(__import__('sys').modules)"), 5)
    assert loaded & {"jsonschema_rs", "asyncio", "_ssl", "_hashlib"} == {"jsonschema_rs"}


async def test_only_the_steps_of_a_large_request_leave_the_loop():
    async def thread_after(*sizes):
        for size in sizes:
            pacing.weigh(size)
        return await pacing.paced(threading.get_ident)

    large, small = await asyncio.gather(thread_after(pacing.LARGE - 1, 1), thread_after(pacing.LARGE - 1))
    assert large != threading.get_ident() == small


@pytest.mark.parametrize("module", ["proxy.pipeline.schemas.jobs", "proxy.prompt.prompter", "proxy.prompt.inference"])
def test_the_modules_of_jobs_bring_no_server_into_a_worker(module):
    program = f"import sys, {module}; print(sorted({{'aiohttp', 'prometheus_client'}} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"
