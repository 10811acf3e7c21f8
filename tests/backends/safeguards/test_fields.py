"""Fields that would harm a backend: what is refused, what is sent instead, and that real builds live on."""

import json

import pytest

from bench import fuzz
from bench.fuzz_requests import request
from proxy.core.errors import SetupError
from tests.support import tools
from tests.support.canned import CHAT
from tests.support.chat import request_for, user
from tests.support.grammars import schema_format
from tests.support.servers import gateway_for, scripted

GRAMMAR = {"grammar": 'root ::= [x-z]+ "!"'}
UNFILTERED = {"top_k": 0, "top_p": 1, "min_p": 0}
LAZY = {"grammar_lazy": True, "grammar_triggers": [{"type": 1, "value": "Hello"}]}

ALWAYS_HARMFUL = [
    ("mirostat", {"mirostat": 5}),
    ("mirostat", {"mirostat": -1}),
    ("repeat_last_n", {"repeat_last_n": 2**31 - 1}),
    ("repeat_last_n", {"repeat_last_n": -(2**31) - 1}),
    ("dry_penalty_last_n", {"dry_penalty_last_n": 10**9, "dry_multiplier": 1}),
    ("dry_sequence_breakers", {"dry_sequence_breakers": list(map(str, range(2000)))}),
    ("grammar", {"grammar": 'root ::= "a"{3,2}'}),
]
HARMFUL_WITH_A_GRAMMAR = [
    ("repeat_penalty", {"repeat_penalty": -1}),
    ("typical_p", {"typical_p": -1}),
    ("dry_multiplier", {"dry_multiplier": 5, "dry_base": 1e30}),
    ("xtc_threshold", {"xtc_probability": 1, "xtc_threshold": 0}),
    ("dynatemp_exponent", {"dynatemp_range": 1, "dynatemp_exponent": -5}),
]
# The other APIs do not pass these on.
HARMFUL_IN_CHAT = [
    ("id_slot", {"id_slot": -2}),
    ("n_discard", {"n_discard": 2**31 - 1}),
    ("samplers", {"samplers": "k" * 1000}),
    ("samplers", {"samplers": ["dry"] * 100, "dry_penalty_last_n": 2**23}),
    ("samplers", {"samplers": ["top_k", "infill"]} | GRAMMAR),
    ("grammar_triggers", LAZY | GRAMMAR),
]
HARMFUL = [*ALWAYS_HARMFUL, *((name, fields | GRAMMAR) for name, fields in HARMFUL_WITH_A_GRAMMAR)]


@pytest.mark.parametrize(
    ("path", "body", "cases"),
    [
        (CHAT, {"messages": user("Hi")}, HARMFUL + HARMFUL_IN_CHAT),
        ("/v1/responses", {"input": "Hi"}, HARMFUL),
        ("/v1/messages", {"messages": user("Hi")}, HARMFUL),
    ],
)
async def test_a_harmful_field_is_named_in_every_api(canned, path, body, cases):
    client = await canned()
    for name, fields in cases:
        response = await client.post(path, json=body | fields)
        assert response.status == 400, fields
        assert (await response.json())["error"]["message"].startswith(f"{name}: ")
    assert client.received == []


async def test_a_harmful_default_is_refused_at_the_start(gateway_with):
    for name, fields in HARMFUL + HARMFUL_IN_CHAT:
        with pytest.raises(SetupError, match=f"{name}: "):
            await gateway_with(backend="http://127.0.0.1:1", models={"m": {"defaults": fields}})


@pytest.mark.parametrize(
    ("name", "defaults", "fields"),
    [
        ("xtc_threshold", {"xtc_probability": 1}, {"xtc_threshold": 0} | GRAMMAR),
        ("typical_p", GRAMMAR, {"typical_p": -1}),
        ("grammar_triggers", LAZY, GRAMMAR),
    ],
)
async def test_a_request_is_checked_together_with_the_defaults(canned, name, defaults, fields):
    client = await canned(models={"any": {"defaults": defaults}})
    response = await client.post(CHAT, json=request_for("Hi", **fields))
    assert (response.status, (await response.json())["error"]["param"], client.received) == (400, name, [])


