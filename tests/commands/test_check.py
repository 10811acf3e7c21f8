"""`truestream check`: on real builds, on the LocalAI stand-in, and on canned replies for the other faults."""

import json
import os
from collections import Counter

import pytest
from aiohttp import web

from proxy.commands.check import check
from proxy.core.errors import SetupError
from tests.support import tools
from tests.support.canned import DONE, counts, frame
from tests.support.servers import backend, command, free_port, gateway, localai, scripted

DOUBLED, LOST, TAGS = "doubled first token", "lost last character", "leaked or missing think tags"
SCHEMA, NAMED, AS_TEXT = "schema ignored", "named tool ignored", "tool call as text"
DIFFER, WIRE, ERRORS = "stream and whole differ", "wire faults", "server errors"
FAULT, OK, UNKNOWN = "fault", "ok", "could not tell"

SAYS = {
    "17 plus 25": "42",
    "Describe a room": "A room is green.",
    "good evening": "Good evening!",
    "Greet me": "Hello there.",
}
CALLS = {
    tools.KIMI: "<|tool_calls_section_begin|><|tool_call_begin|>functions.get_time:0<|tool_call_argument_begin|>"
    '{"city": "Oslo"}<|tool_call_end|><|tool_calls_section_end|>',
    tools.QWEN35: "<tool_call>\n<function=get_time>\n<parameter=city>\nOslo\n</parameter>\n</function>\n</tool_call>",
}
THOUGHTS = {tools.KIMI: "<think>Well.</think>", tools.QWEN35: "Well.\n</think>\n\n"}


@pytest.fixture
def model_for(tmp_path):
    """It thinks and answers, as a model would that knows nothing of schemas or of tool_choice."""

    def write(template):
        scripts = {cue: THOUGHTS[template] + text for cue, text in (SAYS | {"time is it": CALLS[template]}).items()}
        scripted(tmp_path / "m.gguf", tools.template(template), scripts, cues=list(scripts))
        return tmp_path / "m.gguf"

    return write


def rows_for(server, *flags):
    done = command("check", server.url, "--json", "--max-tokens", 200, *flags)
    report = json.loads(done.stdout)
    rows = {row["check"]: (row["verdict"], row["evidence"]) for row in report["rows"]}
    assert report["faults"] == len(having(FAULT, rows))
    assert (done.returncode, done.stderr) == (min(report["faults"], 1), "")
    return rows


def having(verdict, rows):
    return {name for name, (found, _) in rows.items() if found == verdict}


def test_it_finds_the_faults_of_b7880_and_none_through_the_gateway(model_for):
    with backend(model_for(tools.KIMI), build="b7880") as behind, gateway("--backend", behind.url) as front:
        alone, through = rows_for(behind), rows_for(front, "--max-tokens", 400)
        table = command("check", behind.url + "/v1", "--max-tokens", 200, env=os.environ | {"COLUMNS": "200"}).stdout
    assert having(FAULT, alone) >= {LOST, NAMED}
    assert having(OK, alone) >= {DOUBLED, TAGS}
    assert having(OK, through) == through.keys()
    evidence = 'the model wrote `The password is "fern"`, and `The password is "fern` arrived'
    assert f"{LOST} FAULT {evidence}" in " ".join(table.split())


@pytest.mark.parametrize(
    ("flags", "faults"),
    [
        (["v4.1.3", "--copies", "2"], {DOUBLED, SCHEMA, NAMED, DIFFER, WIRE}),
        (["v4.9.0", "--copies", "2"], {DOUBLED, SCHEMA, DIFFER, WIRE}),
        (["v4.9.0", "--leaks"], {TAGS, SCHEMA, WIRE}),
    ],
)
def test_it_finds_the_faults_of_localai_and_none_through_the_gateway(model_for, flags, faults):
    with (
        backend(model_for(tools.QWEN35)) as llama,
        localai(llama, *flags) as behind,
        gateway("--backend", behind.url) as front,
    ):
        assert having(FAULT, rows_for(behind)) == faults
        through = rows_for(front)
    assert not having(FAULT, through)
    assert having(OK, through) >= faults - {NAMED}


