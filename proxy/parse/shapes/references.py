"""Where a schema's references lead: by a JSON pointer, an `$id` or an `$anchor`. Nothing is ever fetched.

The `referencing` package does this too, but it cannot be told how much work to do, which the parser has to limit.
"""

import math
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

from proxy.core.turn import Json

# The keywords that hold schemas: those that apply to the same value, to its parts, and to nothing by themselves.
SAME_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies")
PARTS = (
    *("properties", "patternProperties", "additionalProperties", "unevaluatedProperties", "propertyNames"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
)
_DEFINITIONS = ("$defs", "definitions")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "dependencies", *_DEFINITIONS)
_JOINING = 10  # steps for putting two URIs together
_LONGEST_URI = 500  # characters, where the steps are limited


def subschemas(schema: Json, keywords: tuple[str, ...]) -> Iterator[tuple[str, str | int | None, Any]]:
    """Yield what a schema holds under each of `keywords`: the keyword, any name or position, and the subschema."""
    for keyword in filter(schema.__contains__, keywords):
        value = schema[keyword]
        if isinstance(value, list):
            yield from ((keyword, position, part) for position, part in enumerate(value))
        elif keyword in _BY_NAME and isinstance(value, dict):
            yield from ((keyword, name, part) for name, part in value.items())
        else:
            yield keyword, None, value


def _nowhere(uri: str) -> Any:
    raise LookupError(uri)


class References:
    """The references of one schema, whose draft has the URI `metaschema`.

    `outside` gives another document by its URI, or raises `LookupError`. The search for ids ends after `most_steps`,
    and a reference in a part that it has not reached is taken to be relative to the root.
    """

    def __init__(
        self, root: Any, metaschema: str, outside: Callable[[str], Any] = _nowhere, most_steps: float = math.inf
    ) -> None:
        self.ignores_siblings = "/draft-0" in metaschema
        """Whether the keywords beside a `$ref` are ignored, as they are up to draft 7."""
        self._root = root
        self._id = "id" if "/draft-04/" in metaschema else "$id"
        self._outside = outside
        self._steps = most_steps
        self._bases: dict[int, str] = {}
        self._named: dict[tuple[str, str], Any] = {}  # by URI and anchor

    def target_of(self, schema: Json) -> Any:
        """Return what the `$ref` in `schema` leads to, or None if it leads nowhere."""
        try:
            if not self._named:
                self._named["", ""] = self._root
                self._search(self._root, "")
            uri, fragment = _joined(self._bases.get(id(schema), ""), schema["$ref"])
            if (uri, "") not in self._named:
                self._named[uri, ""] = self._outside(uri)
                self._search(self._named[uri, ""], uri)
            return self._pointed_at(uri, fragment) if fragment.startswith("/") else self._named[uri, fragment]
        except (LookupError, AttributeError, TypeError, ValueError):
            return None

    def _pointed_at(self, uri: str, pointer: str) -> Any:
        target = self._named[uri, ""]
        for step in unquote(pointer).split("/")[1:]:
            target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
            uri = self._bases.get(id(target), uri)
        self._search(target, uri, declares=False)  # it may stand under a keyword that no draft knows
        return target

    def _search(self, start: Any, uri: str, declares: bool = True) -> None:
        """Note the base URI of each schema from `start` down and, if it `declares` any, its id and its anchors."""
        waiting = deque([(start, uri)])
        while waiting and self._steps > 0:
            schema, base = waiting.popleft()
            if not isinstance(schema, dict) or id(schema) in self._bases:
                continue
            base = self._bases[id(schema)] = self._declare(schema, base) if declares else base
            parts = subschemas(schema, (*_DEFINITIONS, *SAME_VALUE, *PARTS))
            found = list(islice(parts, None if self._steps == math.inf else max(int(self._steps), 0)))
            self._steps -= len(found)
            waiting += ((part, base) for _, _, part in found)

    def _declare(self, schema: Json, base: str) -> str:
        """Note the names by which a schema can be referred to, and return its base URI."""
        anchors = [schema.get("$anchor"), schema.get("$dynamicAnchor")]
        own = schema.get(self._id)
        if isinstance(own, str) and not (self.ignores_siblings and "$ref" in schema):
            self._steps -= _JOINING
            if len(base) + len(own) > _LONGEST_URI and self._steps < math.inf:
                return base
            base, fragment = _joined(base, own)
            anchors += [fragment] if own.startswith("#") else [fragment, ""]
        for anchor in anchors:
            if isinstance(anchor, str):
                self._named.setdefault((base, anchor), schema)
        return base


def _joined(base: str, reference: str) -> tuple[str, str]:
    """Return the URI and the fragment that `reference` means. A fragment alone works with any base, even a URN."""
    if reference.startswith("#"):
        return base, reference[1:]
    try:
        uri, fragment = urldefrag(urljoin(base, reference))
    except ValueError:  # it is no URI, but still a name
        return reference, ""
    return uri, fragment
