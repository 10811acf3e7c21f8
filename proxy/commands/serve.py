"""The gateway's life: start the parts, serve until a signal comes, let the open requests finish, stop."""

import asyncio
import gc
import logging
import resource
import signal
import sys
from contextlib import AsyncExitStack, suppress

import uvloop
from aiohttp import web

from proxy.api import TRAFFIC
from proxy.backends import Backend
from proxy.core.errors import SetupError
from proxy.engine import Launch, Supervisor, plan_launch
from proxy.gateway import Gateway
from proxy.offload import workers
from proxy.routing import Pool
from proxy.settings import Settings
from proxy.telemetry import metrics
from proxy.transport.server import Server

log = logging.getLogger(__name__)

_AFTER_CTRL_C = 5.0  # seconds for open requests to finish
_SWITCH_INTERVAL = 0.0005  # seconds for which a thread at work on a large request can keep each token waiting
_BACKLOG = 4096  # connections; a burst that fills the queue must get its 429, not a time-out


def serve(settings: Settings) -> None:
    """Run the gateway until a signal stops it. Raises SetupError."""
    launch = plan_launch(settings) if settings.starts_engine else None  # may download, so Ctrl-C must still work
    _allow_many_files()
    sys.setswitchinterval(_SWITCH_INTERVAL)
    workers.warm_up()
    with suppress(asyncio.CancelledError):
        uvloop.run(_serve(settings, launch))


async def _serve(settings: Settings, launch: Launch | None) -> None:
    main, loop = asyncio.current_task(), asyncio.get_running_loop()
    assert main
    patience = 0.0

    def stop(seconds: float) -> None:
        nonlocal patience
        patience = seconds
        main.cancel()

    loop.add_signal_handler(signal.SIGTERM, stop, settings.drain_timeout)
    loop.add_signal_handler(signal.SIGINT, stop, min(settings.drain_timeout, _AFTER_CTRL_C))

    async with AsyncExitStack() as stack:  # unwinds in reverse: clients are let go before the engine is
        supervisor = engine = None
        if launch:
            supervisor = Supervisor(launch, metrics.backend_restarts.inc)
            server = Server(supervisor.address, supervisor.api_key, settings.silence_timeout, is_managed=True)
            engine = Backend("engine", server, has_chat_route=launch.engine == "llama-server")
            engine.is_up = False
        gateway = Gateway(settings, engine)
        if supervisor:
            await stack.enter_async_context(supervisor)
        _export(gateway.pool)

        # Without handler_cancellation, the backend would go on generating for a client that has left.
        runner = web.AppRunner(gateway.app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        site = web.TCPSite(runner, settings.host, settings.port, backlog=_BACKLOG)
        try:
            await site.start()
        except OSError as error:
            raise SetupError(f"cannot listen on {settings.host} port {settings.port}: {error.strerror}") from None

        try:
            if supervisor:
                await supervisor.started()
            gc.freeze()  # what is loaded stays, and a full collection would stop every stream to look at it
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            log.info("serving at http://%s:%d/v1", host, runner.addresses[0][1])
            await gateway.pool.watch()
        except asyncio.CancelledError:  # a second signal cancels this too
            main.uncancel()
            await site.stop()
            await gateway.app[TRAFFIC].drain(runner, patience)


def _export(pool: Pool) -> None:
    def watch(backend: Backend) -> None:
        metrics.backend_up.labels(backend.label).set_function(lambda: backend.is_up)

    metrics.tasks.set_function(lambda: len(asyncio.all_tasks()))
    metrics.queued.set_function(lambda: pool.admission.queued)
    for backend in pool.services.backends:
        watch(backend)


def _allow_many_files() -> None:
    """Raise the limit on open files, since a full queue needs more sockets than the usual 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 65536)), hard))
