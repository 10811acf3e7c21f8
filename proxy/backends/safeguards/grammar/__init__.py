"""The checks of a client's own GBNF, which llama.cpp would otherwise drop silently, abort on, or never finish.

Everything here is a pure function. Its time is linear in the grammar's size, and nothing recurses.
"""

from proxy.backends.safeguards.grammar.structure import check_structure
from proxy.backends.safeguards.grammar.syntax import GrammarError, parse
from proxy.backends.safeguards.grammar.triggers import Trigger, check_triggers

__all__ = ["GrammarError", "Trigger", "check_triggers", "checked_grammar"]


def checked_grammar(text: str) -> str:
    """Return the grammar as every build reads it, which is usually `text` itself. Raises GrammarError."""
    grammar = parse(text)
    check_structure(grammar)
    return grammar.text
