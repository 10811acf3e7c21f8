"""Steering does not change what the model means, unless the operator forces limits."""

import json
from functools import partial
from itertools import permutations

import pytest

from proxy.core.turn import Message, Turn
from proxy.parse.dialects import Start, shipped
from proxy.prompt import ChatTemplate, Prompter
from tests.support import tools
from tests.support.chat import Answer, ask, request_for, tool, whole
from tests.support.families import DIALECT_OF, WITH_CALLS, prompter_for, source_of, spelled
from tests.support.grammars import accepts, grammar_of, schema_format
from tests.support.servers import gateway_for, scripted

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}
TOLERATED = 'truestream_schema_validations_total{result="tolerated"}'
SENTENCE = "The meeting has moved to the large room upstairs."

# Each value breaks its schema, and a grammar for the whole schema would make another value of it.
OUT_OF_BOUNDS = {
    "maximum": (WHOLE | {"maximum": 10000}, 25000),
    "minimum": ({"type": "number", "minimum": 10}, 5),
    "pattern": (TEXT | {"pattern": r"^[A-Z]{3}-\d{4}$"}, "ENG-42"),
    "format": (TEXT | {"format": "uri"}, "https://example.org/München"),
    "fraction": (WHOLE, 19.99),
    "length": (TEXT | {"maxLength": 20}, SENTENCE),
    "items": ({"type": "array", "items": WHOLE, "maxItems": 2}, [1, 2, 3]),
    "nested": ({"type": "array", "items": {"anyOf": [WHOLE | {"exclusiveMaximum": 3}, {"type": "null"}]}}, [None, 30]),
    "enum": ({"enum": ["S", "M"]}, "XXL"),
    "key pattern": ({"type": "object", "patternProperties": {"^x": TEXT}, "additionalProperties": False}, {"y": "a"}),
}


def as_call(dialect, name, arguments):
    return spelled(dialect, (name, arguments)).removeprefix(shipped()[dialect].prompted)


@pytest.mark.parametrize("dialect", WITH_CALLS)
def test_under_plain_auto_the_grammar_holds_only_syntax(dialect):
    for name, (schema, value) in OUT_OF_BOUNDS.items():
        grammar = grammar_of(dialect, Start.CONTENT, tools=[tool("f", v=schema)])
        assert accepts(grammar, as_call(dialect, "f", {"v": value})), name
    grammar = grammar_of(dialect, Start.CONTENT, tools=[tool("f", n=WHOLE)])
    for arguments in ({"n": "x"}, {"other": 1}):
        assert not accepts(grammar, as_call(dialect, "f", arguments)), arguments


@pytest.mark.parametrize(("schema", "value"), OUT_OF_BOUNDS.values(), ids=OUT_OF_BOUNDS)
@pytest.mark.parametrize("is_forced", [False, True])
def test_a_guarantee_keeps_its_limits_in_the_grammar_only_if_they_are_forced(schema, value, is_forced):
    loose, strict, grammar = (
        tool("loose", v=schema),
        tool("strict", v=schema),
        partial(grammar_of, forces_limits=is_forced),
    )
    strict["function"]["strict"] = True
    both, required = (grammar("hermes", tools=[loose, strict], tool_choice=each) for each in ("auto", "required"))
    assert accepts(both, as_call("hermes", "loose", {"v": value}))
    assert accepts(both, as_call("hermes", "strict", {"v": value})) != is_forced
    assert accepts(required, as_call("hermes", "loose", {"v": value})) != is_forced
    assert accepts(grammar(**schema_format(schema)), json.dumps(value, ensure_ascii=False)) != is_forced


