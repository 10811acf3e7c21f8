"""What depends on how llama-server was launched, or on what happens to it."""

import json

import openai
import pytest

from tests.support import tools
from tests.support.chat import Answer, ask, chunks, request_for, tool, user
from tests.support.servers import backend, free_port, gateway, gateway_for, scripted, serving, wait_until

ENDLESS = {"max_tokens": 15000, "logit_bias": {str(ord("x")): 1e12}}


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    """A model that says one thing, whatever it is asked, and its cue."""
    model = tmp_path_factory.mktemp("qwen") / "scripted.gguf"
    return model, scripted(model, tools.template(tools.QWEN35), {"it": "Hm.\n</think>\n\nFour."})["it"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("reasoning_content", {"reasoning_content": "Hm.", "content": "Four."}),
        ("reasoning", {"reasoning": "Hm.", "content": "Four."}),
        ("inline", {"content": "<think>\nHm.\n</think>\n\nFour."}),
        ("none", {"content": "Four."}),
    ],
)
def test_how_reasoning_goes_out(qwen, setting, message):
    model, cue = qwen
    with gateway_for(model, tools.NEWEST, "--reasoning-format", setting) as server:
        reply = server.json("/v1/chat/completions", request_for(cue))
        deltas = [chunk["choices"][0]["delta"] for chunk in chunks(server, request_for(cue))]
    folded = {key: "".join(delta.get(key, "") for delta in deltas) for delta in deltas for key in delta}
    assert folded == {"role": "assistant"} | message
    assert reply["choices"][0]["message"] == folded | {"refusal": None}


@pytest.mark.parametrize(
    ("steering", "expected"),
    [
        ("--grammar", Answer("", "On", [("f", {})], "tool_calls")),
        ("--no-grammar", Answer("<|channel|>analysis<|message|>One two three.Hi", "On")),
    ],
)
def test_the_budget_setting_applies_unless_the_request_has_its_own(steering, expected, tmp_path):
    """After each closing, the scripted model begins its script again, as far as a grammar lets it."""
    script = "<|channel|>analysis<|message|>One two three.<|end|><|start|>assistant<|channel|>final<|message|>Hi"
    cue = scripted(tmp_path / "m.gguf", tools.template(tools.GPT_OSS), {"it": script})["it"]
    with gateway_for(tmp_path / "m.gguf", tools.NEWEST, "--reasoning-budget", "1", steering) as server:
        assert ask(server, cue, reasoning_budget_tokens=-1) == Answer("Hi", "One two three.")
        assert ask(server, cue, tools=[tool("f")], max_tokens=60) == expected


@pytest.mark.parametrize(
    ("build", "flags"),
    [
        ("b6441", ["--reasoning-budget", "0"]),
        ("b8224", ["--chat-template-kwargs", '{"enable_thinking": false}']),
        ("b9222", ["--reasoning", "off"]),
    ],
)
def test_thinking_that_was_turned_off_at_launch_stays_off_until_a_request_asks(qwen, build, flags):
    model, cue = qwen
    with backend(model, *flags, build=build) as behind, gateway("--backend", behind.url) as server:
        assert ask(server, cue).reasoning == ""
        assert ask(server, cue, reasoning_effort="high").reasoning == "Hm."


@pytest.mark.parametrize("build", [tools.BUILDS[0], tools.NEWEST])
def test_a_printed_end_token_is_removed_but_the_same_text_is_not(build, tmp_path):
    scripts = {"call": "<|channel|>final<|message|>Hi<|call|>", "spelled": [b"It is ", b"<|ret", b"urn|>"]}
    cues = scripted(tmp_path / "m.gguf", tools.template(tools.GPT_OSS), scripts)
    with backend(tmp_path / "m.gguf", "--special", build=build) as behind, gateway("--backend", behind.url) as server:
        assert ask(server, cues["call"]) == Answer("Hi")
        assert ask(server, cues["spelled"]) == Answer("It is <|return|>")


@pytest.mark.parametrize("add_bos", [False, True])
def test_the_prompt_has_as_many_tokens_as_on_the_chat_route(add_bos, tmp_path):
    template = "{{ bos_token }}" + tools.template(tools.QWEN25)
    request = request_for(scripted(tmp_path / "m.gguf", template, {"it": "Hi"}, add_bos=add_bos)["it"])
    with gateway_for(tmp_path / "m.gguf", tools.NEWEST) as server:
        ours, theirs = (each.json("/v1/chat/completions", request)["usage"] for each in (server, server.backend))
    assert ours["prompt_tokens"] == theirs["prompt_tokens"]


