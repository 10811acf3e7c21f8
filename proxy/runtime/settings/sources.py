"""Where the settings come from, kept so that they can be read again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from proxy.core.errors import SetupError
from proxy.runtime.settings.definitions import NEED_RESTART, Settings
from proxy.runtime.settings.loading import load_settings


class Sources:
    """The file, the variables and the flags, and the state in which each file was when it was last read."""

    def __init__(self, file: Path | None, environment: Mapping[str, str], flags: Mapping[str, Any]) -> None:
        self._file = file
        self._environment = environment
        self._flags = flags
        self._stamps: dict[Path, object] = {}

    @property
    def has_files(self) -> bool:
        return bool(self._stamps)

    def load(self, running: Settings | None = None) -> Settings:
        """Read the settings, which are to follow those that are `running`. Raises SetupError."""
        watched = self._stamps | self.changes()  # so that a bad file is reported once, and its mending is seen
        self._stamps = {}
        try:
            return self._load(running)
        except SetupError:
            self._stamps = watched | self._stamps
            raise

    def _load(self, running: Settings | None) -> Settings:
        if running and self._file and self._file.exists() and not self._file.is_file():
            raise SetupError(f"{self._file} is no regular file, so it cannot be read again")
        settings = load_settings(
            self._file, self._environment, self._flags, self._note, has_had_keys=bool(running and running.api_keys)
        )
        templates = (each.chat_template for each in (settings, *settings.models.values()))
        for name in filter(None, (settings.dialect_dir, *templates)):
            self._note(Path(name).expanduser())
        return settings

    def changes(self) -> dict[Path, object]:
        """Return the files that have changed since they were read, each with its new state."""
        return {path: stamp for path, before in self._stamps.items() if (stamp := _stamp(path)) != before}

    def _note(self, path: Path) -> None:
        self._stamps[path] = _stamp(path)


def without_restart(running: Settings, wanted: Settings, has_engine: bool) -> tuple[Settings, list[str]]:
    """Return as much of `wanted` as can take effect now, and the names of the rest. Raises SetupError."""
    names = [name for name in NEED_RESTART if getattr(wanted, name) != getattr(running, name)]
    if wanted.starts_engine and not has_engine:
        raise SetupError("no backend is named, and starting an engine needs a restart")
    return msgspec.structs.replace(wanted, **{name: getattr(running, name) for name in names}), names


def _stamp(path: Path) -> object:
    """Return what tells a file, or a folder's files, from later versions. Kubernetes swaps a link to change them."""
    try:
        files = [each for each in (sorted(path.iterdir()) if path.is_dir() else [path]) if each.is_file()]
        stats = {file.name: file.stat() for file in files}
        return [(name, stat.st_ino, stat.st_ctime_ns, stat.st_mtime_ns, stat.st_size) for name, stat in stats.items()]
    except OSError as error:
        return error.errno
