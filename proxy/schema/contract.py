"""What a Turn demands of its answer: the grammar that steers the model there, and the schemas that decide."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from proxy.core.errors import RequestError
from proxy.core.reading import is_deeper_than
from proxy.core.turn import Tool, Turn
from proxy.parse.dialects import Dialect, Start
from proxy.schema.findings import CompiledSchema
from proxy.schema.gbnf import PRIMITIVES
from proxy.schema.turn_grammar import TurnConstraints, turn_rules

LARGEST_SCHEMA = 1 << 20  # bytes
LARGEST_TOOLS = 4 << 20
DEEPEST_SCHEMA = 100  # levels of JSON
_LARGEST_GRAMMAR = 1 << 20  # characters; the arguments of tools beyond it are not steered


class Contract:
    """The compiled schemas of one turn, which give its grammar and validate its answer and its calls."""

    def __init__(
        self,
        turn: Turn,
        answer: CompiledSchema | None,
        tools: dict[str, CompiledSchema | None],
        anything: CompiledSchema | None,
        strictness: dict[str, bool],
    ) -> None:
        """Assemble the contract. A tool with None has no usable schema, and `anything` stands for any arguments."""
        self.answer = answer
        choice = turn.tool_choice
        self.strictness = strictness
        """Whether arguments that break the schema are an error, for each tool that may be called."""
        self.is_binding = bool(answer or any(self.strictness.values()) or choice.names is not None)
        self.tools = tools
        parts = [answer.rules] if answer else []
        arguments, size = [], 0
        for name, compiled in tools.items():
            assert anything
            size += len(compiled.rules) if compiled else 0
            steered = compiled if compiled and size <= _LARGEST_GRAMMAR else anything
            arguments.append((name, steered.expression))
            parts += (steered.rules, *steered.shared)
        self._rules = dict.fromkeys(parts)
        self._anything = anything
        self._wanted = TurnConstraints(
            answer=answer.expression if answer else None,
            answer_is_container=bool(answer and answer.types <= {"object", "array"}),
            tools=tuple(arguments),
            must_call=choice.required,
            one_call=not choice.parallel,
            forbids_calls=bool(turn.tools) and not tools,
        )

    def grammar(
        self, dialect: Dialect, start: Start, withheld: Sequence[str] = (), describes_tools: bool = False
    ) -> str | None:
        """Return the grammar of the turn, or None where nothing needs steering.

        It allows what the gateway removes afterwards, wherever a ban would bend that into something else. A call to a
        `withheld` tool would become a call to another. Where the prompt `describes_tools` in words, the model spells
        its markup out, so an invented `<result>` would become one more call, and a forbidden call some made-up tag.
        """
        wanted, rules = self._wanted, self._rules
        if describes_tools:
            wanted = replace(wanted, text_after_calls=True, forbids_calls=False)
        if withheld and (anything := self._anything) and not wanted.must_call:
            wanted = replace(wanted, tools=(*wanted.tools, *((name, anything.expression) for name in withheld)))
            rules = rules | dict.fromkeys((anything.rules, *anything.shared))
        if not (wanted.answer or wanted.tools or (wanted.forbids_calls and dialect.has_calls)):
            return None
        return "".join((turn_rules(dialect, start, wanted), *rules, PRIMITIVES))

    def steered(self, turn: Turn, with_tools: bool) -> Turn:
        """Return the turn for a backend that makes its own grammar, with the schemas by which it is to steer."""
        answer = turn.answer
        if answer and self.answer and self.answer.steering:
            answer = replace(answer, schema=msgspec.json.decode(self.answer.steering))

        def steered(tool: Tool) -> Tool:
            compiled = self.tools.get(tool.name)
            if not (with_tools and compiled and compiled.steering):
                return tool
            return replace(tool, parameters=msgspec.json.decode(compiled.steering))

        return replace(turn, answer=answer, tools=tuple(map(steered, turn.tools)))


def check_sizes(turn: Turn) -> None:
    """Raise `RequestError` for schemas that are too large or too deep, before we or the template spend work on them."""
    total = 0
    schemas = [(tool.path, tool.parameters) for tool in turn.tools]
    for path, schema in [*schemas, *([(turn.answer.path, turn.answer.schema)] if turn.answer else [])]:
        if is_deeper_than(DEEPEST_SCHEMA, schema):
            raise RequestError(f"{path}: the schema is nested more than {DEEPEST_SCHEMA} levels deep", param=path)
        size = len(msgspec.json.encode(schema))
        if size > LARGEST_SCHEMA:
            raise RequestError(f"{path}: the schema has {size} bytes, and {LARGEST_SCHEMA} are allowed", param=path)
        total = total + size
        if total > LARGEST_TOOLS:
            raise RequestError(f"tools: their schemas have more than the {LARGEST_TOOLS} bytes allowed", param="tools")
