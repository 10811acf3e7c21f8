"""The relay path before real servers: llama-server's chat route, also dressed as LocalAI, and llama-cpp-python's."""

import json
import sys
from contextlib import closing, contextmanager

import aiohttp
import pytest
from aiohttp import web

from tests.support import tools
from tests.support.canned import outcome
from tests.support.chat import Answer, ask, chunks, request_for, streamed, tool, user, whole
from tests.support.grammars import schema_format
from tests.support.servers import backend, gateway, localai, scripted, serving, wait_until

TOOLS = [tool("move", steps={"type": "integer"})]
OFF = {"chat_template_kwargs": {"enable_thinking": False}}
PAGE = {"$defs": {"page": {"type": "string", "pattern": "^[0-9]+-[0-9]+$"}}}
SCHEMA = schema_format(PAGE | {"type": "object", "properties": {"p": {"$ref": "#/$defs/page"}}, "required": ["p"]})
GRID = schema_format({"type": "array", "items": {"type": "array", "items": {"type": "integer"}}})
MOVES = [("move", {"steps": 3}), ("move", {"steps": 4})]


def pieces(*texts):
    return [text.encode() for text in texts]


def move(steps):
    return f"<tool_call>\n<function=move>\n<parameter=steps>\n{steps}\n</parameter>\n</function>\n</tool_call>"


