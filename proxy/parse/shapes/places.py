"""A schema as a small graph of places, which tells without a validator where in a value something may go wrong."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from proxy.parse.shapes.resolver import ShapeResolver
from proxy.parse.shapes.shape import TYPES, Schemas, Shape

Gap = Literal["date", "number", "text"]
"""What a text would have to hold in order to fill a place that the model has left empty."""

_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
LIMITS = {
    "string": ("minLength", "maxLength", "pattern", "format"),
    "number": _BOUNDS,
    "integer": _BOUNDS,
    "array": ("minItems", "maxItems", "uniqueItems"),
    "object": ("minProperties", "maxProperties"),
}
"""The keywords by which a value of the right type can be at fault, beside `enum` and `const`."""

# Under these, a part cannot be judged by itself.
_ENTANGLING = ("not", "if", "contains", "patternProperties", "dependentSchemas", "dependencies", "unevaluatedItems")
_LIMITING = {name: (*LIMITS.get(name, ()), *_ENTANGLING) for name in TYPES}
_SLIGHT = (("minLength", 0), ("minLength", 1), ("minItems", 0), ("minItems", 1), ("uniqueItems", False))
_MOST_PLACES = 2000
_ANYTHING, _UNKNOWN, _ROOT = 0, 1, 2


class ValuePlace(NamedTuple):
    """One place in a value. The numbers are those of the places of its parts."""

    types: frozenset[str]
    free: frozenset[str]
    """The types of which any value will do. For an object or an array, that says nothing of its parts."""
    members: dict[str, int]
    others: int
    items: int
    needs_content: bool = False
    """Whether an empty string or array may break a limit, although its type is free."""
    optional: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    """The keys whose constant values tell which of several objects this is, and so which limits apply."""
    gap: Gap | None = None


class Places:
    """The places of one schema. They are plain data, so that another process can make them."""

    def __init__(self, resolver: ShapeResolver, root: Any) -> None:
        everything = frozenset(TYPES)
        self._all = [
            ValuePlace(everything, everything, {}, _ANYTHING, _ANYTHING),
            ValuePlace(everything, frozenset(), {}, _UNKNOWN, _UNKNOWN),
        ]
        waiting = [resolver.of([root])]
        numbers = {_identity(waiting[0]): _ROOT}

        def number_of(alternatives: Iterable[Any]) -> int:
            shapes = [shape for schemas in alternatives for shape in resolver.of(schemas)]
            if any(not shape.parts for shape in shapes):
                return _ANYTHING
            if _identity(shapes) not in numbers and len(waiting) < _MOST_PLACES:
                numbers[_identity(shapes)] = _ROOT + len(waiting)
                waiting.append(shapes)
            return numbers.get(_identity(shapes), _UNKNOWN)

        for shapes in waiting:  # which grows meanwhile
            objects = [shape for shape in shapes if "object" in shape.types()]
            listings = [shape.members() for shape in objects]
            keys = dict.fromkeys(key for listing in listings for key in listing)
            required = {key for shape in objects for key in shape.required()}
            types = frozenset(name for shape in shapes for name in shape.possible_types())
            place = ValuePlace(
                types=types,
                free=frozenset(name for name in types if _is_free(shapes, name)),
                members={key: number_of(each[key] for each in listings if key in each) for key in keys},
                others=number_of(shape.each("additionalProperties") for shape in objects),
                items=number_of(shape.items()[1] for shape in shapes if "array" in shape.types()),
                needs_content=any(shape.counts(noun)[0] for shape in shapes for noun in ("Length", "Items")),
                optional=tuple(key for key in keys if key not in required) if len(objects) == 1 else (),
                tags=tuple(_tags_in(listings, resolver)) if len(objects) > 1 else (),
                gap=_gap_of(shapes),
            )
            self._all.append(place)
        self.has_gaps = any(place.optional or (place.gap and "null" in place.types) for place in self._all)
        """Whether a value may be null or left out."""

    def __len__(self) -> int:
        return len(self._all)

    @property
    def root(self) -> ValuePlace:
        return self._all[_ROOT]

    def part_of(self, place: ValuePlace, step: str | int) -> ValuePlace:
        """Return the place of an object's member, or of an array's item."""
        return self._all[place.items if isinstance(step, int) else place.members.get(step, place.others)]

    def walk(self, value: Any, only_free: bool = False) -> Iterator[tuple[tuple[str | int, ...], Any, ValuePlace]]:
        """Yield a value and all its parts, each with its path and its place. `only_free` stays out of limited ones."""
        waiting: list[tuple[tuple[str | int, ...], Any, ValuePlace]] = [((), value, self.root)]
        while waiting:
            yield (entry := waiting.pop())
            path, part, place = entry
            if isinstance(part, dict) and ("object" in place.free or not only_free):
                waiting += (((*path, key), each, self.part_of(place, key)) for key, each in part.items())
            elif isinstance(part, list) and ("array" in place.free or not only_free):
                waiting += (((*path, index), each, self.part_of(place, index)) for index, each in enumerate(part))


def _identity(shapes: list[Shape]) -> frozenset[tuple[int, ...]]:
    return frozenset(tuple(map(id, shape.parts)) for shape in shapes)


def _tags_in(listings: list[dict[str, Schemas]], resolver: ShapeResolver) -> set[str]:
    members = ((key, resolver.of(schemas)) for listing in listings for key, schemas in listing.items())
    return {key for key, shapes in members if len(shapes) == 1 and len(shapes[0].values() or ()) == 1}


def _is_free(shapes: list[Shape], name: str) -> bool:
    return not any(_is_limited(shape, name) for shape in shapes if name in shape.possible_types())


def _is_limited(shape: Shape, name: str) -> bool:
    """Tell whether a value of this type has to be complete before it is known to fit."""
    if shape.listings() or (name == "array" and shape.items()[0]):
        return True
    keywords = _LIMITING[name]
    limits = ((keyword, part[keyword]) for part in shape.parts for keyword in keywords if part.get(keyword) is not None)
    return any(limit not in _SLIGHT for limit in limits)


def _gap_of(shapes: list[Shape]) -> Gap | None:
    types = {name for shape in shapes for name in shape.possible_types()} - {"null"}
    if types == {"string"}:
        formats = {name for shape in shapes for name in shape.each("format")}
        return "date" if formats & {"date", "date-time"} else "text"
    return "number" if types and types <= {"number", "integer"} else None
