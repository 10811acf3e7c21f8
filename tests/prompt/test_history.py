"""The client's slips, through every published template."""

import json

import pytest

from proxy.api.bodies import decoded
from proxy.api.chat.request import read_request
from proxy.core.errors import RequestError
from proxy.core.events import Content, Reasoning
from proxy.core.repairs import Repair
from proxy.parse.dialects import Start
from tests.prompt.test_prompter import WEATHER, assert_in_order, calling, result, system
from tests.support.chat import user
from tests.support.families import DIALECT_OF, prompter_for
from tests.support.parsing import parse

NEMO, MINISTRAL = "mistralai-Mistral-Nemo-Instruct-2407", "mistralai-Ministral-3-14B-Reasoning-2512"
OSLO = '{"city": "Oslo"}'


def prompt_for(template, messages, **fields):
    return prompter_for(template).prompt(
        read_request(decoded(json.dumps({"messages": messages, **fields}).encode())).turn
    )


def said(text, **fields):
    return {"role": "assistant", "content": text, **fields}


def with_id(message, call_id):
    if "tool_calls" in message:
        return message | {"tool_calls": [call | {"id": call_id} for call in message["tool_calls"]]}
    return message | {"tool_call_id": call_id}


# In each, the words w1, w2 and so on must all reach the prompt in their order.
SLIPS = {
    "late system messages": [system("w1"), *user("w2"), said("w3"), system("w4"), system("w5"), *user("w6")],
    "repeated roles": [*user("w1"), *user("w2"), said("w3"), said("w4"), *user("w5")],
    "the assistant first": [said("w1"), *user("w2")],
    "an empty answer": [*user("w1"), said(None), *user("w2")],
    "broken arguments": [*user("w1"), calling('{"city": "w2'), result(0, "w3")],
    "arguments that cannot be decoded": [
        *user("w1"),
        calling('{"w2": "\\ud800"}', '{"w3": ' + "9" * 5000 + "}"),
        result(1, "w4"),
    ],
    "deep arguments": [*user("w1"), calling('{"w2": ' + "[" * 600 + "]" * 600 + "}"), result(0, "w3")],
    "a question after a result": [*user("w1"), calling('{"city": "w2"}'), result(0, "w3"), *user("w4")],
    "a system message before a result": [*user("w1"), calling(OSLO), system("w3"), result(0, "w2")],
    "a call with no result": [*user("w1"), calling('{"city": "w2"}'), *user("w3")],
    "a result with no call": [*user("w1"), said("w2"), result(0, "w3"), *user("w4")],
    "a result with another id": [*user("w1"), calling('{"city": "w2"}'), result(7, "w3"), result(8, "w4")],
    "no ids": [
        *user("w1"),
        with_id(calling(OSLO, OSLO), ""),
        with_id(result(0, "w2"), ""),
        with_id(result(1, "w3"), ""),
    ],
    "words before a call": [
        *user("w1"),
        said("w2"),
        calling('{"city": "w3"}'),
        result(0, "w4"),
        said("w5"),
        *user("w6"),
    ],
}


@pytest.mark.parametrize("template", DIALECT_OF)
def test_every_slip_is_repaired_and_loses_nothing(template):
    for slip, messages in SLIPS.items():
        text = prompt_for(template, messages, tools=WEATHER).text
        text.encode()
        words = [word for word in (f"w{number}" for number in range(1, 7)) if word in json.dumps(messages)]
        assert "weather" in text
        assert [word for word in words if word not in text] == [], slip
        # Nemo's template puts the system text before the last question.
        assert_in_order(text, *words[template == NEMO and slip == "late system messages" :])


@pytest.mark.parametrize("template", DIALECT_OF)
def test_a_late_system_message_keeps_the_prompt_before_it(template):
    messages = [system("w1"), *user("w2"), calling(OSLO), result(0, "w3")]
    before, after = (prompt_for(template, each, tools=WEATHER).text for each in (messages, [*messages, system("w4")]))
    assert_in_order(after, "w3", "w4")
    if template not in (NEMO, "Mistral-Small-3.2-24B-Instruct-2506"):  # these list the tools before the last question
        assert after.startswith(before[: before.index("w2")])


