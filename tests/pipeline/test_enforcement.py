"""Valid, or a clear error: with real servers, steered and not."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import openai
import psutil
import pytest

from proxy.parse.dialects import Start
from tests.parse.test_values import qwen
from tests.schema.test_schema_grammar import ZOD_EMAIL
from tests.support import tools
from tests.support.chat import Answer, ask, events_of, request_for, streamed, tool, user, whole
from tests.support.grammars import grammar_of, schema_format
from tests.support.servers import backend, gateway, gateway_for, scripted, wait_until

COUNT = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}, "required": ["n"]}
ANSWER = schema_format(COUNT)
SAVE = {"type": "function", "function": {"name": "save", "parameters": COUNT}}
STRICT = {"type": "function", "function": SAVE["function"] | {"strict": True}}
NOW = {"type": "function", "function": {"name": "now"}}
BIG = '{"z": 0.10, "n": 123456789012345678901234567890}'
THOUGHT = "Hm.\n</think>\n\n"

# A later script wins. "learns" spells the cue of "valid" in plain pieces, which become that cue only
# when a retry shows the model what it wrote.
SCRIPTS = {
    "prose": f"{THOUGHT}Yes, it is.",
    "fenced": f"{THOUGHT}Here:\n```json\n{BIG}\n```\nEnjoy!",
    "invalid": f'{THOUGHT}{{"n": 0}}',
    "trapped": '{"n": 1}',
    "bracketed": '[1] Think.\n</think>\n\n{"n": 1}',
    "backtracks": f'{THOUGHT}"{"a" * 45}!"',
    "call": THOUGHT + qwen(n=1),
    "bad call": THOUGHT + qwen(n=0),
    "broken call": THOUGHT + qwen(n=1).partition("\n</parameter>")[0],
    "two calls": f"{THOUGHT}{qwen(n=1)}\n{qwen(n=2)}",
    "learns": [b"</think>", b"[[sa", b"y 11]]"],
    "valid": f'{THOUGHT}{{"n": 7}}',
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("enforcement") / "m.gguf"
    cues = scripted(path, tools.template(tools.QWEN35), SCRIPTS)
    assert cues["valid"] == "[[say 11]]"
    return path, cues


@pytest.fixture(scope="module")
def behind(model):
    with backend(model[0]) as server:
        yield server


@pytest.fixture(scope="module")
def unsteered(model, behind):
    with gateway("--backend", behind.url, "--no-grammar") as server:
        server.cues = model[1]
        yield server


def refusal(server, script, **fields):
    """The error, which must be a 422 when whole, and the stream's last event."""
    request = request_for(server.cues[script], **fields)
    status, body = server.call("/v1/chat/completions", request)
    *rest, last = events_of(server.call("/v1/chat/completions", request | {"stream": True})[1])
    assert (status, json.loads(body)) == (422, last)
    assert not any(chunk["choices"][0]["finish_reason"] for chunk in rest)
    assert not any("tool_calls" in chunk["choices"][0]["delta"] for chunk in rest)
    return last["error"]["message"]


def repairs(server, kind):
    return server.metric(f'truestream_repairs_total{{kind="{kind}"}}')


