"""The one place where the gateway is put together. The server, `truestream replay` and the tests all use it."""

import asyncio

from aiohttp import web

from proxy.api import Traffic, create_app, read_defaults
from proxy.api.recording import FileRecorder, Recorder
from proxy.backends import Backend
from proxy.pipeline.pipeline import Pipeline
from proxy.routing import Pool, Services
from proxy.runtime.settings import Settings
from proxy.runtime.store import open_store
from proxy.runtime.telemetry.activity import Activity
from proxy.runtime.telemetry.traces import Tracer


class Gateway:
    """A gateway that is ready to be served. Cleaning up its `app` closes all that it holds.

    `engine` is the backend that this process has started, if any. `recorder` takes the place of the one that
    `record_dir` asks for. Raises SetupError.
    """

    def __init__(
        self,
        settings: Settings,
        engine: Backend | None = None,
        recorder: Recorder | None = None,
        tracer: Tracer | None = None,
    ) -> None:
        self.store = open_store(settings)
        self.pool = Pool(Services(settings, engine, read_defaults))
        self.activity = Activity()
        self.traffic = Traffic(self.pool, self.activity, recorder or _recorder_for(settings), tracer or Tracer())
        self.app = create_app(Pipeline(self.pool), self.store, self.traffic, self.activity)
        self.app.on_startup.append(lambda _: self.pool.look_up())
        self.app.on_cleanup.append(self._close)

    @property
    def settings(self) -> Settings:
        """Those that new requests get."""
        return self.pool.services.settings

    async def adopt(self, settings: Settings) -> None:
        """Serve new requests with other settings. Raises SetupError, and then nothing has changed."""
        before, retired = self.pool.services, None
        services = await asyncio.to_thread(Services, settings, before.engine, read_defaults, before)
        await services.look_up()
        if any(
            getattr(settings, name) != getattr(before.settings, name) for name in ("record_dir", "record_max_bytes")
        ):
            retired, self.traffic.recorder = self.traffic.recorder, _recorder_for(settings)
        self.pool.adopt(services)
        if retired:
            await asyncio.to_thread(retired.close)

    async def _close(self, _: web.Application) -> None:
        if self.traffic.recorder:
            self.traffic.recorder.close()
        await self.store.close()
        await self.pool.close()


def _recorder_for(settings: Settings) -> Recorder | None:
    return FileRecorder(settings) if settings.record_dir else None
