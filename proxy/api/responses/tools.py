"""The tools of a Responses request: those in `tools`, and those that its items add, find and remove."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from proxy.api.bodies import NO_PARAMETERS, ToolName, convert, invalid, warn_left_out
from proxy.api.free_text import free_text_tool
from proxy.api.responses import client_tools
from proxy.api.responses.client_tools import ClientTool
from proxy.core.errors import RequestError
from proxy.core.turn import Json, Tool

_State = Literal["on", "deferred", "off"]


class ToolReference(Struct):
    """A tool, or a namespace of tools, as a tool choice or an update names it."""

    type: str
    name: str | None = None
    namespace: str | None = None
    server_label: str | None = None


class _Grammar(Struct):
    syntax: str = ""
    definition: str = ""


class _Tool(Struct):
    name: ToolName
    description: str | None = None
    parameters: Json | None = None
    strict: bool | None = None
    format: _Grammar | None = None
    tools: list[Json] = []


class _Entry(Struct):
    definition: Json | None = None
    reference: ToolReference | None = None


class ToolUpdate(Struct):
    """The `tools` of a `configuration_update` item."""

    replace: list[_Entry] | None = None
    add: list[_Entry] | None = None
    remove: list[ToolReference] | None = None


class ToolKey(NamedTuple):
    """What tells one tool from all others: its name and namespace if the client named it, and otherwise its type."""

    type: str
    name: str = ""
    namespace: str = ""

    @property
    def flat_name(self) -> str:
        """The name for the model. `functions` is where tools without a namespace are, and Codex spells that out."""
        is_plain = self.namespace in ("", "functions")
        return self.name if is_plain else f"{self.namespace.rstrip('_')}__{self.name}"


_EVERY_TOOL = ToolKey("every")


@dataclass(frozen=True, slots=True)
class DeclaredTool:
    """A tool as the client knows it, with the function that the model is shown."""

    key: ToolKey
    function: Tool
    form: Literal["function", "custom", "hosted"] | ClientTool = "function"
    """The form of its calls. A hosted tool gets none."""


def function_key(name: str, namespace: str | None = None) -> ToolKey:
    """Return the key of a function or a custom tool."""
    return ToolKey("function", name, namespace or "")


def client_key(tool: ClientTool) -> ToolKey:
    """Return the key of a tool that OpenAI defines and the client runs."""
    return ToolKey("client", tool.name)


class Toolbox:
    """The tools that hold at the end of a conversation. Make all the changes before asking for names.

    A change to many tools is noted once, with its place in the order. The latest that covers a tool decides its state.
    """

    def __init__(self, tools: list[Json]) -> None:
        self._tools: dict[ToolKey, DeclaredTool] = {}
        self._descriptions: dict[str, str] = {}  # of the namespaces
        self._changes: dict[ToolKey, tuple[int, _State]] = {}
        self._order = count()
        for tool, state in self._read(tools, "tools"):
            if tool.key.type == "function" and tool.key in self._tools:
                path = tool.function.path.removesuffix(".parameters")
                raise invalid(f"{path}.name", f"{tool.key.flat_name} is declared twice")
            self._declare(tool, state)

    def add(self, tools: list[Json], path: str) -> None:
        """Add tools, in place of any with the same names. Raises `RequestError` if one is malformed."""
        for tool, state in self._read(tools, path):
            self._declare(tool, state)

    def load(self, tools: Any, path: str) -> list[ToolKey]:
        """Add the tools that a search has found, and return their keys. One that is malformed was not found."""
        found = []
        for index, fields in enumerate(tools if isinstance(tools, list) else ()):
            with suppress(RequestError):
                for tool, _ in self._read_one(convert(fields, Json), f"{path}[{index}]"):
                    self._declare(tool, "on")
                    found.append(tool.key)
        return found

    def update(self, update: ToolUpdate, path: str) -> None:
        """Apply a `configuration_update`. Raises `RequestError` if a definition is malformed."""
        if update.replace is not None:
            self._change(_EVERY_TOOL, "off")
        for reference in update.remove or ():
            self._switch(reference, "off")
        for name, entries in (("replace", update.replace), ("add", update.add)):
            for index, entry in enumerate(entries or ()):
                if entry.reference:
                    self._switch(entry.reference, "on")
                elif entry.definition:
                    for tool, state in self._read_one(entry.definition, f"{path}.{name}[{index}].definition"):
                        self._declare(tool, state)

    def name_of(self, key: ToolKey) -> str:
        """Return the name by which the model knows a tool, whether or not it is declared."""
        return self._names.get(key, key.flat_name)

    def chosen(self, references: list[ToolReference]) -> frozenset[str]:
        """Return the names of the tools that a tool choice means. Those that were deferred are loaded by it."""
        wanted = {key for reference in references for key in _keys_of(reference)}
        # OpenAI's choices have no field for a namespace.
        loose = {key for key in wanted if key.type == "function" and key not in self._tools}
        names, missing = set(), {key.flat_name for key in loose}
        for key, tool in self._tools.items():
            aliases = {function_key(key.name), function_key(key.flat_name)} & loose if key.namespace else set()
            if tool.form != "hosted" and (aliases or key in wanted or ToolKey("namespace", key.namespace) in wanted):
                if self._state(key) == "deferred":
                    self._change(key, "on")
                names.add(self.name_of(key))
                missing -= {alias.flat_name for alias in aliases}
        return frozenset(names | missing)

    def hosted(self) -> tuple[Tool, ...]:
        """Return the tools that the client expects the server to run."""
        return tuple(t.function for t in self._tools.values() if t.form == "hosted" and self._state(t.key) != "off")

    def offered(self) -> dict[str, DeclaredTool]:
        """Return the tools that the model is shown, by their names.

        A deferred tool waits only if the client can search for it. A namespace is described once, by its first tool,
        or by the search while all of its tools wait.
        """
        search = client_key(client_tools.TOOL_SEARCH)
        shown = ("on",) if search in self._tools and self._state(search) != "off" else ("on", "deferred")
        states = {key: self._state(key) for key, tool in self._tools.items() if tool.form != "hosted"}
        firsts = {key.namespace: key for key in reversed(states) if states[key] in shown}
        notes = {
            key: f"About the {space} tools: {self._descriptions[space]}"
            for space, key in firsts.items()
            if self._descriptions.get(space)
        }
        waiting = {key.namespace: None for key in states if states[key] == "deferred" and key.namespace not in firsts}
        if lines := [f"- {space}: {self._descriptions[space]}".removesuffix(": ") for space in waiting if space]:
            notes[search] = "\n".join(["These groups of tools can be found:", *lines])
        offered = {}
        for key in (key for key, state in states.items() if state in shown):
            tool, name = self._tools[key], self.name_of(key)
            description = "\n\n".join(filter(None, (tool.function.description, notes.get(key))))
            offered[name] = replace(tool, function=replace(tool.function, name=name, description=description))
        return offered

    @cached_property
    def _names(self) -> dict[ToolKey, str]:
        """Each tool's name. Where several want the same one, the client's own tools come first."""
        keys = [key for key, tool in self._tools.items() if tool.form != "hosted"]
        wanted, uses, names = {key.flat_name for key in keys}, Counter[str](), {}
        for key in sorted(keys, key=lambda key: key.type != "function"):
            name = key.flat_name
            uses[key.flat_name] += 1
            while uses[key.flat_name] > 1 and (name := f"{key.flat_name}_{uses[key.flat_name]}") in wanted:
                uses[key.flat_name] += 1
            names[key] = name
        return names

    def _declare(self, tool: DeclaredTool, state: _State) -> None:
        self._tools[tool.key] = tool
        self._change(tool.key, state)

    def _switch(self, reference: ToolReference, state: _State) -> None:
        for key in _keys_of(reference):
            self._change(key, state)

    def _change(self, key: ToolKey, state: _State) -> None:
        self._changes[key] = next(self._order), state

    def _state(self, key: ToolKey) -> _State:
        covering = key, ToolKey("namespace", key.namespace), _EVERY_TOOL
        return max(self._changes[each] for each in covering if each in self._changes)[1]

    def _read(self, tools: list[Json], path: str, namespace: str = "") -> Iterator[tuple[DeclaredTool, _State]]:
        for index, fields in enumerate(tools):
            yield from self._read_one(fields, f"{path}[{index}]", namespace)

    def _read_one(self, fields: Json, path: str, namespace: str = "") -> Iterator[tuple[DeclaredTool, _State]]:
        kind = str(fields.get("type", "function"))
        state: _State = "deferred" if fields.get("defer_loading") is True else "on"
        if kind == "namespace":
            group = convert(fields, _Tool, path)
            self._descriptions[group.name] = group.description or self._descriptions.get(group.name, "")
            yield from self._read(group.tools, f"{path}.tools", group.name)
        elif kind in ("function", "custom"):
            yield _named(convert(fields, _Tool, path), kind == "custom", path, namespace), state
        elif (tools := client_tools.functions_for(kind, fields)) is not None:
            for tool in tools:
                function = Tool(tool.name, tool.description, tool.parameters, tool.is_strict, f"{path}.parameters")
                yield DeclaredTool(client_key(tool), function, tool), "on"
        else:
            warn_left_out(kind)
            key = _hosted_key(kind, fields.get("server_label"))
            yield DeclaredTool(key, Tool(key.name, path=path), "hosted"), state


def _named(tool: _Tool, is_custom: bool, path: str, namespace: str) -> DeclaredTool:
    key, description = function_key(tool.name, namespace), tool.description or ""
    path += ".parameters"
    if is_custom:
        grammar = tool.format or _Grammar()
        return DeclaredTool(
            key, free_text_tool(tool.name, description, grammar.syntax, grammar.definition, path), "custom"
        )
    return DeclaredTool(key, Tool(tool.name, description, tool.parameters or NO_PARAMETERS, bool(tool.strict), path))


def _hosted_key(kind: str, server_label: object) -> ToolKey:
    return ToolKey("hosted", (f"{kind}__{server_label}" if server_label else kind)[:64])


def _keys_of(reference: ToolReference) -> list[ToolKey]:
    kind, name = reference.type, reference.name or ""
    if kind in ("function", "custom"):
        return [function_key(name, reference.namespace)]
    if kind == "namespace":
        return [ToolKey(kind, name)] if name else []
    tools = client_tools.functions_for(kind, {"execution": "client"}) or ()
    return [*map(client_key, tools), _hosted_key(kind, reference.server_label)]
