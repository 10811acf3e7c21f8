"""Writing GBNF, in the subset that every llama.cpp build parses and survives.

A build may drop a grammar that it dislikes without a word, or die of it. So, throughout this package:
- only a rule's name or a character class is repeated, never more than `MOST_REPEATS` times, and it is never empty;
- no literal holds NUL, and no rule is a dead end;
- no rule begins with itself, and chains of rules that each begin with the next are short.
"""

import re
from collections.abc import Iterable, Sequence

Ranges = Sequence[tuple[int, int]]
"""Code points, as inclusive ranges."""

MOST_REPEATS = 1000
_NOT_PLAIN = re.compile(r'[^ -~]|["\\]')
NOTHING = '""'

# In every grammar. White space and digits are bounded, so that a model cannot loop in them.
PRIMITIVES = r"""
ws ::= "" | " " | "\n" [ \t]{0,40}
gap ::= [ \t\n]{0,8}
any ::= [^\x00]
hex ::= [0-9a-fA-F]
digits ::= [0-9]{0,63}
char ::= [^"\\\x00-\x1F] | "\\" ["\\/bfnrt] | "\\u" hex hex hex hex
string ::= "\"" char* "\""
integer ::= "-"? "0" | "-"? [1-9] digits
fraction ::= "." [0-9] digits
exponent ::= [eE] [+\x2D]? [0-9]{1,3}
number ::= integer fraction? exponent?
member ::= string ":" ws value
more-members ::= "," ws member
more-values ::= "," ws value
object ::= "{" ws "}" | "{" ws member more-members* ws "}"
array ::= "[" ws "]" | "[" ws value more-values* ws "]"
value ::= object | array | string | number | "true" | "false" | "null"
""".lstrip()


class Inexpressible(Exception):
    """This part of a schema is left to validation."""


class Rules:
    """The rules of one part of a grammar. Their names begin with `prefix`, so that parts can be joined."""

    def __init__(self, prefix: str) -> None:
        self.cost = 0
        """An estimate of how many rules llama.cpp will make of these."""
        self.shared: list[str] = []
        """Other parts that these rules refer to. Many schemas have the same, and a grammar needs each once."""
        self._prefix = prefix
        self._bodies: dict[str, str] = {}
        self._names: dict[str, str] = {}
        self._count = 0

    def __str__(self) -> str:
        return "".join(f"{name} ::= {body}\n" for name, body in self._bodies.items())

    def reserve(self) -> str:
        """Return a new name for a rule that will be defined later."""
        self._count += 1
        return f"{self._prefix}-{self._count}"

    def define(self, name: str, alternatives: Iterable[str]) -> None:
        """Give the rule `name` its alternatives, each once."""
        distinct = dict.fromkeys(alternative.strip() or NOTHING for alternative in alternatives)
        self._bodies[name] = " | ".join(distinct)
        self.cost += 1 + len(distinct) // 4

    def choice(self, *alternatives: str) -> str:
        """Return the name of a rule for these alternatives, which is defined unless it exists."""
        key = " | ".join(alternatives)
        if key not in self._names:
            self._names[key] = self.reserve()
            self.define(self._names[key], alternatives)
        return self._names[key]

    def optional(self, expression: str) -> str:
        """Return the name of a rule for `expression` or nothing."""
        return self.choice(NOTHING, expression)

    def repeat(self, expression: str, least: int = 0, most: int | None = None) -> str:
        """Return an expression for `least` to `most` repetitions of `expression`.

        Bounds that are too large are relaxed. `expression` must not match empty text.
        """
        least = min(least, MOST_REPEATS)
        if most == 0:
            return NOTHING
        if most is not None and not least <= most <= MOST_REPEATS:
            most = None
        body = f"{self.choice(expression)}{{{least},{most or ''}}}"
        self.cost += 0 if body in self._names else most or least
        return self.choice(body)


def literal(text: str) -> str:
    """Return `text` as a GBNF string. Raises `Inexpressible` if it holds NUL."""
    if "\0" in text:
        raise Inexpressible
    return f'"{_NOT_PLAIN.sub(lambda found: _escaped(ord(found[0])), text)}"'


def character_class(ranges: Ranges) -> str:
    """Return the ranges as a GBNF character class."""

    def spell(point: int) -> str:
        return chr(point) if point < 128 and chr(point).isalnum() else _escaped(point)

    return "[" + "".join(spell(low) + (f"-{spell(high)}" if high > low else "") for low, high in ranges) + "]"


def _escaped(point: int) -> str:
    if point < 0x100:
        return f"\\x{point:02X}"
    return f"\\u{point:04X}" if point < 0x10000 else f"\\U{point:08X}"