SCRIPTS = {
    "text": pieces("Good", " day", "."),
    "digits": pieces("1", "1", " pears"),
    "grid": pieces("[", "[", "2", "]", "]"),
    "page": pieces("{", '"p"', ': "1', '-2"', "}"),
    "thought": pieces("Let", " me", " see.", "</think>", "\n\n", "Yes."),
    "thought page": pieces("Let", " me", "</think>", "\n\n", "{", '"p"', ': "1', '-2"', "}"),
    "calls": f"{move(3)}\n{move(4)}",
    "now": "<tool_call>\n<function=now>\n<parameter=at>\nnoon\n</parameter>\n</function>\n</tool_call>",
    "thought calls": f"Two.</think>\n\n{move(3)}\n{move(4)}",
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("relay") / "scripted.gguf"
    return path, scripted(path, tools.template(tools.QWEN35), SCRIPTS)


@pytest.fixture(scope="module")
def llama(model):
    with backend(model[0]) as server:
        yield server


@contextmanager
def before_localai(llama, version, *flags):
    with localai(llama, version, *flags) as middle, gateway("--backend", middle.url) as server:
        server.backend = middle
        yield server


def check_all(server, cues):
    assert ask(server, cues["text"], **OFF) == Answer("Good day.")
    assert ask(server, cues["thought"]) == Answer("Yes.", "Let me see.")
    assert ask(server, cues["page"], **SCHEMA, **OFF) == Answer('{"p": "1-2"}')
    assert ask(server, cues["thought page"], **SCHEMA) == Answer('{"p": "1-2"}', "Let me")
    assert ask(server, cues["grid"], **GRID, **OFF) == Answer("[[2]]")
    assert ask(server, cues["calls"], tools=TOOLS, **OFF) == Answer("", "", MOVES, "tool_calls")
    assert ask(server, cues["thought calls"], tools=TOOLS) == Answer("", "Two.", MOVES, "tool_calls")


@pytest.mark.parametrize(("version", "copies"), [("v4.1.3", 2), ("v4.1.3", 1), ("v4.3.2", 2), ("v4.9.0", 1)])
def test_localai(llama, model, version, copies):
    cues = model[1]
    with before_localai(llama, version, "--copies", copies) as server:
        assert streamed(server, request_for(cues["digits"], tools=TOOLS, **OFF)) == Answer("11 pears")
        assert ask(server, cues["digits"], **OFF) == Answer("11 pears")
        check_all(server, cues)
        assert ask(server, cues["text"], max_tokens=2, **OFF) == Answer("Good day", finish="length")
        assert (server.repairs()["doubled_first_token"] > 0) == (copies > 1)
        usage = chunks(server, request_for(cues["text"], stream_options={"include_usage": True}, **OFF))[-1]["usage"]
        assert usage["completion_tokens"] == 4


def test_localai_with_five_copies(llama, model):
    with before_localai(llama, "v4.1.3", "--copies", 5) as server:
        check_all(server, model[1])


def test_localai_that_does_not_split_reasoning(llama, model):
    with before_localai(llama, "v4.1.3", "--leaks") as server:
        assert ask(server, model[1]["thought"]) == Answer("Yes.", "Let me see.")
        assert ask(server, model[1]["thought page"], **SCHEMA) == Answer('{"p": "1-2"}', "Let me")


def test_our_grammar_enforces_what_localai_ignores(llama, model):
    """The model wants to say something else in each case."""
    cues, forced = model[1], [tool("now", at={"const": "noon"})]
    forced[0]["function"]["parameters"]["required"] = ["at"]
    with before_localai(llama, "v4.1.3", "--copies", 2) as server:
        assert ask(server, cues["text"], **schema_format({"enum": [["a"]]}), **OFF).content.replace(" ", "") == '["a"]'
        named = {"type": "function", "function": {"name": "now"}}
        assert ask(server, cues["text"], tools=forced, tool_choice=named, **OFF).calls == [("now", {"at": "noon"})]


def test_a_strict_tool_does_not_keep_localais_model_from_answering_in_words(llama, model):
    strict = [tool("move", steps={"type": "integer"})]
    strict[0]["function"]["strict"] = True
    request = request_for(model[1]["text"], tools=strict, max_tokens=30, **OFF)
    with before_localai(llama, "v4.9.0") as server:
        assert whole(server.backend, request | {"metadata": {"enable_thinking": "false"}}).finish != "stop"
        assert whole(server, request) == streamed(server, request) == Answer("Good day.")


@pytest.mark.parametrize("names", [["now"], ["now", "then"]])
def test_a_required_call_comes_from_localais_go_templates(llama, model, names):
    forced = [tool(name, at={"const": "noon"}) for name in names]
    for each in forced:
        each["function"]["parameters"]["required"] = ["at"]
    with before_localai(llama, "v4.9.0", "--go-template") as server:
        fields = {"tools": forced, "tool_choice": "required", "parallel_tool_calls": False, **OFF}
        ((name, arguments),) = streamed(server, request_for(model[1]["text" if names[1:] else "now"], **fields)).calls
        assert (name in names, arguments) == (True, {"at": "noon"})
        assert server.metric("truestream_retries_total") == len(names) - 1


def test_localai_with_a_key_is_not_ready_while_it_loads(llama):
    with before_localai(llama, "v4.9.0", "--key", "sesame") as server:
        assert server.call("/readyz")[0] == 200
        server.backend.call("/loading", {})
        assert server.call("/readyz")[0] == 503


@pytest.mark.parametrize("first", [whole, streamed])
def test_a_late_system_message_that_the_template_refuses_becomes_user_text(llama, model, first):
    late = [*user("Hi"), {"role": "assistant", "content": "Hello"}, {"role": "system", "content": model[1]["text"]}]
    with before_localai(llama, "v4.9.0") as server:
        for asking in (first, whole):
            assert asking(server, request_for([*late, *user("Go on.")], **OFF)) == Answer("Good day.")
        asked = [body["messages"] for body in server.backend.json("/received") if "grammar" not in body]
        assert [len(messages) for messages in asked] == [4, 3, 3]
        assert asked[-1][-1] == {"role": "user", "content": f"{model[1]['text']}\n\nGo on."}
        assert server.repairs()["history_roles"] == 2


def test_localai_with_a_key_and_an_unknown_model(llama, model):
    request, key = request_for(model[1]["text"], stream=True, **OFF), {"Authorization": "Bearer sesame"}
    with before_localai(llama, "v4.9.0", "--key", "sesame") as server:
        statuses = [server.call("/v1/chat/completions", request, given)[0] for given in (None, key, None, key)]
        assert statuses == [401, 200, 401, 200]
        assert [server.call("/v1/models", None, given)[0] for given in (key, None)] == [200, 401]
        assert server.call("/v1/chat/completions", request | {"model": "org/none"}, key)[0] == 404


@pytest.mark.parametrize("build", ["b8646", tools.NEWEST])
def test_llama_servers_chat_route(model, build):
    path, cues = model
    with backend(path, build=build) as behind, gateway("--backend", behind.url, "--relay", "always") as server:
        check_all(server, cues)
        assert not +server.repairs()
        assert ask(server, cues["text"], stop=" day.", timings_per_token=True, **OFF) == Answer("Good")
        reply = server.json("/v1/chat/completions", request_for(cues["text"], logprobs=True, n=2, **OFF))
        for choice in reply["choices"]:
            assert [token["token"] for token in choice["logprobs"]["content"]] == ["Good", " day", "."]
        beside_tools = request_for(cues["text"], logprobs=True, tools=TOOLS, **OFF)
        assert whole(server, beside_tools) == streamed(server, beside_tools) == Answer("Good day.")
        (choice,) = server.json("/v1/chat/completions", beside_tools)["choices"]
        assert choice["logprobs"]["content"][0]["token"] == "Good"
        begun = [*user(cues["text"]), {"role": "assistant", "content": "So: "}]
        assert ask(server, begun, **OFF) == Answer("Good day.")
        assert "relay path" in server.log


def test_an_image_is_relayed_and_text_is_not(llama, model):
    """The scripted model has no projector, so the answer is llama-server's own refusal."""
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
    with gateway("--backend", llama.url) as server:
        status, text = server.call("/v1/chat/completions", request_for(user([image])))
        assert (status, "mmproj" in text) == (400, True)
        assert ask(server, model[1]["text"], **OFF) == Answer("Good day.")
        wait_until(lambda: server.log.count("via=raw") == 2)
        assert server.log.count("via=relay") == 1


def test_llama_cpp_pythons_server(model):
    tools.engine_flags("built-in")
    path, cues = model
    command = [sys.executable, "-m", "llama_cpp.server", "--model", path, "--host", "127.0.0.1", "--n_ctx", 8192]
    with (
        serving([*command, "--n_threads", 1], ready="/v1/models") as behind,
        gateway("--backend", behind.url) as server,
    ):
        assert whole(behind, request_for(cues["thought"])) == Answer("Let me see.</think>\n\nYes.")
        assert ask(server, cues["thought"]) == Answer("Yes.", "Let me see.")
        assert ask(server, cues["thought page"], **SCHEMA) == Answer('{"p": "1-2"}', "Let me")
        assert ask(server, cues["thought calls"], tools=TOOLS) == Answer("", "Two.", MOVES, "tool_calls")
        status, text = server.call("/v1/chat/completions", request_for("x" * 9000))
        assert (status, json.loads(text)["error"]["code"]) == (400, "context_length_exceeded")


@pytest.mark.parametrize("build", ["b7880", tools.NEWEST])
def test_router_mode(build, tmp_path):
    cue = scripted(tmp_path / "thinks.gguf", tools.template(tools.QWEN35), {"it": "Hm.\n</think>\n\nOne."})["it"]
    scripted(tmp_path / "plain.gguf", tools.template(tools.QWEN25), {"it": "Two."})
    command = [tools.llama_server(build), "--models-dir", tmp_path, "-fa", "off", "-t", "1", "-c", "4096"]
    with serving(command) as behind, gateway("--backend", behind.url) as server:
        assert {each["status"]["value"] for each in server.json("/v1/models")["data"]} == {"unloaded"}
        assert ask(server, cue, model="thinks") == Answer("One.", "Hm.")
        assert ask(server, cue, model="plain") == Answer("Two.")
        assert server.log.count("raw path") == 2
        status, text = server.call("/v1/chat/completions", request_for(cue, model="none"))
        assert (status, "not found" in text) == (400, True)


def test_a_look_at_the_router_evicts_no_model_that_a_client_wants_kept(tmp_path):
    cue = scripted(tmp_path / "one.gguf", tools.template(tools.QWEN25), {"it": "One."})["it"]
    scripted(tmp_path / "two.gguf", tools.template(tools.QWEN25), {"it": "Two."})
    (tmp_path / "c.yaml").write_text("api_keys: {solo: {key: unused, max_in_flight: 1}}")
    command = [tools.llama_server(tools.NEWEST), "--models-dir", tmp_path, "--models-max", 1, "-fa", "off", "-t", 1]
    with (
        serving([*command, "-c", 4096]) as behind,
        gateway("--backend", behind.url, "-c", tmp_path / "c.yaml") as server,
    ):
        key = {"Authorization": "Bearer unused"}
        assert "One." in server.call("/v1/chat/completions", request_for(cue, model="one"), key)[1]
        assert server.call("/v1/chat/completions?autoload=false", request_for(cue, model="two"), key)[0] == 400
        states = {each["id"]: each["status"]["value"] for each in behind.json("/v1/models")["data"]}
        assert states == {"one": "loaded", "two": "unloaded"}

        long = request_for(cue, model="one", stream=True, ignore_eos=True, max_tokens=3000)
        with closing(server.send("/v1/chat/completions", long, key)) as running:
            answer = running.getresponse()
            assert "Two." in server.call("/v1/chat/completions", request_for(cue, model="two"), key)[1]
            assert answer.read().endswith(b"data: [DONE]\n\n")


async def test_behind_llama_swap(llama, model, gateway_before):
    """A stand-in with its routes, from its source: `/upstream/NAME/` leads to the model's own server."""
    paths = []

    async def swap(request):
        paths.append(request.path)
        if request.path == "/v1/models":
            return web.json_response({"data": [{"id": "team/qwen", "owned_by": "llama-swap"}]})
        if not request.path.startswith("/upstream/team/qwen/"):
            return web.Response(status=404, text="model not found")
        url = llama.url + request.path.removeprefix("/upstream/team/qwen")
        async with aiohttp.request(request.method, url, data=await request.read() or None) as response:
            return web.Response(status=response.status, body=await response.read())

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", swap)
    client = await gateway_before(app)
    assert (await outcome(client, model[1]["thought"], model="team/qwen"))[0] == Answer("Yes.", "Let me see.")
    assert paths[-1] == "/upstream/team/qwen/completion"
    for name in ("../../admin", "none"):
        assert (await client.post("/v1/chat/completions", json=request_for("Hi", model=name))).status == 404
    assert not any("admin" in path for path in paths)
