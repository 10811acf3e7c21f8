"""What the gateway knows of one model behind a backend, and which path its requests take."""

import asyncio
import logging
from dataclasses import dataclass

from proxy.backends.config import ModelConfig
from proxy.backends.discovery import Identity, Props
from proxy.backends.llama_server.raw_route import Llama
from proxy.backends.memory import Memory
from proxy.backends.templates import Templates
from proxy.core.errors import BackendError, RequestError
from proxy.core.turn import Turn
from proxy.prompt import TemplateError
from proxy.prompt.control_text import ControlText
from proxy.transport.server import BackendClient

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True, eq=False)
class Model:
    name: str
    identity: Identity
    config: ModelConfig
    props: Props | None
    """Where llama-server runs it."""
    llama: Llama | None
    """Where it can take the raw path."""
    templates: Templates | None
    """Where they can be read and believed."""
    has_chat_route: bool
    memory: Memory
    control_text: ControlText | None = None
    """Where its tokens are known."""

    @property
    def slots(self) -> int:
        """0 where the backend does not say."""
        return self.props.total_slots if self.props else 0

    def raw_path(self, turn: Turn) -> Llama | None:
        """None where `turn` is to be relayed."""
        media = turn.first_media
        if self.has_chat_route and self.config.settings.relay != "never":
            return None if media else self.llama
        if media:
            raise RequestError(f"{media.path}: Only text can be sent to this model", param=media.path)
        return self.llama


async def study(
    client: BackendClient, name: str, identity: Identity, props: Props | None, config: ModelConfig, has_chat_route: bool
) -> Model:
    relay = config.settings.relay if has_chat_route else "never"
    llama, templates, doubt = None, None, None
    if props:
        try:
            llama = await Llama.studied(client, props, config)
            templates, doubt = llama.templates, llama.templates.tool_use.doubt
        except TemplateError as error:
            doubt = f"it is not valid Jinja2: {error}"
    elif config.template:
        templates = await asyncio.to_thread(Templates, Props(), config)

    control_text = llama.control_text if llama else None
    if relay == "never" and not llama:
        reason = f"the model's chat template cannot be used: {doubt}" if props else f"it is {identity.kind}"
        raise BackendError(f"the backend has no raw path, since {reason}")
    if doubt and relay != "never":
        log.warning("model %r is relayed to the backend's own parser, for its chat template: %s", name, doubt)
        llama = templates = None
    elif relay == "always":
        llama = None
    dialect = templates.tool_use.dialect if templates else config.dialect
    path, known = "raw" if llama else "relay", dialect.name if dialect else "unknown"
    # Before a server with many models, any name is studied, so a client could fill the log.
    level = logging.INFO if props or name in identity.names else logging.DEBUG
    log.log(level, "model %r on %s: %s path, dialect %s", name, identity.kind, path, known)
    memory = Memory(splits=props is not None)
    return Model(name, identity, config, props, llama, templates, has_chat_route, memory, control_text)
