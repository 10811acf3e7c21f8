"""The names that clients ask for, and what stands behind each."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from proxy.backends.backend import Backend
from proxy.backends.config import ModelConfig, read_model_config
from proxy.core.errors import NotFoundError, RequestError, SetupError
from proxy.core.turn import Json, Turn
from proxy.parse import dialects
from proxy.routing.replicas import DnsSource, Source, label_of
from proxy.runtime.settings import ModelEntry, ModelSettings, Settings
from proxy.runtime.settings.values import DNS_PREFIX
from proxy.transport.server import Server, Sessions, fixed_address


@dataclass(frozen=True, slots=True)
class Service:
    """One name that clients ask for, with its replicas and its settings."""

    sources: tuple[Source, ...]
    config: ModelConfig
    name: str = ""
    """The name in the settings. It is empty for the service that takes all other names."""
    entry: str = ""
    """The name of its entry of `models`, which is another if `name` is an alias."""
    backend_model: str = ""
    defaults: tuple[Turn, ...] = ()
    """Default fields. Where several set one, the first wins."""

    @property
    def replicas(self) -> list[Backend]:
        """The backends that serve it now. A DNS name may have none."""
        return [backend for source in self.sources for backend in source.backends]

    def known_name(self, asked: str) -> str:
        """Return the model's name in the settings, or one that a replica has vouched for, even if it is down now."""
        if self.name:
            return self.name
        known = (model for backend in self.replicas for model in backend.models if model.is_listed)
        return next((model.name for model in known if model.name == asked or model.quirks.serves_one_model), "")


class Services:
    """All the names that one version of the settings gives. Raises SetupError.

    Whatever is the same in the version `before` is taken from there, with all that has been learned about it.
    """

    def __init__(
        self,
        settings: Settings,
        engine: Backend | None,
        read_defaults: Callable[[Json], Turn],
        before: "Services | None" = None,
    ) -> None:
        self.settings = settings
        self.engine = engine
        self.sessions: Sessions = before.sessions if before else Sessions()
        managed = Source("engine", engine) if engine else None
        self.sources: dict[tuple[str, str | None], Source] = {("", None): managed} if managed else {}
        """The sources by their URLs and keys."""
        self._read_defaults = read_defaults
        self._known = before.sources if before else {}
        self._known_configs: dict[str, ModelConfig] = before.configs if before else {}
        self.configs: dict[str, ModelConfig] = {}
        self._catalog = dialects.catalog(Path(settings.dialect_dir).expanduser() if settings.dialect_dir else None)

        for_all = ModelSettings(**{name: getattr(settings, name) for name in ModelSettings.__struct_fields__})
        config = self._config("", for_all)
        usual = self._source(settings.backend, settings.backend_api_key) if settings.backend else managed
        self.other = Service((usual,), config) if usual else None
        """The service for the names that are not listed."""
        self.listed: dict[str, Service] = {}
        for name, entry in settings.models.items():
            try:
                self._list(name, entry, usual)
            except (SetupError, RequestError) as error:
                raise SetupError(f"models.{name}: {error}") from None

        first = next(iter(self.listed.values()), None)
        self.main = self.other or first
        """The service for requests that name no model."""
        if not self.other and first and len(settings.models) == 1:
            self.other = first

    @property
    def backends(self) -> list[Backend]:
        """Every backend that there is now."""
        return [backend for source in self.sources.values() for backend in source.backends]

    async def look_up(self) -> bool:
        """Look up every DNS name, and return whether a replica has come or gone."""
        names = (source for source in self.sources.values() if isinstance(source, DnsSource))
        return any(await asyncio.gather(*(name.look_up() for name in names)))

    def named(self, name: str) -> Service:
        """Return the service for a name, which may be empty. Raises NotFoundError."""
        service = self.listed.get(name, self.other) if name else self.main
        if not service:
            raise unknown_model(list(self.listed))
        return service

    def _list(self, name: str, entry: ModelEntry, usual: Source | None) -> None:
        sources = tuple(dict.fromkeys(self._source(url, entry.backend_api_key) for url in entry.backends))
        if usual and not sources:
            sources = (usual,)
        if not sources:
            raise SetupError("it has no backends, and neither backend nor model is set")
        config, defaults = self._config(name, entry), self._defaults(entry.defaults)
        service = Service(sources, config, name, name, entry.backend_model or name, defaults)
        for alias, fields in [(name, {}), *entry.aliases.items()]:
            if alias in self.listed:
                raise SetupError(f"the name {alias} is given twice")
            self.listed[alias] = replace(service, name=alias, defaults=self._defaults(fields) + service.defaults)

    def _defaults(self, fields: Json) -> tuple[Turn, ...]:
        return (self._read_defaults(fields),) if fields else ()

    def _config(self, name: str, settings: ModelSettings) -> ModelConfig:
        config, known = read_model_config(settings, self._catalog), self._known_configs.get(name)
        self.configs[name] = known if known and known.is_like(config) else config
        return self.configs[name]

    def _source(self, url: str, key: str | None) -> Source:
        if (url, key) not in self.sources:
            self.sources[url, key] = self._known.get((url, key)) or self._new_source(url, key)
        return self.sources[url, key]

    def _new_source(self, url: str, key: str | None) -> Source:
        def backend_at(url: str) -> Backend:
            server = Server(fixed_address(url), key, silence, sessions=sessions)
            return Backend(label_of(url), server)

        silence, sessions = self.settings.silence_timeout, self.sessions  # the source outlives these settings
        if url.startswith(DNS_PREFIX):
            return DnsSource(url.removeprefix(DNS_PREFIX), backend_at)
        return Source(label_of(url), backend_at(url))


def unknown_model(names: list[str]) -> NotFoundError:
    """Return the error for a model that is none of `names`."""
    return NotFoundError(f"model: expected one of {', '.join(names)}", param="model", code="model_not_found")
