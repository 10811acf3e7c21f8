"""A random reply, rendered by a published template, is parsed back to that reply and is taken by the grammar."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.core.events import Content, Reasoning, Repaired
from proxy.core.turn import Call, Message
from proxy.parse.dialects import shipped
from proxy.prompt import ChatTemplate
from proxy.prompt.capabilities import TemplateCapabilities
from proxy.prompt.round_trip import RoundTrip
from tests.support.chat import tool
from tests.support.families import DIALECT_OF, source_of
from tests.support.grammars import accepts, grammar_of
from tests.support.parsing import NUMBER, TEXT, calls_in, cut_up, parse_pieces

# Templates that do not render calls get them as the gateway spells them, and are tested so.
TEMPLATES = [template for template, dialect in DIALECT_OF.items() if shipped()[dialect].has_calls]

_HERMES = "NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use NousResearch-Hermes-3-Llama-3.1-8B-tool_use"
_LLAMA = "meta-llama-Llama-3.1-8B-Instruct meta-llama-Llama-3.2-3B-Instruct meta-llama-Llama-3.3-70B-Instruct"
_MISTRAL = "mistralai-Mistral-Nemo-Instruct-2407 Mistral-Small-3.2-24B-Instruct-2506"

# What is left out of the reply, why, and for which templates.
EXCLUSIONS = [
    (
        "reasoning",
        "The template shows none beside a call.",
        f"""{_HERMES} {_LLAMA} {_MISTRAL} Apertus-8B-Instruct Apriel-1.6-15b-Thinker-fixed unsloth-Apriel-1.5
        CohereForAI-c4ai-command-r-plus-tool_use deepseek-ai-DeepSeek-R1-Distill-Qwen-32B llama-cpp-deepseek-r1
        deepseek-ai-DeepSeek-R1-Distill-Llama-8B deepseek-ai-DeepSeek-V3.1 fireworks-ai-llama-3-firefunction-v2
        meetkai-functionary-medium-v3.1 meetkai-functionary-medium-v3.2 GigaChat3-10B-A1.8B GigaChat3.1-10B-A1.8B
        ibm-granite-granite-3.3-2B-Instruct ibm-granite-granite-4.0 ibm-granite-granite-4.1 Qwen-Qwen2.5-7B-Instruct
        Qwen-QwQ-32B Qwen3-Coder MiMo-VL Kimi-K2-Instruct moonshotai-Kimi-K2 LFM2.5-Instruct LFM2-8B-A1B MiniMax-M1
        llm-jp-llm-jp-4.1-8b-thinking unsloth-mistral-Devstral-Small-2507 NVIDIA-Nemotron-Nano-v2""",
    ),
    (
        "content",
        "The template drops it beside a call.",
        f"""{_HERMES} {_LLAMA} {_MISTRAL} Cohere2MoE CohereForAI-c4ai-command-r7b-12-2024-tool_use MiniMax-M1
        llm-jp-llm-jp-4.1-8b-thinking muse-glimmer upstage-Solar-Open-100B""",
    ),
    (
        "content",
        "It becomes a message of its own.",
        "deepseek-ai-DeepSeek-R1-Distill-Qwen-32B llama-cpp-deepseek-r1 google-gemma-4-31B-it",
    ),
    ("content", "The template shows it as reasoning.", "openai-gpt-oss-120b"),
    (
        "parallel",
        "The template shows one call a turn.",
        f"{_LLAMA} GigaChat3-10B-A1.8B GigaChat3.1-10B-A1.8B openai-gpt-oss-120b",
    ),
    ("\\", "The template writes strings without escaping them.", "LFM2.5-8B-A1B LFM2.5-VL"),
    ("'", "The template does not escape its own quote.", "LFM2.5-8B-A1B"),
    ('"', "The template does not escape its own quote.", "LFM2.5-VL"),
]

END_OF_TURN = re.compile(
    r"<\|(im_end|eot_id|eom_id|end_of_text|END_OF_TURN_TOKEN|START_OF_TURN_TOKEN|observation|role_end|ifm\|im_end"
    r"|end_of_msg|call|calls|eot|content_model_end_sampling|message_sep\|>\n\nfunction result<\|role_sep)\|>"
    r"|</s>|<seed:eos>|<sep>|<SPECIAL_12>|<end_of_sentence>|\[e~\[|<｜end▁of▁sentence｜>|<｜hy_eos:opensource｜>"
    r"|(?<=<\|tool_response>)|(?<=</assistant>)|(?<=<\|tools_suffix\|>)|(?<=</tool_calls>\n<\|end\|>)"
)
ROW = {"type": "object", "properties": {"label": TEXT, "on": {"type": "boolean"}}}
SAVE = tool(
    "save",
    text=TEXT,
    count=NUMBER,
    ratio={"type": "number"},
    force={"type": "boolean"},
    lines={"type": "array", "items": TEXT},
    rows={"type": "array", "items": ROW},
    owner=ROW,
)
TOOLS = [SAVE, tool("save_all")]
SCHEMAS = {each["function"]["name"]: each["function"]["parameters"] for each in TOOLS}


def left_out(template):
    return {what for what, _, templates in EXCLUSIONS if template in templates.split()}


@st.composite
def replies(draw, without):
    pieces = [*"a7 \n\t\"'\\<>/&,:={}[]()é晴😀", "\\n", "true", "</"]
    text = st.lists(st.sampled_from([p for p in pieces if without.isdisjoint(p)]), max_size=8).map("".join)
    row = st.fixed_dictionaries({}, optional={"label": text, "on": st.booleans()})
    optional = {
        "count": st.integers(),
        "ratio": st.floats(allow_nan=False, allow_infinity=False),
        "force": st.booleans(),
        "lines": st.lists(text, max_size=2),
        "rows": st.lists(row, max_size=2),
        "owner": row,
    }
    call = st.tuples(st.just("save"), st.fixed_dictionaries({"text": text}, optional=optional))
    calls = draw(st.lists(call | st.just(("save_all", {})), min_size=1, max_size=1 if "parallel" in without else 3))
    # Templates trim prose, so only arguments have outer white space.
    reasoning, content = ("" if part in without else f"A{draw(text)}." for part in ("reasoning", "content"))
    return reasoning, content, calls


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_reply_comes_back_from_the_templates_own_rendering(template):
    comes_back(template, shipped()[DIALECT_OF[template]])


def comes_back(template, dialect, examples=6):
    source = source_of(template)
    round_trip = RoundTrip(TemplateCapabilities(ChatTemplate(source, "<s>", "</s>")), dialect, source)

    @settings(max_examples=examples)
    @given(st.data(), replies(left_out(template)))
    def check(data, reply):
        reasoning, content, calls = reply
        made = (
            Call(f"abcdefgh{n}", name, json.dumps(each, ensure_ascii=False)) for n, (name, each) in enumerate(calls)
        )
        start, text = round_trip.written(Message("assistant", content, reasoning, tuple(made)))
        text = END_OF_TURN.split(text)[0]
        events = parse_pieces(dialect, data.draw(cut_up(text)), start=start, tools=SCHEMAS, hold=0)
        assert parse_pieces(dialect, text, start=start, tools=SCHEMAS, hold=0) == events
        assert json.dumps(calls_in(events), sort_keys=True) == json.dumps(calls, sort_keys=True), text
        said = ["".join(e.text for e in events if isinstance(e, kind)).strip() for kind in (Reasoning, Content)]
        assert said == [reasoning, content], text
        assert not [event for event in events if isinstance(event, Repaired)], text
        assert accepts(grammar_of(dialect, start, tools=TOOLS), text), text

    check()