@pytest.mark.parametrize("template", DIALECT_OF)
def test_a_last_assistant_message_is_continued(template):
    on = {"chat_template_kwargs": {"enable_thinking": True}}
    prompt = prompt_for(template, [*user("q"), said("It is", reasoning_content="Hm.")], **on)
    assert (prompt.text[-5:], prompt.start) == ("It is", Start.MID_ANSWER)

    opened = prompt_for(template, user("q"), **on)
    events = parse(prompt.dialect, prompt.text.removeprefix(opened.text), start=opened.start)
    assert events == [*([Reasoning("Hm.")] if "Hm." in prompt.text else []), Content("It is")]


@pytest.mark.parametrize("template", ["Qwen3.5-4B", "Qwen-Qwen3-0.6B", "openai-gpt-oss-120b", MINISTRAL])
def test_reasoning_alone_is_continued_as_reasoning(template):
    prompt = prompt_for(template, [*user("q"), said("", reasoning_content="Let me")])
    assert prompt.text.endswith("Let me")
    rest = " see." + prompt.dialect.answer_prefix(Start.REASONING) + "Yes."
    assert parse(prompt.dialect, rest, start=prompt.start) == [Reasoning(" see."), Content("Yes.")]


def test_ids_are_replaced_only_where_the_template_refuses_them():
    def loop(call_id):
        return [*user("q"), with_id(calling(OSLO), call_id), with_id(result(0, "r"), call_id)]

    replaced, kept = (prompt_for(NEMO, loop(call_id), tools=WEATHER) for call_id in ("call_0123456789", "abcDEF123"))
    assert (replaced.text.count("c00000000"), replaced.repairs) == (2, [Repair.HISTORY_ID])
    assert (kept.text.count("abcDEF123"), kept.repairs) == (2, [])
    assert "call_0123456789" in prompt_for("upstage-Solar-Open-100B", loop("call_0123456789"), tools=WEATHER).text


def test_roles_are_repaired_only_where_the_template_insists():
    messages = SLIPS["repeated roles"]
    assert prompt_for("Qwen-Qwen3-0.6B", messages).repairs == []
    prompt = prompt_for(NEMO, messages)
    assert prompt.text == "<s>[INST]w1\n\nw2[/INST]w3\n\nw4</s>[INST]w5[/INST]"
    assert prompt.repairs == [Repair.HISTORY_ROLES] * 2


def test_content_beside_a_call_does_not_end_gemmas_turn():
    text = prompt_for("google-gemma-4-31B-it", [*user("q"), calling(OSLO, content="Wait."), result(0, "r")]).text
    assert_in_order(text, "Wait.", "Oslo")
    assert text.endswith("<tool_response|>")


def test_reasoning_goes_back_as_a_content_part_where_the_template_wants_that():
    messages = [*user("q"), calling(OSLO, reasoning_content="Hm.", content="Wait."), result(0, "r")]
    assert "[THINK]Hm.[/THINK]Wait.[TOOL_CALLS]" in prompt_for(MINISTRAL, messages).text


def test_translategemma_takes_its_languages_from_the_variables():
    languages = {"source_lang_code": "de", "target_lang_code": "fr"}
    prompt = prompt_for("google-translategemma-4b-it", user("Hallo"), chat_template_kwargs=languages)
    assert "German text into French:\n\n\nHallo" in prompt.text
    with pytest.raises(RequestError, match="chat template refuses"):
        prompt_for("google-translategemma-4b-it", user("Hallo"), chat_template_kwargs={"source_lang_code": "??"})


@pytest.mark.parametrize("template", DIALECT_OF)
def test_every_effort_is_one_that_the_template_takes(template):
    for effort in ("none", "minimal", "low", "medium", "high", "xhigh", "max"):
        assert "\ue000 q \U000f0000" in prompt_for(template, user("\ue000 q \U000f0000"), reasoning_effort=effort).text


def test_a_template_whose_only_switch_is_the_effort():
    starts = [prompt_for("tencent-Hy3", user("q"), reasoning={"enabled": on}).start for on in (False, True)]
    assert starts == [Start.CONTENT, Start.REASONING]
