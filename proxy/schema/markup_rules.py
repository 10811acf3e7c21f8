"""A dialect's markup as GBNF, and arguments written as tagged pairs."""

from collections.abc import Iterable
from contextlib import suppress

from proxy.dialects.description import Calls, Tags
from proxy.dialects.markup import Field
from proxy.schema import members
from proxy.schema.automata import as_text, free_text, single, without
from proxy.schema.gbnf import Inexpressible, Ranges, Rules, literal
from proxy.schema.json_rules import MOST_VALUES, JsonRules, manageable
from proxy.schema.shapes import TYPES, Schemas, Shape, Shapes, types_of

USUAL_GAPS = ("", "\n", " ", "\n\n")

_NOT_STRINGS = tuple(name for name in TYPES if name != "string")
_IN_PYTHON = {'"true"': '"True"', '"false"': '"False"', '"null"': '"None"'}  # several templates print these
_OTHER_FIELDS = {"index": "[0-9]{1,6}"}
_IDENTIFIER = "[a-zA-Z0-9_]{1,40}"
_ANY_KEY = r'[^<>"\x00-\x1F]{1,100}'


def markup(parts: Iterable[str | Field], **fields: str) -> str:
    """The parts of a pattern, with expressions for its fields. White space may stand between two words."""
    expressions: list[str] = []
    previous: str | Field | None = None
    for part in parts:
        if isinstance(part, Field):
            expressions.append((_OTHER_FIELDS | fields).get(part.name, _IDENTIFIER))
        else:
            expressions += ["gap", literal(part)] if isinstance(previous, str) else [literal(part)]
        previous = part
    return " ".join(expressions)


class TagRules:
    def __init__(self, rules: Rules, shapes: Shapes, json: JsonRules, syntax: Calls, tags: Tags) -> None:
        self._rules = rules
        self._shapes = shapes
        self._json = json
        self._tags = tags
        # As in the parser, a string may hold its closer unless the call's markup goes on after that.
        closer = tags.close.words[0]
        following = (tags.open.words[0], *syntax.close.words[:1])
        forbidden = dict.fromkeys(closer + gap + word for gap in USUAL_GAPS for word in following)
        self._closer = literal(closer)
        self._any_string = free_text(forbidden, may_end=lambda end: end == closer).write(rules)

    def arguments(self, shape: Shape) -> str:
        shape = manageable(shape)
        listed = self._json.listed(shape, lambda key, schemas: self._pair(literal(key), schemas))
        extras = self._json.extras(shape, outermost=True)
        extra = self._pair(_ANY_KEY, extras[0].schemas if len(extras) == 1 else []) if extras else None
        pairs = members.in_any_order(self._rules, listed, extra, separator="")
        return "" if not pairs else pairs if shape.required() else self._rules.optional(pairs)

    def _pair(self, key: str, schemas: Schemas) -> str:
        return f"{markup(self._tags.open.parts, key=key)} {self._value(self._shapes.of(schemas))} gap"

    def _value(self, shapes: list[Shape]) -> str:
        """With its closer."""
        ways = []
        with suppress(Inexpressible):
            padding = [self._rules.optional(literal(space)) for space in (self._tags.open.trail, self._tags.close.lead)]
            texts = [text for shape in shapes for text in self._strings(shape)]
            ways += [f"{padding[0]} {self._rules.choice(*texts)} {padding[1]} {self._closer}"] if texts else []
            if others := self._json.alternatives(shapes, types=_NOT_STRINGS):
                others += [_IN_PYTHON[way] for way in others if way in _IN_PYTHON]
                ways.append(f"gap {self._rules.choice(*others)} gap {self._closer}")
        return self._rules.choice(*ways) if ways else self._any_string

    def _strings(self, shape: Shape) -> list[str]:
        """Raises Inexpressible where nearly any text will do."""
        if (values := shape.values()) is not None and len(values) <= MOST_VALUES:
            return [literal(value) for value in values if "string" in types_of(value)]
        if "string" not in shape.types():
            return []
        if text := self._json.text(shape, _without_markup):
            return [text]
        raise Inexpressible


def _without_markup(ranges: Ranges) -> list[str]:
    """A pattern that takes `<` could not tell its text from the closer."""
    if without(ranges, single("<")) != ranges:
        raise Inexpressible
    return as_text(ranges)
