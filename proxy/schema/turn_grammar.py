"""The grammar of a whole turn: the dialect's structure around the answer and the calls, with reasoning left free.

There is no lazy grammar. A trigger fires inside reasoning too, and a token that runs past one kills most builds.
Free text is cheap, because the server tests only the token that was sampled. A call may begin anywhere in it,
and the text itself cannot hold the beginning of one; so from there on, only the call is left.
"""

from dataclasses import dataclass
from functools import lru_cache

from proxy.parse.dialects import Dialect, Start
from proxy.parse.dialects.blocks import Channels, Region
from proxy.parse.dialects.markup import Pattern, is_markup
from proxy.schema import call_rules
from proxy.schema.automata import free_text
from proxy.schema.gbnf import NOTHING, Rules, literal
from proxy.schema.markup_rules import IDENTIFIER, markup

_SPACES = "[ ]{0,2}"  # a header is one line


@dataclass(frozen=True, slots=True)
class TurnConstraints:
    """The forms that a turn may take. The expressions refer to rules that are written elsewhere."""

    answer: str | None
    """The expression for the answer's JSON, or None for any text."""
    answer_is_container: bool
    tools: tuple[tuple[str, str], ...]
    """Each tool that may be called, with its arguments."""
    must_call: bool
    one_call: bool
    forbids_calls: bool
    text_after_calls: bool = False
    """Whether text may follow the calls even where none may come before them."""

    @property
    def is_free(self) -> bool:
        """Whether the model may answer with any text."""
        return not (self.answer or self.must_call)


@lru_cache(maxsize=32)
def turn_rules(dialect: Dialect, start: Start, wanted: TurnConstraints) -> str:
    """Return the rules for the structure of a turn, with `root` among them."""
    rules = Rules("t")
    if dialect.channels:
        rules.define("root", _ChannelRules(rules, dialect, dialect.channels, wanted).turn(start))
    else:
        rules.define("root", _RegionRules(rules, dialect, wanted).turn(start))
    return str(rules)


def _ending(rules: Rules, dialect: Dialect) -> str:
    trailers = dialect.trailers and rules.repeat(f"{rules.choice(*map(literal, dialect.trailers))} gap", 0, 4)
    return rules.choice(f"gap {trailers or ''}")


class _RegionRules:
    def __init__(self, rules: Rules, dialect: Dialect, wanted: TurnConstraints) -> None:
        self._rules = rules
        self._dialect = dialect
        self._wanted = wanted
        self._ending = _ending(rules, dialect)
        self._after_calls = rules.reserve() if wanted.is_free or wanted.text_after_calls else None
        self._text = self._after_calls if wanted.is_free else None
        self._calls = self._calls_after("")
        if self._after_calls:
            self._define_text(self._after_calls)

    def turn(self, start: Start) -> list[str]:
        rules, reasoning, wanted = self._rules, self._dialect.reasoning, self._wanted
        answer = self._answer(self._dialect.prompted if start is not Start.MID_ANSWER else "")
        if not reasoning or start not in (Start.UNDECIDED, Start.REASONING):
            return [answer]
        inside = self._reasoning(reasoning, answer)
        if start is not Start.REASONING:
            return [answer, f"gap {rules.choice(*map(literal, reasoning.open.words))} {inside}"]
        skips_reasoning = wanted.answer and wanted.answer_is_container and not wanted.must_call
        return [inside, f"gap {wanted.answer} gap"] if skips_reasoning else [inside]

    def _calls_after(self, prompted: str) -> str | None:
        """Return the expression for the calls and the rest of the turn, or None if no call is allowed."""
        syntax, wanted = self._dialect.calls, self._wanted
        if not (syntax and wanted.tools):
            return None
        rest = self._after_calls if self._after_calls and not wanted.one_call else self._ending
        return f"{call_rules.calls(self._rules, syntax, wanted.tools, wanted.one_call, prompted)} {rest}"

    def _define_text(self, name: str) -> None:
        rules, syntax = self._rules, self._dialect.calls
        exits: dict[str, str | None] = {}
        if syntax and self._calls:
            exits = dict.fromkeys(call_rules.beginnings(syntax, [name for name, _ in self._wanted.tools]))
            exits["`"] = _code(rules, name)
        elif syntax and self._wanted.forbids_calls:
            tags = [word for word in syntax.opening if is_markup(word) and word not in "".join(self._dialect.trailers)]
            exits = dict.fromkeys(tags or call_rules.beginnings(syntax, ()))
        then = rules.optional(self._calls) if self._calls else ""
        rules.define(name, [free_text(exits, lambda _: then).write(rules)])

    def _answer(self, prompted: str) -> str:
        rules, wrapper, wanted = self._rules, self._dialect.content, self._wanted
        ways = []
        if self._text:
            ways.append(self._text)
        elif wanted.answer and not wanted.must_call:
            fenced = f'"```" {rules.optional(literal("json"))} "\\n" gap {wanted.answer} gap "```"'
            ways.append(f"gap {rules.choice(wanted.answer, fenced)} {self._ending}")
        if wrapper and ways and (prompted or not self._text):
            openers = rules.choice(*(literal(word.removeprefix(prompted)) for word in wrapper.open.words))
            apart = literal(wrapper.open.trail) if prompted else ""
            ways = [f"gap {openers} {apart} {ways[0]}", *(() if prompted else ways)]
        if self._calls and (prompted or not self._text):
            end = self._dialect.end  # the answer that the prompt has opened may have to be closed first
            closer = rules.optional(f"{literal(end.words[0])} gap") if end else ""
            ways.append(f"gap {closer} {self._calls_after(prompted)}")
        return rules.choice(*ways)

    def _reasoning(self, region: Region, answer: str) -> str:
        """Return the rule for reasoning and what follows it. A call in it is only a possibility: the text may go on."""
        rules, words = self._rules, region.close.words
        exits = {
            word: f"{rules.choice(*(literal(w.removeprefix(word)) for w in words if w.startswith(word)))} {answer}"
            for word in words
        }
        then = "" if self._wanted.is_free else self._calls and rules.choice(self._calls)
        return free_text(exits, lambda _: then).write(rules)


