"""OpenAI's custom tools, which take free text. Models know only tools that take an object, so it gets one argument."""

import json

from proxy.core.reading import without_lone_surrogates
from proxy.core.turn import FREE_TEXT, TEXT_KEY, Tool


def free_text_tool(name: str, description: str, syntax: str, grammar: str, path: str) -> Tool:
    """Return a custom tool as the model sees it. Its grammar, if it has one, is shown and not enforced."""
    rule = f"`{TEXT_KEY}` follows this {syntax} grammar:\n{grammar}" if grammar else ""
    return Tool(name, "\n\n".join(filter(None, (description, rule))), FREE_TEXT, True, path)


def arguments_for(text: str) -> str:
    """Return the arguments of a call that gives `text` to a custom tool."""
    return json.dumps({TEXT_KEY: text}, ensure_ascii=False)


def free_text_in(arguments: str) -> str:
    """Return the text in the arguments of a complete call, which the tool's strict schema has been checked on."""
    text: str = json.loads(without_lone_surrogates(arguments.encode()))[TEXT_KEY]  # which UTF-8 cannot carry
    return text