@pytest.mark.parametrize(
    ("build", "template", "lost"),
    [
        ("b7880", tools.MINIMAX, FAULT),
        ("b7880", tools.QWEN25, OK),
        ("b9222", tools.MINIMAX, OK),
        ("b9222", tools.GPT_OSS, FAULT),
    ],
)
def test_a_model_that_writes_noise_is_dictated_to_and_proves_nothing_else(build, template, lost, tmp_path):
    scripted(tmp_path / "m.gguf", tools.template(template), {"never asked for": "Hi"})
    with backend(tmp_path / "m.gguf", build=build) as behind, gateway("--backend", behind.url) as front:
        alone, through = (rows_for(server, "--max-tokens", 40) for server in (behind, front))
    assert alone[LOST][0] == lost
    assert (alone[DOUBLED][0], alone[NAMED][0], alone[AS_TEXT][0]) == (OK, UNKNOWN, UNKNOWN)
    assert not having(FAULT, through)


def test_the_status_is_2_where_nothing_can_be_checked(model_for):
    with backend(model_for(tools.QWEN35), "--api-key", "secret") as server:
        assert having(OK, rows_for(server, "--api-key", "secret"))
        outcomes = [command("check", url) for url in (server.url, f"http://127.0.0.1:{free_port()}", "localhost")]
    assert [(done.returncode, done.stdout) for done in outcomes] == [(2, "")] * 3
    for done, words in zip(outcomes, ("Invalid API Key", "cannot be reached", "expected a URL"), strict=True):
        assert words in done.stderr


# A server that takes no grammar, with a model that does as it is told.


def healthy(request):
    prompt = request["messages"][0]["content"]
    if "tool_choice" in request or "Use the tool" in prompt:
        name, arguments = ("set_lamp", '{"state": "on"}') if "tool_choice" in request else ("get_time", "{}")
        return {"tool_calls": [{"index": 0, "id": "c", "function": {"name": name, "arguments": arguments}}]}
    if "response_format" in request:
        return {"content": '{"room": {"walls": "white", "lit": true}}'}
    return {"reasoning": "Well.", "content": prompt.partition("\n")[2] or "42"}


@pytest.fixture
def verdicts(url_of):
    async def run(change=lambda request, message: message, wire=lambda frames: frames, models=({"id": "m"},)):
        async def chat(request):
            asked = await request.json()
            if isinstance(message := change(asked, healthy(asked)), web.Response):
                return message
            finish = "length" if asked["max_tokens"] < 16 else "tool_calls" if "tool_calls" in message else "stop"
            if not asked["stream"]:
                return web.json_response({"choices": [{"message": message, "finish_reason": finish}]})
            deltas = [{"role": "assistant"}, *({key: value} for key, value in message.items())]
            choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": finish}]
            head = {"id": "r", "object": "chat.completion.chunk"}
            chunks = [*(head | {"choices": [each]} for each in choices), head | {"usage": counts(1, 1)}]
            return web.Response(body=b"".join(wire([*map(frame, chunks), DONE])), content_type="text/event-stream")

        async def listing(_):
            return web.json_response({"data": models})

        app = web.Application()
        app.add_routes([web.post("/v1/chat/completions", chat), web.get("/v1/models", listing)])
        report = await check(await url_of(app), None, None, 100, 10, lambda: None)
        assert all(line.replace("\n", "").isprintable() for line in report.lines(80))
        return {row.check: (row.verdict, row.evidence) for row in report.rows} | {"model": (OK, report.model)}

    return run


def about(words, **fields):
    return lambda request, message: fields if words in request["messages"][0]["content"] else message


def without_quote(*streamed):
    def change(request, message):
        is_hit = "content" in message and request["stream"] in streamed
        return message | {"content": message["content"].removesuffix('"')} if is_hit else message

    return change


def refusing(status, **error):
    def change(request, message):
        return web.json_response({"error": error}, status=status) if "response_format" in request else message

    return change


CALL_TEXT = '<tool_call>{"name": "get_time", "arguments": {"city": "Oslo"}}</tool_call>'
OTHER_CALL = [{"index": 0, "id": "c", "function": {"name": "get_time", "arguments": "{}"}}]


