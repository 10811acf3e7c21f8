"""What each block and tool of the Messages API becomes in a Turn."""

import json
from random import Random

import jsonschema
import pytest
from anthropic.types import beta, message_create_params
from anthropic.types.beta import message_create_params as beta_params

from proxy.api.bodies import decoded
from proxy.api.encoded import encode_text
from proxy.api.messages.client_tools import CLIENT_TOOLS, TOOLSETS
from proxy.api.messages.content import READABLE_BLOCKS
from proxy.api.messages.history import MESSAGE_BLOCKS
from proxy.api.messages.request import DISPLAYS, THINKING_TYPES, read_request
from proxy.api.messages.tools import HOSTED_TOOLS, SEARCH_TOOLS
from proxy.core.errors import RequestError
from proxy.core.turn import Call, Message, Thinking
from tests.support.chat import user
from tests.support.sdk_types import example_of, shapes_at, values_at

REQUESTS = message_create_params.MessageCreateParamsBase, beta_params.MessageCreateParamsBase
HI = user("Hi")


def turn_of(messages=HI, **fields):
    return read_request(decoded(json.dumps({"messages": messages} | fields).encode())).turn


def said(messages, **fields):
    return [(message.role, message.content) for message in turn_of(messages, **fields).messages]


def offered(messages=HI, **fields):
    return [tool.name for tool in turn_of(messages, **fields).tools]


def text(words):
    return {"type": "text", "text": words}


def assistant(*blocks):
    return [{"role": "assistant", "content": list(blocks)}]


def system(*blocks, **fields):
    return [{"role": "system", "content": list(blocks)} | fields]


def use(name, call_id="1", kind="tool_use", **fields):
    return {"type": kind, "id": call_id, "name": name, "input": {}} | fields


def result(content, call_id="1", kind="tool_result", **fields):
    return {"type": kind, "tool_use_id": call_id, "content": content} | fields


def own(name, **fields):
    return {"name": name, "input_schema": {"type": "object"}} | fields


def change(kind, name):
    return {"type": f"tool_{kind}", "tool": {"type": "tool_reference", "name": name}}


def defining(tool):
    return {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}}


@pytest.mark.parametrize(
    ("path", "decided"),
    [
        ("messages.content.type", MESSAGE_BLOCKS),
        ("tools.type", {"custom", *CLIENT_TOOLS, *TOOLSETS, *SEARCH_TOOLS, *HOSTED_TOOLS}),
        ("thinking.type", THINKING_TYPES),
        ("thinking.display", DISPLAYS),
        ("messages.content.source.type", {"base64", "url", "file", "text", "content"}),
        ("messages.content.status", {"running", "completed", "failed"}),
        ("messages.clear_at", {"never", "next_user_message"}),
        ("tool_choice.type", {"auto", "any", "tool", "none"}),
        (
            "messages.content.tool.type",
            {"tool_reference", "tool_definition", "mcp_tool_reference", "mcp_toolset_reference"},
        ),
    ],
)
def test_every_type_in_the_sdk_has_been_decided_on(path, decided):
    assert values_at(*REQUESTS, path=path) - set(decided) == set()


def test_every_block_that_a_result_may_hold_is_readable():
    shape = beta.BetaToolResultBlockParam
    assert values_at(shape, path="content.type") - READABLE_BLOCKS.keys() == set()


def test_whatever_the_sdk_allows_in_a_history_or_among_the_tools_is_taken():
    random, seen = Random(1), set()
    for _ in range(400):
        message = example_of(beta.BetaMessageParam, random)
        kinds = {block["type"] for block in message.get("content", "") if isinstance(block, dict)}
        turn = turn_of([message, *HI], tools=[example_of(beta.BetaToolUnionParam, random)])
        assert turn.messages[-1] == Message("user", "Hi")
        seen |= kinds
    assert seen == values_at(*REQUESTS, path="messages.content.type")


# Tools


