"""A random reply, rendered by a published template, is parsed back to that reply and is taken by the grammar."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.dialects import shipped
from proxy.events import Content, Reasoning, Repaired
from proxy.prompt import ChatTemplate
from proxy.prompt.habits import Habits
from proxy.prompt.rehearsal import Rehearsal
from proxy.turn import Call, Message
from tests.support.chat import tool
from tests.support.families import DIALECT_OF, source_of
from tests.support.grammars import accepts, grammar_of
from tests.support.parsing import NUMBER, TEXT, calls_in, cut_up, parse_pieces

# Templates that do not render calls get them as the gateway spells them, and are tested so.
TEMPLATES = [template for template, dialect in DIALECT_OF.items() if shipped()[dialect].has_calls]

EXCLUSIONS = [
    # What is left out of the reply, why, and for which templates.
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
    source, dialect = source_of(template), shipped()[DIALECT_OF[template]]
    rehearsal = Rehearsal(Habits(ChatTemplate(source, "<s>", "</s>")), dialect, source)

    @settings(max_examples=15)
    @given(st.data(), replies(left_out(template)))
    def check(data, reply):
        reasoning, content, calls = reply
        made = (Call(f"abcdefgh{n}", name, json.dumps(each, ensure_ascii=False)) for n, (name, each) in enumerate(calls))
        start, text = rehearsal.written(Message("assistant", content, reasoning, tuple(made)))
        text = END_OF_TURN.split(text)[0]
        events = parse_pieces(dialect, data.draw(cut_up(text)), start=start, tools=SCHEMAS, hold=0)
        assert parse_pieces(dialect, text, start=start, tools=SCHEMAS, hold=0) == events
        assert json.dumps(calls_in(events), sort_keys=True) == json.dumps(calls, sort_keys=True), text
        said = ["".join(e.text for e in events if isinstance(e, kind)).strip() for kind in (Reasoning, Content)]
        assert said == [reasoning, content], text
        assert not [event for event in events if isinstance(event, Repaired)], text
        assert accepts(grammar_of(dialect.name, start, tools=TOOLS), text), text

    check()