async def test_harmless_values_are_passed_on_as_they_are(canned):
    client = await canned()
    usual = {"mirostat": 2, "repeat_last_n": -1, "dry_penalty_last_n": 10**6, "top_k": 2**31, "temperature": 1.5}
    usual |= {"samplers": ["dry", "top_k"], "id_slot": "0", "n_keep": -1, "n_discard": 64, "novelty": {"a": [1]}}
    for fields in [
        usual,
        usual | GRAMMAR | UNFILTERED | {"xtc_probability": 0, "xtc_threshold": 0, "logit_bias": {"7": 5}},
        {"backend_sampling": True, "top_k": 40, "reasoning_budget_end_tag": "</think>"},
        {"grammar": 'root ::= "Hello" .*'} | LAZY,
        *(fields for _, fields in HARMFUL_WITH_A_GRAMMAR),
    ]:
        assert (await client.post(CHAT, json=request_for("Hi", **fields))).status == 200
        assert client.received[-1].items() >= fields.items()


async def test_fields_that_only_steer_the_backends_inner_workings_give_way(canned):
    client = await canned()
    fields = {"n_discard": 10**5, "chat_parser": "{}", "reasoning_budget_end_tag": "a", "reasoning_budget_message": "<"}
    assert (await client.post(CHAT, json=request_for("Hi", **fields, **GRAMMAR))).status == 200
    assert not client.received[0].keys() & fields.keys()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m.gguf"
    return path, list(scripted(path, tools.template(tools.QWEN3), fuzz.SCRIPTS).values())


@pytest.mark.parametrize(("build", "relay"), [("b8224", "never"), ("b9222", "always")])
def test_a_real_build_survives(model, build, relay):
    path, cues = model
    with fuzz.servers(path, build, relay) as (front, behind):

        def outcome(**fields):
            return fuzz.outcome(front, behind, CHAT, request_for(cues[0], max_tokens=24, seed=1) | fields)

        # Sent as they are, these kill the build or are dropped by it.
        for fields in [
            {"top_k": -(2**31) - 1},
            {"samplers": "k" * 250},
            {"temperature": 1e39, "dynatemp_range": 1},
            {"logit_bias": {"97": 1e300}},
        ]:
            assert outcome(**{"backend_sampling": True, "temperature": 1} | fields) == "answered"
        assert outcome(temperature=1e300, logit_bias={"97": 1e39}, **GRAMMAR, **UNFILTERED) == "answered"
        for seed in range(605, 612):
            assert outcome(temperature=0.8, dynatemp_range=1, min_keep=-1, seed=seed, **GRAMMAR) == "answered"
        assert outcome(dry_multiplier=0.8, dry_base=1e300, temperature=1, grammar='root ::= "z"{20}') == "answered"
        assert outcome(grammar=r"root ::= [x\-z]{1,2500}") == "answered"
        assert outcome(repeat_penalty=-1, **schema_format({"const": 1})) == "refused"

        for number in range(40):
            assert fuzz.outcome(front, behind, *request(0, number, cues)) in fuzz.HARMLESS, number


def test_what_depends_on_the_backend_does_no_harm_either(model):
    path, cues = model
    for build, relay, fields, expected in [
        ("b6441", "never", {"id_slot": 5}, "answered"),
        ("b9222", "always", {"ignore_eos": True, **schema_format({"const": 1})}, "refused"),
        ("b9222", "always", {"grammar": 'root ::= "<think>" [a-z]+', "reasoning_budget_tokens": 0}, "answered"),
    ]:
        assert fuzz.campaign(path, build, relay, [(0, CHAT, request_for(cues[0], max_tokens=99, **fields))]) == {
            expected: 1
        }


def test_the_fuzzer_notices_harm(model):
    path, cues = model
    harmful = [{}, {"grammar": "root ::= missing"}, {"mirostat": 5}]
    batch = [(number, CHAT, request_for(cues[0], **fields)) for number, fields in enumerate(harmful)]
    assert fuzz.campaign(path, "b9222", None, batch) == {"answered": 1, "dropped": 1, "died": 1}


def test_the_built_in_engine_survives_a_grammar_that_leaves_no_token(model):
    path, cues = model
    with gateway_for(path, "built-in") as server:
        status, text = server.call(CHAT, request_for(cues[0], grammar='root ::= "x" <[99999]>'))
        assert (status, "leave no token" in json.loads(text)["error"]["message"]) == (502, True)
        assert server.call(CHAT, request_for(cues[0]))[0] == 200
        assert server.metric("truestream_backend_restarts_total") == 0
