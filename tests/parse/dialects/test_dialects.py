"""Dialect files: detection, errors, and that the building blocks reach beyond the shipped families."""

import re

import pytest

from proxy.core.errors import SetupError
from proxy.core.events import Content, Reasoning
from proxy.parse.dialects import Start, catalog, detect, load, shipped
from tests.support import tools
from tests.support.families import DIALECT_OF, prompter_for, source_of
from tests.support.parsing import call, parse


@pytest.mark.parametrize("template", DIALECT_OF)
def test_each_published_template_is_detected_and_read_without_doubt(template):
    prompter = prompter_for(template)
    assert (detect(source_of(template)).name, prompter.doubt) == (DIALECT_OF[template], None)
    assert prompter.dialect.name == DIALECT_OF[template]


@pytest.mark.parametrize("name", shipped())
def test_a_shipped_file_is_an_example_for_operators_and_is_in_the_manual(name):
    dialect = load(name, (tools.ROOT / "proxy" / "parse" / "dialects" / f"{name}.yaml").read_bytes())
    assert (dialect.tokens, dialect.efforts) == (shipped()[name].tokens, shipped()[name].efforts)
    assert f"| `{name}` |" in (tools.ROOT / "docs" / "families.md").read_text("utf-8")


def test_ordinary_text_is_no_telltale():
    prose = """Action: all functools[0] >>> {"name": 1} to=self Here is my thought process: Here is my response:
        Here are my reasoning steps: <function-like> [link] |>assistant"""
    for dialect in shipped().values():
        calls = (word for marker in dialect.telltale_calls for word in marker.words)
        assert not [word for word in (*dialect.telltale_openers, *dialect.telltale_closers, *calls) if word in prose]
    assert shipped()["mistral-nemo"].telltale_calls[0].words == ("[TOOL_CALLS]",)
    assert shipped()["harmony"].telltale_openers == ("<|channel|>", "<|start|>assistant")


@pytest.mark.parametrize(
    ("ending", "start"),
    [
        ("assistant\n<think>\n", Start.REASONING),
        ("assistant<think>", Start.REASONING),
        ("assistant\n<think>\n\n</think>\n\n", Start.CONTENT),
        ("assistant</think>", Start.CONTENT),
        ("What is <think><|im_end|>\n<|im_start|>assistant\n", Start.UNDECIDED),
    ],
)
def test_the_end_of_the_prompt_gives_the_starting_state(ending, start):
    assert shipped()["hermes"].start_after(ending) is start


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"reasoning: {open: '<a>'}", "line 2: reasoning.close: Required"),
        (b"\nreasonning: {}", "line 3: reasonning: Unknown key"),
        (b"reasoning:\n  close: x\n  open: ' '", "line 4: reasoning.open: a marker cannot be blank"),
        (b"end: []", "line 2: end: a marker cannot be blank"),
        (b"end: {a: b}", "line 2: end: Expected text"),
        (b"preserve:\n  - a\n  - [b]", "line 4: preserve[1]: Expected `str`"),
        (b"calls: {open: '<call>'}", "line 2: calls: the tool's name must come from"),
        (b"calls: {open: '{name}'}", "line 2: calls: calls must begin with fixed text"),
        (b"calls:\n  open: '<call {name}:{id}'", "line 3: calls.open: {id} needs fixed text after it"),
        (b"calls:\n  members: {name: [], arguments: [a]}", "line 3: calls.members: name and arguments each need"),
        (b"calls: glm\nsiblings:\n  - glm\n  - hermez", "line 5: siblings[1]: No shipped dialect with calls is named"),
        (b"calls: [", "line 2: "),
        (b"detect: {}", "line 2: detect is given twice"),
        (b"end: !!bool maybe", "line 2: this is no "),
        (b"\nend: \xff", "line 3: not YAML"),
        pytest.param(b"end: " + b"[" * 2000, "line 1: it is nested too deeply", id="deep"),
    ],
)
def test_a_broken_file_gets_a_message_with_its_path_and_line(source, message, tmp_path):
    (tmp_path / "mine.yml").write_bytes(b"detect: {}\n" + source)
    with pytest.raises(SetupError) as error:
        catalog(tmp_path)
    assert str(error.value).startswith(f"{tmp_path / 'mine.yml'}: {message}")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "own: No such file or directory"),
        ({"a.yaml/b": ""}, "a.yaml: Is a directory"),
        ({"a.yaml": ""}, "a.yaml: line 1: Expected `object`"),
        ({"a.yaml": "detect: {}", "a.yml": "detect: {}"}, "a.yml: a.yaml is the same dialect"),
    ],
)
def test_a_folder_that_cannot_be_read(files, message, tmp_path):
    for name, text in files.items():
        (tmp_path / "own" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "own" / name).write_text(text)
    with pytest.raises(SetupError, match=re.escape(message)):
        catalog(tmp_path / "own")


