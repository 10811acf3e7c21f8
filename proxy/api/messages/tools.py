"""The tools of a Messages request, which its history may load, add and remove."""

import json
from collections.abc import Container
from dataclasses import replace

from msgspec import Struct

from proxy.api.bodies import NO_PARAMETERS, convert, invalid, warn_left_out
from proxy.api.messages.body import ContentBlock, MessagesBody, ToolDefinition, option
from proxy.api.messages.client_tools import CLIENT_TOOLS, TOOLSETS
from proxy.core.turn import Json, Tool

SEARCH_TOOLS = frozenset(f"tool_search_tool_{way}{date}" for way in ("bm25", "regex") for date in ("", "_20251119"))
"""The server's searches among deferred tools. Offering all of those does their job."""

HOSTED_TOOLS = frozenset(
    {
        "advisor_20260301",
        *("code_execution_20250522", "code_execution_20250825", "code_execution_20260120", "code_execution_20260521"),
        "mcp_toolset",
        *("web_fetch_20250910", "web_fetch_20260209", "web_fetch_20260309", "web_fetch_20260318"),
        *("web_search_20250305", "web_search_20260209", "web_search_20260318"),
    }
)
"""The types that only Anthropic can run. An unknown type is taken for one of them, with a warning."""


class _Change(Struct):
    type: str
    name: str = ""
    server_name: str = ""
    definition: ToolDefinition | None = None


class _MemberConfig(Struct):
    enabled: bool | None = None
    defer_loading: bool | None = None


def member_name(toolset: str, name: str) -> str:
    """Return the name under which the model sees a tool, since two toolsets may have members of one name."""
    return f"{toolset}__{name}" if toolset else name


