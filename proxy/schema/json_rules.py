"""A schema as GBNF for JSON. What the rules cannot say, they allow, and validation decides."""

import json
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from proxy.parse.shapes import TYPES, ExtraMembers, Schemas, Shape, ShapeResolver, types_of
from proxy.schema import members, numbers
from proxy.schema.automata import Spelling, as_json, none_of
from proxy.schema.formats import FORMATS
from proxy.schema.gbnf import Inexpressible, Rules, literal
from proxy.schema.members import Member
from proxy.schema.patterns import matching

_BUDGET = 12_000  # rules for one schema; parts are written from the outside in, and the innermost are relaxed
MOST_VALUES = 500
COMMA = '"," ws'
_QUOTE = literal('"')

# llama.cpp follows alternatives that begin alike side by side, and nesting multiplies them until it hangs.
_WIDEST = 64


class Punctuation(NamedTuple):
    """The brackets of an object and the sign after each key, as expressions."""

    open: str = '"{"'
    assign: str = '":"'
    close: str = '"}"'


class JsonRules:
    """The writer of the rules for one schema's values in JSON.

    With `ordered`, keys come in the schema's order. With `closed`, an object has only the keys that its schema states.
    """

    constants = {"boolean": ['"true"', '"false"'], "null": ['"null"']}

    def __init__(self, rules: Rules, shapes: ShapeResolver, ordered: bool, closed: bool) -> None:
        self._rules = rules
        self._shapes = shapes
        self._ordered = ordered
        self._closed = closed
        self._names: dict[tuple[frozenset[int], int], str] = {}
        self._waiting: deque[tuple[str, list[Shape], int]] = deque()
        self._matching = cache(self._write_matching)
        self._between = cache(lambda *bounds: numbers.between(rules, *bounds))

    @property
    def is_affordable(self) -> bool:
        """Whether the budget of rules has room for more."""
        return self._rules.cost < _BUDGET

    def arguments(self, shape: Shape, width: int) -> str:
        """Return the expression for a call's arguments."""
        return self.object(shape, width, Punctuation())

    def value(self, schemas: Schemas, width: int = 1) -> str:
        """Return the name of the rule for a value, which `finish` writes.

        `width` counts the alternatives that may be open around it.
        """
        schemas = [schema for schema in schemas if schema is not True]
        if not schemas or width > _WIDEST:
            return self._any("value")
        key = frozenset(map(id, schemas)), width
        if key not in self._names:
            self._names[key] = self._rules.reserve()
            self._waiting.append((self._names[key], self._shapes.of(schemas), width))
        return self._names[key]

    def finish(self) -> None:
        """Write the rules whose names `value` has handed out."""
        while self._waiting:
            name, shapes, width = self._waiting.popleft()
            self._rules.define(name, self.alternatives(shapes, width) or [self._any("value")])

    def alternatives(self, shapes: list[Shape], width: int = 1, types: tuple[str, ...] = TYPES) -> list[str]:
        """Return the expressions for the values that fit one of `shapes` and have one of `types`."""
        width *= self._overlap(shapes) if len(shapes) > 1 else 1
        return list(dict.fromkeys(way for shape in shapes for way in self._of_shape(shape, width, types)))

    def text(self, shape: Shape, spell: Spelling) -> str | None:
        """Return the rule for the inside of a string with a pattern or a format, or None if there can be none."""
        patterns = [*(FORMATS[name] for name in shape.each("format") if name in FORMATS), *shape.each("pattern")]
        for pattern in reversed(patterns):
            # A pattern beside a format is often that format again, with a look-ahead that would be lost.
            if ("(?=" in pattern or "(?!" in pattern) and pattern is not patterns[0]:
                continue
            if name := self._matching(pattern, *shape.counts("Length"), spell):
                return name
        return None

    def listed(self, shape: Shape, member: Callable[[str, Schemas], str]) -> list[Member]:
        """Return the shape's named members that are required or can have a value, as `member` writes them."""
        required = set(shape.required())
        possible = {key: each for key, each in shape.members().items() if key in required or self._shapes.of(each)}
        return [Member(self._rules.choice(member(key, each)), key in required) for key, each in possible.items()]

    def extras(self, shape: Shape, outermost: bool = False) -> list[ExtraMembers]:
        """Return the members that an object may have beyond the listed ones.

        An object that lists no keys is a free mapping, but for a tool whose `properties` are empty.
        """
        listings = shape.each("properties")
        return shape.extras(only_stated=self._closed and (any(listings) or (outermost and bool(listings))))

    def object(self, shape: Shape, width: int = 1, outermost: Punctuation | None = None) -> str:
        """Return the expression for an object. `outermost` is given for a call's arguments, and punctuates them."""
        rules, shape = self._rules, relaxed_if_large(shape)
        opener, assign, closer = outermost or Punctuation()
        listed = self.listed(shape, lambda key, each: f"{self._listed_key(key)} {assign} ws {self.value(each, width)}")
        extras = self.extras(shape, bool(outermost))
        ways = [
            f"{self._extra_key(shape, extra)} {assign} ws {self.value(extra.schemas, width * len(extras))}"
            for extra in extras
        ]
        arrange = members.in_order if self._ordered and len(listed) <= members.MOST_IN_ORDER else members.in_any_order
        inside = arrange(rules, listed, rules.choice(*ways) if ways else None, COMMA)
        if not inside:
            return f"{opener} ws {closer}"
        needed = shape.required() or shape.counts("Properties")[0]
        return f"{opener} ws {f'{inside} ws' if needed else rules.optional(f'{inside} ws')} {closer}"

    def _overlap(self, shapes: list[Shape]) -> int:
        """Count how many of the shapes one value could be read as, when it opens a value inside it."""
        objects = [shape for shape in shapes if "object" in shape.types()]
        tags = [self._tag(shape) for shape in objects]
        arrays = sum("array" in shape.types() for shape in shapes)
        return max(1, arrays, tags.count(None) + max(map(tags.count, filter(None, tags)), default=0))

    def _tag(self, shape: Shape) -> str | None:
        """Return the constant first member by which a tagged union is told apart at once."""
        key, schemas = next(iter(shape.members().items()), ("", ()))
        if self._ordered and key in shape.required():
            values = [option.values() for option in self._shapes.of(schemas)]
            if len(values) == 1 and len(values[0] or ()) == 1:
                return json.dumps([key, values])
        return None

    def _of_shape(self, shape: Shape, width: int, wanted: tuple[str, ...]) -> Iterator[str]:
        affordable = self.is_affordable
        values = shape.values()
        if values is not None and len(values) <= MOST_VALUES and affordable:
            yield from (self._spelled(value) for value in values if not set(wanted).isdisjoint(types_of(value)))
            return
        types = [name for name in shape.types() if name in wanted]
        for name in types:
            if name in self.constants:
                yield from self.constants[name]
            elif name != "integer" or "number" not in types:
                yield self._of_type(shape, name, width) if affordable else self._any(name)

    def _of_type(self, shape: Shape, name: str, width: int) -> str:
        if name == "object":
            return self.object(shape, width)
        if name == "array":
            return self._array(shape, width)
        if name == "string":
            return self._string(shape)
        bounds = shape.bounds()
        if any(bounds):
            with suppress(Inexpressible):
                return self._between(*bounds, name == "integer")
        return name

    def _array(self, shape: Shape, width: int) -> str:
        rules, (leading, others), (least, most) = self._rules, shape.items(), shape.counts("Items")
        leading = leading[:most]
        count = len(leading)
        rest = None
        if self._shapes.of(others) and (most is None or most > count):
            item = self.value(others, width)
            more = rules.repeat(f"{COMMA} {item}", max(least - count - 1, 0), most and most - count - 1)
            rest = f"{item} {more}"
        for position in reversed(range(count)):
            after = f"{COMMA} {rest}" if rest else ""
            after = after if position + 1 < least or not after else rules.optional(after)
            rest = rules.choice(f"{self.value(leading[position], width)} {after}")
        if not rest:
            return '"[" ws "]"'
        return f'"[" ws {rest} ws "]"' if least else f'"[" ws {rules.optional(f"{rest} ws")} "]"'

    def _write_matching(self, pattern: str, shortest: int, longest: int | None, spell: Spelling) -> str | None:
        for lengths in dict.fromkeys([(shortest, longest), (0, None)]):
            with suppress(Inexpressible):
                return matching(pattern, *lengths).write(self._rules, spell)
        return None

    def _spelled(self, value: Any) -> str:
        if isinstance(value, dict):
            brackets, parts = "{}", [f'{self._listed_key(key)} ":" ws {self._spelled(v)}' for key, v in value.items()]
        elif isinstance(value, list):
            brackets, parts = "[]", list(map(self._spelled, value))
        else:
            return self._scalar(value)
        return f'"{brackets[0]}" ws {f" {COMMA} ".join(parts)} ws "{brackets[1]}"'

    # The notation, which `LiteralRules` replaces

    def _any(self, kind: str) -> str:
        """Return the rule for any `value`, or for any of one type."""
        return kind

    def _string(self, shape: Shape) -> str:
        return f"{_QUOTE} {self.text(shape, as_json) or self._rules.repeat('char', *shape.counts('Length'))} {_QUOTE}"

    def _scalar(self, value: Any) -> str:
        """Return the expression for one value. Characters beyond ASCII may be written as they are, or all escaped."""
        plain, escaped = (literal(json.dumps(value, ensure_ascii=only_ascii)) for only_ascii in (False, True))
        return plain if plain == escaped else f"({plain} | {escaped})"

    def _listed_key(self, key: str) -> str:
        return self._scalar(key)

    def _extra_key(self, shape: Shape, extra: ExtraMembers) -> str:
        inside = None
        if extra.key_pattern is not None:
            inside = self._matching(extra.key_pattern, 0, None, as_json)
        elif listed := shape.members():
            with suppress(Inexpressible):
                inside = none_of(listed).write(self._rules, as_json)
        return f"{_QUOTE} {inside} {_QUOTE}" if inside else "string"


def relaxed_if_large(shape: Shape) -> Shape:
    """Return the shape, or one that allows anything if it has too many keys.

    llama.cpp follows every key that may come next, at a cost that grows with the square of their number.
    """
    return shape if len(shape.members()) <= MOST_VALUES else Shape()
