"""What a JSON Schema allows, as plain shapes. The grammar, the outline and the parser all read it so."""

from proxy.parse.shapes.references import References
from proxy.parse.shapes.resolver import Budget, OverBudgetError, ShapeResolver
from proxy.parse.shapes.shape import TYPES, Bound, ExtraMembers, Schemas, Shape, types_of

__all__ = [
    "TYPES",
    "Bound",
    "Budget",
    "ExtraMembers",
    "OverBudgetError",
    "References",
    "Schemas",
    "Shape",
    "ShapeResolver",
    "types_of",
]
