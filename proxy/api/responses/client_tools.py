"""The tools that OpenAI defines and the client runs.

OpenAI's models are trained on these, so a request gives only their type. Any other model needs each as a function.
The descriptions have examples because a small model gets the form wrong without them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from proxy.core.turn import Json


@dataclass(frozen=True, slots=True)
class ClientTool:
    """One such tool: the function that the model sees, and the item in which the client gets a call to it."""

    name: str
    id_prefix: str
    description: str
    parameters: Json
    place: str | tuple[str, ...]
    """The item's field that holds the arguments, or the fields that are the arguments themselves."""
    defaults: Json = field(default_factory=dict)
    """The arguments that the item must have, and that the model need not give."""
    constants: Json = field(default_factory=dict)
    """The item's other fields."""
    is_strict: bool = True
    """Whether a call is held to `parameters`, without which its item might not be valid."""

    @property
    def item_type(self) -> str:
        return f"{self.name}_call"

    def fields_for(self, arguments: Json) -> Json:
        """Return the fields of the item for a call."""
        if not isinstance(self.place, str):
            return {name: value for name, value in arguments.items() if name in self.place} | self.constants
        complete = arguments | {name: value for name, value in self.defaults.items() if name not in arguments}
        if self is APPLY_PATCH and complete.get("type") == "delete_file":
            del complete["diff"]
        return {self.place: complete} | self.constants

    def arguments_in(self, item: Json) -> Any:
        """Return the arguments of a past call as the model wrote them, without what was filled in since."""
        given = item.get(self.place) if isinstance(self.place, str) else {name: item.get(name) for name in self.place}
        if not isinstance(given, dict):
            return given
        return {name: value for name, value in given.items() if value not in (None, self.defaults.get(name))}


def _object(required: Json, **optional: Json) -> Json:
    properties = required | optional
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def _of(kind: str, description: str = "") -> Json:
    return {"type": kind} | ({"description": description} if description else {})


def _list(items: Json, description: str = "") -> Json:
    return _of("array", description) | {"items": items, "minItems": 1}


def _one_of(*names: str) -> Json:
    return {"type": "string", "enum": list(names)}


_TEXT, _INTEGER = _of("string"), _of("integer")
_TIMEOUT = _of("integer", "How long to wait, in milliseconds.")
_POINT = {"x": _INTEGER, "y": _INTEGER}
_ACTIONS: dict[str, Json] = {
    "screenshot": {},
    "click": {"button": _one_of("left", "right", "wheel", "back", "forward"), **_POINT},
    "double_click": {**_POINT, "keys": {"type": "array", "items": _TEXT, "description": "Keys to hold, if any."}},
    "move": _POINT,
    "drag": {"path": _list(_object(_POINT))},
    "scroll": {**_POINT, "scroll_x": _INTEGER, "scroll_y": _INTEGER},
    "type": {"text": _TEXT},
    "keypress": {"keys": _list(_TEXT, "Keys to press together, such as CTRL and C.")},
    "wait": {},
}
_ACTION = {"anyOf": [_object({"type": _one_of(name), **fields}) for name, fields in _ACTIONS.items()]}