@pytest.mark.parametrize(
    ("schema", "longest"),
    [
        ({"enum": ["a", "bcd"]}, "x" * 67),
        (TEXT | {"pattern": r"^\d{4}$"}, "x" * 68),
        (TEXT | {"format": "date"}, "x" * 74),
        (TEXT | {"maxLength": 6}, "x" * 70),
        ({"type": "array", "maxItems": 2}, [0] * 6),
    ],
)
def test_a_value_that_does_not_fit_still_has_to_end(schema, longest):
    grammar = grammar_of(**schema_format(schema))
    assert [accepts(grammar, json.dumps(each)) for each in (longest, longest + longest[:1])] == [True, False]


@pytest.mark.parametrize("dialect", ["hermes", "qwen3-coder", "deepseek-v3.2", "minimax-m3", "lfm2", "gemma-4"])
def test_it_has_to_in_every_syntax(dialect):
    grammar = grammar_of(dialect, Start.CONTENT, tools=[tool("f", v={"enum": ["a", "b"]})], tool_choice="required")
    values = "x" * 65, "<p>1 < 2</p>", "x" * 70
    assert [accepts(grammar, as_call(dialect, "f", {"v": each})) for each in values] == [True, True, False]


@pytest.mark.parametrize(("template", "dialect"), [(tools.GRANITE4, "hermes"), (tools.QWEN_CODER, "qwen3-coder")])
def test_such_a_value_arrives_as_it_was_written_and_is_counted(template, dialect, tmp_path):
    scripts = {name: as_call(dialect, "f", {"v": value}).strip() for name, (_, value) in OUT_OF_BOUNDS.items()}
    cues = scripted(tmp_path / "m.gguf", tools.template(template), scripts)
    with gateway_for(tmp_path / "m.gguf", tools.NEWEST) as server:
        for name, (schema, value) in OUT_OF_BOUNDS.items():
            assert whole(server, request_for(f"{value} {cues[name]}", tools=[tool("f", v=schema)])).calls == [
                ("f", {"v": value})
            ]
        assert server.metric(TOLERATED) == len(OUT_OF_BOUNDS)


@pytest.mark.parametrize("strict", [False, True])
def test_an_optional_key_that_was_passed_over_can_still_be_written(strict):
    schema = {"properties": dict.fromkeys(("name", "email", "phone", "age"), TEXT), "required": ["name", "age"]}
    grammar = grammar_of(**schema_format(schema, strict))
    for keys in permutations(schema["properties"]):
        assert accepts(grammar, json.dumps(dict.fromkeys(keys, "a"))) == (keys[0] == "name"), keys
    assert not accepts(grammar, '{"name": "a", "email": "a", "age": "a", "email": "b"}')


def test_in_a_large_object_too_and_a_model_cannot_loop_in_its_keys():
    keys = [f"k{number}" for number in range(20)]
    grammar = grammar_of(**schema_format({"properties": dict.fromkeys(keys, WHOLE), "required": ["k9"]}, True))
    assert accepts(grammar, json.dumps(dict.fromkeys(["k5", "k2", "k9", "k19", "k0", "k12"], 1)))
    assert not accepts(grammar, json.dumps(dict.fromkeys(["k12", "k9"], 1)))
    assert not accepts(grammar, '{"k0": 1}')
    assert not accepts(grammar, '{"k9": 1' + ', "k0": 1' * 20 + "}")


@pytest.mark.parametrize(
    ("template", "reasons"),
    [
        *((name, False) for name in ("ibm-granite-granite-4.0", "Qwen-Qwen2.5-7B-Instruct", "Qwen3-Coder")),
        *((name, False) for name in ("Kimi-K2-Instruct", "unsloth-mistral-Devstral-Small-2507")),
        *((name, True) for name in ("Qwen-Qwen3-0.6B", "Kimi-K2-Thinking", "HuggingFaceTB-SmolLM3-3B")),
        ("mistralai-Ministral-3-14B-Reasoning-2512", True),
    ],
)
def test_the_grammar_offers_reasoning_only_where_the_template_has_it(template, reasons):
    dialect, question = shipped()[DIALECT_OF[template]], Turn((Message("user", "q"),))
    text = f"{dialect.reasoning.open.text}Hm.{dialect.reasoning.close.text}1"
    named = Prompter(ChatTemplate(source_of(template), "<s>", "</s>"), dialect=dialect)
    for prompter, is_offered in ((prompter_for(template), reasons), (named, True)):
        grammar = grammar_of(dialect.name, prompter.prompt(question).start, **schema_format(WHOLE))
        assert (accepts(grammar, "1"), accepts(grammar, text)) == (True, is_offered)


