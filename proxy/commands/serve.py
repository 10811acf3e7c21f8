"""The gateway's life: start the parts, serve until a signal comes, let the open requests finish, stop."""

import asyncio
import gc
import logging
import math
import os
import signal
import sys
from contextlib import AsyncExitStack, closing, suppress
from functools import partial

from aiohttp import web

from proxy.api import read_defaults
from proxy.backends import Backend
from proxy.commands.gateway import Gateway
from proxy.commands.reloading import follow_settings
from proxy.core.errors import SetupError
from proxy.engine import Launch, Supervisor, plan_launch
from proxy.routing import Services
from proxy.runtime import system
from proxy.runtime.offload import workers
from proxy.runtime.settings import Settings
from proxy.runtime.settings.idle import warnings_about
from proxy.runtime.settings.sources import Sources
from proxy.runtime.store import open_store
from proxy.runtime.telemetry import metrics, traces, variables
from proxy.runtime.telemetry.logs import start_logging
from proxy.runtime.telemetry.traces import Tracer
from proxy.transport.server import Server, fixed_address

log = logging.getLogger(__name__)

_AFTER_CTRL_C = 5.0  # seconds for open requests to finish
_SWITCH_INTERVAL = 0.0005  # seconds for which a thread at work on a large request can keep each token waiting
_BACKLOG = 4096  # connections; a burst that fills the queue must get its 429, not a time-out


def serve(sources: Sources) -> None:
    """Run the gateway until a signal stops it. Raises SetupError."""
    settings = sources.load()
    start_logging(settings)
    for warning in warnings_about(settings, os.environ):
        log.warning("%s", warning)
    with closing(_tracer()) as tracer:
        launch = plan_launch(settings) if settings.starts_engine else None  # may download, so Ctrl-C must still work
        sys.setswitchinterval(_SWITCH_INTERVAL)
        workers.warm_up()
        with suppress(asyncio.CancelledError):
            system.run(_serve(settings, sources, launch, tracer))


def check_settings(sources: Sources) -> None:
    """Read the settings and each file that they name, without a connection, download or write. Raises SetupError."""
    settings = sources.load()
    engine = Backend("engine", Server(fixed_address("http://engine"), None, 0)) if settings.starts_engine else None
    Services(settings, engine, read_defaults)
    open_store(settings)


def _tracer() -> Tracer:
    """Return the tracer that the variables ask for. No fault of theirs is a reason not to serve."""
    if traces.is_wanted(os.environ):
        variables.tidy(os.environ)
    if not traces.is_wanted(os.environ):
        return Tracer()
    try:
        from proxy.runtime.telemetry.otel import OtelTracer

        return OtelTracer(os.environ)
    except ImportError:
        log.warning("OTEL_* asks for traces, which need an extra: pip install 'truestream[otel]'")
    except Exception as error:  # its words may quote a header with a token
        log.warning(
            "no traces are sent, since OpenTelemetry refuses the OTEL_* variables with %s", type(error).__name__
        )
    return Tracer()


async def _serve(settings: Settings, sources: Sources, launch: Launch | None, tracer: Tracer) -> None:
    main = asyncio.current_task()
    assert main
    patience = 0.0

    def stop(longest: float) -> None:
        nonlocal patience
        patience = longest
        main.cancel()

    is_reload_asked = asyncio.Event()
    system.on_signal(system.STOP, partial(stop, math.inf))
    system.on_signal(signal.SIGINT, partial(stop, _AFTER_CTRL_C))
    for number in system.RELOAD:
        system.on_signal(number, is_reload_asked.set)

    async with AsyncExitStack() as stack:  # unwinds in reverse: clients are let go before the engine is
        supervisor = engine = None
        if launch:
            supervisor = Supervisor(launch, metrics.backend_restarts.inc)
            server = Server(supervisor.address, supervisor.api_key, settings.silence_timeout, is_managed=True)
            engine = Backend("engine", server, has_chat_route=launch.engine == "llama-server")
            engine.is_up = False
        gateway = Gateway(settings, engine, tracer=tracer)
        if supervisor:
            await stack.enter_async_context(supervisor)
        _export(gateway)

        # Without handler_cancellation, the backend would go on generating for a client that has left.
        runner = web.AppRunner(gateway.app, handler_cancellation=True, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        address = None if settings.host == "::" else settings.host  # None is every address, of IPv4 too
        site = web.TCPSite(runner, address, settings.port, backlog=_BACKLOG)
        try:
            await site.start()
        except OSError as error:
            raise SetupError(f"cannot listen on {settings.host} port {settings.port}: {error.strerror}") from None

        stack.callback(asyncio.create_task(follow_settings(gateway, sources, is_reload_asked)).cancel)
        try:
            if supervisor:
                await supervisor.started()
            gc.freeze()  # what is loaded stays, and a full collection would stop every stream to look at it
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            port = runner.addresses[0][1]
            log.info("serving at http://%s:%d/v1", host, port)
            log.info("the status page is at http://%s:%d/truestream/", host, port)
            await gateway.pool.watch()
        except asyncio.CancelledError:  # a second signal cancels this too
            main.uncancel()
            await site.stop()
            await gateway.traffic.drain(runner, min(patience, gateway.settings.drain_timeout))


def _export(gateway: Gateway) -> None:
    metrics.tasks.set_function(lambda: len(asyncio.all_tasks()))
    metrics.open_requests.set_function(lambda: gateway.traffic.open)
    metrics.queued.set_function(lambda: gateway.pool.admission.queued)
    metrics.settings_refused.set_function(lambda: bool(gateway.activity.settings_fault))
    metrics.restart_needed.set_function(lambda: len(gateway.activity.needs_restart))
    metrics.export_health(gateway.pool.health)