@pytest.mark.parametrize("kind", CLIENT_TOOLS)
def test_a_tool_that_the_client_runs_has_its_name_and_a_valid_schema(kind):
    shapes = shapes_at(*REQUESTS, path="tools")
    names = {name for each in shapes if kind in values_at(each, path="type") for name in values_at(each, path="name")}
    (tool,) = turn_of(tools=[{"type": kind}]).tools
    assert {tool.name} == names
    jsonschema.Draft202012Validator.check_schema(tool.parameters)


def test_the_memory_tool_takes_the_sdks_commands():
    (tool,) = turn_of(tools=[{"type": "memory_20250818", "name": "memory"}]).tools
    commands = [
        each.model_json_schema()["properties"]
        for each in shapes_at(beta.BetaMemoryTool20250818Command)
        if isinstance(each, type)
    ]
    properties = tool.parameters["properties"]
    assert set(properties["command"]["enum"]) == {each["command"]["const"] for each in commands}
    assert properties.keys() == {name for each in commands for name in each}


@pytest.mark.parametrize("kind", TOOLSETS)
def test_a_toolsets_members_take_the_sdks_arguments(kind):
    toolset = kind.partition("_")[0]
    members = getattr(beta, f"Beta{toolset.title()}ToolsetConfigsParam").__annotations__
    tools = turn_of(tools=[{"type": kind, "configs": {name: {"enabled": True} for name in members}}]).tools
    assert {tool.name for tool in tools} == {f"{toolset}__{name}" for name in members}
    for tool in tools:
        theirs = getattr(beta, f"Beta{tool.name.title().replace('_', '')}Input").model_json_schema()
        jsonschema.Draft202012Validator.check_schema(tool.parameters)
        assert tool.parameters["properties"].keys() == theirs["properties"].keys(), tool.name
        assert set(tool.parameters["required"]) == set(theirs.get("required", ())), tool.name


def test_a_toolsets_members_are_switched_chosen_and_read_back():
    configs = {"zoom": {"enabled": False}, "hover": {"defer_loading": True}, "find": None}
    tools = [{"type": "browser_toolset_20260801", "configs": configs}]
    names = {name.removeprefix("browser__") for name in offered(tools=tools)}
    assert names & {"zoom", "hover", "find", "javascript_exec"} == {"find"}

    state = {"type": "browser_state", "tabs": [{"tab_id": "t1", "title": "Tides", "url": "about:blank"}]}
    history = [*HI, *assistant(use("hover", toolset_name="browser")), *user([result([state])])]
    turn = turn_of(history, tools=tools, tool_choice={"type": "tool", "name": "browser"})
    assert turn.messages[1].calls == (Call("1", "browser__hover", "{}"),)
    assert '"title": "Tides"' in turn.messages[2].content
    assert turn.tool_choice.names == {f"browser__{name}" for name in {*names, "hover"}}


@pytest.mark.parametrize(
    ("given", "has", "lacks"),
    [
        ({"type": "text_editor_20250124"}, ["undo_edit", "insert (path, insert_line, new_str)"], "insert_text"),
        ({"type": "text_editor_20250728", "max_characters": 77}, ["77", "insert_line, insert_text)"], "undo_edit"),
        ({"type": "computer_20241022", "display_width_px": 800, "display_height_px": 600}, ["800", "600"], "scroll"),
        ({"type": "computer_20251124"}, ["scroll"], "zoom"),
        ({"type": "computer_20251124", "enable_zoom": True}, ["zoom (region)"], "None"),
        ({"type": "wait_20261101", "max_wait_seconds": 45}, ["45 seconds"], "None"),
        ({"type": "bash_20250124", "input_examples": [{"command": "ls é"}]}, ['{"command": "ls é"}'], "None"),
        (own("f", description="Do.", input_examples=[{"a": 1}, {"a": 2}]), ["Do.\n", '{"a": 1}', '{"a": 2}'], "None"),
    ],
)
def test_a_tools_version_and_options_reach_the_model(given, has, lacks):
    (tool,) = turn_of(tools=[given]).tools
    assert [words for words in [*has, lacks] if words in tool.description] == has


