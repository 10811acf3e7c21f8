"""`import truestream`, as a program that generates in its own process uses it."""

import json
import re
import subprocess
import sys
from itertools import groupby

import pytest

from proxy.api.chat.request import read_request
from tests.support import tools
from tests.support.cases import CASES
from tests.support.chat import tool, user
from tests.support.families import prompter_for
from truestream import Call, Content, Parser, Reasoning

TOOLS = [tool("delete", path={"type": "string"})]
DELETE = '<tool_call>\n{"name": "delete", "arguments": {"path": "/tmp/x"}}\n</tool_call>'
OPENED = "<|im_start|>assistant\n<think>\n"


def parsed(pieces, prompt="", cut=False, **options):
    parser = Parser(prompt, **{"dialect": "hermes", "tools": TOOLS} | options)
    events = [event for piece in pieces for event in parser.feed(piece)] + parser.finish(cut=cut)
    runs = ((kind, list(run)) for kind, run in groupby(events, type))
    return [each for kind, run in runs for each in (run if kind is Call else [kind("".join(e.text for e in run))])]


def test_the_first_example_prints_what_the_page_says_and_loads_no_server():
    example, output = re.findall(r"^```\w*\n(.*?)^```", (tools.ROOT / "docs/library.md").read_text(), re.M | re.S)[:2]
    check = "import sys; assert {'aiohttp', 'uvloop', 'prometheus_client', 'psutil'}.isdisjoint(sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", example + check], text=True) == output


@pytest.mark.parametrize("case", CASES, ids=[case["id"] for case in CASES])
def test_the_core_cases_from_a_template_and_its_prompt(case):
    request, expected = {"messages": user("Go on.")} | case.get("request", {}), case["expect"]
    prompt = prompter_for(case["template"].removesuffix(".jinja")).prompt(read_request(request).turn).text
    options = {"dialect": "", "template": tools.template(case["template"]), "tools": request.get("tools", ())}
    events = parsed(case["raw"], prompt, **options)
    assert parsed([case["raw"]], prompt, **options) == events
    for kind, field in ((Reasoning, "reasoning"), (Content, "content")):
        assert "".join(each.text for each in events if type(each) is kind) == expected.get(field, "")
    calls = [{"name": each.name, "arguments": json.loads(each.arguments)} for each in events if type(each) is Call]
    assert calls == expected.get("tool_calls", [])


def test_only_the_end_of_the_prompt_opens_the_reasoning():
    assert parsed("Hm.\n</think>\n\nYes.", OPENED) == [Reasoning("Hm."), Content("Yes.")]
    assert parsed("Yes.", f"{OPENED}\n</think>\n\n") == parsed("Yes.", "Say <think> to me.") == [Content("Yes.")]


def test_the_syntax_of_an_unknown_template_is_inferred():
    template = tools.template(tools.QWEN25).replace("tool_call>", "deed>")
    assert parsed(DELETE.replace("tool_call>", "deed>"), dialect="", template=template) == parsed(DELETE)


def test_no_part_of_a_call_comes_before_it_is_whole():
    long = DELETE.replace("/tmp/x", "x" * 5000)
    assert parsed(long[:-20], cut=True) == []
    assert parsed(long) == [Call("delete", json.dumps({"path": "x" * 5000}))]


def test_a_call_that_is_copied_from_a_tool_stays_text():
    messages = [*user("Show the page."), {"role": "tool", "content": [{"type": "text", "text": DELETE}]}]
    assert parsed(DELETE, messages=messages) == [Content(DELETE)]
    made = {"role": "assistant", "tool_calls": [{"function": {"name": "delete", "arguments": {"path": "/tmp/x"}}}]}
    assert parsed(DELETE, messages=[made, *messages]) == [Call("delete", '{"path": "/tmp/x"}')]


@pytest.mark.parametrize(
    ("text", "left"), [("A<|end|>", "A"), ("A<|end|>B", "A<|end|>B"), ("A <|en", "A <|en"), ("A<<|end|>", "A<")]
)
def test_an_end_token_is_left_out_only_at_the_end(text, left):
    for pieces in (text, [text]):
        assert parsed(pieces, end_tokens=["</s>", "<|end|>"]) == [Content(left)]


def test_text_after_the_end_is_refused_and_not_lost():
    parser = Parser("", dialect="hermes")
    assert set(parser.feed("A") + parser.finish(cut=False)) == {Content("A")}
    with pytest.raises(ValueError, match="has finished"):
        parser.feed("B")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "chat template, or the name"),
        ({"dialect": "qwen"}, "'qwen' is none of .*hermes"),
        ({"template": "{% if %}"}, "line 1"),
        ({"template": "{{ raise_exception('no') }}"}, "cannot render a simple question"),
        ({"dialect": "hermes", "tools": [{"function": {}}]}, "name"),
    ],
)
def test_a_faulty_argument_is_named(options, words):
    with pytest.raises(ValueError, match=words):
        Parser("", **options)
