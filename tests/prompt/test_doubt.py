"""Templates that no dialect was written for."""

import json

import pytest

from proxy.api.bodies import decoded
from proxy.api.chat.request import read_request
from proxy.core.errors import RequestError
from proxy.parse.dialects import load, shipped
from proxy.prompt import ChatTemplate, Prompter
from tests.prompt.test_prompter import WEATHER, calling, result
from tests.support.chat import user
from tests.support.parsing import calls_in, parse

HERMES = '<tool_call>{"name": "{{ call.name }}", "arguments": {{ call.arguments | tojson }}}</tool_call>'
NEW = "<act {{ call.name }}>{{ call.arguments | tojson }}</act>"
TOOLS = "{% if tools %}own listing: {{ tools | tojson }}{% endif %}"


def template(call="", thought="", answer="{{ m.content }}", top=TOOLS, opening=""):
    thought = thought and f"{{% if m.reasoning_content %}}{thought}{{% endif %}}"
    return ChatTemplate(
        f"{top}{{% for m in messages %}}<{{{{ m.role }}}}>"
        f"{{% if m.role != 'assistant' %}}{{{{ m.content }}}}{{% else %}}"
        f"{thought}{{% if m.content %}}{answer}{{% endif %}}"
        f"{{% for each in m.tool_calls or [] %}}{{% set call = each.function %}}{call}{{% endfor %}}"
        f"{{% endif %}}<end>{{% endfor %}}<assistant>{opening}"
    )


def turn(messages, **fields):
    return read_request(decoded(json.dumps({"messages": messages, **fields}).encode())).turn


@pytest.mark.parametrize(
    ("parts", "dialect"),
    [
        ({"top": ""}, "plain"),
        ({"call": HERMES}, "hermes"),
        ({"top": "", "thought": "<think>{{ m.reasoning_content }}</think>"}, "think"),
        ({"call": "<function={{ call.name }}>{{ call.arguments | tojson }}</function>"}, "functionary-3.1"),
        ({"call": HERMES, "top": TOOLS + "{# not <arg_key> #}"}, "hermes"),
    ],
)
def test_a_dialect_that_reads_the_template_is_found_even_if_detection_misses_it(parts, dialect):
    prompter = Prompter(template(**parts))
    assert (prompter.dialect.name, prompter.doubt) == (dialect, None)


@pytest.mark.parametrize(
    ("parts", "doubt"),
    [
        ({"call": NEW}, "its tool calls"),
        ({"call": f"<batch>{HERMES}</batch>"}, "its tool calls"),
        ({"call": HERMES.replace("</tool_call>", "<done>")}, "its tool calls"),
        ({"call": HERMES.replace("tojson", "string")}, "its tool calls"),
        ({}, "its tool calls"),
        ({"top": "Call with <|function-call|>."}, "its tool calls"),
        ({"call": HERMES, "thought": "<muse>{{ m.reasoning_content }}</muse>"}, "its reasoning"),
        ({"top": "", "opening": "<|begin_of_thought|>"}, "its reasoning"),
        ({"call": HERMES, "answer": "<say>{{ m.content }}</say>"}, "its answers"),
    ],
)
def test_syntax_that_no_dialect_knows_raises_a_doubt_and_tools_still_work(parts, doubt):
    prompter = Prompter(template(**parts))
    assert doubt in prompter.doubt

    prompt = prompter.prompt(turn([*user("q"), calling('{"city": "Oslo"}'), result(0, "rainy")], tools=WEATHER))
    assert ("own listing" in prompt.text) == (parts.get("call") == HERMES)
    assert "weather" in prompt.text.partition("<user>")[0]
    past = prompt.text.partition("<assistant>")[2].partition("<end>")[0]
    assert calls_in(parse(prompt.dialect, past, tools={"weather": {}})) == [("weather", {"city": "Oslo"})]
    assert "rainy" in prompt.text


def test_tools_are_described_with_the_header_of_their_message():
    prompt = Prompter(template(top="<|channel|>")).prompt(turn(user("q"), tools=WEATHER))
    example = prompt.text.partition("wait for its result:\n")[2].partition("<end>")[0]
    assert calls_in(parse(prompt.dialect, example, tools={"TOOL_NAME": {}})) == [("TOOL_NAME", {"ARGUMENT": "VALUE"})]


def test_a_template_that_renders_nothing_says_why():
    prompter = Prompter(ChatTemplate("{{ raise_exception('Lyrics only') }}"))
    assert prompter.doubt == "it cannot render a simple question: Lyrics only"
    with pytest.raises(RequestError, match="Lyrics only"):
        prompter.prompt(turn(user("q")))


def test_an_operators_dialect_removes_the_doubt():
    own = load("own", b"detect: {all: [never]}\ncalls: {open: '<act {name}>', close: </act>}")
    found = Prompter(template(NEW), catalog=shipped() | {"own": own})
    assert (found.dialect, found.doubt) == (own, None)
    named = Prompter(template(NEW), dialect=shipped()["glm"])
    assert (named.dialect.name, named.doubt) == ("glm", None)
