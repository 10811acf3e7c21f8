"""A client's schema, checked: its draft, and where its references lead."""

from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

import referencing.exceptions
import referencing.jsonschema
from jsonschema_specifications import REGISTRY

from proxy.core.turn import Json
from proxy.schema.ecma import compile_pattern
from proxy.schema.jobs import SchemaError
from proxy.schema.validation import DRAFTS, draft_of, shortened

# The keywords that hold schemas: those that apply to the same value, and those that apply to its parts.
_SAME_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies")
_PARTS = (
    *("properties", "patternProperties", "additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
)
_NAMED = ("properties", "patternProperties", "dependentSchemas", "dependencies")


class Document:
    """A schema with its draft known and its references resolved. Creating one raises `SchemaError` if it is faulty."""

    def __init__(self, schema: Json | bool) -> None:
        self.draft = draft_of(schema)
        self.root = {k: v for k, v in schema.items() if k != "$schema"} if isinstance(schema, dict) else schema
        self.ignores_siblings_of_ref = self.draft in ("4", "6", "7")
        self._targets: dict[int, Any] = {}
        self._follow_references()

    def target_of(self, schema: Json) -> Any:
        """Return the schema to which the `$ref` in `schema` leads."""
        return self._targets.get(id(schema), True)

    def _follow_references(self) -> None:
        """Resolve and check all that the root leads to, and no more: a fault in an unused definition harms nobody."""
        specification = referencing.jsonschema.specification_with(DRAFTS[self.draft].uri)
        waiting = [(self.root, "", REGISTRY.resolver_with_root(specification.create_resource(self.root)))]
        paths: dict[int, str] = {}
        same_value: dict[int, list[int]] = {}
        while waiting:
            schema, path, resolver = waiting.pop()
            if not isinstance(schema, dict) or id(schema) in paths:
                continue
            paths[id(schema)], applied = path, same_value.setdefault(id(schema), [])
            _check_patterns(schema, path)
            if "$ref" in schema:
                try:
                    found = resolver.lookup(schema["$ref"])
                except (referencing.exceptions.Unresolvable, AttributeError, TypeError, ValueError):
                    reason = f"{schema['$ref']!r} is not in this schema, and references are never fetched"
                    raise SchemaError(f"{path}.$ref", shortened(reason)) from None
                if not isinstance(found.contents, dict | bool):
                    raise SchemaError(f"{path}.$ref", "it leads to something that is not a schema")
                self._targets[id(schema)] = found.contents
                applied.append(id(found.contents))
                waiting.append((found.contents, f"{path}.$ref", found.resolver))
            for keyword, step, part in _subschemas(schema):
                applied += [id(part)] if keyword in _SAME_VALUE else []
                waiting.append((part, path + step, resolver.in_subresource(specification.create_resource(part))))
        try:
            TopologicalSorter(same_value).prepare()
        except CycleError as cycle:
            path = max((paths[node] for node in cycle.args[1]), key=len)
            raise SchemaError(path, "it refers to itself without descending into the value") from None


def _subschemas(schema: Json) -> Iterator[tuple[str, str, Json]]:
    for keyword in filter(schema.__contains__, (*_SAME_VALUE, *_PARTS)):
        value = schema[keyword]
        if isinstance(value, list):
            parts = {f".{keyword}[{index}]": part for index, part in enumerate(value)}
        elif keyword in _NAMED and isinstance(value, dict):
            parts = {f".{keyword}.{name}": part for name, part in value.items()}
        else:
            parts = {f".{keyword}": value}
        yield from ((keyword, step, part) for step, part in parts.items() if isinstance(part, dict))


def _check_patterns(schema: Json, path: str) -> None:
    patterns = {"pattern": [schema.get("pattern", "")], "patternProperties": schema.get("patternProperties", ())}
    for keyword, texts in patterns.items():
        for text in texts:
            try:
                compile_pattern(text)
            except ValueError as error:
                raise SchemaError(f"{path}.{keyword}", str(error)) from None
