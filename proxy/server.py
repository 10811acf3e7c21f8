"""The gateway's life: start the parts, serve until a signal comes, stop them."""

import asyncio
import logging
import signal
from contextlib import AsyncExitStack, suppress

import uvloop
from aiohttp import web

from proxy import metrics
from proxy.api import create_app
from proxy.backends import LlamaServer, fixed_address
from proxy.config import Settings
from proxy.engine import Launch, Supervisor, plan_launch
from proxy.errors import GatewayError, SetupError
from proxy.pipeline import Pipeline

log = logging.getLogger(__name__)

_SHUTDOWN_GRACE = 5.0  # seconds for open requests to finish


def serve(settings: Settings) -> None:
    launch = None if settings.backend else plan_launch(settings)  # may download, so Ctrl-C must still work
    with suppress(asyncio.CancelledError):
        uvloop.run(_serve(settings, launch))


async def _serve(settings: Settings, launch: Launch | None) -> None:
    main = asyncio.current_task()
    assert main
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, main.cancel)

    async with AsyncExitStack() as stack:  # unwinds in reverse: clients are let go before the engine is
        supervisor = Supervisor(launch, metrics.backend_restarts.inc) if launch else None
        if supervisor:
            await stack.enter_async_context(supervisor)
            backend = LlamaServer(supervisor.address, supervisor.api_key)
        else:
            backend = LlamaServer(fixed_address(settings.backend or ""), settings.backend_api_key)
        stack.push_async_callback(backend.close)

        app = create_app(Pipeline(backend, settings), settings)
        # Without handler_cancellation, the backend would go on generating for a client that has left.
        runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=_SHUTDOWN_GRACE)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, settings.host, settings.port).start()
        except OSError as error:
            raise SetupError(f"cannot listen on {settings.host} port {settings.port}: {error.strerror}") from None

        if supervisor:
            await supervisor.started()
        try:
            await backend.model()
        except GatewayError as error:
            log.warning("%s; each request will try again", error)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        log.info("serving at http://%s:%d/v1", host, runner.addresses[0][1])
        await asyncio.Future()
