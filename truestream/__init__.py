"""A parser for what a language model writes: pieces of text go in, and reasoning, content and tool calls come out.

This is the gateway's own parser, for programs that generate in their own process. docs/library.md shows its use.
"""

from proxy import __version__
from truestream._events import Call, Content, Event, Reasoning
from truestream._parser import Parser

__all__ = ["Call", "Content", "Event", "Parser", "Reasoning", "__version__"]
