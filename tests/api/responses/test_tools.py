"""Which tools the model is offered, and under which names."""

import pytest

from proxy.api.responses.request import read_request
from proxy.core.errors import RequestError

SEARCH = {"type": "tool_search", "execution": "client"}


def function(name, **fields):
    return {"type": "function", "name": name} | fields


def group(name, *tools, description=""):
    return {"type": "namespace", "name": name, "description": description, "tools": list(tools)}


def turn_of(tools, *items, **fields):
    return read_request({"input": [{"role": "user", "content": "Hi"}, *items], "tools": tools} | fields).turn


def described(turn):
    return {tool.name: tool.description for tool in turn.tools}


def test_a_conversation_in_the_shape_of_codex():
    script = {"type": "custom", "name": "exec", "format": {"type": "grammar", "syntax": "lark", "definition": "s: /./"}}
    tools = [group("functions", script, function("wait")), group("clock", function("sleep"), description="Time.")]
    passed = {"internal_chat_message_metadata_passthrough": {"turn_id": "t"}}
    items = [
        {"type": "additional_tools", "id": "at_1", "role": "developer", "tools": tools},
        {"type": "message", "id": "msg_1", "role": "developer", "content": [{"type": "input_text", "text": "Rules"}]},
        {"type": "message", "id": "msg_2", "role": "user", "content": [{"type": "input_text", "text": "Go"}]} | passed,
        {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm."}], "content": None},
        {"type": "custom_tool_call", "call_id": "c", "name": "exec", "namespace": "functions", "input": "go()"},
        {"type": "custom_tool_call_output", "call_id": "c", "output": [{"type": "input_text", "text": "Went"}]},
    ]
    fields = {"reasoning": {"effort": "low", "context": "all_turns"}, "text": {"verbosity": "low"}, "store": False}
    turn = read_request({"input": items, "client_metadata": {"turn_id": "t"}} | fields).turn
    assert list(described(turn)) == ["exec", "wait", "clock__sleep"]
    assert [(each.role, each.content) for each in turn.messages] == [
        *(("system", "Rules"), ("user", "Go"), ("assistant", ""), ("tool", "Went"))
    ]
    assert (turn.messages[2].reasoning, turn.messages[2].calls[0].name) == ("Hm.", "exec")


def test_a_namespace_is_described_once():
    turn = turn_of([group("mail", function("read", description="Read."), function("send"), description="The inbox.")])
    assert described(turn) == {"mail__read": "Read.\n\nAbout the mail tools: The inbox.", "mail__send": ""}


def test_a_later_declaration_replaces_an_earlier_one():
    added = {"type": "additional_tools", "tools": [function("f", description="New"), function("g")]}
    assert described(turn_of([function("f", description="Old")], added)) == {"f": "New", "g": ""}


def test_deferred_tools_wait_for_the_clients_search():
    mail = group("mail", function("read", defer_loading=True), description="The inbox.")
    tools = [SEARCH | {"description": "Look."}, function("late", defer_loading=True), mail]
    assert described(turn_of(tools)) == {
        "tool_search": "Look.\n\nThese groups of tools can be found:\n- mail: The inbox."
    }
    call = {"type": "tool_search_call", "call_id": "c", "execution": "client", "arguments": {"query": "mail"}}
    found = {"type": "tool_search_output", "call_id": "c", "tools": [mail, function("new"), {"type": "function"}]}
    turn = turn_of(tools, call, found)
    assert list(described(turn)) == ["tool_search", "mail__read", "new"]
    assert turn.messages[1].calls[0].arguments == '{"query": "mail"}'
    assert turn.messages[2].content == "These tools are now loaded: mail__read, new"
    assert list(described(turn_of(tools, tool_choice=function("late")))) == ["tool_search", "late"]


@pytest.mark.parametrize("search", [[], [{"type": "tool_search"}]])
def test_without_it_they_are_shown(search):
    turn = turn_of([*search, function("late", defer_loading=True)])
    assert (list(described(turn)), turn.hosted_tools) == (["late"], ())


def test_updates_switch_tools_off_and_on():
    tools = [function("f"), group("n", function("a"), function("b")), {"type": "shell"}, {"type": "web_search"}]
    updates = [
        ({"remove": [{"type": "namespace", "name": "n"}, {"type": "web_search"}]}, ["f", "shell"]),
        ({"add": [{"reference": function("b", namespace="n")}], "remove": [{"type": "shell"}]}, ["f", "n__b"]),
        ({"replace": [{"definition": function("g")}, {"reference": {"type": "web_search"}}]}, ["g", "web_search"]),
        ({"replace": []}, []),
    ]
    items = []
    for update, names in updates:
        items.append({"type": "configuration_update", "tools": update})
        turn = turn_of(tools, *items)
        assert [tool.name for tool in turn.tools + turn.hosted_tools] == names


def test_hosted_tools_are_named_with_their_places():
    contained = {"type": "shell", "environment": {"type": "container_auto"}}
    turn = turn_of([{"type": "mcp", "server_label": "wiki"}, contained, {"type": "crystal_ball"}])
    hosted = [(tool.name, tool.path) for tool in turn.hosted_tools]
    assert (turn.tools, hosted) == (
        (),
        [("mcp__wiki", "tools[0]"), ("shell", "tools[1]"), ("crystal_ball", "tools[2]")],
    )


def test_a_shells_skills_are_described():
    skills = [{"name": "knit", "description": "Make socks.", "path": "/skills/knit"}]
    turn = turn_of([{"type": "shell", "environment": {"type": "local", "skills": skills}}])
    assert described(turn)["shell"].endswith("\n- knit (/skills/knit): Make socks.")


def test_the_clients_own_tool_keeps_a_name_that_two_want():
    calls = [{"type": "shell_call", "action": {}}, {"type": "function_call", "name": "shell"}]
    turn = turn_of([{"type": "shell"}, function("shell"), function("shell_2")], *calls, tool_choice={"type": "shell"})
    assert list(described(turn)) == ["shell_3", "shell", "shell_2"]
    assert ([call.name for call in turn.messages[1].calls], turn.tool_choice.names) == (
        ["shell_3", "shell"],
        {"shell_3"},
    )


@pytest.mark.parametrize(
    ("choice", "names"),
    [
        ({"type": "apply_patch"}, {"apply_patch"}),
        (function("a"), {"n__a"}),
        (function("n__a"), {"n__a"}),
        ({"type": "allowed_tools", "tools": [{"type": "namespace", "name": "n"}, {"type": "shell"}]}, {"n__a", "n__b"}),
        ({"type": "allowed_tools", "mode": "none", "tools": [function("a")]}, set()),
    ],
)
def test_a_choice(choice, names):
    tools = [{"type": "apply_patch"}, group("n", function("a"), function("b"))]
    assert turn_of(tools, tool_choice=choice).tool_choice.names == names


def test_a_choice_of_a_tool_that_was_removed_is_refused():
    with pytest.raises(RequestError, match="f is not among the tools"):
        turn_of([function("f")], {"type": "configuration_update", "tools": {"replace": []}}, tool_choice=function("f"))
