"""A Turn, rendered through the model's own chat template."""

from proxy.prompt.prompter import Prompt, Prompter
from proxy.prompt.template import ChatTemplate, TemplateError

__all__ = ["ChatTemplate", "Prompt", "Prompter", "TemplateError"]
