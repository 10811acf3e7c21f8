"""A dialect's markup as GBNF, and arguments written as tags: flat pairs, or nested elements."""

from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, lru_cache

from proxy.parse.dialects.blocks import Calls, Elements, Tags
from proxy.parse.dialects.markup import Field
from proxy.parse.shapes import TYPES, Schemas, Shape, ShapeResolver, types_of
from proxy.schema import members
from proxy.schema.automata import as_text, free_text, short_text, single, without
from proxy.schema.gbnf import MOST_REPEATS, NOTHING, Inexpressible, Ranges, Rules, literal
from proxy.schema.json_rules import MOST_VALUES, JsonRules, relaxed_if_large

USUAL_GAPS = ("", "\n", " ", "\n\n")

_NOT_STRINGS = tuple(name for name in TYPES if name != "string")
_IN_PYTHON = {'"true"': '"True"', '"false"': '"False"', '"null"': '"None"'}  # several templates print these
_ANY_KEY = r'[^<>"/\x00-\x1F] [^<>"\x00-\x1F]{0,99}'
_OTHER_FIELDS = {"index": "[0-9]{1,6}", "type": _ANY_KEY}
_NAME = Field("name")
IDENTIFIER = r"[a-zA-Z0-9_\x2D]{1,64}"


def markup(parts: Iterable[str | Field], gap: str = "gap", **fields: str) -> str:
    """Return the expression for a pattern's parts, given those for its fields. A `gap` may follow a word or a name."""
    expressions: list[str] = []
    previous: str | Field | None = None
    for part in parts:
        if isinstance(part, Field):
            expressions.append((_OTHER_FIELDS | fields).get(part.name, IDENTIFIER))
        else:
            expressions += [gap, literal(part)] if isinstance(previous, str) or previous == _NAME else [literal(part)]
        previous = part
    return " ".join(expressions)


class _Pairs:
    """The base of the writers for both kinds of tags, which share members in any order and strings without quotes."""

    def __init__(self, rules: Rules, shapes: ShapeResolver, json: JsonRules) -> None:
        self._rules = rules
        self._shapes = shapes
        self._json = json

    def _members(self, shape: Shape, pair: Callable[[str | None, Schemas], str], outermost: bool) -> str:
        """Return the expression for an object's members. `pair` writes each, and is given None to mean any key."""
        shape = relaxed_if_large(shape)
        extras = self._json.extras(shape, outermost)
        of_extras = extras[0].schemas if len(extras) == 1 else []
        extra = pair(None, of_extras) if extras else None
        pairs = members.in_any_order(self._rules, self._json.listed(shape, pair), extra, separator="")
        if not pairs:
            return NOTHING
        return pairs if shape.required() else self._rules.optional(pairs)

    def _short_text(self, shapes: list[Shape], closer: str) -> str | None:
        """Return the expression for any text that is short enough, or None if the shapes allow a long one."""
        lengths = [shape.counts("Length")[1] for shape in shapes if "string" in shape.types()]
        has_containers = any({"object", "array"} & shape.possible_types() for shape in shapes)
        if has_containers or not lengths or not all(length and length <= MOST_REPEATS for length in lengths):
            return None
        return short_text(self._rules, closer, max(filter(None, lengths)))

    def _strings(self, shapes: list[Shape]) -> list[str] | None:
        """Return the expressions for the strings that fit, or None where nearly any text will do."""
        texts = []
        for shape in shapes:
            values = shape.values()
            if values is not None and len(values) <= MOST_VALUES:
                texts += [literal(value) for value in values if "string" in types_of(value)]
            elif "string" in shape.types():
                text = self._json.text(shape, _without_markup)
                if not text:
                    return None
                texts.append(text)
        return texts


class TagRules(_Pairs):
    """The writer of the rules for arguments in tagged pairs."""

    def __init__(self, rules: Rules, shapes: ShapeResolver, json: JsonRules, syntax: Calls, tags: Tags) -> None:
        super().__init__(rules, shapes, json)
        self._tags = tags
        closer, quote = tags.close.words[0], tags.quote and (tags.quote.open.text, tags.quote.close.text)
        self._closer = literal(closer)
        self._any_string, shared = _any_string(closer, (tags.open.words[0], *syntax.close.words[:1]), quote)
        rules.shared.append(shared)

    def arguments(self, shape: Shape) -> str:
        """Return the expression for a call's arguments."""
        return self._members(shape, self._pair, outermost=True)

    def _pair(self, key: str | None, schemas: Schemas) -> str:
        tags, rules, shapes = self._tags, self._rules, self._shapes.of(schemas)
        spelled = _ANY_KEY if key is None else literal(tags.spell_key(key))
        string, other = self._string(shapes), self._other(shapes)
        if not tags.is_typed:
            is_free = string == self._any_string
            value = self._any_string if is_free else rules.choice(*filter(None, (string, other)))
            return f"{markup(tags.open.parts, key=spelled)} {value} gap"
        types = (literal(tags.string_type), rules.choice(*map(literal, tags.other_types)))
        ways = zip(types, (string, other), strict=True)
        typed = (f"{markup(tags.open.parts, key=spelled, type=kind)} {value}" for kind, value in ways if value)
        return f"{rules.choice(*typed)} gap"

    def _string(self, shapes: list[Shape]) -> str | None:
        """Return the expression for a string with its closer. Where no value fits the schema, any string does."""
        with suppress(Inexpressible):
            texts = self._strings(shapes)
            if texts is None and (short := self._short_text(shapes, self._tags.close.words[0])):
                texts = [short]
            if texts:
                before, after = (
                    self._rules.optional(literal(s)) for s in (self._tags.open.trail, self._tags.close.lead)
                )
                return f"{before} {self._rules.choice(*texts)} {after} {self._closer}"
            if texts is not None and self._other(shapes):
                return None
        return self._any_string

    def _other(self, shapes: list[Shape]) -> str | None:
        if not self._tags.is_typed and self._strings(shapes) is None:
            return None  # any text will do
        ways = self._json.alternatives(shapes, types=_NOT_STRINGS)
        if not ways:
            return None
        return f"gap {self._rules.choice(*ways, *filter(None, map(_IN_PYTHON.get, ways)))} gap {self._closer}"


