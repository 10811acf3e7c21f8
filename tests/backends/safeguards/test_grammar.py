"""The check of a client's GBNF and of its triggers."""

import pytest

from proxy.backends.safeguards.grammar import GrammarError, Trigger, check_triggers, checked_grammar
from proxy.parse.dialects import shipped
from tests.support.chat import tool
from tests.support.grammars import accepts, grammar_of, schema_format


def chain(length, body):
    """Rules that each use the next, for which `body` has an @."""
    rules = (f"r{n} ::= {body.replace('@', f'r{n + 1}')}\n" for n in range(length))
    return "root ::= r0\n" + "".join(rules) + f'r{length} ::= "x"'


ORDINARY = {
    "choice": 'root ::= "yes" | "no"',
    "layout": '# A\r\nroot ::=\r\n  ( "a" # one\n  | "#" ) |\n  my-Rule2 { 1 , 3 } # more\n\nmy-Rule2::="b"|\n"c"\n',
    "escapes": r'root ::= "\t\"\\-\x41\u00e9\U0001F600" [\]\[a-] [-+] [^\n"] [一-龥]+ .',
    "classes with NUL": r'root ::= [\x00-\x7F]+ [^\x00] ("a" | "\x00") "\x00"?',
    "tokens": "root ::= <think> !</think>* </think> <[65]> <[1,5-9]>",
    "sums": 'root ::= sum\nsum ::= term "+" sum | term\nterm ::= [0-9]+ | "(" sum ")"',
    "words": 'root ::= ([a-z]+ " "?)+ ([a-z]{1,20} " "?){1,50}',
    "palindromes": 'root ::= [a-z] root [a-z] | ""',
    "endless": 'root ::= "a" root',
    "optional items": 'root ::= ("- " [a-z]+ "\\n" | ""){1,40} ("a"?){5}',
    "unused empty loop": 'root ::= "a"\nunused ::= ("b"? "c"?)*',
    "defined twice": 'root ::= root\nroot ::= "a"',
    "many choices": "root ::= " + " | ".join(f'"city {n}"' for n in range(5000)),
    "deep groups": "root ::= " + "(" * 3000 + '"a"' + ")" * 3000,
    "long chain": chain(3000, '@ "y"'),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_grammar_passes_unchanged(name):
    assert checked_grammar(ORDINARY[name]) == ORDINARY[name]


def test_the_grammars_that_the_gateway_writes_pass():
    tools = [tool("save", n={"type": "integer"}, tags={"type": "array"}), tool("find", text={"type": "string"})]
    grammars = {grammar_of(name, tools=tools, **schema_format({"type": "object"})) for name in shipped()} - {None}
    assert len(grammars) > 20
    for grammar in grammars:
        checked_grammar(grammar)


HARMFUL = {
    "raw NUL": ('root ::= "a"\0 "b"', "NUL"),
    "escaped NUL": (r'root ::= "a\x00"', "no token matches"),
    "NUL by way of rules": ('root ::= "a" "b"? end\nend ::= [\\u0000]+ | [z-a]', "no token matches"),
    "NUL first": (r'root ::= "\x00"', "no token matches"),
    "beyond Unicode": (r'root ::= "a" "\UFFFFFFFF"', "no token matches"),
    "end token": ('root ::= "a" <|im_end|>', "no token matches"),
    "no token's id": ("root ::= <[99999999]>", "no token matches"),
    "llguidance": ('%llguidance {}\nstart: "a"', "llguidance"),
    "deep groups": ("root ::= " + '"a" (' * 50_000 + ")" * 50_000, "nested"),
    "long chain": (chain(10_001, "@"), "begin with the next"),
    "reversed counts": ('root ::= "a"{3,2}', "least count"),
    "huge count": ('root ::= "a"{0,' + "9" * 5000 + "}", "Written out"),
    "multiplied counts": ('root ::= "a"{1000}{1000}{1000}', "Written out"),
    "empty loop": ('root ::= ("a"?)*', "can be empty"),
    "empty loop by way of rules": ('root ::= "a" (gap gap){2,}\ngap ::= blank\nblank ::= " "*', "can be empty"),
    "many empty copies": ('root ::= ("a"?){24} "!"', "ways"),
    "left recursion": ('root ::= root "a" | "b"', "begin with itself"),
    "hidden left recursion": ('root ::= a root "x" | "y"\na ::= b\nb ::= ""', "begin with itself"),
    "unused left recursion": ('root ::= "a"\nu ::= v "a"\nv ::= u', "begin with itself"),
    "doubling beginnings": (chain(40, "@ | @"), "ways"),
    "doubling empty paths": ('root ::= "a" ' + "e " * 40 + '\ne ::= "" | ""', "ways"),
    "ambiguous recursion": ('root ::= "{" x\nx ::= [a-z] x "1" | [a-z] x "2" | ""', "ambiguous"),
    "mutual ambiguity": ('root ::= "ab" y | "c"\ny ::= root "1" | root "2"', "ambiguous"),
    "wide ambiguity": ("root ::= " + "".join(f'. root "{n}" | ' for n in range(30)) + '""', "ambiguous"),
    "ambiguous trees": ('root ::= [a-z] root root | ""', "ambiguous"),
    "doubling chain": (chain(40, '[a-z] @ "1" | [a-z] @ "2"'), "ambiguous"),
    "too long": ('root ::= "' + "a" * 2**20 + '"', "characters"),
    "too many rules": ('root ::= "a"' + "?" * 50_001, "rules"),
    # Builds from b7880 to b9222 would answer these without any grammar.
    "blank": (" ", "root is not defined"),
    "undefined rule": ("root ::= other", "other is not defined"),
    "underscore": ('root ::= "a"\nmy_rule ::= "b"', "line 2, column 1"),
    "unknown escape": (r"root ::= [\d]+", "escape"),
    "open literal": ('root ::= "a', "column 10"),
    "open group": ('root ::= ("a"', r"Expected \)"),
    "stray parenthesis": ('root ::= "a")', "closes no group"),
    "bar on a new line": ('root ::= "a"\n  | "b"', "line 2"),
    "counts over two lines": ('root ::= "a"{1,\n2}', "one line"),
    "nothing to repeat": ('root ::= ""*', "nothing to repeat"),
}


@pytest.mark.parametrize("name", HARMFUL)
def test_a_harmful_grammar_is_refused(name):
    grammar, reason = HARMFUL[name]
    with pytest.raises(GrammarError, match=reason):
        checked_grammar(grammar)


@pytest.mark.parametrize(
    ("body", "taken", "refused"),
    [
        (r'[a\-c]+ "\-\\-"', ["a-c-\\-"], ["b-\\-"]),
        ('"a"{3,2100} "!"', ["a" * n + "!" for n in (3, 1002, 1003, 2100)], ["aa!", "a" * 2101 + "!"]),
        ('"a"{2001,} |', ["", "a" * 2001, "a" * 2002], ["a" * 2000]),
        ('"<" ([ab]{1,100} # a word\n ","){0,30} ">"', ["<>", "<" + "ab," * 30 + ">"], ["<" + "a," * 31 + ">"]),
    ],
)
def test_a_form_that_some_builds_drop_is_respelled_with_the_same_meaning(body, taken, refused):
    respelled = checked_grammar(f"root ::= {body}")
    assert respelled != f"root ::= {body}"
    assert [accepts(respelled, text) for text in taken + refused] == [True] * len(taken) + [False] * len(refused)


CALL = 'root ::= " "? "<call" "s"{0,3} ">" [a-z]+ | "[" <[7]> "b"'


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (1, "<call>"),
        (1, "<callsss>ab"),
        (1, "[any token"),
        (2, r"<calls?>\w+"),
        (2, r"<callx?>"),
        (2, r"done\s*(<call>)"),
        (2, r"(?:<call>|<calls>)(?=[a-z\-])"),
        (3, r"[\s\S]*?(<call>)(?:\s*\w+,)*[^]*"),
    ],
)
def test_an_ordinary_trigger_passes(kind, value):
    check_triggers(CALL, (Trigger(kind, value),))


@pytest.mark.parametrize(
    ("kind", "value", "reason"),
    [
        (1, "<tool>", "cannot begin"),
        (1, "<callssss", "cannot begin"),
        (2, r"\[?<call>|x*", "empty"),
        (2, r"^<tool\s*>", "cannot begin"),
        (3, r"[\s\S]*?(<tool>)[\s\S]*", "cannot begin"),
        (1, "", "empty"),
        (1, "<call\0>", "NUL"),
        (1, "a" * 10_000, "characters"),
        *((2, pattern, "syntax") for pattern in ("(?<=a)b", "(?i)a", '{"name"', r"[\w-x]", "[b-a]", "[a", "a\\")),
        *((2, pattern, "nothing for it") for pattern in ("*a", "a)", r"a\1", "^*")),
        (2, "(a", "not closed"),
        (2, "a{3,2}", "least count"),
        (2, "(a{1000}){1000}", "states"),
        (2, "(.*)*!", "exponential"),
        (3, r"(?:\w+\s?)+!", "exponential"),
    ],
)
def test_a_harmful_trigger_is_refused(kind, value, reason):
    with pytest.raises(GrammarError, match=reason):
        check_triggers(CALL, (Trigger(1, "<call>"), Trigger(kind, value)))
