"""A real Ollama: with scripted models, and with real weights."""

import json
from base64 import b64encode

import pytest

from proxy.engine.models import get_model
from proxy.runtime.settings import DEFAULT_MODEL
from tests.support import tools
from tests.support.chat import Answer, ask, events_of, request_for, tool, user, whole
from tests.support.grammars import schema_format
from tests.support.ollama import ollama
from tests.support.servers import command, gateway, scripted, wait_until
from tests.support.vision import disc

CHAT = "/v1/chat/completions"
TURNS = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
# Ollama takes a model's capabilities from the variables of its template. Thinking that is off cues the last script.
ABLE = """{{- if .Tools }}<|im_start|>system
{{ range .Tools }}{{ .Function }}{{ end }}<|im_end|>
{{ end }}{{- range .Messages }}<|im_start|>{{ .Role }}
{{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}{{ if .ToolCalls }}<tool_call>
{{ range .ToolCalls }}{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
{{ end }}</tool_call>{{ end }}<|im_end|>
{{ end }}<|im_start|>assistant
{{ if and $.IsThinkSet (not $.Think) }}CUE{{ end }}"""
GRANITE = """{{- if .Tools }}<|start_of_role|>system<|end_of_role|>Call tools to help the user. Their signatures:
<tools>
{{ range .Tools }}{{ . }}
{{ end }}</tools>

Write each call like this:
<tool_call>
{"name": <function-name>, "arguments": <args-json-object>}
</tool_call><|end_of_text|>
{{ end }}{{- range .Messages }}<|start_of_role|>{{ .Role }}<|end_of_role|>{{ .Content }}
{{- range .ToolCalls }}<tool_call>
{"name": "{{ .Function.Name }}", "arguments": {{ .Function.Arguments }}}
</tool_call>{{ end }}<|end_of_text|>
{{ end }}<|start_of_role|>assistant<|end_of_role|>"""
SCRIPTS = {
    "hello": "Hello there. Goodbye.",
    "thought": "<think>\nHm.\n</think>\n\nSlowly",
    "call": '<think>\nHm.\n</think>\n\n<tool_call>\n{"name": "count", "arguments": {"n": 3}}\n</tool_call>',
    "as text": '[TOOL_CALLS]count[ARGS]{"n": 4}',
    "dropped": "<think>\nHm.\n</think>\n\n<tool_call>\n<function=count>\n<parameter=n>\n4\n</parameter>\n</function>",
    "json": '{"n": 3}',
    "dashes": [b"Line: ", *(b" " * (n % 7) + b"-" + b" " * (n // 7) for n in range(45)), b" end"],
    "result": "It is three.",
    "quick": "Quickly",
}
N = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
COUNT = tool("count", n={"type": "integer"})
LONG = "z " * 3000
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + b64encode(disc(b"\0\0\0", 8)).decode()}}


@pytest.fixture(scope="module")
def behind(tmp_path_factory):
    home = tmp_path_factory.mktemp("ollama")
    with ollama(home) as server:
        server.cues = scripted(home / "m.gguf", tools.template(tools.QWEN3), SCRIPTS)
        server.create("me/plain", home / "m.gguf", template=TURNS)  # the listing then has llama-cpp-python's owner
        server.create("able", home / "m.gguf", template=ABLE.replace("CUE", server.cues["quick"]))
        yield server


@pytest.fixture(scope="module")
def server(behind, tmp_path_factory):
    records = tmp_path_factory.mktemp("records")
    with gateway("--backend", behind.url, "--record-dir", records) as server:
        server.cues, server.records = behind.cues, records
        yield server


def refusal(server, messages, model="me/plain", **fields):
    status, text = server.call(CHAT, request_for(messages, model=model, **fields))
    return status, json.loads(text).get("error")


def test_it_is_detected_and_its_own_routes_pass_through(server):
    assert ask(server, server.cues["hello"], model="me/plain") == Answer(SCRIPTS["hello"])
    assert "on Ollama 0.24.0: relay path" in server.log
    assert server.json("/api/show", {"model": "able"})["capabilities"] == ["completion", "tools", "thinking"]
    lines = server.call("/api/chat", {"model": "me/plain", "messages": user(server.cues["hello"])})[1].splitlines()
    assert "".join(json.loads(line)["message"]["content"] for line in lines) == SCRIPTS["hello"]


def test_a_listed_origin_is_served_although_ollama_refuses_it(behind):
    page, body = {"Origin": "https://chat.example"}, request_for(behind.cues["hello"], model="me/plain")
    assert behind.call(CHAT, body, page)[0] == 403
    with gateway("--backend", behind.url, "--cors-origins", page["Origin"]) as server:
        assert [server.call(CHAT, body, page)[0], server.call("/api/tags", None, page)[0]] == [200, 200]


def test_a_model_that_does_not_think_takes_any_effort(server):
    assert ask(server, server.cues["hello"], model="me/plain", reasoning_effort="minimal").content == SCRIPTS["hello"]


def test_the_limit_the_stop_strings_the_usage_and_the_logprobs(server):
    cue = server.cues["hello"]
    assert ask(server, cue, model="me/plain", stop=["Good"]) == Answer("Hello there. ")
    reply = server.json(CHAT, request_for(cue, model="me/plain", max_tokens=2, logprobs=True, top_logprobs=2))
    (choice,) = reply["choices"]
    assert (choice["finish_reason"], reply["usage"]["completion_tokens"]) == ("length", 2)
    assert reply["usage"]["prompt_tokens"] > 5
    assert "".join(each["token"] for each in choice["logprobs"]["content"]) == choice["message"]["content"] != ""


@pytest.mark.parametrize("earlier", [[], [*user(LONG), {"role": "assistant", "content": "Noted."}]])
def test_a_prompt_that_is_too_long_is_refused(server, earlier):
    status, error = refusal(server, earlier + user(("" if earlier else LONG) + server.cues["hello"]))
    assert (status, error["code"]) == (400, "context_length_exceeded")


@pytest.mark.parametrize("flags", [("--ollama-truncate",), ("--ollama-context-size", 8192)])
def test_a_setting_lets_it_be_cut_or_makes_room_for_it(behind, flags):
    with gateway("--backend", behind.url, *flags) as server:
        reply = server.json(CHAT, request_for(LONG + behind.cues["hello"], model="me/plain"))
    assert (reply["usage"]["prompt_tokens"] > 2048) == (flags[0] == "--ollama-context-size")


def test_an_answer_that_ollama_gives_up_is_an_error_that_can_be_replayed(server):
    earlier = set(server.records.glob("*.json"))
    status, error = refusal(server, server.cues["dashes"])
    assert (status, "30 equal tokens" in error["message"]) == (502, True)
    (file,) = wait_until(lambda: set(server.records.glob("*.json")) - earlier)
    assert json.loads(file.read_bytes())["truestream_recording"] == 3
    assert "30 equal" in " ".join(command("replay", file).stdout.split())
    *_, last = events_of(server.call(CHAT, request_for(server.cues["dashes"], model="me/plain", stream=True))[1])
    assert last["error"] == error


def test_an_image_is_not_dropped_in_silence(server):
    status, error = refusal(server, user([IMAGE]))
    assert (status, error["param"]) == (400, "messages[0].content[0].type")
    before = server.repairs()
    earlier = [*user([IMAGE]), {"role": "assistant", "content": "Noted."}]
    assert whole(server, request_for(earlier + user(server.cues["hello"]), model="me/plain")).content
    assert server.repairs() - before == {"unreadable_part": 1}


def test_ollamas_own_refusals_are_passed_on(server):
    assert refusal(server, "Hi", model="absent")[0] == 404
    status, error = refusal(server, "Hi", tools=[COUNT])
    assert (status, "does not support tools" in error["message"]) == (400, True)


def test_thinking_has_its_field_and_its_switch(server):
    answer = ask(server, server.cues["thought"], model="able")
    assert (answer.reasoning.strip(), answer.content) == ("Hm.", "Slowly")
    for off in ({"reasoning_effort": "none"}, {"chat_template_kwargs": {"enable_thinking": False}}):
        assert ask(server, server.cues["thought"], model="able", **off) == Answer("Quickly")


def test_a_call_and_its_result(server):
    request = request_for(server.cues["call"], model="able", tools=[COUNT])
    assert ask(server, request["messages"], model="able", tools=[COUNT]).calls == [("count", {"n": 3})]
    message = server.json(CHAT, request)["choices"][0]["message"]
    result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": server.cues["result"]}
    assert ask(server, [*request["messages"], message, result], model="able", tools=[COUNT]).content == "It is three."


def test_a_call_that_ollama_leaves_as_text_is_rescued(server, behind):
    request = request_for(server.cues["as text"], model="able", tools=[COUNT])
    assert not whole(behind, request).calls
    assert ask(server, request["messages"], model="able", tools=[COUNT]).calls == [("count", {"n": 4})]


def test_a_call_that_ollama_drops_is_an_error_and_no_empty_answer(server, behind):
    assert whole(behind, request_for(server.cues["dropped"], model="able", tools=[COUNT])) == Answer()
    status, error = refusal(server, server.cues["dropped"], model="able", tools=[COUNT])
    assert (status, error["code"]) == (422, "empty_answer")


def test_a_schema_binds(server):
    assert json.loads(ask(server, server.cues["json"], model="me/plain", **schema_format(N)).content) == {"n": 3}


def test_check_finds_ollamas_faults_and_none_of_them_through_the_gateway(server, behind):
    def rows(url):
        report = json.loads(command("check", url, "--model", "able", "--max-tokens", 16, "--json").stdout)
        return report["server"], {row["check"]: row["verdict"] for row in report["rows"]}

    alone, through = rows(behind.url), rows(server.url)
    assert (alone[0], alone[1]["long prompt cut in silence"]) == ("Ollama 0.24.0", "fault")
    assert through[1]["long prompt cut in silence"] == "ok"


def test_real_weights_call_tools_and_fill_in_schemas(server, behind):
    behind.create("granite", get_model(DEFAULT_MODEL, str(tools.MODELS)).weights, template=GRANITE)
    options = {"model": "granite", "max_tokens": 60}
    weather = tool("get_weather", city={"type": "string"})
    answer = whole(server, request_for("What is the weather in Lima?", tools=[weather], **options))
    assert answer.calls == [("get_weather", {"city": "Lima"})]

    lamp = tool("set_lamp", state={"$ref": "#/$defs/state"})
    lamp["function"]["parameters"] |= {"$defs": {"state": {"enum": ["on", "off"]}}, "required": ["state"]}
    for choice in ("required", {"type": "function", "function": {"name": "set_lamp"}}):
        request = request_for("Wish me a good evening.", tools=[weather, lamp], tool_choice=choice, **options)
        assert whole(server, request).finish == "tool_calls"

    answer = whole(server, request_for("How many legs has a dog?", **schema_format(N), **options))
    assert json.loads(answer.content) == {"n": 4}