class ToolCatalog:
    """The tools of a conversation, as they stand after the blocks that it has been shown so far.

    A tool that arrives late goes to the end of the list, so that the prompt keeps its beginning.
    """

    def __init__(self, request: MessagesBody) -> None:
        """Declare the request's tools. Raises `RequestError` if one has no name, or the name of another."""
        self.members: dict[str, Json] = {}
        """The fields by which a `tool_use` block names each member of a toolset."""
        self.changes: list[Json] = []
        """The blocks that lead from the request's tools to the present ones."""
        self._declared: dict[str, list[Tool]] = {}  # by the name of a tool or a toolset
        self._present: dict[str, Tool] = {}
        self._deferred: dict[str, Tool] = {}
        self._hosted: set[str] = set()
        self._defers = True

        own = _own_names(request.tools)
        for index, server in enumerate(option(request.mcp_servers, list[Json], [])):
            self._declare(
                ToolDefinition(type="mcp_toolset", mcp_server_name=server.get("name")), f"mcp_servers[{index}]", own
            )
        for index, given in enumerate(request.tools):
            self._declare(given, f"tools[{index}]", () if _is_own(given) else own)

    @property
    def offered(self) -> tuple[Tool, ...]:
        """The tools that the model may call."""
        return tuple(tool for name, tool in self._present.items() if name not in self._hosted)

    @property
    def hosted(self) -> tuple[Tool, ...]:
        """The tools that the client expects the server to run."""
        return tuple(tool for name, tool in self._present.items() if name in self._hosted)

    def load(self, name: str) -> None:
        """Offer a deferred tool, which a search has found or the model has called."""
        if tool := self._deferred.pop(name, None):
            self._present[name] = tool
            self.changes.append({"type": "tool_addition", "tool": {"type": "tool_reference", "name": name}})

    def load_all(self) -> None:
        """Offer every deferred tool."""
        self._present |= self._deferred
        self._deferred.clear()

    def chosen(self, name: str) -> frozenset[str]:
        """Return the tools that a `tool_choice` names, and load them. Raises `RequestError` for a hosted tool."""
        if name in self._hosted:
            raise invalid("tool_choice", f"{name} is a hosted tool, which only Anthropic can run")
        names = [tool.name for tool in self._declared.get(name, ())] or [name]
        for each in names:
            self.load(each)
        return frozenset(names)

    def change(self, block: ContentBlock, path: str) -> None:
        """Apply a `tool_addition` or `tool_removal` block. A name that was never declared changes nothing."""
        change = convert(block.tool, _Change, f"{path}.tool")
        self.changes.append({"type": block.type, "tool": block.tool})
        if change.definition:
            self._declare(change.definition, f"{path}.tool.definition")
        elif change.type != "mcp_tool_reference":  # an MCP server's tools are unavailable as a whole
            for tool in self._declared.get(change.name or change.server_name, ()):
                self._deferred.pop(tool.name, None)
                if block.type == "tool_addition":
                    self._present[tool.name] = tool
                else:
                    self._present.pop(tool.name, None)

    def _declare(self, given: ToolDefinition, path: str, taken: Container[str] = ()) -> None:
        """Declare a tool or toolset, in place of any earlier one of its name, unless that name is `taken`."""
        kind = "custom" if given.type is None else given.type
        if kind in SEARCH_TOOLS:
            self._defers = False
            self.load_all()
        elif kind in TOOLSETS:
            self._declare_toolset(given, path, taken)
        elif kind == "custom" or kind in CLIENT_TOOLS:
            tool = _described(given, path)
            if tool.name not in taken:
                self._add(tool, given.defer_loading)
        elif (name := given.name or option(given.mcp_server_name, str, "") or kind) not in taken:
            if kind not in HOSTED_TOOLS:
                warn_left_out(kind)
            self._add(Tool(name, path=f"{path}.type"), given.defer_loading)
            self._hosted.add(name)

    def _declare_toolset(self, given: ToolDefinition, path: str, taken: Container[str]) -> None:
        toolset, actions = TOOLSETS[given.type or ""]
        tools, configs = [], option(given.configs, Json, {})
        for member, action in actions.items():
            name, config = member_name(toolset, member), option(configs.get(member), _MemberConfig, _MemberConfig())
            is_enabled = action.is_enabled if config.enabled is None else config.enabled
            if is_enabled and name not in taken:
                tools.append(Tool(name, action.description, action.schema, path=f"{path}.type"))
                self._add(tools[-1], config.defer_loading)
                self.members[name] = {"name": member, "toolset_name": toolset}
        if toolset not in taken:
            self._declared[toolset] = tools

    def _add(self, tool: Tool, defer_loading: object) -> None:
        self._declared[tool.name] = [tool]
        self._hosted.discard(tool.name)
        self._deferred.pop(tool.name, None)
        waits = defer_loading is True and self._defers and tool.name not in self._present
        (self._deferred if waits else self._present)[tool.name] = tool


def _is_own(given: ToolDefinition) -> bool:
    return given.type in (None, "custom")


def _own_names(tools: list[ToolDefinition]) -> set[str]:
    """Return the names of the tools that the client defines itself, which win over Anthropic's of the same name."""
    names: set[str] = set()
    for index, given in enumerate(tools):
        if _is_own(given) and given.name:
            if given.name in names:
                raise invalid(f"tools[{index}].name", f"{given.name} is declared twice")
            names.add(given.name)
    return names


def _described(given: ToolDefinition, path: str) -> Tool:
    if make := CLIENT_TOOLS.get(given.type or ""):
        tool = replace(make(given), path=f"{path}.type")
    elif given.name:
        tool = Tool("", given.description or "", given.input_schema or NO_PARAMETERS, path=f"{path}.input_schema")
    else:
        raise invalid(f"{path}.name", "Required, but missing")
    examples = [
        f"Example of the arguments: {json.dumps(each, ensure_ascii=False)}"
        for each in option(given.input_examples, list[Json], [])
    ]
    description = "\n".join(filter(None, [tool.description, *examples]))
    return replace(tool, name=given.name or tool.name, description=description, strict=bool(given.strict))
