"""The names that clients ask for, and what stands behind each."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from proxy import dialects
from proxy.backends.backend import Backend
from proxy.backends.config import ModelConfig, read_model_config
from proxy.core.errors import NotFoundError, RequestError, SetupError
from proxy.core.turn import Json, Turn
from proxy.settings import ModelEntry, Settings
from proxy.transport.server import Server, fixed_address


@dataclass(frozen=True, slots=True)
class Service:
    """One name that clients ask for, with its replicas and its settings."""

    replicas: tuple[Backend, ...]
    config: ModelConfig
    name: str = ""
    """The name in the settings. It is empty for the service that takes all other names."""
    backend_model: str = ""
    defaults: tuple[Turn, ...] = ()
    """Default fields. Where several set one, the first wins."""


class Services:
    """All the names that the settings give. Raises SetupError."""

    def __init__(self, settings: Settings, engine: Backend | None, read_defaults: Callable[[Json], Turn]) -> None:
        self._settings = settings
        self._read_defaults = read_defaults
        self._by_address: dict[tuple[str, str | None], Backend] = {}
        catalog = dialects.catalog(Path(settings.dialect_dir).expanduser() if settings.dialect_dir else None)
        config = read_model_config(settings, catalog)
        usual = self._backend(settings.backend, settings.backend_api_key) if settings.backend else engine
        self.other = Service((usual,), config) if usual else None
        """The service for the names that are not listed."""
        self.listed: dict[str, Service] = {}
        for name, entry in settings.models.items():
            try:
                self._list(name, entry, usual, read_model_config(entry, catalog))
            except (SetupError, RequestError) as error:
                raise SetupError(f"models.{name}: {error}") from None
        self.backends = [*filter(None, [engine]), *self._by_address.values()]

        first = next(iter(self.listed.values()), None)
        self.main = self.other or first
        """The service for requests that name no model."""
        if not self.other and first and len(settings.models) == 1:
            self.other = first

    def named(self, name: str) -> Service:
        """Return the service for a name, which may be empty. Raises NotFoundError."""
        if service := self.listed.get(name) or (self.other if name else self.main):
            return service
        raise NotFoundError(f"model: expected one of {', '.join(self.listed)}", param="model", code="model_not_found")

    def _list(self, name: str, entry: ModelEntry, usual: Backend | None, config: ModelConfig) -> None:
        replicas = tuple(dict.fromkeys(self._backend(url, entry.backend_api_key) for url in entry.backends))
        if not (replicas := replicas or ((usual,) if usual else ())):
            raise SetupError("it has no backends, and neither backend nor model is set")
        service = Service(replicas, config, name, entry.backend_model or name, self._defaults(entry.defaults))
        for alias, fields in [(name, {}), *entry.aliases.items()]:
            if alias in self.listed:
                raise SetupError(f"the name {alias} is given twice")
            self.listed[alias] = replace(service, name=alias, defaults=self._defaults(fields) + service.defaults)

    def _defaults(self, fields: Json) -> tuple[Turn, ...]:
        return (self._read_defaults(fields),) if fields else ()

    def _backend(self, url: str, key: str | None) -> Backend:
        if (url, key) not in self._by_address:
            parts = urlsplit(url)
            server = Server(fixed_address(url), key, self._settings.silence_timeout)
            self._by_address[url, key] = Backend(parts.netloc + parts.path, server)
        return self._by_address[url, key]
