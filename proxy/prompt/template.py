"""Chat templates, rendered as transformers renders them: that is the text the model was trained on."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.sandbox

from proxy.turn import Json


class TemplateError(Exception):
    """The template does not compile, or refuses a conversation."""


class _Generation(jinja2.ext.Extension):
    """`{% generation %}` marks the assistant's text for training. It changes nothing in a prompt."""

    tags = {"generation"}

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter sorts keys and escapes HTML. Filters such as `map` give generators."""
    return json.dumps(list(value) if isinstance(value, Iterator) else value, ensure_ascii=ensure_ascii, **options)


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


# A template comes with a downloaded model, hence the sandbox. It is not the immutable one,
# because Kimi's template appends to a list.
_JINJA = jinja2.sandbox.SandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, _Generation]
)
_JINJA.filters["tojson"] = _to_json
_JINJA.globals.update(raise_exception=_raise, strftime_now=lambda layout: datetime.now().strftime(layout))


class ChatTemplate:
    def __init__(self, source: str, bos: str = "", eos: str = "") -> None:
        self.source = source
        self.bos = bos
        try:
            self._template = _JINJA.from_string(source, {"bos_token": bos, "eos_token": eos})
        except jinja2.TemplateSyntaxError as error:
            raise TemplateError(f"line {error.lineno}: {error.message}") from None

    def render(self, messages: Sequence[Json], tools: Sequence[Json] | None, variables: Mapping[str, Any]) -> str:
        try:
            return self._template.render({**variables, "add_generation_prompt": True}, messages=messages, tools=tools)
        except Exception as error:  # a template is a program, and fails in every way that Python can
            raise TemplateError(str(error)) from None
