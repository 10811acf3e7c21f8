"""Histories and thinking switches, through the published templates."""

import json
import re

import pytest
from jinja2.sandbox import SandboxedEnvironment

from proxy.api.bodies import decoded
from proxy.api.chat.request import read_request
from proxy.core.errors import RequestError
from proxy.core.repairs import Repair
from proxy.parse.dialects import Start
from proxy.prompt import ChatTemplate, Prompter, TemplateError
from tests.support import tools
from tests.support.chat import tool, user

WEATHER = [tool("weather", city={"type": "string"})]
CHATML = "{% for m in messages %}<{{ m.role }}>{{ m.content }}</{{ m.role }}>{% endfor %}<assistant>"
GEMMA = "google-gemma-2-2b-it.jinja"
FAMILIES = [
    *(tools.HERMES, tools.QWEN25, tools.QWEN3, tools.QWEN35, tools.QWEN_CODER, tools.GRANITE3, tools.GRANITE4),
    *(tools.GPT_OSS, tools.KIMI, "Kimi-K2-Instruct.jinja", "moonshotai-Kimi-K2.jinja", tools.MINIMAX),
]


def prompt_for(template, messages, prompter=None, **fields):
    source = tools.template(template) if template.endswith(".jinja") else template
    turn = read_request(decoded(json.dumps({"messages": messages, **fields}).encode())).turn
    return Prompter(ChatTemplate(source, "<s>", "</s>"), **prompter or {}).prompt(turn)


def calling(*arguments, **fields):
    calls = [{"id": f"c{n}", "function": {"name": "weather", "arguments": text}} for n, text in enumerate(arguments)]
    return {"role": "assistant", "content": None, "tool_calls": calls} | fields


def result(number, text):
    return {"role": "tool", "tool_call_id": f"c{number}", "content": text}


def system(text, role="system"):
    return {"role": role, "content": text}


def assert_in_order(text, *parts):
    positions = [text.index(part) for part in parts]
    assert positions == sorted(positions)


@pytest.mark.parametrize("template", [*FAMILIES, CHATML, GEMMA])
def test_a_tool_loop_reaches_the_prompt_whole(template):
    messages = [
        system("first rule"),
        system([{"type": "text", "text": "second rule"}], "developer"),
        {"role": "user", "content": [{"type": "text", "text": "part one"}, {"type": "text", "text": "part two"}]},
        calling('{"city": "Zürich"}', {"city": "Oslo"}, refusal=None, audio=None),
        result(1, [{"type": "text", "text": "rainy"}]),
        result(0, "sunny"),
        system("late rule", "developer"),
    ]
    text = prompt_for(template, messages, tools=WEATHER).text
    assert_in_order(text, "first rule\n\nsecond rule", "part one\npart two", "Zürich", "sunny", "rainy", "late rule")
    assert_in_order(text, "Zürich", "Oslo", "rainy")
    assert "weather" in text[: text.index("part one")]
    assert '\\"' not in text[text.index("part two") :], "arguments are encoded twice"
    assert "None" not in text


@pytest.mark.parametrize("template", FAMILIES)
def test_a_longer_loop_keeps_the_prompt_that_it_had(template):
    messages = [system("rule"), *user("question"), calling('{"city": "Oslo"}'), result(0, "rainy")]
    before = prompt_for(template, messages, tools=WEATHER).text
    after = prompt_for(template, [*messages, calling('{"city": "Rome"}'), result(0, "hot")], tools=WEATHER).text
    assert after.startswith(before[: before.index("rainy")])


@pytest.mark.parametrize("template", [tools.QWEN3, tools.QWEN35, tools.GPT_OSS, tools.KIMI, tools.MINIMAX])
@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_content": "my thought", "content": "my words"},
        {"reasoning": "my thought", "content": "my words"},
        {"content": "<think>\nmy thought\n</think>\n\nmy words"},
        {"content": [{"type": "thinking", "thinking": "my thought"}, {"type": "text", "text": "my words"}]},
    ],
)
def test_reasoning_goes_back_where_the_template_reads_it(template, fields):
    expected = prompt_for(template, [*user("q"), calling("{}", reasoning_content="my thought", content="my words")])
    assert_in_order(expected.text, "my thought", "my words")
    assert prompt_for(template, [*user("q"), calling("{}", **fields)]) == expected


def test_arguments_keep_the_models_spelling_where_the_template_takes_text():
    assert '{"city":"Oslo"}' in prompt_for(tools.QWEN3, [*user("q"), calling('{"city":"Oslo"}')]).text


def test_granite_sees_its_past_calls_in_its_own_syntax():
    text = prompt_for(tools.GRANITE3, [*user("q"), calling('{"city": "Oslo"}', ""), result(0, "r")], tools=WEATHER).text
    assert (
        '|><|tool_call|>[{"name": "weather", "arguments": {"city": "Oslo"}}, {"name": "weather", "arguments": {}}]<'
        in text
    )


def test_kimi_sees_its_own_kind_of_id():
    messages = [*user("q"), calling("{}"), result(0, "r")]
    assert "## Return of functions.weather:0" in prompt_for("moonshotai-Kimi-K2.jinja", messages, tools=WEATHER).text


@pytest.mark.parametrize(
    "arguments", ['{"city": "Os', '["Os"]', '{"a": ' + "[" * 9999 + '"Os"' + "]" * 9999 + "}"], ids=len
)
def test_broken_past_arguments_are_kept_as_text_and_counted(arguments):
    prompt = prompt_for(tools.QWEN35, [*user("q"), calling(arguments), result(0, "r")], tools=WEATHER)
    assert f"<parameter=arguments>\n{arguments}\n" in prompt.text
    assert prompt.repairs == [Repair.HISTORY_ARGUMENTS]