@pytest.mark.parametrize(
    ("change", "found"),
    [
        (lambda request, message: message, {}),
        (without_quote(True), {LOST: FAULT, DIFFER: FAULT}),
        (without_quote(True, False), {LOST: UNKNOWN}),
        (about("fern", content="I would rather not.\x1b[2J"), {LOST: UNKNOWN}),
        (about("17 plus", content="<think>Well.</think>42"), {TAGS: FAULT}),
        (about("17 plus", content="Well.</think>42"), {TAGS: FAULT}),
        (about("17 plus", content="<response>42</response>"), {TAGS: FAULT}),
        (about("17 plus", reasoning="42"), {TAGS: FAULT}),
        (about("17 plus", content="It is 42, with no `</think>`."), {}),
        (lambda request, message: {key: message[key] for key in message.keys() - {"reasoning"}}, {TAGS: UNKNOWN}),
        (about("room", content='{"room": {"walls": "red", "lit": true}}'), {SCHEMA: FAULT}),
        (about("room", content='```json\n{"room": {"walls": "white", "lit": true}}\n```'), {SCHEMA: FAULT}),
        (about("room", reasoning='{"room": {"walls": "white", "lit": true}}'), {SCHEMA: FAULT}),
        (refusing(400, message="No schemas."), {SCHEMA: UNKNOWN}),
        (refusing(422, message="Invalid.", type="model_output_error"), {SCHEMA: UNKNOWN}),
        (refusing(500, message="Failed to parse input"), {SCHEMA: UNKNOWN, ERRORS: FAULT}),
        (about("evening", tool_calls=OTHER_CALL), {NAMED: FAULT}),
        (about("Oslo", content=CALL_TEXT), {AS_TEXT: FAULT}),
        (about("Oslo", reasoning=CALL_TEXT), {AS_TEXT: FAULT}),
        (about("Oslo", content="I could use get_time."), {}),
    ],
)
async def test_a_fault_needs_evidence_against_the_server(verdicts, change, found):
    assert {name: verdict for name, (verdict, _) in (await verdicts(change)).items() if verdict != OK} == found


async def test_a_model_that_does_not_repeat_itself_is_no_fault_of_the_server(verdicts):
    asked = Counter()

    def change(request, message):
        asked["times"] += 1
        return {"content": f"Answer {asked['times']}"}

    rows = await verdicts(change)
    assert (rows[DIFFER], rows[DOUBLED][0]) == ((UNKNOWN, "the model does not repeat itself"), UNKNOWN)


def replacing(old, new):
    return lambda frames: [each.replace(old, new) for each in frames]


@pytest.mark.parametrize(
    ("wire", "evidence"),
    [
        (lambda frames: frames[:-1], "does not end with [DONE]"),
        (lambda frames: frames[1:], "does not begin with the role"),
        (lambda frames: frames[:1] + frames, "role more than once"),
        (lambda frames: [frames[0].replace(b'"r"', b'"s"'), *frames[1:]], "do not have one id"),
        (lambda frames: frames[:-2] + frames[-1:], "no usage"),
        (lambda frames: frames[:-3] + frames[-2:], "finish_reason comes 0 times"),
        (replacing(b".chunk", b""), "object is not"),
        (replacing(b'"index": 0', b'"index": 1'), "indices"),
        (replacing(b'"id": "c"', b'"id": null'), "no id of its own"),
        (replacing(b'"arguments": "{}"', b'"arguments": {}'), "not a string"),
        (replacing(b'"completion_tokens": 1', b'"completion_tokens": 100'), "stop at the token limit"),
        (replacing(b': "tool_calls"', b': "stop"'), "stop after a call"),
    ],
)
async def test_each_wire_fault_is_named(verdicts, wire, evidence):
    rows = await verdicts(wire=wire)
    assert having(FAULT, rows) == {WIRE}
    assert evidence in rows[WIRE][1]


async def test_the_tokens_of_several_attempts_are_not_taken_for_a_cut(verdicts):
    assert not having(FAULT, await verdicts(wire=replacing(b'"completion_tokens": 1', b'"completion_tokens": 150')))


async def test_among_several_models_only_a_loaded_one_is_asked_unbidden(verdicts):
    with pytest.raises(SetupError, match="--model: a, b"):
        await verdicts(models=[{"id": "b"}, {"id": "a"}])
    routed = [{"id": "a", "status": {"value": "unloaded"}}, {"id": "b", "status": {"value": "loaded"}}]
    assert (await verdicts(models=routed))["model"][1] == "b"


@pytest.mark.parametrize("flags", [(), ("--spec-type", "ngram-mod")])
def test_a_llama_server_that_does_not_draft_is_told_how_to(model_for, flags):
    with backend(model_for(tools.QWEN35), *flags) as server:
        printed = command("check", server.url, "--max-tokens", 200).stdout
    assert ("`--spec-type ngram-mod`" in " ".join(printed.split())) == (not flags)