def test_hosted_tools_are_named_and_not_offered():
    tools = [own("f"), {"type": "web_search_20250305", "name": "web_search"}, {"type": "sonar_20300101"}]
    tools.append({"type": "mcp_toolset", "mcp_server_name": "tides"})
    turn = turn_of(tools=tools, mcp_servers=[{"type": "url", "name": "tides", "url": "https://tides.example"}])
    assert [tool.name for tool in turn.tools] == ["f"]
    assert [tool.name for tool in turn.hosted_tools] == ["tides", "web_search", "sonar_20300101"]
    gone = {"type": "tool_removal", "tool": {"type": "mcp_toolset_reference", "server_name": "tides"}}
    turn = turn_of([*HI, *system(gone, change("removal", "web_search"))], tools=tools)
    assert [tool.name for tool in turn.hosted_tools] == ["sonar_20300101"]


def test_the_clients_own_tool_wins_over_anthropics_of_the_same_name():
    theirs = [{"type": "bash_20250124", "name": "bash"}, {"type": "web_search_20250305", "name": "web_search"}]
    turn = turn_of(tools=[own("bash", description="Mine."), *theirs, own("web_search", description="Mine.")])
    assert ([tool.description for tool in turn.tools], turn.hosted_tools) == (["Mine.", "Mine."], ())


FOUND = [*assistant(use("search")), *user([result([{"type": "tool_reference", "tool_name": "b"}])])]
FOUND_BY_ANTHROPIC = assistant(
    use("tool_search_tool_regex", kind="server_tool_use"),
    result({"tool_references": [{"type": "tool_reference", "tool_name": "b"}]}, kind="tool_search_tool_result"),
)


@pytest.mark.parametrize(
    ("history", "fields", "names"),
    [
        ([], {}, ["search"]),
        (FOUND, {}, ["search", "b"]),
        (FOUND_BY_ANTHROPIC, {}, ["search", "b"]),
        ([*FOUND, *system(change("addition", "a"))], {}, ["search", "b", "a"]),
        ([*FOUND, *system(change("removal", "b"), change("removal", "never declared"))], {}, ["search"]),
        ([*system(change("removal", "b")), *FOUND], {}, ["search"]),
        (system(change("removal", "search"), change("addition", "search")), {}, ["search"]),
        (system(defining(own("c")), defining({"type": "bash_20250124", "name": "bash"})), {}, ["search", "c", "bash"]),
        (system(defining(own("c", defer_loading=True))), {}, ["search"]),
        (system(defining({"type": "tool_search_tool_bm25"})), {}, ["search", "a", "b"]),
        (assistant(use("a")), {}, ["search", "a"]),
        ([], {"tool_choice": {"type": "tool", "name": "b"}}, ["search", "b"]),
        (system(change("removal", "search")), {"tool_choice": {"type": "any"}}, ["a", "b"]),
    ],
)
def test_tools_count_from_where_they_are_found_or_added(history, fields, names):
    tools = [own("a", defer_loading=True), own("b", defer_loading=True), own("search")]
    assert offered([*HI, *history], tools=tools, **fields) == names


@pytest.mark.parametrize("kind", sorted(SEARCH_TOOLS))
def test_in_place_of_a_hosted_search_every_deferred_tool_is_offered(kind):
    tools = [own("a", defer_loading=True), {"type": kind, "name": "search"}, own("b", defer_loading=True)]
    assert (offered(tools=tools), turn_of(tools=tools).hosted_tools) == (["a", "b"], ())
    assert offered([*HI, *FOUND], tools=tools) == ["a", "b"]


# History


def test_a_system_message_is_cleared_at_the_next_user_message_but_its_tools_stay():
    brief = system(text("Whisper."), defining(own("f")), clear_at="next_user_message")
    assert said([*HI, *brief]) == [("user", "Hi"), ("system", "Whisper.")]
    later = [*HI, *brief, *system(text("Rhyme."), clear_at="never"), *assistant(text("Hey")), *user("More")]
    assert said(later) == [("user", "Hi"), ("system", "Rhyme."), ("assistant", "Hey"), ("user", "More")]
    assert offered(later) == ["f"]


