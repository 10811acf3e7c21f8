"""What the gateway knows of one model behind a backend, and which path its requests take."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import dataclass, replace

from proxy.backends.adapter import Adapter
from proxy.backends.config import ModelConfig
from proxy.backends.memory import Memory
from proxy.backends.quirks import Quirks
from proxy.backends.raw import NoRawRouteError, RawRoute
from proxy.backends.templates import Templates, TemplateSources
from proxy.core.errors import BackendError, RequestError
from proxy.core.turn import Turn
from proxy.parse.dialects import Dialect, Start
from proxy.prompt import TemplateError
from proxy.prompt.control_text import ControlText
from proxy.transport.server import BackendClient

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, eq=False)
class Model:
    """One model on one backend, under one configuration."""

    name: str
    adapter: Adapter
    config: ModelConfig
    memory: Memory
    raw_route: RawRoute | None = None
    """It is None where all requests are relayed."""
    is_never_relayed: bool = False
    templates: Templates | None = None
    """They are None unless they can be read and believed."""
    control_text: ControlText | None = None
    """It is None unless the model's tokens are known."""
    obstacle: str = ""
    """Why it is relayed, although its server has a raw route."""

    @property
    def quirks(self) -> Quirks:
        return self.adapter.quirks

    @property
    def path(self) -> str:
        """The path that its requests for text take."""
        return "raw" if self.raw_route else "relay"

    @property
    def is_listed(self) -> bool:
        """Whether the backend vouches for the name. Any other is only what a client has said."""
        return self.quirks.serves_one_model or self.name in self.adapter.names

    @property
    def dialect(self) -> Dialect | None:
        """The dialect that its template or its settings show."""
        return self.templates.tool_use.dialect if self.templates else self.config.dialect

    @property
    def may_reason(self) -> bool:
        """Whether its template, or an earlier answer, shows that it can reason."""
        if self.templates:
            return self.templates.chat.may_reason
        return any(findings.start is Start.REASONING for findings in self.memory.by_way.values())

    def raw_route_for(self, turn: Turn) -> RawRoute | None:
        """Return the raw route, or None if `turn` is to be relayed. Raises RequestError if it can take neither path."""
        media, route = turn.first_media, self.raw_route
        if media and self.is_never_relayed:
            raise RequestError(f"{media.path}: Only text can be sent to this model", param=media.path)
        if turn.is_verbatim and not route:
            raise RequestError("raw: This model is relayed, so its backend applies the template itself", param="raw")
        return route if route and not media and (self.is_never_relayed or route.takes(turn)) else None


async def describe(
    client: BackendClient, name: str, adapter: Adapter, config: ModelConfig, has_chat_route: bool
) -> Model:
    """Find out what a model's template and tokens are, and choose its path. Raises GatewayError."""
    relay = config.settings.relay if has_chat_route else "never"
    raw_route, obstacle = await _raw_route(client, name, adapter, config)
    if relay == "never" and not raw_route:
        raise BackendError(f"the backend has no raw path, since {obstacle or f'it is {adapter}'}")

    templates, control_text = (raw_route.templates, raw_route.control_text) if raw_route else (None, None)
    if obstacle and relay != "never":
        raw_route = templates = None
        adapter = replace(adapter, quirks=replace(adapter.quirks, takes_grammar=False))  # ours would miss its markup
    if not (templates or control_text):
        templates = await _relayed_templates(name, adapter, config)
    if relay != "auto":
        raw_route, obstacle = None if relay == "always" else raw_route, ""

    memory = Memory(adapter.quirks.splits_reasoning, await adapter.parameters(client))
    model = Model(name, adapter, config, memory, raw_route, relay == "never", templates, control_text, obstacle)
    if obstacle and model.is_listed:
        log.warning("model %r is relayed to the backend's own parser, since %s", name, obstacle)
    known = model.dialect.name if model.dialect else "unknown"
    level = logging.INFO if model.is_listed else logging.DEBUG  # or a client could fill the log with names
    log.log(level, "model %r on %s: %s path, dialect %s", name, adapter, model.path, known)
    if templates and templates.tool_use.inferred_file:
        log.log(level, "model %r: its dialect was inferred from its template; `truestream dialect` prints it", name)
    return model


async def _raw_route(
    client: BackendClient, name: str, adapter: Adapter, config: ModelConfig
) -> tuple[RawRoute | None, str]:
    """Return the model's raw route if it has one, and what speaks against using it."""
    try:
        route = await adapter.raw_route(client, name, config)
    except NoRawRouteError as error:
        return None, str(error)
    except TemplateError as error:
        return None, f"the model's chat template cannot be used: it is not valid Jinja2: {error}"
    doubt = route.templates.tool_use.doubt if route else None
    return route, f"the model's chat template cannot be used: {doubt}" if doubt else ""


async def _relayed_templates(name: str, adapter: Adapter, config: ModelConfig) -> Templates | None:
    """Return the template that is configured, or else a likely one that a dialect reads."""
    if config.template:
        return await asyncio.to_thread(Templates, TemplateSources(), config)
    sources = await adapter.likely_template(name)
    if not (sources and sources.chat_template):
        return None
    with suppress(TemplateError):
        templates = await asyncio.to_thread(Templates, sources, config)
        return None if templates.tool_use.doubt else templates
    return None
