"""A schema as GBNF for values that are written as Python or Gemma writes them. JSON's own spellings are among them."""

import json
import re
from functools import cached_property
from typing import Any

from proxy.parse.dialects.blocks import Literals
from proxy.parse.shapes import ExtraMembers, Shape, ShapeResolver
from proxy.schema.automata import as_text, free_text, merged, short_text, single, without
from proxy.schema.gbnf import MOST_REPEATS, Inexpressible, Ranges, Rules, literal
from proxy.schema.json_rules import COMMA, JsonRules, Punctuation

_BARE_KEY = re.compile(r"""[^:=,(){}\[\]"'<\s]([^:=,(){}\[\]"'<\n]*[^:=,(){}\[\]"'<\s])?""")
_ANY_BARE_KEY = r"""[^:=,(){}\x5B\x5D"'<\x00-\x20] [^:=,(){}\x5B\x5D"'<\x00-\x1F]{0,99}"""
_ESCAPED = literal("\\") + " any"
_SPECIAL = merged([(0, 0x1F), *(single(character)[0] for character in "\"'\\<")])


class LiteralRules(JsonRules):
    """The writer of the rules for one schema's values as Python's or Gemma's literals."""

    constants = {"boolean": ['"true"', '"false"', '"True"', '"False"'], "null": ['"null"', '"None"']}

    def __init__(self, rules: Rules, shapes: ShapeResolver, syntax: Literals) -> None:
        super().__init__(rules, shapes, ordered=False, closed=True)
        self._syntax = syntax
        self._raw_quotes = syntax.raw_quote.words if syntax.raw_quote else ()

    def arguments(self, shape: Shape, width: int) -> str:
        marks = (self._syntax.open, self._syntax.assign, self._syntax.close)
        return self.object(shape, width, Punctuation(*(literal(mark.strip()) for mark in marks)))

    def _any(self, kind: str) -> str:
        return self._generic.get(kind, kind)

    @cached_property
    def _generic(self) -> dict[str, str]:
        rules, value = self._rules, self._rules.reserve()
        string = self._any_string(None)
        key = rules.choice(string, _ANY_BARE_KEY)

        def listing(opener: str, member: str, closer: str) -> str:
            members = rules.optional(f"{member} {rules.repeat(f'{COMMA} {member}')} ws")
            return rules.choice(f'"{opener}" ws {members} "{closer}"')

        kinds = {"object": listing("{", f'{key} ":" ws {value}', "}"), "array": listing("[", value, "]")}
        rules.define(value, [*kinds.values(), string, "number", *self.constants["boolean"], *self.constants["null"]])
        return kinds | {"string": string, "key": key, "value": value}

    def _any_string(self, longest: int | None) -> str:
        rules = self._rules
        strings = [
            f"{literal(quote)} {rules.repeat(rules.choice(plain, _ESCAPED), 0, longest)} {literal(quote)}"
            for quote, plain in (('"', r'[^"\\\x00]'), ("'", r"[^'\\\x00]"))
        ]
        for quote in self._raw_quotes:
            is_short = longest is not None and longest <= MOST_REPEATS
            rest = f"{short_text(rules, quote, longest or 0)} {literal(quote)}" if is_short else None
            strings.append(f"{literal(quote)} {rest or free_text({quote: ''}).write(rules)}")
        return rules.choice(*strings)

    def _string(self, shape: Shape) -> str:
        """Return the rule for a string. Its least length is left to validation, and so is a pattern with quotes."""
        text = self.text(shape, _as_in_any_quotes)
        if not text:
            longest = shape.counts("Length")[1]
            return self._any("string") if longest is None else self._any_string(longest)
        return self._rules.choice(*(f"{literal(q)} {text} {literal(q)}" for q in ('"', "'", *self._raw_quotes)))

    def _scalar(self, value: Any) -> str:
        spellings = [json.dumps(value), json.dumps(value, ensure_ascii=False), repr(value)]
        spellings += (quote + value + quote for quote in self._raw_quotes if isinstance(value, str))
        return self._rules.choice(*map(literal, dict.fromkeys(spellings)))

    def _listed_key(self, key: str) -> str:
        return self._rules.choice(self._scalar(key), *([literal(key)] if _BARE_KEY.fullmatch(key) else []))

    def _extra_key(self, shape: Shape, extra: ExtraMembers) -> str:
        return self._any("key")


def _as_in_any_quotes(ranges: Ranges) -> list[str]:
    if without(ranges, _SPECIAL) != ranges:
        raise Inexpressible
    return as_text(ranges)