class TestDeciding:
    def test_a_fence_and_prose_are_dropped_and_counted(self, unsteered):
        before = repairs(unsteered, "text_around_json")
        assert ask(unsteered, unsteered.cues["fenced"], **ANSWER) == Answer(BIG, "Hm.")
        assert ask(unsteered, unsteered.cues["valid"], **ANSWER) == Answer('{"n": 7}', "Hm.")
        assert "no JSON object" in refusal(unsteered, "prose", **ANSWER)
        assert repairs(unsteered, "text_around_json") == before + 2

    def test_an_invalid_answer_is_an_error_with_its_path(self, unsteered):
        before = unsteered.metric("truestream_retries_total")
        assert unsteered.call("/v1/chat/completions", request_for(unsteered.cues["invalid"], **ANSWER))[0] == 422
        assert unsteered.metric("truestream_retries_total") == before + 2
        assert "at $.n: 0 is less than the minimum of 1" in refusal(unsteered, "invalid", **ANSWER)
        assert "no JSON object" in refusal(unsteered, "prose", response_format={"type": "json_object"})
        assert "$.n" in refusal(unsteered, "invalid", json_schema=COUNT)

    def test_a_token_limit_is_length(self, unsteered):
        assert ask(unsteered, unsteered.cues["valid"], max_tokens=5, **ANSWER) == Answer('{"n"', "Hm.", [], "length")

    def test_json_in_prefilled_reasoning_is_the_answer_only_if_the_turn_ends_there(self, unsteered):
        assert ask(unsteered, unsteered.cues["trapped"], **ANSWER) == Answer('{"n": 1}')
        assert ask(unsteered, unsteered.cues["bracketed"], **ANSWER) == Answer('{"n": 1}', "[1] Think.")
        assert ask(unsteered, unsteered.cues["trapped"]) == Answer('{"n": 1}', '{"n": 1}')  # continued
        assert "is a required" in refusal(unsteered, "trapped", **schema_format(COUNT | {"required": ["m"]}))

    def test_a_retry_shows_the_model_its_answer_and_usage_sums_the_attempts(self, unsteered):
        request = request_for(unsteered.cues["learns"], **ANSWER)
        reply = unsteered.json("/v1/chat/completions", request)
        single = unsteered.json("/v1/chat/completions", request_for(unsteered.cues["valid"], **ANSWER))["usage"]
        assert reply["choices"][0]["message"]["content"] == '{"n": 7}'
        assert reply["usage"]["completion_tokens"] == single["completion_tokens"] + 4
        assert reply["usage"]["prompt_tokens"] > 2 * single["prompt_tokens"]
        assert streamed(unsteered, request) == Answer('{"n": 7}', "Hm.")

    def test_a_begun_answer_is_validated_with_its_beginning(self, unsteered):
        def after(begun):
            messages = [*user(unsteered.cues["trapped"]), {"role": "assistant", "content": begun}]
            return unsteered.call("/v1/chat/completions", request_for(messages, **ANSWER))[0]

        assert (after(" "), after("[")) == (200, 422)

    def test_a_call_that_breaks_its_schema_is_delivered_only_under_plain_auto(self, unsteered):
        counter = 'truestream_schema_validations_total{result="tolerated"}'
        before = unsteered.metric(counter)
        assert ask(unsteered, unsteered.cues["bad call"], tools=[SAVE]).calls == [("save", {"n": 0})]
        assert unsteered.metric(counter) == before + 2
        for fields in ({"tools": [STRICT]}, {"tools": [SAVE], "tool_choice": "required"}):
            assert "save break their schema at $.n" in refusal(unsteered, "bad call", **fields)
            assert "call to save is malformed" in refusal(unsteered, "broken call", **fields)

    def test_tool_choice_is_checked(self, unsteered):
        assert "called none of these tools: save" in refusal(unsteered, "prose", tools=[SAVE], tool_choice="required")
        for choice in (NOW, "none"):
            assert "does not allow" in refusal(unsteered, "call", tools=[SAVE, NOW], tool_choice=choice)

    def test_without_parallel_calls_only_the_first_is_delivered(self, unsteered):
        answer = ask(unsteered, unsteered.cues["two calls"], tools=[SAVE], parallel_tool_calls=False)
        assert (answer.calls, repairs(unsteered, "surplus_call")) == ([("save", {"n": 1})], 2)

    def test_one_sloppy_tool_breaks_nothing_and_is_logged_once(self, unsteered):
        sloppy = tool("sloppy", a={"type": "text"})
        assert ask(unsteered, unsteered.cues["call"], tools=[sloppy, SAVE]).calls == [("save", {"n": 1})]
        assert unsteered.log.count("tool 'sloppy' is left unconstrained") == 1

    def test_a_pattern_that_backtracks_does_not_stall_other_clients(self, model, behind):
        with gateway("--backend", behind.url, "--no-grammar", "--retries", "0") as server, ThreadPoolExecutor() as pool:
            request = request_for(model[1]["backtracks"], **schema_format({"type": "string", "pattern": "^(a+)+$"}))
            slow = pool.submit(server.call, "/v1/chat/completions", request)
            wait_until(lambda: len(psutil.Process(server.process.pid).children()) > 1)
            assert whole(server, request_for(model[1]["valid"], **ANSWER)).content == '{"n": 7}'
            assert not slow.done()
            status, body = slow.result()
        assert (status, "could not be checked in 5 seconds" in body) == (422, True)


def test_a_live_call_that_the_model_abandons_is_an_error_under_any_choice(model, behind):
    request = request_for(model[1]["broken call"], tools=[SAVE])
    with gateway("--backend", behind.url, "--no-grammar", "--call-hold-bytes", "0") as server:
        assert server.call("/v1/chat/completions", request)[0] == 422
        *_, part, last = events_of(server.call("/v1/chat/completions", request | {"stream": True})[1])
    assert "tool_calls" in part["choices"][0]["delta"]
    assert last["error"]["code"] == "malformed_call"


