"""A parser for GBNF as llama.cpp reads it, which also respells the two forms that only some builds take."""

import hashlib
import re
from dataclasses import dataclass, field
from typing import NoReturn

from proxy.backends.safeguards.grammar.terminals import Terminal, character_class, literal, token

MOST_CHARACTERS = 1 << 20
MOST_DEPTH = 10_000  # llama.cpp recurses for each level
_MOST_RULES = 50_000  # with groups and repetitions
_MOST_ELEMENTS = 1 << 23  # once llama.cpp has written the repetitions out
_ELEMENTS_PER_RULE = 7
_DROPPED_FROM = 2000  # b8646 and b9222 drop a grammar in which one repetition copies this many rules
_BLOCK = 1000

_GAP = r"(?:[ \t\r\n]++|#[^\r\n]*+)*+"
_BLANK = re.compile(_GAP)
_BLANK_IN_LINE = re.compile(r"[ \t]*+(?:#[^\r\n]*+)?")
_HEAD = re.compile(r"([A-Za-z0-9-]++)[ \t]*+::=")
_SYMBOL = re.compile(
    r"(?P<name>[A-Za-z0-9-]++)"
    r'|(?P<literal>"(?:[^"\\]++|\\.)*+")'
    r"|(?P<class>\[(?:[^\]\\]++|\\.)*+\]|\.)"
    r"|(?P<token>!?<[^>]*+>)"
    rf"|(?P<repetition>[*+?]|\{{{_GAP}(?P<least>[0-9]++){_GAP}(?:(?P<comma>,){_GAP}(?P<most>[0-9]*+){_GAP})?\}})"
    r"|[(|)]",
    re.DOTALL,
)
_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}


class GrammarError(ValueError):
    """The grammar, or one of its triggers, is not safe to send. The message says why."""


@dataclass(eq=False, slots=True, repr=False)
class Rule:
    """A choice between sequences, made from `least` to `most` times. Groups and repetitions are rules as well."""

    name: str
    """The rule's name or, for a group or a repetition, that of the rule in which it stands."""
    alternatives: list[list["Rule | Terminal"]]
    least: int = 1
    most: int | None = 1


@dataclass(frozen=True, slots=True)
class Grammar:
    """A parsed grammar: its root, all its rules, and its text as every build reads it."""

    root: Rule
    rules: list[Rule]
    text: str


@dataclass(frozen=True, slots=True)
class _Mark:
    """The point that the parser had reached when an item or a group began."""

    items: int
    symbols: int
    rules: int


@dataclass(slots=True)
class _Group:
    rule: Rule
    start: _Mark
    last: _Mark | None = None
    """The start of the item to which a repetition would apply."""
    width: int = 0
    """The number of elements that llama.cpp makes of that item."""
    sequence: list[Rule | Terminal] = field(default_factory=list)


