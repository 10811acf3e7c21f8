"""A client's schema, checked: its draft, and where its references lead."""

from graphlib import CycleError, TopologicalSorter

from jsonschema_specifications import REGISTRY

from proxy.core.turn import Json
from proxy.parse.shapes import ShapeResolver
from proxy.parse.shapes.ecma import compile_pattern
from proxy.parse.shapes.references import PARTS, SAME_VALUE, References, subschemas
from proxy.schema.findings import SchemaError
from proxy.schema.validation import DRAFTS, draft_of, shortened


class Document:
    """A schema with its draft known and its references resolved. Creating one raises `SchemaError` if it is faulty."""

    def __init__(self, schema: Json | bool) -> None:
        self.draft = draft_of(schema)
        self.root = {k: v for k, v in schema.items() if k != "$schema"} if isinstance(schema, dict) else schema
        self.references = References(self.root, DRAFTS[self.draft].uri, outside=REGISTRY.contents)
        self._follow_references()
        self.shapes = ShapeResolver(self.references)

    def _follow_references(self) -> None:
        """Resolve and check all that the root leads to, and no more: a fault in an unused definition harms nobody."""
        waiting = [(self.root, "")]
        paths: dict[int, str] = {}
        same_value: dict[int, list[int]] = {}
        while waiting:
            schema, path = waiting.pop()
            if not isinstance(schema, dict) or id(schema) in paths:
                continue
            paths[id(schema)], applied = path, same_value.setdefault(id(schema), [])
            _check_patterns(schema, path)
            if "$ref" in schema:
                target = self.references.target_of(schema)
                if target is None:
                    reason = f"{schema['$ref']!r} is not in this schema, and references are never fetched"
                    raise SchemaError(f"{path}.$ref", shortened(reason))
                if not isinstance(target, dict | bool):
                    raise SchemaError(f"{path}.$ref", "it leads to something that is not a schema")
                applied.append(id(target))
                waiting.append((target, f"{path}.$ref"))
            for keyword, place, part in subschemas(schema, (*SAME_VALUE, *PARTS)):
                applied += [id(part)] if keyword in SAME_VALUE else []
                waiting.append((part, f"{path}.{keyword}{_step(place)}"))
        try:
            TopologicalSorter(same_value).prepare()
        except CycleError as cycle:
            path = max((paths[node] for node in cycle.args[1]), key=len)
            raise SchemaError(path, "it refers to itself without descending into the value") from None


def _step(place: str | int | None) -> str:
    if place is None:
        return ""
    return f"[{place}]" if isinstance(place, int) else f".{place}"


def _check_patterns(schema: Json, path: str) -> None:
    patterns = {"pattern": [schema.get("pattern", "")], "patternProperties": schema.get("patternProperties", ())}
    for keyword, texts in patterns.items():
        for text in texts:
            try:
                compile_pattern(text)
            except ValueError as error:
                raise SchemaError(f"{path}.{keyword}", str(error)) from None