@lru_cache(maxsize=64)
def _any_string(closer: str, following: tuple[str, ...], quote: tuple[str, str] | None) -> tuple[str, str]:
    """Return the name of the rule for any string with its closer, and the rules.

    As in the parser, a string may hold its closer unless one of the words `following` comes after that. It may
    also end with a line, or else a model that has left out the closer could not end its turn.
    """
    rules = Rules("text")
    forbidden = dict.fromkeys(closer + gap + word for gap in USUAL_GAPS for word in following)
    name = free_text(forbidden | {"\n\0": None}, lambda end: "" if end in (closer, "\n") else None).write(rules)
    if quote:
        name = rules.choice(name, f"{literal(quote[0])} {free_text({quote[1] + closer: ''}).write(rules)}")
    return name, str(rules)


class ElementRules(_Pairs):
    """The writer of the rules for arguments in nested tags.

    That a closer has the key of its opener, where the schema does not list that key, is left to the parser.
    """

    def __init__(self, rules: Rules, shapes: ShapeResolver, json: JsonRules, tags: Elements) -> None:
        super().__init__(rules, shapes, json)
        self._tags = tags
        self._names: dict[frozenset[int], str] = {}
        self._waiting: deque[tuple[str, Schemas]] = deque()

    def arguments(self, shape: Shape) -> str:
        """Return the expression for a call's arguments, and write the rules of the elements inside them."""
        expression = self._members(shape, self._element, outermost=True)
        while self._waiting:
            name, schemas = self._waiting.popleft()
            self._rules.define(name, self._insides(self._shapes.of(schemas)) or [self._anything])
        return expression

    def _element(self, key: str | None, schemas: Schemas) -> str:
        identity = frozenset(id(schema) for schema in schemas if schema is not True)
        if identity and identity not in self._names:
            self._names[identity] = self._rules.reserve()
            self._waiting.append((self._names[identity], schemas))
        return self._tagged(_ANY_KEY if key is None else literal(key), self._names.get(identity) or self._anything)

    def _tagged(self, key: str, inside: str) -> str:
        opener, closer = (markup(tag.parts, NOTHING, key=key) for tag in (self._tags.open, self._tags.close))
        return f"{opener} {inside} {closer} gap"

    def _insides(self, shapes: list[Shape]) -> list[str]:
        """Return the expressions for what an element may hold, or none at all where the schema is to be relaxed.

        Alternatives that begin alike would multiply with depth.
        """
        containers = [
            (shape, name) for shape in shapes for name in ("object", "array") if name in shape.possible_types()
        ]
        if len({name for _, name in containers}) < len(containers) or not self._json.is_affordable:
            return []
        ways = self._strings(shapes)
        if ways is None:
            ways = [self._short_text(shapes, self._tags.closing.text) or self._text]
        else:
            ways += self._json.alternatives(shapes, types=("number", "integer", "boolean", "null"))
        ways += [NOTHING] if '"null"' in ways else []
        for shape, name in containers:
            if name == "object":
                ways.append(self._members(shape, self._element, outermost=False))
            else:
                leading, others = shape.items()
                item = self._element(self._tags.item, [] if leading else others)
                ways.append(self._rules.repeat(item, *shape.counts("Items")))
        return ways

    @cached_property
    def _text(self) -> str:
        tags = (self._tags.open.before_fields, self._tags.closing.text)
        return free_text(dict.fromkeys(tags), lambda _: "").write(self._rules)

    @cached_property
    def _anything(self) -> str:
        name = self._rules.reserve()
        self._rules.define(name, [self._text, self._rules.repeat(self._tagged(_ANY_KEY, name), 1)])
        return name


def _without_markup(ranges: Ranges) -> list[str]:
    """Spell characters as text, but refuse `<`: a pattern that takes it could not tell its text from the closer."""
    if without(ranges, single("<")) != ranges:
        raise Inexpressible
    return as_text(ranges)
