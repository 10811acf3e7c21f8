"""One schema, checked and compiled. The result is plain data, so that another process can make it."""

import hashlib
from typing import Any

import msgspec

from proxy.schema.document import Document
from proxy.schema.gbnf import Inexpressible, Rules
from proxy.schema.jobs import CompiledSchema, SchemaError, SchemaSource
from proxy.schema.json_rules import JsonRules
from proxy.schema.literal_rules import LiteralRules
from proxy.schema.markup_rules import ElementRules, TagRules
from proxy.schema.outline import outline
from proxy.schema.validation import validator_for
from proxy.shapes import TYPES, Shape, ShapeResolver


def compile_schema(source: SchemaSource) -> CompiledSchema | SchemaError:
    """Return a schema compiled, or the error that it has. This can take any length of time: see `workers`."""
    try:
        document = Document(msgspec.json.decode(source.text))
        validator_for(source.text, document.draft)
    except SchemaError as error:
        return error
    except Exception as error:  # a reference can lead to a place that the metaschema has not checked
        return SchemaError("", f"it cannot be read ({type(error).__name__})")
    prefix = "s" + hashlib.sha256(repr((source.is_arguments, source.strict)).encode() + source.text).hexdigest()[:10]
    try:
        return _compile(document, document.root, source, Rules(prefix))
    except (Inexpressible, RecursionError, AttributeError, TypeError, ValueError):
        return _compile(document, True, source, Rules(prefix))


def _compile(document: Document, root: Any, source: SchemaSource, rules: Rules) -> CompiledSchema:
    shapes = ShapeResolver(document.references, syntax_only=source.is_arguments and not source.strict)
    syntax = source.syntax
    if syntax and syntax.literals:
        json: JsonRules = LiteralRules(rules, shapes, syntax.literals)
    else:
        json = JsonRules(rules, shapes, ordered=not source.is_arguments, closed=source.is_arguments or source.strict)
    outermost = shapes.of([root])
    if source.is_arguments:
        objects = [shape for shape in outermost if "object" in shape.types()] or [Shape()]
        if syntax and syntax.tags:
            expression = rules.choice(*map(TagRules(rules, shapes, json, syntax, syntax.tags).arguments, objects))
        elif syntax and syntax.elements:
            expression = rules.choice(*map(ElementRules(rules, shapes, json, syntax.elements).arguments, objects))
        else:
            expression = rules.choice(*(json.arguments(shape, len(objects)) for shape in objects))
    else:
        expression = json.value([root])
    json.finish()
    words = "" if source.is_arguments else outline(document)
    keys = frozenset(key for shape in outermost for key in shape.members())
    shared = tuple(rules.shared)
    return CompiledSchema(source.text, document.draft, _types(outermost), expression, str(rules), shared, words, keys)


def _types(shapes: list[Shape]) -> frozenset[str]:
    return frozenset(name for shape in shapes for name in shape.possible_types()) or frozenset(TYPES)
