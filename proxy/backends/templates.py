"""A model's chat templates: most have one, and some a second for requests with tools."""

import msgspec

from proxy.backends.config import ModelConfig
from proxy.core.turn import Turn
from proxy.prompt import ChatTemplate, Prompter


class TemplateSources(msgspec.Struct, frozen=True):
    """The templates that a server publishes for a model, with the tokens that they may write."""

    chat_template: str = ""
    chat_template_tool_use: str = ""
    bos_token: str = ""
    eos_token: str = ""


class Templates:
    """A model's compiled templates. One that is configured takes the place of both. Raises TemplateError."""

    def __init__(
        self, sources: TemplateSources, config: ModelConfig, adds_bos: bool = False, servers_prompt: str = ""
    ) -> None:
        def prompter(source: str) -> Prompter:
            template = ChatTemplate(source, sources.bos_token, sources.eos_token)
            return Prompter(template, adds_bos, servers_prompt, catalog=config.catalog, dialect=config.dialect)

        self.servers_prompt = servers_prompt
        tool_use = "" if config.template else sources.chat_template_tool_use
        self.chat = prompter(config.template or sources.chat_template)
        self.tool_use = prompter(tool_use) if tool_use else self.chat

    def prompter(self, turn: Turn) -> Prompter:
        """Return the one that renders `turn`."""
        return self.tool_use if turn.shown_tools else self.chat