def test_the_settings(model, behind):
    cues = model[1]
    flags = "--no-grammar", "--hold-until-valid", "--strict-tools", "--no-schema-in-prompt", "--reasoning-format=inline"
    with gateway("--backend", behind.url, *flags) as server:
        server.cues = cues
        assert streamed(server, request_for(cues["learns"], **ANSWER)) == Answer('{"n": 7}', "Hm.")
        assert "$.n" in refusal(server, "bad call", tools=[SAVE])
        with_schema, without = (
            server.json("/v1/chat/completions", request_for(cues["valid"], **f)) for f in (ANSWER, {})
        )
        assert with_schema["usage"]["prompt_tokens"] == without["usage"]["prompt_tokens"]


@pytest.mark.parametrize("engine", [*tools.BUILDS, "built-in"])
def test_a_model_is_steered_on_every_engine(engine, model):
    path, cues = model
    verdict = {"properties": {"code": {"type": "string", "pattern": r"^(?:[A-Z]{2})-\d$"}}, "required": ["code"]}
    with gateway_for(path, engine, "--retries", "0") as server:
        answer = ask(server, cues["prose"], **schema_format(verdict, strict=True))
        assert (answer.reasoning, list(json.loads(answer.content)), answer.finish) == ("Hm.", ["code"], "stop")
        assert ask(server, cues["prose"], tools=[SAVE, NOW], tool_choice=NOW).calls == [("now", {})]
        assert ask(server, cues["two calls"], tools=[SAVE], parallel_tool_calls=False).calls == [("save", {"n": 1})]
        assert ask(server, cues["call"], tools=[SAVE], **ANSWER) == Answer(
            "", "Hm.", [("save", {"n": 1})], "tool_calls"
        )
        budgeted = ask(server, cues["prose"], reasoning_budget=1, **schema_format({"const": "x"}))
        assert budgeted == Answer('"x"', "Hm.")

        # Each of these makes some build abort when it is sent as it is.
        banned = {"logit_bias": {str(token): False for token in range(600)}}
        assert ask(server, cues["prose"], **schema_format({"const": 1}), **banned).content == "1"
        assert whole(server, request_for(cues["valid"], ignore_eos=True, max_tokens=20, **ANSWER)).content == '{"n": 7}'
        with pytest.raises(openai.BadRequestError, match="ignore_eos"):
            server.client.chat.completions.create(**request_for("q"), extra_body={"ignore_eos": True, "grammar": "x"})


AWKWARD = {
    "nullable repeat": {"type": "string", "pattern": "^(a?)*([a-z]{1,100},){0,100}$"},
    "look-ahead": {"type": "string", "pattern": ZOD_EMAIL},
    "nul": {"enum": ["\0", "\x7f]-^"]},
    "nul in a pattern": {"type": "string", "pattern": "^\\x00$"},
    "long": {"type": "array", "maxItems": 1000, "items": {"type": "string", "minLength": 1000, "maxLength": 1000}},
    "too long": {"type": "array", "minItems": 5000, "items": {"type": "string", "maxLength": 2000}},
    "impossible": {
        "type": "array",
        "minItems": 3,
        "maxItems": 2,
        "items": {"type": "string", "minLength": 3, "maxLength": 2},
    },
    "empty": {"enum": []},
    "wide": {"properties": {f"key{n}": {"type": "string", "maxLength": n} for n in range(400)}},
    "chain": {
        "$ref": "#/$defs/0",
        "$defs": {str(n): {"anyOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)} | {"40": {}},
    },
    "formats": {
        "properties": {name: {"format": name} for name in ("date-time", "duration", "ipv4", "hostname", "time")}
    },
}


@pytest.mark.parametrize("build", tools.BUILDS)
def test_no_grammar_is_dropped_or_kills_the_server(build, model):
    """A grammar that was dropped would not force the literal that is put before its root."""
    with backend(model[0], build=build) as server:
        for name, schema in AWKWARD.items():
            fields = {"tools": [tool("f", v=schema | {"$id": "urn:v"})], **schema_format(schema)}
            fields["tools"][0]["function"]["strict"] = True
            for dialect, is_forced in product(("qwen3-coder", "granite-3", "harmony"), (False, True)):
                grammar = grammar_of(dialect, Start.CONTENT, forces_limits=is_forced, **fields)
                probe = 'root ::= "~" turn\n' + grammar.replace("root ::=", "turn ::=")
                reply = server.json("/completion", {"prompt": "q", "grammar": probe, "n_predict": 12, "temperature": 0})
                assert reply["content"].startswith("~"), (name, dialect)