def _code(rules: Rules, text: str) -> str:
    """Return the rule for what follows a backtick: a code span or fence, where a call is a quotation, then `text`."""
    span = free_text({"`": text, "\n": text}, lambda _: "").write(rules)
    fence = free_text({"```": text}, lambda _: "").write(rules)
    begun = rules.choice(NOTHING, rf'"\n" {text}', rf"[^`\n\x00] {span}")
    return rules.choice(begun, f'"`" {begun}', f'"``" {fence}')


class _ChannelRules:
    def __init__(self, rules: Rules, dialect: Dialect, syntax: Channels, wanted: TurnConstraints) -> None:
        self._rules = rules
        self._dialect = dialect
        self._syntax = syntax
        self._wanted = wanted
        self._ending = _ending(rules, dialect)
        self._start = markup(Pattern(syntax.start.text).parts, _SPACES)
        labels = (f"{_SPACES} {markup(Pattern(label).parts, _SPACES)}" for label in syntax.labels)
        self._labels = rules.choice(NOTHING, *labels)

    def turn(self, start: Start) -> list[str]:
        rules, syntax, wanted = self._rules, self._syntax, self._wanted
        message = rules.reserve()
        # The end's token alone binds the model to nothing, since it may have spelt it in order to speak of it.
        opener, *rest = Pattern(syntax.start.text).parts
        following = f"{_SPACES} {markup(rest, _SPACES)} {message}" if rest else message
        exits = {f"{syntax.end.words[0]}{opener}": following}
        text = free_text(exits, lambda _: "" if wanted.is_free else None).write(rules)
        answer = f"gap {wanted.answer} {self._ending}" if wanted.answer else text

        asides = [] if start is Start.CONTENT else [syntax.reasoning]
        asides += syntax.preambles if wanted.is_free else ()
        ways = [f"{self._header(each)} {text}" for each in asides]
        ways += [] if wanted.must_call else [f"{self._header(syntax.answer, self._labels)} {answer}"]
        ways += [self._calls()] if wanted.tools else []
        rules.define(message, ways)
        if start is Start.MID_ANSWER:
            return [answer]
        return [text] if start is Start.REASONING else [message, f"{self._start} {message}"]

    def _calls(self) -> str:
        """Return the rule for the calls and the rest of the turn."""
        rules, syntax, wanted = self._rules, self._syntax, self._wanted
        bodies = [(literal(name), arguments) for name, arguments in wanted.tools]
        if self._dialect.calls:
            # The body names the tool again, so a header's name matters only where it tells a call from text.
            names = [name for name, _ in bodies] + ([] if syntax.recipient else [IDENTIFIER])
            body = call_rules.calls(rules, self._dialect.calls, wanted.tools, wanted.one_call)
            bodies = [(rules.choice(*names), body)]
        calls = rules.reserve()
        further = [] if wanted.one_call else [f"gap {literal(syntax.end.words[0])} {self._start} {calls}"]
        rest = rules.choice(self._ending, *further)
        ways = []
        for name, body in bodies:
            headers = rules.choice(*(self._header(each, self._labels, name=name) for each in syntax.calls))
            ways.append(f"{headers} gap {body} {rest}")
        rules.define(calls, ways)
        return calls

    def _header(self, text: str, labels: str = "", **fields: str) -> str:
        delimiters = self._syntax.body.words
        delimiter = "" if text.endswith(delimiters) else f"{labels} {literal(delimiters[0])}"
        return f"{_SPACES if text[:1] == ' ' else ''} {markup(Pattern(text).parts, _SPACES, **fields)} {delimiter}"