def test_the_latest_effort_counts():
    efforts = [{"role": "system", "output_config": {"effort": effort}} for effort in ("max", "low")]
    turn = turn_of([*HI, *efforts], output_config={"effort": "high"})
    assert (turn.messages, turn.thinking.effort) == ((Message("user", "Hi"),), "low")


def test_a_summary_replaces_what_came_before_it():
    summary = {"type": "compaction", "content": "Two jars.", "tool_changes": [defining(own("f"))]}
    history = [*HI, *assistant(text("Old"), summary, text("New")), *user("Go on")]
    (_, rules), (role, words), *rest = said(history, system="Rules.")
    assert (rules, role, rest) == ("Rules.", "user", [("assistant", "New"), ("user", "Go on")])
    assert words.endswith("\nTwo jars.")
    assert offered(history) == ["f"]
    assert said(assistant(summary)) == [("user", words)]
    failed = {"type": "compaction", "content": None}
    assert said([*HI, *assistant(failed, text("New"))]) == [("user", "Hi"), ("assistant", "New")]


def test_a_results_status_is_said_in_words():
    history = [
        *assistant(use("build"), use("lint", "2"), use("test", "3")),
        *user(
            [
                result("Begun", status="running"),
                result("No", "2", status="failed"),
                result("Error 5", "3", is_error=True),
            ]
        ),
        *assistant(use("wait", "4")),
        *user([result(None, "4"), result("Built", status="completed")]),
    ]
    assert [words for role, words in said(history) if role == "tool"] == [
        "Still running.\nBegun",
        "Error:\nNo",
        "Error 5",
        "",
        "News of the earlier call to build:\nBuilt",
    ]


def test_the_words_around_documents_and_search_results_reach_the_model():
    source = {"type": "content", "content": [text("High at six.")]}
    document = {"type": "document", "source": source, "title": "Tides", "context": "From last year."}
    found = {"type": "search_result", "source": "almanac", "title": "Moon", "content": [text("Full.")]}
    assert said(user([document, found])) == [("user", "Tides\nFrom last year.\nHigh at six.\nMoon (almanac)\nFull.")]


@pytest.mark.parametrize(
    ("block", "kind", "obstacle"),
    [
        ({"type": "image", "source": {"type": "url", "url": "https://tides.example/a.png"}}, "image", ""),
        ({"type": "image", "source": {"type": "file", "file_id": "f"}}, "image", "Only its id"),
        (
            {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "AA=="}},
            "file",
            "",
        ),
        ({"type": "document", "source": {"type": "url", "url": "https://tides.example/a.pdf"}}, "file", ""),
        ({"type": "document", "source": {"type": "file", "file_id": "f"}}, "file", "Only its id"),
        ({"type": "container_upload", "file_id": "f"}, "file", "Only its id"),
        ({"type": "smell"}, "file", "The type 'smell' is unknown"),
    ],
)
def test_what_is_not_text_becomes_media(block, kind, obstacle):
    for content, path in (
        ([block], "messages[0].content[0]."),
        ([result([block])], "messages[0].content[0].content[0]."),
    ):
        media = turn_of(user(content)).first_media
        assert (media.kind, bool(media.obstacle)) == (kind, bool(obstacle))
        assert media.obstacle.startswith(obstacle)
        assert media.path.startswith(path)


PAGE = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Low at noon."}}


@pytest.mark.parametrize(
    ("kind", "content", "shown"),
    [
        (
            "web_search",
            [{"type": "web_search_result", "title": "Tides", "encrypted_content": "xyz"}],
            '[{"type": "web_search_result", "title": "Tides"}]',
        ),
        (
            "web_fetch",
            {"type": "web_fetch_result", "url": "tides.example", "content": PAGE},
            "tides.example\nLow at noon.",
        ),
        ("code_execution", {"stdout": "7", "return_code": 0}, '{"stdout": "7", "return_code": 0}'),
        ("mcp", [text("Calm.")], "Calm."),
        ("mcp", [{"type": "text"}], '[{"type": "text"}]'),
    ],
)
def test_what_anthropic_ran_is_shown_as_a_call_and_its_result(kind, content, shown):
    ran = use(kind, "s", "server_tool_use"), result(content, "s", f"{kind}_tool_result")
    turn = turn_of(assistant(text("Before"), use("f"), *ran, text("After")))
    assert turn.messages == (
        Message("assistant", "Before", calls=(Call("s", kind, "{}"),)),
        Message("tool", shown, call_id="s"),
        Message("assistant", "After", calls=(Call("1", "f", "{}"),)),
    )


