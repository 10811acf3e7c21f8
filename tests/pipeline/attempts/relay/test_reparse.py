"""Markup that a backend leaves in the wrong field."""

import pytest

from tests.support import tools
from tests.support.canned import (
    ROLE,
    call,
    calling,
    outcome,
    stream,
    thought,
    whole,
)
from tests.support.chat import Answer
from tests.support.faults import (
    GET_OSLO,
    HERMES,
    LEAKED,
    NEW,
    OBJECT,
    OFF,
    OLD,
    OSLO,
    TOOLS,
    announced,
    called,
    cases,
    check,
)

TAGGED = "<tool_call>\n<function=get>\n<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>"
KIMI = "<|tool_calls_section_begin|><|tool_call_begin|>functions.get:0<|tool_call_argument_begin|>" + OSLO
HARMONY = "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>A"
FOUND = "finish_reason leaked_call"


@cases(
    ("9985 think tags", None, stream(*"<think>\nHm\n</think>\n\nA"), {}, Answer("A", "Hm"), LEAKED),
    ("4761 no opener", None, whole(content="Hm</think>A"), {}, Answer("A", "Hm"), LEAKED),
    ("a lone closer", None, stream("</th", "ink>\n\n", "A"), {}, Answer("A"), "stray_closer"),
    ("harmony", None, stream(*HARMONY), {}, Answer("A", "Hm"), LEAKED),
    ("a quoted closer", None, whole(content="Write `</think>`."), {}, Answer("Write `</think>`."), ""),
    ("a mentioned closer", None, whole(content="The </think> tag"), {}, Answer("The </think> tag"), ""),
    ("a closer in JSON", None, whole(content='["a</think>b"]'), {}, Answer('["a</think>b"]'), ""),
    ("a later opener", None, stream("A <think>b</think>"), {}, Answer("A <think>b</think>"), ""),
    (
        "reasoning in both fields",
        None,
        stream(thought("Hm, "), thought("so."), "<think>Hm", ", so.</think>A"),
        {},
        Answer("A", "Hm, so."),
        f"{LEAKED} repeated_text",
    ),
    (
        "both, whole",
        None,
        whole(reasoning="Hm", content="Hm</think>A"),
        {},
        Answer("A", "Hm"),
        f"{LEAKED} repeated_text",
    ),
    (
        "tags in the field",
        None,
        stream(thought("<think>Hm</think>"), "A"),
        {},
        Answer("A", "Hm"),
        "doubled_opener stray_closer",
    ),
    ("a closer in reasoning", None, stream(thought("a</think>b"), "A"), {}, Answer("A", "a</think>b"), ""),
    ("the answer in reasoning", None, stream(thought("a</think>b")), {}, Answer("b", "a"), "answer_in_reasoning"),
    (
        "hermes",
        None,
        stream(*f"So.\n<tool_call>\n{HERMES}\n</tool_call>"),
        TOOLS,
        called(GET_OSLO, content="So."),
        FOUND,
    ),
    ("tags", None, stream(*TAGGED), TOOLS, called(("get", {"days": 2})), FOUND),
    ("kimi", None, whole(content=KIMI + "<|tool_call_end|><|tool_calls_section_end|>"), TOOLS, called(GET_OSLO), FOUND),
    (
        "no opener",
        None,
        stream(*TAGGED.removeprefix("<tool_call>")),
        TOOLS,
        called(("get", {"days": 2})),
        f"{FOUND} missing_opener",
    ),
    ("a call in code", None, stream(*f"```\n{TAGGED}\n```\nSo."), TOOLS, Answer(f"```\n{TAGGED}\n```\nSo."), ""),
    ("JSON as reasoning", OLD, stream(thought('{"a": 1}')), OBJECT | TOOLS, Answer('{"a": 1}'), "answer_in_reasoning"),
    (
        "prose that begins like JSON",
        None,
        stream('{"arguments": 1} is wrong.', calling(call("get", OSLO, 0, "a")), finish="tool_calls"),
        TOOLS,
        called(GET_OSLO, content='{"arguments": 1} is wrong.'),
        "",
    ),
    ("markup without tools", None, stream(TAGGED), {}, Answer(TAGGED), ""),
    (
        "a mention, then a call",
        None,
        stream(*f"Use <tool_call> so:\n\n{TAGGED}"),
        TOOLS,
        called(("get", {"days": 2}), content="Use <tool_call> so:"),
        FOUND,
    ),
    ("a hidden opener", None, stream(*f"[{HERMES}]"), TOOLS, called(GET_OSLO), FOUND),
    ("JSON with a name", None, stream('{"name": "get"}'), TOOLS, Answer('{"name": "get"}'), ""),
    ("JSON in prose", None, stream("Like\n", HERMES), TOOLS, Answer(f"Like\n{HERMES}"), ""),
    (
        "a call in reasoning",
        None,
        stream(thought("Hm"), thought(TAGGED)),
        TOOLS,
        called(("get", {"days": 2}), reasoning="Hm"),
        f"{FOUND} call_in_reasoning",
    ),
    ("a rehearsal", None, stream(thought(TAGGED), "No."), TOOLS, Answer("No.", TAGGED), ""),
    (
        "a cut-off call",
        None,
        stream("<tool_call>\n", HERMES[:35], finish="length"),
        TOOLS,
        Answer(finish="length"),
        "cut_off_call",
    ),
    (
        "markup, then the same call",
        NEW,
        stream(ROLE, TAGGED, *announced("get", '{"days": "2"}'), finish="function_call"),
        TOOLS,
        called(("get", {"days": 2})),
        f"{FOUND} repeated_call",
    ),
)
async def test_text_is_parsed_again(relay_to, version, reply, fields, answer, repairs):
    await check(relay_to, version, reply, fields, answer, repairs)