def test_a_late_system_message_stays_one_where_the_template_allows():
    messages = [*user("q"), {"role": "assistant", "content": "a"}, system("late"), *user("again")]
    assert "<system>late</system><user>again" in prompt_for(CHATML, messages).text
    assert "<|im_start|>user\nlate\n\nagain" in prompt_for(tools.QWEN35, messages).text


@pytest.mark.parametrize(
    ("off", "on"),
    [
        ({"chat_template_kwargs": {"enable_thinking": False}}, {"chat_template_kwargs": {"enable_thinking": True}}),
        ({"chat_template_kwargs": {"thinking": "false"}}, {"chat_template_kwargs": {"thinking": "true"}}),
        ({"metadata": {"enable_thinking": "false"}}, {"metadata": {"enable_thinking": True}}),
        ({"reasoning_effort": "none"}, {"reasoning_effort": "low"}),
        ({"reasoning": {"effort": "none"}}, {"reasoning": {"effort": "high"}}),
        ({"reasoning": {"enabled": False}}, {"reasoning": {"enabled": True}}),
    ],
)
def test_every_switch_sets_the_templates_own_variable(off, on):
    assert prompt_for(tools.QWEN35, user("q"), **off).start is Start.CONTENT
    assert prompt_for(tools.QWEN35, user("q"), **on).start is Start.REASONING
    assert "<think>" not in prompt_for(tools.GRANITE3, user("q"), **off).text
    assert "<think>" in prompt_for(tools.GRANITE3, user("q"), **on).text


def test_the_switch_nearest_to_the_template_wins():
    fields = {"chat_template_kwargs": {"enable_thinking": True}, "metadata": {"enable_thinking": "false"}}
    assert prompt_for(tools.QWEN35, user("q"), reasoning_effort="none", **fields).start is Start.REASONING


@pytest.mark.parametrize(("asked", "level"), [(None, "medium"), ("high", "high"), ("none", "low"), ("minimal", "low")])
def test_gpt_oss_gets_an_effort_that_it_knows(asked, level):
    assert f"Reasoning: {level}\n" in prompt_for(tools.GPT_OSS, user("q"), reasoning_effort=asked).text


@pytest.mark.parametrize(
    ("template", "ending"),
    [(tools.QWEN35, "<think>\n\n</think>\n\nIt is"), (tools.GPT_OSS, "assistant<|channel|>final<|message|>It is")],
)
def test_a_last_assistant_message_is_continued(template, ending):
    prompt = prompt_for(template, [*user("q"), {"role": "assistant", "content": "It is"}])
    assert prompt.text.endswith(ending)
    assert prompt.start is Start.MID_ANSWER


@pytest.mark.parametrize(("adds_bos", "start"), [(True, "<user>"), (False, "<s><user>")])
def test_there_is_one_bos(adds_bos, start):
    assert prompt_for("{{ bos_token }}" + CHATML, user("q"), {"adds_bos": adds_bos}).text.startswith(start)


def test_a_users_text_and_variables_stay_data():
    variables = {"messages": user("other"), "add_generation_prompt": False}
    text = prompt_for(tools.QWEN3, user("{{ 7 * 7 }}"), chat_template_kwargs=variables).text
    assert text == "<|im_start|>user\n{{ 7 * 7 }}<|im_end|>\n<|im_start|>assistant\n"


def test_a_template_that_refuses_gives_its_own_reason():
    picky = "{% if messages[-1].content == 'Bye' %}{{ raise_exception('Stay a while') }}{% endif %}" + CHATML
    with pytest.raises(RequestError, match="Stay a while"):
        prompt_for(picky, user("Bye"))


def test_a_schema_that_trips_the_template_is_shown_in_words():
    text = prompt_for(tools.GPT_OSS, user("q"), tools=[tool("sloppy", a={"description": 7}), *WEATHER]).text
    assert_in_order(text, '"a": {"description": 7}', "type sloppy", "city?: string")


def test_templates_render_as_in_transformers_and_stay_in_the_sandbox():
    source = "{% generation %}\n{{ messages[0] | tojson }}{% endgeneration %}"
    assert ChatTemplate(source).render([{"z": "<é>", "a": 1}], None, {}) == '{"z": "<é>", "a": 1}'
    with pytest.raises(TemplateError, match="unsafe"):
        ChatTemplate("{{ messages.__class__.__mro__ }}").render([], None, {})


@pytest.mark.parametrize(
    "expression",
    [
        *("m.role", "m.missing", "m.missing.deeper", "m.items() | list", "m.get('role')", "m._own", "m.__class__"),
        *("m.role.upper()", "m.role.__doc__", "'{0.__class__}'.format(m)", "loop.index", "loop._iterator"),
        *("namespace(a=1).a", "namespace(_a=1)._a", "messages.count(m)", "(messages | map('string')).gi_frame"),
    ],
)
def test_a_lookup_gives_what_it_gives_in_jinjas_own_sandbox(expression):
    source, messages = "{% for m in messages %}{{ " + expression + " }}{% endfor %}", [{"role": "user", "_own": 1}]
    try:
        expected = SandboxedEnvironment().from_string(source).render(messages=messages)
    except Exception as error:
        with pytest.raises(TemplateError, match=re.escape(str(error))):
            ChatTemplate(source).render(messages, None, {})
    else:
        assert ChatTemplate(source).render(messages, None, {}) == expected