def test_a_model_whose_template_shows_calls_keeps_its_prose_after_them_and_loses_an_invented_result(tmp_path):
    call = spelled("deepseek-v3.1", ("f", {"v": 1}))
    scripts = {"prose": f"Hm.</think>One {call} and done.", "invents": f'Hm.</think>One{call}\n{{"v": 3}} It is 3.'}
    cues = scripted(tmp_path / "m.gguf", source_of("deepseek-ai-DeepSeek-V3.1"), scripts)
    with gateway_for(tmp_path / "m.gguf", tools.NEWEST, "--no-grammar") as server:
        for name, content, repairs in (("prose", "One  and done.", 0), ("invents", "One", 2)):
            answer = ask(server, cues[name], tools=[tool("f", v=WHOLE)])
            assert answer == Answer(content, "Hm.", [("f", {"v": 1})], "tool_calls")
            assert server.repairs()["text_after_calls"] == repairs


@pytest.mark.parametrize("flags", [(), ("--no-grammar",)])
def test_a_model_with_tools_in_words_ends_its_turn_after_its_calls(flags, tmp_path):
    calls = spelled("hermes", ("f", {"v": 1}), ("f", {"v": 2}))
    scripts = {"invents": f'Asking.{calls}\n<result>{{"v": 3}}</result>{calls}', "ends": f"Asking.{calls}\n"}
    scripts["at once"] = f"{calls.strip()}\n<result>"
    cues = scripted(tmp_path / "m.gguf", source_of("microsoft-Phi-3.5-mini-instruct"), scripts)
    with gateway_for(tmp_path / "m.gguf", tools.NEWEST, *flags) as server:
        for name, repairs in (("ends", 0), ("invents", 2)):
            answer = ask(server, cues[name], tools=[tool("f", v=WHOLE)])
            assert answer == Answer("Asking.", "", [("f", {"v": 1}), ("f", {"v": 2})], "tool_calls")
            assert server.repairs()["text_after_calls"] == repairs
        forced = ask(server, cues["at once"], tools=[tool("f", v=WHOLE)], tool_choice="required")
        assert (forced.calls, server.repairs()["text_after_calls"]) == ([("f", {"v": 1}), ("f", {"v": 2})], 4)


@pytest.mark.parametrize(
    ("template", "written", "closer"),
    [
        ("HuggingFaceTB-SmolLM3-3B", "<think>", "\n\n</think>\n"),
        ("HuggingFaceTB-SmolLM3-3B", "<think>\n", "\n</think>\n"),
        ("HuggingFaceTB-SmolLM3-3B", "<think>\nHm.", "\n</think>\n"),
        ("Qwen-Qwen3-0.6B", "<think>", "\n\n</think>\n\n"),
        ("Qwen3.5-4B", "", "\n</think>\n\n"),
        ("StepFun3.5-Flash", "Hm.", "\n</think>\n"),
        ("GLM-4.7-Flash", "Hm.", "</think>"),
        ("google-gemma-4-31B-it", "<|channel>thought\n", "<channel|>"),
        ("openai-gpt-oss-120b", "<|channel|>analysis<|message|>Hm.", "<|end|><|start|>assistant"),
    ],
)
def test_a_budget_closes_reasoning_as_the_template_does(template, written, closer):
    prompt = prompter_for(template).prompt(Turn((Message("user", "q"),), template_variables={"enable_thinking": True}))
    assert prompt.closing.after(prompt.text + written) == closer