UNOPENED = stream("Hm", "\n</think>\n\n", "A")


@pytest.mark.parametrize("first", [whole(content="So\n</think>\n\nB"), UNOPENED], ids=["whole", "streamed"])
async def test_an_earlier_answer_shows_that_the_model_starts_in_reasoning(relay_to, first):
    client = await relay_to(None, first, UNOPENED, stream("Plain"), UNOPENED, stream("Plain"))
    await outcome(client, streamed=first is UNOPENED)
    assert (await outcome(client))[0] == Answer("A", "Hm")
    assert (await outcome(client, **OFF))[0] == Answer("Plain")
    assert (await outcome(client, model="org/another"))[0] == Answer("A", "Hm")
    # A wrong guess still brings the answer, and is not made again.
    assert (await outcome(client))[0].content == "Plain"
    assert (await outcome(client))[0] == Answer("Plain")


async def test_a_closer_that_the_user_wrote_teaches_nothing(relay_to):
    client = await relay_to(None, whole(content="a</think>b"))
    assert (await outcome(client, "Repeat a</think>b", streamed=False))[0] == Answer("a</think>b")


async def test_a_setting_or_a_template_shows_it_at_once(relay_to, tmp_path):
    (tmp_path / "t.jinja").write_text(tools.template(tools.QWEN35))
    for settings in ({"starts_in_reasoning": "yes"}, {"models": {"any": {"chat_template": str(tmp_path / "t.jinja")}}}):
        client = await relay_to(None, UNOPENED, stream("A"), **settings)
        assert (await outcome(client))[0] == Answer("A", "Hm")
        assert (await outcome(client, **OFF))[0] == Answer("A")


async def test_a_named_dialect_reads_what_gives_none_away(relay_to):
    client = await relay_to(None, stream(thought("Hm"), "<response>A</response>"), dialect="granite-3")
    assert (await outcome(client))[0] == Answer("A", "Hm")


async def test_an_answer_under_a_clients_grammar_teaches_nothing(relay_to):
    client = await relay_to(None, whole(content="Hm</think>A"), stream("Plain"))
    assert (await outcome(client, streamed=False, grammar='root ::= "Hm</think>A"'))[0] == Answer("A", "Hm")
    assert await outcome(client) == (Answer("Plain"), set())
