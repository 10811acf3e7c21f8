"""The one place where the gateway is put together. The server, `truestream replay` and the tests all use it."""

from aiohttp import web

from proxy.api import create_app, read_defaults
from proxy.backends import Backend
from proxy.pipeline import Pipeline
from proxy.recording import FileRecorder, Recorder
from proxy.routing import Pool, Services
from proxy.settings import Settings
from proxy.store import open_store


class Gateway:
    """A gateway that is ready to be served. Cleaning up its `app` closes all that it holds.

    `engine` is the backend that this process has started, if any. `recorder` takes the place of the one that
    `record_dir` asks for. Raises SetupError.
    """

    def __init__(self, settings: Settings, engine: Backend | None = None, recorder: Recorder | None = None) -> None:
        self.store = open_store(settings)
        self.pool = Pool(Services(settings, engine, read_defaults), settings)
        self.recorder = recorder or (FileRecorder(settings) if settings.record_dir else None)
        self.app = create_app(Pipeline(self.pool, settings), self.store, settings, self.recorder)
        self.app.on_cleanup.append(self._close)

    async def _close(self, _: web.Application) -> None:
        if self.recorder:
            self.recorder.close()
        await self.store.close()
        await self.pool.close()
