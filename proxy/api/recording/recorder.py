"""Which requests become files, and keeping the folder within its bounds."""

import logging
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol

import msgspec

from proxy import __version__
from proxy.api.recording.capture import Capture
from proxy.api.recording.format import SETTINGS, VERSION, Failure, Outcome, Recording, as_text, encoded, load
from proxy.core.credentials import before_credentials, without_credentials
from proxy.core.errors import SetupError
from proxy.core.reading import DEEPEST_BODY, is_deeper_than
from proxy.core.repairs import Repair
from proxy.core.turn import Json
from proxy.pipeline.context import RequestContext
from proxy.runtime.settings import Settings
from proxy.runtime.telemetry import metrics

log = logging.getLogger(__name__)

_MOST_FILES = 1000
_MOST_WAITING = 16  # for a slow disk
_UNTELLING = (401, 403, 429)  # these say nothing about a request but who sent it, and when
_ROUTINE = {Repair.RESTORED_REASONING, Repair.UNAVAILABLE_TOOL}  # each turn of a healthy agent may have these
_UNSTORED = re.compile(rb'"store"\s*:\s*false')  # it is found in a faulty body too, and never inside a string
_OURS = re.compile(r"\d{8}T\d{6}\.\d{6}Z-[\w.-]+\.json(\.part)?")


class Recorder(Protocol):
    """What is told of each request that asks a model for an answer."""

    def begin(self, path: str, body: bytes) -> Capture:
        """Return the capture that is to follow a request."""

    def end(self, context: RequestContext, capture: Capture) -> None:
        """Take note that the request has ended, in whatever way."""

    def open(self, name: str) -> Recording | None:
        """Return the recording that a request's context names, if it is still there. This blocks."""

    def close(self) -> None:
        """Finish what is still being written."""


class FileRecorder:
    """A `Recorder` that writes files in a thread of its own, and never fails a request. Raises SetupError."""

    def __init__(self, settings: Settings) -> None:
        assert settings.record_dir
        self._settings = settings
        self._folder = Path(settings.record_dir).expanduser()
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise SetupError(f"record_dir: {self._folder}: {error.strerror}") from None
        if not os.access(self._folder, os.W_OK | os.X_OK):
            raise SetupError(f"record_dir: {self._folder} cannot be written to")
        self._writer = ThreadPoolExecutor(1)
        self._places = threading.Semaphore(_MOST_WAITING)

    def close(self) -> None:
        self._writer.shutdown()

    def open(self, name: str) -> Recording | None:
        self._writer.submit(lambda: None).result()  # it may still be waiting to be written
        with suppress(SetupError):
            return load(self._folder / name)
        return None

    def begin(self, path: str, body: bytes) -> Capture:
        return Capture(path, body, self._settings.record_max_bytes // 4)

    def end(self, context: RequestContext, capture: Capture) -> None:
        if not _is_wanted(context):
            return
        if not context.settings.record_unstored and _UNSTORED.search(capture.body):
            return
        if not self._places.acquire(blocking=False):
            metrics.recordings["dropped"].inc()
            return
        now = datetime.now(UTC)
        name = context.recording = f"{now:%Y%m%dT%H%M%S.%f}Z-{context.id.replace(':', '-')}.json"
        self._writer.submit(self._store, name, context, capture, now)

    def _store(self, name: str, context: RequestContext, capture: Capture, time: datetime) -> None:
        try:
            data = encoded(recording_of(context, capture, time))
            if len(data) > (limit := self._settings.record_max_bytes):
                raise ValueError(f"it has {len(data)} bytes, and record_max_bytes allows {limit}")
            self._make_room(len(data))
            self._write(self._folder / name, data)
            metrics.recordings["written"].inc()
        except Exception as error:
            metrics.recordings["dropped"].inc()
            log.warning("the recording %s was not written: %s", name, error)
        finally:
            self._places.release()

    def _make_room(self, size: int) -> None:
        """Delete the oldest recordings. Other files are left alone, and other gateways may share the folder."""
        ours = sorted((path for path in self._folder.iterdir() if _OURS.fullmatch(path.name)), reverse=True)
        for count, path in enumerate(ours, 2):
            with suppress(FileNotFoundError):
                size += path.stat().st_size
                if size > self._settings.record_max_bytes or count > _MOST_FILES:
                    path.unlink()

    @staticmethod
    def _write(path: Path, data: bytes) -> None:
        part = path.with_name(path.name + ".part")
        try:
            part.touch(mode=0o600, exist_ok=False)
            part.write_bytes(data)
            part.rename(path)
        finally:
            part.unlink(missing_ok=True)


def _is_wanted(context: RequestContext) -> bool:
    if context.error:
        return context.error.status not in _UNTELLING
    return context.settings.record == "all" or bool(context.repairs.keys() - _ROUTINE or context.rejections)


def recording_of(context: RequestContext, capture: Capture, time: datetime) -> Recording:
    """Return the recording of a request that has ended. It has no header, key or address."""
    error, request = context.error, _readable(capture.body)
    is_cut = isinstance(request, str) and request != as_text(capture.body)
    chosen = msgspec.structs.asdict(context.settings) | capture.own_settings
    return Recording(
        truestream_recording=VERSION,
        gateway=__version__,
        time=time.isoformat(timespec="seconds"),
        id=context.id,
        got=Outcome(
            capture.choices(bool(context.error) or context.was_abandoned),
            Failure(error.status, error.code, str(error)) if error else None,
        ),
        repairs={kind.label: times for kind, times in context.repairs.items()},
        rejections=context.rejections,
        was_abandoned=context.was_abandoned,
        is_partial=capture.is_partial or is_cut,
        path=capture.path,
        request=request,
        exchanges=capture.exchanges(),
        additions=capture.additions(),
        settings={name: chosen[name] for name in SETTINGS},
        defaults=capture.defaults,
        backend=capture.backend,
    )


def _readable(body: bytes) -> Json | str:
    with suppress(ValueError, RecursionError):
        if not is_deeper_than(DEEPEST_BODY, fields := msgspec.json.decode(body, type=Json)):
            return dict(without_credentials(fields))
    return before_credentials(as_text(body))