def test_what_the_model_cannot_use_is_left_out_of_its_own_turn():
    blocks = [
        {"type": "thinking", "thinking": "", "signature": "truestream:not base64!"},
        {"type": "redacted_thinking", "data": "xyz"},
        {"type": "fallback", "from": {"model": "a"}, "to": {"model": "b"}},
        {"type": "mcp_tool_listing", "mcp_server_name": "tides", "tools": []},
        use("web_search", "never answered", "server_tool_use"),
        result([], "never asked", "web_search_tool_result"),
        {"type": "smell"},
    ]
    turn = turn_of(assistant(*blocks, text("Hey"), use(None)))
    assert turn.messages == (Message("assistant", "Hey", calls=(Call("1", "", "{}"),)),)


def test_a_call_in_a_users_message_is_text():
    assert said(user([use("f")])) == [("user", "f({})")]


def test_an_option_of_the_wrong_type_is_ignored():
    tools = [own("f", defer_loading="no", input_examples=3), {"type": "computer_toolset_20260801", "configs": []}]
    messages = [HI[0] | {"clear_at": 3, "output_config": "high"}]
    turn = turn_of(messages, tools=tools, mcp_servers={}, compaction=True, thinking={"type": "adaptive", "display": []})
    assert (turn.messages, turn.tools[0].name, turn.hosted_tools) == ((Message("user", "Hi"),), "f", ())


def test_a_request_as_claude_code_sends_it():
    cached = {"cache_control": {"type": "ephemeral"}}
    hidden = {"type": "thinking", "thinking": "", "signature": encode_text("I need a tool.")}
    found = result([{"type": "tool_reference", "tool_name": "Count"}], is_error=False)
    turn = turn_of(
        [
            *user([text("A reminder."), text("Count.")]),
            *system(text("Where you are.") | cached, output_config={"effort": "medium"}),
            *assistant(hidden, use("Search")),
            *user([found, text("It is loaded.") | cached]),
        ],
        system=[text("x-anthropic-billing-header: cc_version=1;"), text("Be useful.") | cached],
        tools=[own("Count", defer_loading=True), own("Search"), own("Placeholder", defer_loading=True)],
        thinking={"type": "adaptive", "display": "omitted"},
        context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        metadata={"user_id": "{}"},
    )
    assert turn.messages == (
        Message("system", "Be useful."),
        Message("user", "A reminder.\nCount."),
        Message("system", "Where you are."),
        Message("assistant", reasoning="I need a tool.", calls=(Call("1", "Search", "{}"),)),
        Message("tool", "Found the tool Count.", call_id="1"),
        Message("user", "It is loaded."),
    )
    assert ([tool.name for tool in turn.tools], turn.thinking) == (["Search", "Count"], Thinking(True, "medium"))


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        ({"messages": user([result([{"type": "text"}])])}, "messages[0].content[0].content[0].text"),
        ({"messages": system({"type": "tool_addition"})}, "messages[0].content[0].tool"),
        ({"messages": system(defining({}))}, "messages[0].content[0].tool.definition.name"),
        ({"tools": [own("f"), own("f")]}, "tools[1].name"),
        ({"max_tokens": -1}, "max_tokens"),
        (
            {"tools": [{"type": "web_search_20250305", "name": "w"}], "tool_choice": {"type": "tool", "name": "w"}},
            "tool_choice",
        ),
    ],
)
def test_a_malformed_request_names_the_field(fields, param):
    with pytest.raises(RequestError) as error:
        turn_of(**fields)
    assert error.value.param == param
