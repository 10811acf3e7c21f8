"""Dialects that are inferred: for each published template as if it had none, and for families that nobody knows."""

import random
import re

import pytest

from proxy.backends.config import read_model_config
from proxy.backends.templates import Templates, TemplateSources
from proxy.parse.dialects import load, shipped
from proxy.prompt import ChatTemplate
from proxy.prompt.inference import InferenceError, infer, loaded
from proxy.runtime.settings import ModelSettings
from tests.parse.dialects.test_round_trip import TEMPLATES, comes_back
from tests.prompt.test_doubt import HERMES, NEW, template
from tests.support.chat import Answer, ask, tool
from tests.support.families import source_of
from tests.support.parsing import NUMBER, TEXT
from tests.support.scripted_model import write_model
from tests.support.servers import gateway_for

SHOW_NO_CALLS = (
    "deepseek-ai-DeepSeek-R1-Distill-Llama-8B ibm-granite-granite-3.3-2B-Instruct LFM2.5-Instruct LFM2-8B-A1B"
)
HIDE_THEIR_REASONING = (
    "Apertus-8B-Instruct Apriel-1.6-15b-Thinker-fixed unsloth-Apriel-1.5 llm-jp-llm-jp-4.1-8b-thinking"
)
REFUSED = f"{SHOW_NO_CALLS} {HIDE_THEIR_REASONING}".split()


def templates_of(source, catalog=None, **settings):
    config = read_model_config(ModelSettings(**settings), catalog or shipped())
    return Templates(TemplateSources(source, bos_token="<s>", eos_token="</s>"), config)


@pytest.mark.parametrize("name", [name for name in TEMPLATES if name not in REFUSED])
def test_an_inferred_dialect_passes_the_round_trip_of_the_shipped_one(name):
    comes_back(name, loaded(infer(ChatTemplate(source_of(name), "<s>", "</s>"))), examples=3)


@pytest.mark.parametrize("name", REFUSED)
def test_no_dialect_is_guessed_where_the_template_does_not_show_enough(name):
    with pytest.raises(InferenceError):
        infer(ChatTemplate(source_of(name), "<s>", "</s>"))


@pytest.mark.parametrize(
    "parts",
    [
        {"call": NEW},
        {"call": f"<batch>{HERMES}</batch>"},
        {"call": HERMES, "thought": "<muse>{{ m.reasoning_content }}</muse>"},
        {"call": HERMES, "answer": "<say>{{ m.content }}</say>"},
    ],
)
def test_unknown_syntax_is_inferred_once(parts):
    source = template(**parts).source
    prompter = templates_of(source).chat
    assert (prompter.dialect.name, prompter.doubt) == ("inferred", None)
    assert templates_of(source).chat.dialect is prompter.dialect


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ("<act>{{ call.name }} {{ call.arguments.values() | join(' ') }}</act>", "neither JSON, tags nor literals"),
        (NEW.replace("tojson", "tojson | replace('-', '')"), "does not read back"),
    ],
)
def test_a_dialect_that_would_misread_is_not_used(call, reason):
    prompter = templates_of(template(call).source).chat
    assert not prompter.inferred_file
    assert reason in prompter.doubt


def test_a_dialect_that_the_operator_names_or_has_written_wins():
    source, own = template(NEW).source, load("own", b"detect: {all: ['<act ']}\ncalls: hermes")
    assert templates_of(source, dialect="glm").chat.dialect.name == "glm"
    assert templates_of(source, shipped() | {"own": own}).chat.dialect is own


@pytest.mark.parametrize("engine", ["b7880", "built-in"])
def test_a_family_with_new_control_tokens_is_served_with_its_own_syntax(engine, tmp_path):
    source = source_of("Qwen3.5-4B")
    script = (
        "Hm.\n</think>\n\n<tool_call>\n<function=get>\n<parameter=city>\nÅs\n</parameter>\n"
        "<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>"
    )
    chance = random.Random(1)
    for word in ("think", "tool_call", "function", "parameter"):
        new = "".join(chance.choices("bdfgklmn", k=6))
        source, script = (re.sub(rf"(</?){word}(?=[>=])", rf"\g<1>{new}", text) for text in (source, script))
    (cue,) = write_model(tmp_path / "m.gguf", source, [script], dict.fromkeys(re.findall(r"</?\w+>", script), True))
    with gateway_for(tmp_path / "m.gguf", engine) as server:
        answer = ask(server, cue, tools=[tool("get", city=TEXT, days=NUMBER)], tool_choice="required")
        assert answer == Answer("", "Hm.", [("get", {"city": "Ås", "days": 2})], "tool_calls")
        assert "raw path, dialect inferred" in server.log