@pytest.mark.parametrize(
    ("template", "script"),
    [
        (
            tools.QWEN35,
            "Ask.\n</think>\n\n<tool_call>\n<function=f>\n<parameter=a>\nb\n</parameter>\n</function>\n</tool_call>",
        ),
        (tools.QWEN3, '<think>\nAsk.\n</think>\n\n<tool_call>\n{"name": "f", "arguments": {"a":"b"}}\n</tool_call>'),
        (
            tools.GPT_OSS,
            "<|channel|>analysis<|message|>Ask.<|end|><|start|>assistant"
            '<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"a":"b"}',
        ),
    ],
    ids=["qwen3.5", "qwen3", "gpt-oss"],
)
def test_a_ten_turn_tool_loop_reuses_the_cache_no_less_than_the_chat_route(template, script, tmp_path):
    cue = scripted(tmp_path / "m.gguf", tools.template(template), {"it": script})["it"]
    declared = tool("f", a={"type": "string"})
    declared["function"]["description"] = "Does it."

    def tokens_evaluated_after_the_first_turn(server):
        messages, counts = user(cue), []
        for turn in range(10):
            reply = server.json("/v1/chat/completions", request_for(messages, tools=[declared]))
            message = reply["choices"][0]["message"]
            messages += [
                message,
                {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": f"r{turn}"},
            ]
            counts.append(reply["timings"]["prompt_n"])
        return sum(counts[1:])

    with gateway_for(tmp_path / "m.gguf", tools.NEWEST) as server:
        assert tokens_evaluated_after_the_first_turn(server) <= tokens_evaluated_after_the_first_turn(server.backend)


@pytest.mark.parametrize("fields", [{"stream": True}, {"stream": False}, {"stream": True, "n": 2}])
@pytest.mark.parametrize("build", [tools.BUILDS[0], tools.NEWEST])
def test_a_client_that_leaves_cancels_generation(qwen, build, fields):
    model, cue = qwen
    with gateway_for(model, build) as server:

        def slot():
            (found,) = server.backend.json("/slots")
            progress = found.get("next_token", {})
            return found["is_processing"], (progress[0] if isinstance(progress, list) else progress).get("n_decoded", 0)

        connection = server.send("/v1/chat/completions", request_for(cue, **ENDLESS, **fields))
        wait_until(lambda: slot()[0])
        connection.close()
        wait_until(lambda: not slot()[0])
        assert slot()[1] < ENDLESS["max_tokens"] / 2
        assert ask(server, cue).content == "Four."
        assert "Traceback" not in server.log


def test_a_backend_that_dies_ends_the_stream_in_an_error(qwen):
    model, cue = qwen
    with gateway_for(model, tools.NEWEST) as server:
        stream = server.client.chat.completions.create(**request_for(cue, **ENDLESS), stream=True)
        next(stream)
        server.backend.process.kill()
        with pytest.raises(openai.APIError, match="backend"):
            assert not [chunk for chunk in stream if chunk.choices[0].finish_reason]


def test_the_gateway_outlives_its_backend_and_follows_it_to_another_model(qwen, tmp_path):
    model, cue = qwen
    other_cue = scripted(tmp_path / "m.gguf", tools.template(tools.QWEN25), {"it": "Plain."})["it"]
    port = free_port()
    with gateway("--backend", f"http://127.0.0.1:{port}/v1/", ready="/healthz") as server:
        for path, body in (("/readyz", None), ("/v1/models", None), ("/v1/chat/completions", request_for(cue))):
            status, text = server.call(path, body)
            assert (status, json.loads(text)["error"]["type"]) == (503, "unavailable_error")
        with backend(model, port=port):
            assert server.call("/readyz")[0] == 200
            assert ask(server, cue) == Answer("Four.", "Hm.")
        with backend(tmp_path / "m.gguf", port=port):
            wait_until(lambda: server.json("/v1/chat/completions", {"messages": user(other_cue)})["model"] == "m.gguf")
            assert ask(server, other_cue) == Answer("Plain.")


def test_a_backend_without_jinja(qwen):
    model, cue = qwen
    command = [tools.llama_server(tools.BUILDS[0]), "-m", model, "-fa", "off", "-t", "1"]
    with serving(command) as behind, gateway("--backend", behind.url) as server:
        assert ask(server, cue) == Answer("Four.", "Hm.")


def test_a_backend_with_a_key_gets_each_clients_own_unless_the_gateway_has_one(qwen):
    model, cue = qwen

    def status(server, key):
        return server.call("/v1/chat/completions", request_for(cue), key and {"Authorization": f"Bearer {key}"})[0]

    with backend(model, "--api-key", "sesame") as behind:
        with gateway("--backend", behind.url) as server:
            keys = [None, "sesame", None, "wrong", "sesame"]
            assert [status(server, key) for key in keys] == [401, 200, 401, 401, 200]
            assert "raw path" in server.log
        with gateway("--backend", behind.url, env={"TRUESTREAM_BACKEND_API_KEY": "sesame"}) as server:
            assert ask(server, cue).content == "Four."
            assert "sesame" not in server.log
        with gateway("--backend", behind.url, "--backend-api-key", "wrong") as server:
            code, text = server.call("/v1/chat/completions", request_for(cue), {"Authorization": "Bearer sesame"})
            assert (code, "backend_api_key" in text) == (502, True)


NEXT_YEARS = """
{%- for tool in tools or [] %}{{ tool | tojson }}{% endfor %}
{%- for message in messages %}<|im_start|>{{ message.role }}
{{ message.content }}
{%- for call in message.tool_calls or [] %}<run>{{ call.function.name }}
{{- "<with>" }}{{ call.function.arguments | tojson }}</run>
{%- endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""


def test_a_template_that_no_dialect_reads_is_relayed_until_the_operator_adds_one(tmp_path):
    hiding = "{% if messages[0].reasoning_content %}{% endif %}"  # so that no dialect can be inferred
    cue = scripted(tmp_path / "m.gguf", hiding + NEXT_YEARS, {"it": '<run>f<with>{"a": "b"}</run>'})["it"]
    (tmp_path / "run.yaml").write_text('detect: {all: ["<run>"]}\ncalls: {open: "<run>{name}<with>", close: "</run>"}')
    with backend(tmp_path / "m.gguf") as behind:
        for flags, path in (((), "relay"), (("--dialect-dir", tmp_path), "raw")):
            with gateway("--backend", behind.url, *flags) as server:
                assert ask(server, cue, tools=[tool("f", a={"type": "string"})]).calls == [("f", {"a": "b"})]
                assert f"via={path}" in server.log
                assert server.log.count("is relayed to the backend's own parser") == (path == "relay")
