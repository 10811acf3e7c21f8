"""Schemas with `$ref`, `allOf`, `anyOf` and `oneOf` multiplied out into a list of plain shapes.

`oneOf` is read as `anyOf`. A reference that leads nowhere, or back to where it stands, allows any value.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

from proxy.core.turn import Json
from proxy.parse.shapes.references import References
from proxy.parse.shapes.shape import Schemas, Shape

_MOST_SHAPES = 128


class OverBudgetError(Exception):
    """Reading a schema would take more work than it may."""


class Budget:
    """The work that is left for reading a schema, in steps of about a microsecond."""

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def spend(self, steps: int) -> None:
        """Pay for work before it is done. Raises `OverBudgetError`, and spends nothing, if too little is left."""
        if steps > self.steps:
            raise OverBudgetError
        self.steps -= steps


class ShapeResolver:
    """The shapes of the schemas in one document, each worked out once.

    With a `budget`, any method may raise `OverBudgetError`.
    """

    def __init__(self, references: References, budget: Budget | None = None) -> None:
        self._references = references
        self._budget = budget
        self._known: dict[int, list[Shape]] = {}

    def of(self, schemas: Schemas) -> list[Shape]:
        """Return the shapes of a value to which all of `schemas` apply, or none at all where no value fits."""
        factors = [self._of_one(schema) for schema in schemas]
        return factors[0] if len(factors) == 1 and not self._budget else self._combined(factors)

    def _of_one(self, schema: Any) -> list[Shape]:
        self._spend(1)
        if not isinstance(schema, dict):
            return [] if schema is False else [Shape()]
        if id(schema) not in self._known:
            self._spend(3 + len(schema))
            self._known[id(schema)] = [Shape()]
            self._known[id(schema)] = self._combined(list(self._factors(schema)))
        return self._known[id(schema)]

    def _factors(self, schema: Json) -> Iterator[list[Shape]]:
        """Yield the lists of shapes to combine, in the schema's own order, which becomes the order of the keys."""
        if "$ref" in schema and self._references.ignores_siblings:
            yield self._of_target(schema)
            return
        own = Shape((schema,))
        if "properties" not in schema:
            yield [own]
        for keyword, value in schema.items():
            if keyword == "properties":
                yield [own]
            elif keyword == "$ref":
                yield self._of_target(schema)
            elif keyword == "allOf" and isinstance(value, list):
                yield from map(self._of_one, value)
            elif keyword in ("anyOf", "oneOf") and isinstance(value, list):
                yield [shape for option in value for shape in self._joined([Shape()], self._of_one(option))]

    def _of_target(self, schema: Json) -> list[Shape]:
        self._spend(10 + len(schema["$ref"]) // 4 if isinstance(schema["$ref"], str) else 0)
        return self._of_one(self._references.target_of(schema))

    def _combined(self, factors: list[list[Shape]]) -> list[Shape]:
        """Join one shape from each list, in every way. A list that would make too many is left out."""
        if len(factors) == 1 and len(factors[0]) <= 1:
            return factors[0]
        shapes = [Shape()]
        for options in factors:
            is_affordable = self._budget and 1 in (len(shapes), len(options))  # nothing multiplies
            if len(shapes) * len(options) <= _MOST_SHAPES or is_affordable:
                shapes = list({tuple(map(id, each.parts)): each for each in self._joined(shapes, options)}.values())
        return shapes

    def _joined(self, shapes: list[Shape], options: list[Shape]) -> Iterator[Shape]:
        for a, b in product(shapes, options):
            self._spend(3 + (len(a.parts) + len(b.parts)) // 4)
            # A shape keeps what it has worked out, so the same one is used wherever nothing is added to it.
            yield Shape(tuple({id(part): part for part in (*a.parts, *b.parts)}.values())) if a.parts else b

    def _spend(self, steps: int) -> None:
        if self._budget:
            self._budget.spend(steps)