SHELL = ClientTool(
    "shell",
    "sh_",
    "Run shell commands on the user's machine, one after another. You get the output and the exit code of each.",
    _object(
        {"commands": _list(_TEXT, 'Whole command lines, each with its arguments, such as ["wc -l notes.txt"].')},
        timeout_ms=_TIMEOUT,
        max_output_length=_of("integer", "The most characters of output to return."),
    ),
    "action",
    defaults={"timeout_ms": None, "max_output_length": None},
    constants={"environment": {"type": "local"}},
)
LOCAL_SHELL = ClientTool(
    "local_shell",
    "lsh_",
    "Run one program on the user's machine, and get its output. No shell is involved unless you start one.",
    _object(
        {"command": _list(_TEXT, 'The program and then its arguments, such as ["sh", "-c", "ls | wc -l"].')},
        working_directory=_TEXT,
        timeout_ms=_TIMEOUT,
    ),
    "action",
    defaults={"type": "exec", "env": {}},
)
APPLY_PATCH = ClientTool(
    "apply_patch",
    "apc_",
    "Create, change or delete one file.\n"
    "For create_file, `diff` is the whole file, with + before every line. For example:\n"
    "+first line\n+second line\n"
    "For update_file, `diff` has a hunk for each change. A hunk begins with the line @@, without line numbers. Each "
    "further line begins with a space if it stays, - if it goes, or + if it is new. Copy enough lines around the "
    "change, exactly, to show where it is. For example:\n"
    "@@\n def area(r):\n-    return 3 * r * r\n+    return pi * r * r\n"
    "For delete_file, give no `diff`.",
    _object(
        {"type": _one_of("create_file", "update_file", "delete_file"), "path": _TEXT},
        diff=_of("string", "Every line begins with +, -, a space or @@."),
    ),
    "operation",
    defaults={"diff": ""},
)
TOOL_SEARCH = ClientTool(
    "tool_search",
    "tsc_",
    "Search for tools that are not loaded yet. You can call those that are found from your next step on.",
    _object({"query": _of("string", "What the tool should do.")}),
    "arguments",
    constants={"execution": "client"},
    is_strict=False,  # its item takes any arguments, and the client may bring a schema of its own
)
COMPUTER = ClientTool(
    "computer",
    "cu_",
    "Use the mouse and keyboard of a computer. You get a screenshot afterwards, so begin by taking one. "
    "Positions are pixels from its top left corner.",
    _object({"actions": _list(_ACTION)}),
    ("action", "actions"),
    constants={"pending_safety_checks": []},
)
VIDEO_METADATA = ClientTool(
    "video_metadata",
    "vmc_",
    "Get the length and the size of one of the user's videos, and whether it has sound.",
    _object({"video_id": _TEXT}),
    ("video_id",),
    constants={"execution": "client"},
)
_INTERVAL = {"video_id": _TEXT, "start_seconds": _of("number"), "end_seconds": _of("number")}
VIDEO_READ = ClientTool(
    "video_read",
    "vrc_",
    "Get pictures or sound from a part of one of the user's videos.",
    _object(
        _INTERVAL | {"modalities": _list(_one_of("frames", "audio"))},
        frames=_object({"fps": _of("number", "Pictures for each second of video.")}),
    ),
    (*_INTERVAL, "modalities", "frames"),
    constants={"execution": "client"},
)
ALL = (SHELL, LOCAL_SHELL, APPLY_PATCH, TOOL_SEARCH, COMPUTER, VIDEO_METADATA, VIDEO_READ)


def functions_for(kind: str, declaration: Json) -> list[ClientTool] | None:
    """Return the functions that stand for a declared tool, or None if the server is expected to run it."""
    return _DECLARATIONS[kind](declaration) if kind in _DECLARATIONS else None


def _shell(declaration: Json) -> list[ClientTool] | None:
    match declaration.get("environment"):
        case {"type": "local", "skills": [_, *_] as skills}:
            known = (skill for skill in skills if isinstance(skill, dict))
            lines = [f"- {skill.get('name')} ({skill.get('path')}): {skill.get('description')}" for skill in known]
            words = "Each of these skills is a folder. Read the SKILL.md in it when the task calls for that skill."
            return [replace(SHELL, description="\n".join([SHELL.description, words, *lines]))]
        case {"type": "local"} | None:
            return [SHELL]
    return None  # in a container of OpenAI's


def _search(declaration: Json) -> list[ClientTool]:
    if declaration.get("execution") != "client":
        return []  # there is nothing to search for, since every deferred tool is then shown
    kinds = {"description": str, "parameters": dict}
    own: Json = {name: value for name, kind in kinds.items() if isinstance(value := declaration.get(name), kind)}
    return [replace(TOOL_SEARCH, **own)]


def _computer_preview(declaration: Json) -> list[ClientTool]:
    width, height, system = map(declaration.get, ("display_width", "display_height", "environment"))
    description = f"{COMPUTER.description} The screen is {width} by {height}, and the system is {system}."
    return [replace(COMPUTER, description=description, parameters=_object({"action": _ACTION}))]


def _video(declaration: Json) -> list[ClientTool] | None:
    return [VIDEO_METADATA, VIDEO_READ] if declaration.get("execution") == "client" else None


_DECLARATIONS: dict[str, Callable[[Json], list[ClientTool] | None]] = {
    "shell": _shell,
    "local_shell": lambda _: [LOCAL_SHELL],
    "apply_patch": lambda _: [APPLY_PATCH],
    "tool_search": _search,
    "computer": lambda _: [COMPUTER],
    "computer_use_preview": _computer_preview,
    "computer_use": _computer_preview,  # as a tool choice
    "video_read": _video,
}
