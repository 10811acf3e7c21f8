"""Every shape of request that the installed SDK can make is decided on, and is taken."""

from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Literal, Required, Union, get_args, get_origin, get_type_hints

import pytest
from openai.types.beta import BetaResponseInputItemParam, BetaToolParam
from openai.types.responses import ResponseInputItemParam, ToolParam
from typing_extensions import is_typeddict

from proxy.api.responses.items import ITEMS
from proxy.api.responses.parts import PARTS
from proxy.api.responses.request import read_request

USER = {"role": "user", "content": "Hi"}
# For each type of tool: the functions that the model may get for it, and whether it may be hosted.
TOOLS = {
    "function": ({"a"}, False),
    "custom": ({"a"}, False),
    "namespace": ({"a__a"}, False),
    "shell": ({"shell"}, True),
    "local_shell": ({"local_shell"}, False),
    "apply_patch": ({"apply_patch"}, False),
    "tool_search": ({"tool_search"}, False),
    "computer": ({"computer"}, False),
    "computer_use_preview": ({"computer"}, False),
    "video_read": ({"video_metadata", "video_read"}, True),
    **dict.fromkeys(("web_search", "web_search_2025_08_26", "file_search", "mcp", "clock"), (set(), True)),
    **dict.fromkeys(("web_search_preview", "web_search_preview_2025_03_11", "image_generation"), (set(), True)),
    **dict.fromkeys(("code_interpreter", "programmatic_tool_calling"), (set(), True)),
}


@cache
def examples(hint):
    """Values of a type. Each alternative of each field is in one of them, beside the required fields alone."""
    origin, inner = get_origin(hint), get_args(hint)
    if is_typeddict(hint):
        fields = get_type_hints(hint, include_extras=True)
        least = {name: examples(each)[0] for name, each in fields.items() if get_origin(each) is Required}
        return [least, *(least | {name: value} for name, each in fields.items() for value in examples(each))]
    if origin in (Required, Annotated):
        return examples(inner[0])
    if origin in (Union, UnionType):
        return [value for each in inner for value in examples(each)]
    if origin is Literal:
        return list(inner)
    if origin is dict or hint is object:
        return [{}]
    if origin:
        return [[value] for value in examples(inner[0])] + [[]]
    return [{str: "a", int: 1, float: 0.5, bool: True, NoneType: None}[hint]]


@pytest.mark.parametrize("hint", [ResponseInputItemParam, BetaResponseInputItemParam], ids=["stable", "beta"])
def test_every_item_and_part_is_decided_on_and_taken(hint):
    # The store replaces references.
    items = [item for item in examples(hint) if "role" in item or item.get("type") not in (None, "item_reference")]
    kinds = {item.get("type", "message") for item in items}
    assert {"message", "shell_call_output"} <= kinds <= ITEMS.keys()

    lists = [item.get(name) for item in items for name in ("content", "summary", "output")]
    parts = {part["type"] for found in lists if isinstance(found, list) for part in found if "type" in part}
    assert {"input_text", "input_file"} <= parts <= PARTS.keys()

    for item in items:
        assert read_request({"input": [USER, item]}).turn.messages[0].content == "Hi"


@pytest.mark.parametrize("hint", [ToolParam, BetaToolParam], ids=["stable", "beta"])
def test_every_tool_is_decided_on(hint):
    found = {}
    for tool in examples(hint):
        turn = read_request({"input": "Hi", "tools": [tool]}).turn
        names, is_hosted = found.get(tool["type"], (set(), False))
        found[tool["type"]] = names | {each.name for each in turn.tools}, is_hosted or bool(turn.hosted_tools)
    assert "shell" in found
    assert found == {kind: TOOLS.get(kind) for kind in found}
