"""A model's chat templates: most have one, and some a second for requests with tools."""

from proxy.backends.config import ModelConfig
from proxy.backends.discovery import Props
from proxy.core.turn import Turn
from proxy.prompt import ChatTemplate, Prompter


class Templates:
    """Raises TemplateError where Jinja2 cannot compile one. A configured template takes the place of both."""

    def __init__(self, props: Props, config: ModelConfig, adds_bos: bool = False, servers_prompt: str = "") -> None:
        def prompter(source: str) -> Prompter:
            template = ChatTemplate(source, props.bos_token, props.eos_token)
            return Prompter(template, adds_bos, servers_prompt, catalog=config.catalog, dialect=config.dialect)

        self.servers_prompt = servers_prompt
        tool_use = "" if config.template else props.chat_template_tool_use
        self.chat = prompter(config.template or props.chat_template)
        self.tool_use = prompter(tool_use) if tool_use else self.chat

    def prompter(self, turn: Turn) -> Prompter:
        return self.tool_use if turn.shown_tools else self.chat