def parse(text: str) -> Grammar:
    """Parse a grammar. Raises GrammarError if no build would take it, or if it is too large."""
    if len(text) > MOST_CHARACTERS:
        raise GrammarError(f"It may have {MOST_CHARACTERS} characters, and it has {len(text)}")
    if "\0" in text:
        raise GrammarError("It holds a NUL character, at which llama.cpp stops reading")
    if text.startswith("%llguidance"):
        raise GrammarError("Expected GBNF, since a build without llguidance aborts on %llguidance")
    return _Parser(text).grammar()


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0
        self._named: dict[str, Rule] = {}
        self._unnamed: list[Rule] = []
        self._elements = 0
        self._rule_count = 0  # at least as many as llama.cpp has made so far
        self._symbols: list[str] = []  # the grammar, respelled
        self._added: list[str] = []  # the rules that respelling needs
        self._is_respelled = False
        self._prefix = "repeat-" + hashlib.sha256(text.encode()).hexdigest()[:8]

    def grammar(self) -> Grammar:
        while self._skip(_BLANK) < len(self._text):
            head = _HEAD.match(self._text, self._at) or self._fail("Expected a rule's name and ::=")
            self._at = head.end()
            self._symbols += ["\n", head[1], "::="]
            self._read_body(self._rule(head[1]))
        root = self._rule("root")
        if missing := next((rule for rule in self._named.values() if not rule.alternatives), None):
            raise GrammarError(f"The rule {missing.name} is not defined")
        # The added rules come first, since a last rule that ends in `|` would run on into them.
        text = "\n".join([*self._added, " ".join(self._symbols)]) if self._is_respelled else self._text
        return Grammar(root, [*self._named.values(), *self._unnamed], text)

    def _read_body(self, rule: Rule) -> None:
        """Read to the end of the rule. A line's end does not end it inside a group, or after `::=` or `|`."""
        rule.alternatives = []  # the last definition counts
        groups = [_Group(rule, _Mark(0, 0, 0))]
        self._skip(_BLANK)
        while found := _SYMBOL.match(self._text, self._at):
            group, symbol = groups[-1], found[0]
            here = _Mark(len(group.sequence), len(self._symbols), self._rule_count)
            if found["repetition"]:
                if len(groups) == 1 and not set(symbol).isdisjoint("\r\n"):
                    self._fail("Outside a group, the counts must be on one line")
                self._repeat(group, found)
            elif symbol == "(":
                if len(groups) > MOST_DEPTH:
                    self._fail(f"Groups are nested more than {MOST_DEPTH} deep")
                groups.append(_Group(self._new(rule.name, []), here))
                self._symbols.append(symbol)
                self._rule_count += 1
            elif symbol in ("|", ")"):
                group.rule.alternatives.append(group.sequence)
                group.sequence, group.last = [], None
                self._symbols.append(symbol)
                if symbol == ")":
                    if len(groups) == 1:
                        self._fail("This parenthesis closes no group")
                    groups.pop()
                    self._add(groups[-1], group.start, [group.rule], 1)
            else:
                self._add(group, here, *self._items(found))
            if len(self._named) + len(self._unnamed) > _MOST_RULES:
                self._fail(f"There are more than {_MOST_RULES} rules, groups and repetitions")
            self._at = found.end()
            self._skip(_BLANK if len(groups) > 1 or symbol == "|" else _BLANK_IN_LINE)
        if len(groups) > 1:
            self._fail("Expected )")
        if self._text[self._at : self._at + 1] not in "\r\n":
            self._fail("Expected an item or the end of the line")
        rule.alternatives.append(groups[0].sequence)

    def _items(self, found: re.Match[str]) -> tuple[list[Rule | Terminal], int]:
        """Return what a name or a terminal stands for, and about how many elements llama.cpp makes of it."""
        symbol = found[0]
        if found["name"]:
            self._symbols.append(symbol)
            self._rule_count += 1
            return [self._rule(symbol)], 1
        if not found["token"] and r"\-" in symbol:  # only the newest builds know this escape
            symbol = re.sub(r"\\.", lambda escape: r"\x2D" if escape[0] == r"\-" else escape[0], symbol)
            self._is_respelled |= symbol != found[0]
        self._symbols.append(symbol)
        read = token
        if found["literal"]:
            read = literal
        elif found["class"]:
            read = character_class
        try:
            terminals = read(symbol)
        except ValueError as error:
            self._fail(str(error))
        return [*terminals], len(terminals) and max(len(symbol) - 2, 1)

    def _add(self, group: _Group, start: _Mark, items: list[Rule | Terminal], width: int) -> None:
        group.sequence += items
        group.last, group.width = start, width

    def _repeat(self, group: _Group, found: re.Match[str]) -> None:
        least, most = _COUNTS.get(found[0]) or self._counts(found)
        start = group.last
        if not (start and group.width):
            self._fail("There is nothing to repeat")
        optional = 1 if most is None else most - least
        self._elements += group.width * least + (group.width + _ELEMENTS_PER_RULE) * optional
        if self._elements > _MOST_ELEMENTS:
            self._fail(f"Written out, the repetitions have more than {_MOST_ELEMENTS} elements")
        repeated = [group.sequence[start.items :]]
        group.sequence[start.items :] = [] if most == 0 else [self._new(group.rule.name, repeated, least, most)]
        group.width = group.width * least + bool(optional)

        copied = max(self._rule_count - start.rules, 1) * (most or least or 1)
        if copied < _DROPPED_FROM:
            self._symbols.append(found[0])
            self._rule_count = max(self._rule_count + optional, start.rules + copied)
        else:
            self._symbols[start.symbols :] = [self._in_blocks(" ".join(self._symbols[start.symbols :]), least, most)]
            self._rule_count, self._is_respelled = start.rules + 1, True

    def _counts(self, found: re.Match[str]) -> tuple[int, int | None]:
        digits = found["least"], found["most"] if found["comma"] else found["least"]
        least, most = (int(each.lstrip("0")[:18] or 0) for each in digits)
        if digits[1] and most < least:
            self._fail("The least count is above the most")
        return least, most if digits[1] else None

    def _in_blocks(self, item: str, least: int, most: int | None) -> str:
        """Return the name of a rule for the same repetition, made of repetitions that every build takes."""
        unit = self._define(item)
        block = self._define(f"{unit}{{{_BLOCK}}}") if (most or least) >= _BLOCK else ""
        if most is None:
            rest = f"{unit}*"
        else:
            blocks, remainder = divmod(most - least, _BLOCK)
            rest = f"{unit}{{0,{remainder}}}"
            fewer = self._define(f"{unit}{{0,{_BLOCK - 1}}}") if blocks else ""
            for _ in range(blocks):
                rest = self._define(f"{fewer} | {block} {rest}")
        return self._define(f"{block} " * (least // _BLOCK) + f"{unit}{{{least % _BLOCK}}} {rest}")

    def _define(self, body: str) -> str:
        name = f"{self._prefix}-{len(self._added)}"
        self._added.append(f"{name} ::= {body}")
        return name

    def _rule(self, name: str) -> Rule:
        return self._named.get(name) or self._named.setdefault(name, Rule(name, []))

    def _new(self, name: str, alternatives: list[list[Rule | Terminal]], least: int = 1, most: int | None = 1) -> Rule:
        self._unnamed.append(rule := Rule(name, alternatives, least, most))
        return rule

    def _skip(self, blank: re.Pattern[str]) -> int:
        if found := blank.match(self._text, self._at):
            self._at = found.end()
        return self._at

    def _fail(self, reason: str) -> NoReturn:
        line = self._text.count("\n", 0, self._at) + 1
        column = self._at - self._text.rfind("\n", 0, self._at)
        raise GrammarError(f"{reason}, at line {line}, column {column}")
