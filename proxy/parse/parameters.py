"""What a tool's schema says of the type of a value. In tags, `2` and `"2"` are written alike.

The schema is the client's, unchecked, and is read on the event loop. So the work for one call has a budget, and
what is sloppy in a schema, or would take longer to read, says nothing.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

from proxy.core.turn import Json
from proxy.parse.shapes import Budget, OverBudgetError, References, Schemas, Shape, ShapeResolver, ecma

T = TypeVar("T")

Types = frozenset[str] | None
"""JSON types, with integers counted as numbers, and `=text` for each string that is listed by value.

None where the schema does not say.
"""

Path = tuple[str | int, ...]
"""The keys of objects and the positions in arrays that lead to a value."""

_TYPE_OF = {str: "string", int: "number", float: "number", bool: "boolean", list: "array", dict: "object"}
_STEPS_FOR_A_CALL = 20_000
_STEPS_FOR_A_VALUE = 300  # so that a long call does not run out
_STEPS_FOR_IDS = 3_000


class Parameters:
    """The schema of one tool's arguments, as the parser reads it for one call."""

    def __init__(self, schema: Json) -> None:
        self._root = schema
        self._budget = Budget(_STEPS_FOR_A_CALL)
        references = References(schema, str(schema.get("$schema", ""))[:100], most_steps=_STEPS_FOR_IDS)
        self._resolver = ShapeResolver(references, budget=self._budget)
        self._shapes: dict[Path, list[Shape]] = {}
        self._types: dict[int, tuple[Shape, frozenset[str]]] = {}  # by the id of the shape

    def required(self) -> set[str]:
        """Return the keys that every call must have."""
        return self._required

    @cached_property
    def _required(self) -> set[str]:
        return self._read(lambda: set.intersection(*map(self._required_in, self._at(())))) or set()

    def sole_key(self) -> str | None:
        """Return the key of the one argument that a call needs, if that is a string, or else None."""
        keys = list(self.required() or self.keys_at(()))
        return keys[0] if len(keys) == 1 and "string" in (self.types_at(keys) or ("string",)) else None

    def keys_at(self, path: Path) -> frozenset[str]:
        """Return the keys that the schema lists for the object at `path`."""
        return self._read(lambda: frozenset(self._listed_keys(path))) or frozenset()

    def types_at(self, path: Sequence[str | int]) -> Types:
        """Return the types allowed at `path`."""
        return self._read(lambda: frozenset[str]().union(*map(self._types_in, self._at(tuple(path))))) or None

    def _read(self, reading: Callable[[], T]) -> T | None:
        self._budget.steps = min(self._budget.steps + _STEPS_FOR_A_VALUE, _STEPS_FOR_A_CALL)
        try:
            return reading()
        except (OverBudgetError, RecursionError, AttributeError, LookupError, TypeError, ValueError):
            return None

    def _pay_for(self, shape: Shape, *keywords: str) -> None:
        """Spend what it costs to go through the values that `keywords` have in a shape."""
        self._budget.spend(1 + len(shape.parts) * len(keywords))
        self._budget.spend(sum(len(each) for k in keywords for each in shape.each(k) if isinstance(each, list | dict)))

    def _required_in(self, shape: Shape) -> set[str]:
        self._pay_for(shape, "required")
        return set(shape.required())

    def _listed_keys(self, path: Path) -> Iterator[str]:
        for shape in self._at(path):
            self._pay_for(shape, "properties")
            yield from (key for listing in shape.each("properties") for key in listing)

    def _at(self, path: Path) -> list[Shape]:
        """Return the shapes that the value at `path` may have."""
        if path not in self._shapes:
            self._shapes[path] = []  # should reading them fail, it is not tried again
            options = self._inside(self._at(path[:-1]), path[-1]) if path else [[self._root]]
            self._shapes[path] = [shape for schemas in options for shape in self._of(schemas)]
        return self._shapes[path]

    def _of(self, schemas: Schemas) -> list[Shape]:
        """Return the shapes of `schemas`. A member that is forbidden was written anyway, so `false` does not count."""
        shapes = self._resolver.of([schema for schema in schemas if isinstance(schema, dict)])
        self._budget.spend(len(shapes))
        return shapes

    def _inside(self, shapes: list[Shape], step: str | int) -> Iterator[Schemas]:
        """Yield the schemas of a member or an item, for each way in which its container may be read."""
        for shape in shapes:
            if isinstance(step, int):
                for _ in shape.parts:  # the longest tuple is laid out for each
                    self._pay_for(shape, "prefixItems", "items")
                leading, others = shape.items()
                yield leading[step] if step < len(leading) else others
            else:
                yield from self._member(shape, step)

    def _member(self, shape: Shape, key: str) -> Iterator[Schemas]:
        """Yield the schemas of a member. Where no keyword is known to apply to it, each that may is one more way."""
        self._pay_for(shape, "patternProperties", "dependentSchemas", "dependencies")
        patterns = [pair for each in shape.each("patternProperties") for pair in each.items()]
        verdicts = {pattern: self._matches(pattern, key) for pattern, _ in patterns}
        yield (schemas := shape.member(key, verdicts.get))
        if not any(key in listing for listing in shape.each("properties")):
            yield from ([schema] for pattern, schema in patterns if verdicts[pattern] is None)
        if not any(isinstance(schema, dict) and schema for schema in schemas):
            yield shape.each("unevaluatedProperties")
            for conditional in shape.conditional():
                yield from (option.member(key) for option in self._of([conditional]))

    def _matches(self, pattern: str, key: str) -> bool | None:
        """Return whether a pattern matches a key, or None if that cannot be told quickly."""
        self._budget.spend(5 + min(len(pattern), 200))
        steps = ecma.most_steps(pattern, key)
        if steps is None:
            return None
        self._budget.spend(steps // 200)
        return ecma.matches(pattern, key)

    def _types_in(self, shape: Shape) -> frozenset[str]:
        """Return the types of a shape, or none if it leaves them open and a string will do."""
        self._budget.spend(1)
        if id(shape) not in self._types:
            self._pay_for(shape, "type", "enum", "const", "not")
            for negated in shape.each("not"):
                self._pay_for(Shape((negated,) if isinstance(negated, dict) else ()), "type", "enum")
            sizes = [sum(map(_weight, values)) for values in shape.listings()] or [0]
            self._budget.spend(sizes[0] * sum(sizes[1:]) // 50)  # each of the first values is sought among the others
            values = shape.values()
            if values is not None:
                names = [*map(type_of, values), *(f"={value}" for value in values if isinstance(value, str))]
            else:
                names = shape.types() if shape.is_typed or "string" not in shape.types() else []
            # Authors often list null among the values, and forget it among the types.
            lists_null = shape.listings() and all(None in each for each in shape.listings())
            nullable = ["null"] if names and (lists_null or True in shape.each("nullable")) else []
            types = frozenset("number" if name == "integer" else name for name in names + nullable)
            self._types[id(shape)] = shape, types
        return self._types[id(shape)][1]


def _weight(value: Any) -> int:
    """Return what comparing a value may cost, where that of a scalar is 1."""
    return 200 if isinstance(value, dict | list) else 1


def type_of(value: Any) -> str:
    """Return the JSON type of a decoded value, with integers counted as numbers."""
    return _TYPE_OF.get(type(value), "null")