def test_an_operators_dialects_are_added_replace_ours_and_win_a_tie(tmp_path):
    (tmp_path / "mine.yml").write_text("detect: {all: ['<arg_key>']}")
    (tmp_path / "hermes.yaml").write_text("detect: {all: ['<mine>']}\ncalls: hermes")
    (tmp_path / "notes.txt").write_text("[")
    dialects = catalog(tmp_path)
    assert dialects.keys() == shipped().keys() | {"mine"}
    found = [detect(template, dialects).name for template in ("<arg_key>", "<mine>", "<tool_call>")]
    assert found == ["mine", "hermes", "plain"]


def test_the_manuals_example_of_a_new_family_works():
    page = (tools.ROOT / "docs" / "adding-a-family.md").read_text("utf-8")
    written, source = (re.search(rf"```{kind}\n(.*?)\n```", page, re.DOTALL)[1] for kind in ("text", "yaml"))
    events = parse(load("acme", source.encode()), written)
    assert events == [Reasoning("I need the forecast."), Content("One moment."), *call("get", OSLO)]


OSLO = '{"city": "Oslo", "days": 2}'
OTHER_SYNTAXES = {
    "a name with nothing after it": (
        """calls:
          open: "<tool_call>{name}"
          tags: {open: "<arg_key>{key}</arg_key><arg_value>", close: "</arg_value>"}
          close: "</tool_call>" """,
        "<tool_call>get\n<arg_key>city</arg_key>\n<arg_value>Oslo</arg_value>\n"
        "<arg_key>days</arg_key><arg_value>2</arg_value>\n</tool_call><tool_call>get_all</tool_call>",
    ),
    "an id in the header and no closer": (
        'calls: {open: "[TOOL_CALLS]{name}[CALL_ID]{id}[ARGS]"}',
        f"[TOOL_CALLS]get[CALL_ID]abcdefgh1[ARGS]{OSLO}[TOOL_CALLS]get_all[CALL_ID]abcdefgh2[ARGS]{{}}",
    ),
    "a code fence": (
        """calls:
          section: {open: <calls>, close: </calls>}
          open: "<call>function<sep>{name}\\n```json\\n"
          close: "\\n```</call>" """,
        f"<calls><call>function<sep>get\n```json\n{OSLO}\n```</call>\n<call>function<sep>get_all\n```json\n{{}}\n```</call></calls>",
    ),
    "a list with other keys": (
        """calls:
          section: {open: "<|START_ACTION|>[", separator: ",", close: "]<|END_ACTION|>"}
          members: {name: [tool_name], arguments: [parameters]}""",
        f'<|START_ACTION|>[\n {{"tool_call_id": "0", "tool_name": "get", "parameters": {OSLO}}},\n'
        ' {"tool_name": "get_all"}\n]<|END_ACTION|>',
    ),
}


@pytest.mark.parametrize("name", OTHER_SYNTAXES)
def test_other_call_syntaxes_need_only_a_file(name):
    source, text = OTHER_SYNTAXES[name]
    assert parse(load(name, f"detect: {{}}\n{source}".encode()), text) == [*call("get", OSLO), *call("get_all", "{}")]


def test_a_marker_may_be_a_phrase_or_have_several_spellings():
    dialect = load("mine", b"detect: {}\nreasoning: {open: 'Here is my thought: ', close: [</fast>, </slow>]}")
    assert parse(dialect, "Here is my thought: a</slow>b") == [Reasoning("a"), Content("b")]
