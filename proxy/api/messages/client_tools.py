"""Descriptions and schemas for the tools that Anthropic defines and the client runs.

A request gives only their type, since Claude is trained on them. Any other model has to be told. The names of the
arguments are Anthropic's, as the client's code reads them.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from proxy.api.messages.body import ToolDefinition
from proxy.core.turn import Json, Tool


class ToolAction(NamedTuple):
    """One thing that a tool can do: a command of a single tool, or a member of a toolset."""

    description: str
    required: Json = {}
    optional: Json = {}
    is_enabled: bool = True
    """Whether a toolset has this member when the request does not say."""

    @property
    def schema(self) -> Json:
        return {"type": "object", "properties": self.required | self.optional, "required": list(self.required)}


def _typed(kind: str, description: str, **more: object) -> Json:
    return {"type": kind, "description": description, **more}


_text, _integer, _number = partial(_typed, "string"), partial(_typed, "integer"), partial(_typed, "number")


def _integers(count: int, description: str) -> Json:
    return _typed("array", description, items={"type": "integer"}, minItems=count, maxItems=count)


def _with_commands(name: str, purpose: str, selector: str, actions: Mapping[str, ToolAction]) -> Tool:
    """Return one tool whose argument `selector` chooses among the actions.

    The schema is flat, since templates show little of a `oneOf`. The description says what each action takes.
    """
    lines, properties = [f"{purpose} `{selector}` is one of:"], {selector: {"type": "string", "enum": list(actions)}}
    for command, action in actions.items():
        arguments = ", ".join([*action.required, *(f"optional {each}" for each in action.optional)])
        lines.append(f"- {command}{f' ({arguments})' if arguments else ''}: {action.description}")
        properties |= action.required | action.optional
    always = [each for each in properties if all(each in action.required for action in actions.values())]
    return Tool(name, "\n".join(lines), {"type": "object", "properties": properties, "required": [selector, *always]})


def _without(actions: Mapping[str, ToolAction], *names: str) -> dict[str, ToolAction]:
    return {name: action for name, action in actions.items() if name not in names}


# The shell, and waiting


def _bash(_: ToolDefinition) -> Tool:
    action = ToolAction(
        "Run a command in a bash shell and get its output. The shell keeps its directory and variables between calls."
        " Nobody can type into it, so avoid commands that wait for input.",
        optional={
            "command": _text("The command line. Always give it, unless you restart."),
            "restart": _typed("boolean", "True replaces the shell with a fresh one."),
        },
    )
    return Tool("bash", action.description, action.schema)


def _wait(given: ToolDefinition) -> Tool:
    limit = f" One wait lasts at most {given.max_wait_seconds} seconds." if given.max_wait_seconds else ""
    action = ToolAction(
        f"Wait for news from a call that is still running. Use it only when you have nothing else to do.{limit}",
        optional={"timeout_seconds": _integer("How long to wait at most.")},
    )
    return Tool("wait", action.description, action.schema)


# Files

_PATH = {"path": _text("The path of the file or directory.")}
_LINE = {"insert_line": _integer("The number of the line after which the text goes. 0 is the top of the file.")}
_NEW = {"new_str": _text("The new text.")}
_EDITS = {
    "view": ToolAction(
        "Show a file with line numbers, or list a directory.",
        _PATH,
        {"view_range": _integers(2, "The first and last line to show, counted from 1. -1 is the last of the file.")},
    ),
    "create": ToolAction("Write a whole file.", _PATH | {"file_text": _text("All the text of the file.")}),
    "str_replace": ToolAction(
        "Replace one passage of a file.",
        _PATH | {"old_str": _text("The passage, exactly as it stands, with its spaces. It must occur once.")} | _NEW,
    ),
    "insert": ToolAction("Add lines to a file.", _PATH | _LINE | {"insert_text": _text("The lines to add.")}),
}
_OLD_EDITS = _EDITS | {"insert": _EDITS["insert"]._replace(required=_PATH | _LINE | _NEW)}
_UNDO = {"undo_edit": ToolAction("Take back the last change to a file.", _PATH)}
_MEMORY = _EDITS | {
    "delete": ToolAction("Remove a file or directory.", _PATH),
    "rename": ToolAction(
        "Move a file or directory.", {"old_path": _text("Where it is."), "new_path": _text("Where it goes.")}
    ),
}


def _editor(name: str, actions: Mapping[str, ToolAction], given: ToolDefinition) -> Tool:
    limit = f" A view is cut after {given.max_characters} characters." if given.max_characters else ""
    return _with_commands(name, f"Read and change text files.{limit}", "command", actions)


def _memory(_: ToolDefinition) -> Tool:
    purpose = (
        "Keep notes that outlast this conversation, as files under /memories. View that directory before you begin a"
        " task, and write down what you will need later."
    )
    return _with_commands("memory", purpose, "command", _MEMORY)


# The desktop

_POINT = {"coordinate": _integers(2, "x and y, in pixels from the top left corner.")}
_TEXT = {"text": _text("The text to type, or the keys to press or hold, such as Return or ctrl+s.")}
_SECONDS = {"duration": _integer("The time in seconds.")}
_REGION = {"region": _integers(4, "The left, top, right and bottom edge, in pixels.")}
_DIRECTION = {"scroll_direction": {"type": "string", "enum": ["up", "down", "left", "right"]}}
_AMOUNT = {"scroll_amount": _integer("The number of steps of the wheel.")}
_REPEAT = {"repeat": _integer("How many times to press.")}
_CLICKS = {
    "left_click": "Click.",
    "right_click": "Click the right button.",
    "middle_click": "Click the middle button.",
    "double_click": "Click twice.",
    "triple_click": "Click three times.",
}
_DESKTOP = {
    "screenshot": ToolAction("Get a picture of the screen."),
    "zoom": ToolAction("Get an enlarged picture of a part of the screen.", _REGION),
    "cursor_position": ToolAction("Find out where the pointer is."),
    "mouse_move": ToolAction("Move the pointer.", _POINT),
    **{name: ToolAction(words, {}, _POINT | _TEXT) for name, words in _CLICKS.items()},
    "left_click_drag": ToolAction(
        "Drag from one point to another.", {"start_coordinate": _integers(2, "x and y of the start.")} | _POINT, _TEXT
    ),
    "left_mouse_down": ToolAction("Press the left button and keep it down."),
    "left_mouse_up": ToolAction("Let go of the left button."),
    "scroll": ToolAction("Turn the mouse wheel.", _DIRECTION | _AMOUNT, _POINT | _TEXT),
    "type": ToolAction("Type text.", _TEXT),
    "key": ToolAction("Press a key, or several together.", _TEXT),
    "hold_key": ToolAction("Keep keys down for a time.", _TEXT | _SECONDS),
    "wait": ToolAction("Let time pass.", _SECONDS),
}
_FIRST_DESKTOP = {name: _DESKTOP[name] for name in ("screenshot", "cursor_position", "mouse_move", "type", "key")} | {
    **{name: ToolAction(f"{words} Move the pointer first.") for name, words in _CLICKS.items() if "triple" not in name},
    "left_click_drag": ToolAction("Drag from the pointer to a point.", _POINT),
}


def _computer(actions: Mapping[str, ToolAction], given: ToolDefinition) -> Tool:
    width, height = given.display_width_px, given.display_height_px
    size = f" The screen is {width} pixels wide and {height} high." if width and height else ""
    purpose = f"Work a computer with its mouse and keyboard. Look at the screen before you act.{size}"
    return _with_commands("computer", purpose, "action", actions if given.enable_zoom else _without(actions, "zoom"))


# The browser


def _place(kind: str, description: str, **fields: Json) -> Json:
    return ToolAction("", {"type": {"type": "string", "enum": [kind]}} | fields).schema | {"description": description}


_PIXEL = _place("coordinate", "A point, in pixels from the top left.", x={"type": "integer"}, y={"type": "integer"})
_ELEMENT = _place("ref", "An element, by the ref that read_page or find gave it.", ref={"type": "string"})
_AT_PIXEL, _AT_ELEMENT, _AT_EITHER = {"target": _PIXEL}, {"target": _ELEMENT}, {"target": {"anyOf": [_ELEMENT, _PIXEL]}}
_TEXTS = partial(_typed, "array", items={"type": "string"})
_TAB = {"tab_id": _text("The id of a tab.")}
_IN_A_TAB = {
    "navigate": ToolAction("Open a page.", {"url": _text("Its address, or one of: back, forward, reload.")}),
    "screenshot": ToolAction("Get a picture of what the tab shows."),
    "zoom": ToolAction("Get an enlarged picture of a part of the tab.", _REGION),
    "get_page_text": ToolAction("Get the text of the page."),
    "read_page": ToolAction(
        "Get the page's elements as a tree, each with a ref.",
        optional={
            "filter": _text("Leave it out for the visible elements.", enum=["interactive", "all"]),
            "ref": _text("The element to begin at."),
            "depth": _integer("How many levels to show."),
        },
    ),
    "find": ToolAction("Look for elements, and get their refs.", {"query": _text("What to look for, in words.")}),
    **{
        name: ToolAction(words, _AT_EITHER, {"modifiers": _text("Keys to hold meanwhile, such as shift.")})
        for name, words in _CLICKS.items()
    },
    "hover": ToolAction("Rest the pointer on something.", _AT_EITHER),
    "mouse_move": ToolAction("Move the pointer.", _AT_PIXEL),
    "left_click_drag": ToolAction("Drag from one point to another.", {"from": _PIXEL} | _AT_PIXEL),
    **{name: _DESKTOP[name]._replace(required=_AT_PIXEL) for name in ("left_mouse_down", "left_mouse_up")},
    "scroll": ToolAction("Turn the mouse wheel.", _AT_PIXEL | _DIRECTION, _AMOUNT),
    "scroll_to": ToolAction("Bring an element into view.", _AT_ELEMENT),
    "form_input": ToolAction(
        "Fill in a field of a form.", _AT_ELEMENT | {"value": {"type": ["string", "number", "boolean"]}}
    ),
    **{name: _DESKTOP[name] for name in ("type", "hold_key", "wait")},
    "key": _DESKTOP["key"]._replace(optional=_REPEAT),
    "file_upload": ToolAction(
        "Choose files for a file field. Give paths or document_ids.",
        _AT_ELEMENT,
        {"paths": _TEXTS("Files on the browser's machine."), "document_ids": _TEXTS("Files that you were given.")},
        is_enabled=False,
    ),
    "read_console": ToolAction("Get the console's new messages.", is_enabled=False),
    "read_network": ToolAction("Get the page's new network requests.", is_enabled=False),
    "javascript_exec": ToolAction(
        "Evaluate JavaScript in the page.", {"text": _text("Code whose last expression is the result.")}, {}, False
    ),
}
_BROWSER = {name: action._replace(optional=action.optional | _TAB) for name, action in _IN_A_TAB.items()} | {
    "new_tab": ToolAction("Open an empty tab."),
    "list_tabs": ToolAction("List the open tabs."),
    "switch_tab": ToolAction("Make a tab the active one, on which calls without a tab_id act.", _TAB),
    "close_tab": ToolAction("Close a tab.", _TAB),
}

CLIENT_TOOLS: dict[str, Callable[[ToolDefinition], Tool]] = {
    "bash_20241022": _bash,
    "bash_20250124": _bash,
    "computer_20241022": partial(_computer, _FIRST_DESKTOP),
    "computer_20250124": partial(_computer, _without(_DESKTOP, "zoom")),
    "computer_20251124": partial(_computer, _DESKTOP),
    "memory_20250818": _memory,
    "text_editor_20241022": partial(_editor, "str_replace_editor", _OLD_EDITS | _UNDO),
    "text_editor_20250124": partial(_editor, "str_replace_editor", _OLD_EDITS | _UNDO),
    "text_editor_20250429": partial(_editor, "str_replace_based_edit_tool", _OLD_EDITS),
    "text_editor_20250728": partial(_editor, "str_replace_based_edit_tool", _EDITS),
    "wait_20261101": _wait,
}
"""For each type, the function that makes the tool from the request's options."""

TOOLSETS: dict[str, tuple[str, Mapping[str, ToolAction]]] = {
    "browser_toolset_20260801": ("browser", _BROWSER),
    "computer_toolset_20260801": ("computer", _DESKTOP | {"key": _DESKTOP["key"]._replace(optional=_REPEAT)}),
}
"""For each type, the toolset's name and its members. Each member is a tool of its own."""
