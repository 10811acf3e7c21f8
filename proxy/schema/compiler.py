"""One schema, checked and compiled. The result is plain data, so that another process can make it."""

import zlib
from typing import Any

import msgspec
from jsonschema_specifications import REGISTRY

from proxy.parse.shapes import TYPES, References, Shape, ShapeResolver
from proxy.parse.shapes.places import Places
from proxy.schema.document import Document
from proxy.schema.findings import CompiledSchema, SchemaError, SchemaSource
from proxy.schema.gbnf import Inexpressible, Rules
from proxy.schema.json_rules import JsonRules
from proxy.schema.literal_rules import LiteralRules
from proxy.schema.loosening import loosened
from proxy.schema.markup_rules import ElementRules, TagRules
from proxy.schema.outline import outline
from proxy.schema.validation import DRAFTS, validator_for

_ANYWHERE = Places(ShapeResolver(References(True, "")), True)


def compile_all(sources: list[SchemaSource]) -> list[CompiledSchema | SchemaError]:
    """Return each schema compiled, or its error."""
    return list(map(compile_schema, sources))


def compile_schema(source: SchemaSource) -> CompiledSchema | SchemaError:
    """Return a schema compiled, or the error that it has. This can take any length of time: see `workers`."""
    try:
        document = Document(msgspec.json.decode(source.text))
        validator_for(source.text, document.draft)
    except SchemaError as error:
        return error
    except Exception as error:  # a reference can lead to a place that the metaschema has not checked
        return SchemaError("", f"it cannot be read ({type(error).__name__})")
    options = repr((source.is_arguments, source.strict, source.forces_limits))
    checksum = zlib.crc32(options.encode() + source.text)  # hashlib would cost each worker the 4 MB of OpenSSL
    prefix = f"s{checksum:08x}{len(source.text):x}"
    try:
        return _compile(document, document.root, source, Rules(prefix))
    except (Inexpressible, RecursionError, AttributeError, TypeError, ValueError):
        return _compile(document, True, source, Rules(prefix))


def _compile(document: Document, root: Any, source: SchemaSource, rules: Rules) -> CompiledSchema:
    metaschema, shapes = DRAFTS[document.draft].uri, document.shapes
    steering = root if source.forces_limits else loosened(root, metaschema)
    if steering == root:
        expression = _expression(root, shapes, source, rules)
    else:
        is_binding = source.strict or not source.is_arguments  # any other value would be delivered as it was cut
        steered = loosened(root, metaschema, has_slack=True) if is_binding else steering
        references = References(steered, metaschema, outside=REGISTRY.contents)
        expression = _expression(steered, ShapeResolver(references), source, rules)
    return CompiledSchema(
        schema=source.text,
        draft=document.draft,
        types=_types(shapes.of([root])),
        expression=expression,
        rules=str(rules),
        shared=tuple(rules.shared),
        steering=None if steering == root else msgspec.json.encode(steering),
        places=_ANYWHERE if source.is_arguments else Places(shapes, root),
        outline="" if source.is_arguments else outline(document),
    )


def _expression(root: Any, shapes: ShapeResolver, source: SchemaSource, rules: Rules) -> str:
    """Write the rules for the values of a schema, and return the expression for the outermost."""
    syntax = source.syntax
    if syntax and syntax.literals:
        json: JsonRules = LiteralRules(rules, shapes, syntax.literals)
    else:
        json = JsonRules(rules, shapes, ordered=not source.is_arguments, closed=source.is_arguments or source.strict)
    if source.is_arguments:
        objects = [shape for shape in shapes.of([root]) if "object" in shape.types()] or [Shape()]
        if syntax and syntax.tags:
            expression = rules.choice(*map(TagRules(rules, shapes, json, syntax, syntax.tags).arguments, objects))
        elif syntax and syntax.elements:
            expression = rules.choice(*map(ElementRules(rules, shapes, json, syntax.elements).arguments, objects))
        else:
            expression = rules.choice(*(json.arguments(shape, len(objects)) for shape in objects))
    else:
        expression = json.value([root])
    json.finish()
    return expression


def _types(shapes: list[Shape]) -> frozenset[str]:
    return frozenset(name for shape in shapes for name in shape.possible_types()) or frozenset(TYPES)
