"""What the gateway knows of the model behind a backend."""

import logging
import re

import msgspec

from proxy.dialects import Dialect
from proxy.errors import BackendError
from proxy.prompt import ChatTemplate, Prompt, Prompter, TemplateError
from proxy.turn import Turn

log = logging.getLogger(__name__)

_TOKEN_LIKE = re.compile(r"<[^<>\s]+>")


class Props(msgspec.Struct, frozen=True):
    """The part of `/props` that stays the same for as long as the model does."""

    chat_template: str = ""
    chat_template_tool_use: str = ""
    bos_token: str = ""
    eos_token: str = ""
    model_path: str = ""
    total_slots: int = 1


class Model:
    def __init__(self, props: Props, name: str, adds_bos: bool, servers_prompt: str) -> None:
        self.props = props
        self.name = name
        self.maybe_end = frozenset(_TOKEN_LIKE.findall(props.chat_template)) | ({props.eos_token} - {""})
        """The tokens that might end a turn. Servers name only one of them."""

        def prompter(source: str) -> Prompter:
            try:
                return Prompter(ChatTemplate(source, props.bos_token, props.eos_token), adds_bos, servers_prompt)
            except TemplateError as error:
                raise BackendError(f"the model's chat template is not valid Jinja2: {error}") from None

        self._chat = prompter(props.chat_template)
        self._tool_use = prompter(props.chat_template_tool_use) if props.chat_template_tool_use else self._chat
        log.info("model %s, dialect %s", name, self._tool_use.dialect.name)
        if not self._tool_use.takes_tools:
            log.warning("no dialect knows this model's tool calls, so requests with tools will be refused")

    def prompt(self, turn: Turn) -> Prompt:
        return self._prompter(turn).prompt(turn)

    def dialect_for(self, turn: Turn) -> Dialect:
        return self._prompter(turn).dialect_for(turn)

    def _prompter(self, turn: Turn) -> Prompter:
        return self._tool_use if turn.offered_tools else self._chat
