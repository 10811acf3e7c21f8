"""Chat templates, rendered as transformers renders them: that is the text the model was trained on."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.runtime
import jinja2.sandbox
import jinja2.utils

from proxy.core.turn import Json

_OF_DICTS = frozenset(dir(dict))
_PLAIN = frozenset({str, list, dict, jinja2.runtime.LoopContext, jinja2.utils.Namespace})


class TemplateError(Exception):
    """The template does not compile, or refuses a conversation."""


class _Generation(jinja2.ext.Extension):
    """The `{% generation %}` tag, which marks the assistant's text for training and changes nothing in a prompt."""

    tags = {"generation"}

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Encode a value for the `tojson` filter.

    Jinja's own filter sorts keys and escapes HTML. Filters such as `map` give generators.
    """
    return json.dumps(list(value) if isinstance(value, Iterator) else value, ensure_ascii=ensure_ascii, **options)


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


class _Sandbox(jinja2.sandbox.SandboxedEnvironment):
    """The sandbox for templates, which come with downloaded models. It is not immutable, as Kimi's appends to a list.

    Both methods give the base class's result by a shorter way, for the lookups that take half of a rendering's time.
    """

    def getattr(self, obj: Any, attribute: str) -> Any:
        if type(obj) is dict and attribute not in _OF_DICTS:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        return super().getattr(obj, attribute)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        return not attr.startswith("_") if type(obj) in _PLAIN else super().is_safe_attribute(obj, attr, value)


_JINJA = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, _Generation])
_JINJA.filters["tojson"] = _to_json
_JINJA.globals.update(raise_exception=_raise, strftime_now=lambda layout: datetime.now().strftime(layout))


class ChatTemplate:
    """A compiled Jinja chat template. Creating one raises `TemplateError` if the source does not compile."""

    def __init__(self, source: str, bos: str = "", eos: str = "") -> None:
        self.source = source
        self.bos = bos
        self.eos = eos
        try:
            self._template = _JINJA.from_string(source, {"bos_token": bos, "eos_token": eos})
        except jinja2.TemplateSyntaxError as error:
            raise TemplateError(f"line {error.lineno}: {error.message}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the source, which a worker process compiles once."""
        return _compiled, (self.source, self.bos, self.eos)

    def render(self, messages: Sequence[Json], tools: Sequence[Json] | None, variables: Mapping[str, Any]) -> str:
        """Render a conversation, up to where the assistant's next turn begins. Raises `TemplateError`."""
        try:
            return self._template.render({**variables, "add_generation_prompt": True}, messages=messages, tools=tools)
        except Exception as error:  # a template is a program, and fails in every way that Python can
            raise TemplateError(str(error)) from None


@lru_cache(maxsize=16)
def _compiled(source: str, bos: str, eos: str) -> ChatTemplate:
    return ChatTemplate(source, bos, eos)
