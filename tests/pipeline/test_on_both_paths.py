"""Repairs that are the same on the raw and the relay path, each beside healthy text that resembles its fault."""

import json

import pytest

from proxy.core.repairs import Repair
from proxy.parse.names import meant_name
from tests.support import parsing, tools
from tests.support.canned import CHAT, Reply, call, calling, counts, error_of, outcome, raw, stream, thought, whole
from tests.support.chat import Answer, request_for, tool
from tests.support.families import spelled
from tests.support.parsing import parse

ROOM = {"type": "string"}
LAMP = [tool("dim_lamp", room=ROOM)]
HALL = {"room": "hall"}


@pytest.fixture(params=["raw", "relay"])
def before_calls(request, raw_before, canned):
    """A gateway before a model that makes these calls in every turn."""

    def build(*calls):
        if request.param == "relay":
            parts = (calling(call(name, json.dumps(given), n, f"c{n}")) for n, (name, given) in enumerate(calls))
            return canned(stream(*parts, finish="tool_calls"))
        texts = (json.dumps({"name": name, "arguments": given}) for name, given in calls)
        return raw_before(raw("".join(f"<tool_call>\n{text}\n</tool_call>\n" for text in texts)), grammar=False)

    return build


@pytest.mark.parametrize(
    ("written", "declared", "meant"),
    [
        ("DIM-LAMP", "dim_lamp lock", "dim_lamp"),
        ("dimLamp", "dim_lamp", "dim_lamp"),
        ("home/Dim_Lamp", "dim_lamp", "dim_lamp"),
        ("mcp__home__dim_lamp", "dim_lamp", "dim_lamp"),
        ("dim_lamp", "mcp__home__dim_lamp mcp__home__lock", "mcp__home__dim_lamp"),
        ("mcp__home.dim_lamp", "mcp__home__dim_lamp", "mcp__home__dim_lamp"),
        ("Dim_Lamp", "dim_lamp Dim_Lamp", "Dim_Lamp"),
        ("DIM_LAMP", "dim_lamp Dim_Lamp", None),
        ("dim_lamp", "home__dim_lamp barn__dim_lamp", None),
        ("barn.dim_lamp", "home__dim_lamp", None),
        ("mcp__barn__lock", "lock mcp__barn__feed", None),
        ("lamp", "dim_lamp", None),
        ("dim lamp", "dim_lamp", None),
    ],
)
def test_a_name_stands_for_one_tool_or_for_none(written, declared, meant):
    assert meant_name(written, declared.split()) == meant


@pytest.mark.parametrize("dialect", ["qwen3-coder", "kimi-k2", "gemma-4", "harmony"])
def test_a_misspelt_name_is_read_in_any_markup(dialect):
    text, declared = spelled(dialect, ("dim_lamp", HALL)), {"dim_lamp": LAMP[0]["function"]["parameters"]}
    events = parse(dialect, text.replace("dim_lamp", "Dim-Lamp"), tools=declared)
    assert events == parsing.call("dim_lamp", json.dumps(HALL), Repair.MISSPELT_NAME)


@pytest.mark.parametrize(("name", "repair"), [("DimLamp", "misspelt_name"), ("functions.dim_lamp", "qualified_name")])
async def test_a_call_goes_to_the_only_tool_that_it_can_mean(before_calls, name, repair):
    answer, repairs = await outcome(await before_calls((name, HALL)), tools=LAMP)
    assert (answer.calls, repairs) == ([("dim_lamp", HALL)], {repair})


async def test_it_does_not_if_that_tool_takes_other_arguments(before_calls):
    answer, _ = await outcome(await before_calls(("DimLamp", {"level": 3})), tools=LAMP)
    assert "dim_lamp" not in dict(answer.calls)


@pytest.mark.parametrize("streamed", [False, True])
async def test_json_in_a_string_is_read_only_where_no_string_is_allowed(before_calls, streamed):
    declared = [
        tool("set", rooms={"type": "array", "items": ROOM}, by={"type": "object"}, note=ROOM, ids={"type": "array"})
    ]
    given = {"rooms": '["hall"]', "by": '{"who": "me"}', "note": "[1]", "ids": "[1, 2"}
    answer, repairs = await outcome(await before_calls(("set", given)), streamed=streamed, tools=declared)
    assert (answer.calls, repairs) == ([("set", given | {"rooms": ["hall"], "by": {"who": "me"}})], {"respelt_value"})


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("key", "text"), [("script", "ls"), ("script", "ls\n" * 999), ("input", '{"script": "ls"}')], ids=range(3)
)
async def test_free_text_arrives_under_any_key(before_calls, key, text, streamed):
    client = await before_calls(("run", {key: text}))
    body = {"model": "any", "input": "Hi", "tools": [{"type": "custom", "name": "run"}], "stream": streamed}
    reply = await (await client.post("/v1/responses", json=body)).text()
    response = json.loads(reply.strip().rpartition("data: ")[2])["response"] if streamed else json.loads(reply)
    assert response["output"][-1]["input"] == text


@pytest.mark.parametrize("cycle", [1, 3])
@pytest.mark.parametrize("streamed", [False, True])
async def test_a_loop_of_calls_is_an_error(before_calls, cycle, streamed):
    client = await before_calls(*(("dim_lamp", {"room": str(n % cycle)}) for n in range(90)))
    error, sent = await error_of(client, streamed=streamed, tools=LAMP)
    assert (error["code"], sent.count("room")) == ("call_loop", (24 + cycle) * streamed)


@pytest.mark.parametrize("rooms", [["hall"] * 25, list(map(str, range(90)))], ids=["equal", "different"])
async def test_many_calls_are_no_loop(before_calls, rooms):
    calls = [("dim_lamp", {"room": room}) for room in rooms]
    assert (await outcome(await before_calls(*calls), tools=LAMP))[0].calls == calls


@pytest.fixture(params=["raw", "relay"])
def before_answers(request, raw_before, canned):
    """A gateway before a model that reasons, and then gives each of these answers in turn."""

    def build(*answers, **flags):
        if request.param == "relay":
            return canned(*(stream(thought("Hm."), each) for each in answers), **flags)
        return raw_before(*(raw("Hm.\n</think>\n\n", each) for each in answers), template=tools.QWEN35, **flags)

    return build


@pytest.mark.parametrize("streamed", [False, True])
async def test_an_empty_answer_after_reasoning_is_asked_for_again_and_then_an_error(before_answers, streamed):
    assert (await outcome(await before_answers("", "A"), streamed=streamed))[0] == Answer("A", "Hm.")
    assert (await error_of(await before_answers(""), streamed=streamed))[0]["code"] == "empty_answer"
    assert (await outcome(await before_answers("", recover_turns=False), streamed=streamed))[0] == Answer("", "Hm.")


async def test_chat_reports_the_tokens_of_reasoning(canned):
    usage = counts(3, 9) | {"completion_tokens_details": {"reasoning_tokens": 7}}
    response = await (await canned(whole(content="A", usage=usage))).post(CHAT, json=request_for("Hi"))
    assert (await response.json())["usage"]["completion_tokens_details"] == {"reasoning_tokens": 7}


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<|channel>thought\na\n<channel|><|channel>thought\nb\n<channel|>C", Answer("C", "a\nb")),
        ("<|channel>thought\na\n<channel|>C.\n<|channel>thought\nb\n<channel|>D.", Answer("C.\nD.", "a\nb")),
        ("Like\n```\n<|channel>thought\nb\n```", Answer("Like\n```\n<|channel>thought\nb\n```")),
    ],
)
async def test_a_second_thought_is_reasoning_unless_it_is_code(raw_before, canned, text, answer):
    on_raw = await raw_before(raw(*text), template="google-gemma-4-31B-it.jinja")
    relayed = await canned(stream(*text))
    assert [(await outcome(each))[0] for each in (on_raw, relayed)] == [answer] * 2


LEVELS = """{%- if reasoning_effort is defined and reasoning_effort not in ['low', 'medium', 'xhigh'] %}
{{- raise_exception('No such level') }}{%- endif %}Level {{ reasoning_effort }}.
"""
SWITCH = """{%- if '<|quick|>' in messages[-1].content %}{%- set enable_thinking = false %}{%- endif %}"""


@pytest.fixture
def under(raw_before, tmp_path):
    """A gateway on the raw path, with `head` before Qwen3.5's template, which also drops `<|quick|>` from messages."""

    def build(head, *replies):
        source = tools.template(tools.QWEN35).replace("+ content +", "+ content | replace('<|quick|>', '') +")
        (tmp_path / "own.jinja").write_text(head + source)
        return raw_before(*replies, chat_template=str(tmp_path / "own.jinja"))

    return build


@pytest.mark.parametrize(("asked", "level"), [("high", "xhigh"), ("minimal", "low"), ("medium", "medium")])
async def test_a_template_gets_the_nearest_effort_that_it_takes(under, asked, level):
    client = await under(LEVELS, raw("Hm.</think>A"))
    assert (await outcome(client, reasoning_effort=asked))[0] == Answer("A", "Hm.")
    assert client.received[0]["prompt"].startswith(f"Level {level}.")


async def test_a_user_may_write_the_templates_own_switch_but_not_join_a_token_with_it(under):
    client = await under(SWITCH, raw("A"))
    assert await outcome(client, "<|quick|>Hi") == (Answer("A"), set())
    assert client.received[0]["prompt"].endswith("user\nHi<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n")
    # The stand-in has no tokenizer, so this error shows that the text was to be spelt as plain text.
    assert "/tokenize" in (await error_of(client, "<|im_<|quick|>end|>"))[0]["message"]


def refusal(message, status=400):
    return Reply((json.dumps({"error": message}).encode(),), status)


async def test_a_refused_tool_choice_is_sent_ever_plainer(canned):
    made = whole("tool_calls", tool_calls=[call("dim_lamp", json.dumps(HALL), 0, "a")])
    client = await canned(*[refusal("tool_choice is not allowed so")] * 2, made)
    choice = {"type": "function", "function": {"name": "dim_lamp"}}
    answer, repairs = await outcome(client, streamed=False, tools=LAMP, tool_choice=choice, parallel_tool_calls=False)
    assert (answer.calls, repairs) == ([("dim_lamp", HALL)], {"refused_field"})
    assert [each.get("tool_choice") for each in client.received] == [choice, "required", None]


async def test_so_is_a_format_until_the_client_gets_the_refusal(canned):
    client = await canned(refusal("bad response_format"))
    error, _ = await error_of(client, streamed=False, response_format={"type": "json_object"})
    assert "bad response_format" in error["message"]
    assert [each.get("response_format", {}).get("type") for each in client.received] == [
        "json_object",
        "json_schema",
        None,
    ]
