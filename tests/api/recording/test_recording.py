"""Recording under `record_dir`, and `truestream replay`."""

import asyncio
import json
import os

import pytest

from proxy.api.recording.format import Choice, RecordedCall, load
from proxy.api.recording.recorder import FileRecorder
from proxy.commands.replay.display import described
from proxy.commands.replay.rerun import obstacle_to, run_again
from proxy.core.errors import SetupError
from proxy.runtime.settings import Settings
from tests.support import tools
from tests.support.canned import CHAT, DONE, ROLE, Reply, chunk, frame, stream, whole
from tests.support.chat import request_for, streamed, tool, user
from tests.support.faults import OBJECT
from tests.support.servers import backend, command, files_in, gateway, gateway_for, localai, scripted, wait_until

SCRIPTS = {
    "healthy": "Hm.\n</think>\n\nFine.",
    "unclosed": "Ask.\n</think>\n\n<tool_call>\n<function=get>\n<parameter=city>\nOslo\n</function>\n</tool_call>",
    "prose": "Hm.\n</think>\n\nNo JSON today.",
}
GET = [tool("get", city={"type": "string"})]
LEAK = stream("<think>Hm</think>", "A")
WIDE = os.environ | {"COLUMNS": "160"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "m.gguf"
    return path, scripted(path, tools.template(tools.QWEN35), SCRIPTS)


def columns_of(output):
    rows = next(part for part in output.split("\n\n") if "What the client got" in part).split("\n")
    return ["\n".join(row[start : start + 79].rstrip() for row in rows) for start in (0, 81)]


@pytest.mark.parametrize("engine", ["b6441", tools.NEWEST, "built-in"])
def test_a_repaired_answer_is_recorded_shown_and_made_a_test_case(model, engine, tmp_path):
    path, cues = model
    with gateway_for(path, engine, "--record-dir", tmp_path / "r", "--no-grammar", "--api-keys", "unused") as server:
        for name in ("healthy", "unclosed"):
            server.client.chat.completions.create(**request_for(cues[name], tools=GET))
        (file,) = files_in(tmp_path / "r", 1)
        assert f"repairs=missing_closer:1 recording={file.name}" in server.log
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert not any(secret in file.read_text() for secret in ("unused", "127.0.0.1"))

    case = tmp_path / "case.json"
    done = command("replay", file, "--case", case, env=WIDE)
    written, got = columns_of(done.stdout)
    assert SCRIPTS["unclosed"] in written
    assert '[reasoning]\nAsk.\n[call to get]\n{"city": "Oslo"}\n[finish: tool_calls]' in got
    assert "Repairs: missing_closer\nRun again by truestream" in done.stdout
    assert "the same answer" in done.stdout
    assert load(case).expect.choices == [Choice("Ask.", "", [RecordedCall("get", '{"city": "Oslo"}')], "tool_calls")]
    assert (command("replay", case).returncode, command("replay", file, "--case", case).returncode) == (0, 2)

    fields = json.loads(case.read_text())
    fields["expect"]["choices"][0]["reasoning"] = "Something else."
    case.write_text(json.dumps(fields))
    failing = command("replay", case)
    assert (failing.returncode, "Something else." in failing.stdout) == (1, True)


async def test_failures_in_each_api_run_again_to_the_same_end(model, tmp_path):
    path, cues = model
    as_json = {"type": "json_schema", "schema": {"type": "object"}}
    requests = [
        (CHAT, request_for(cues["prose"], **OBJECT)),
        (CHAT, request_for(cues["prose"] + "<|im_end|>", stream=True, **OBJECT)),
        ("/v1/responses", {"input": cues["prose"], "temperature": 0, "text": {"format": as_json | {"name": "a"}}}),
        ("/v1/messages", request_for(cues["prose"], output_config={"format": as_json})),
        (CHAT, request_for("x" * 20_000)),
        (CHAT, b'{"messages": \xff'),
    ]
    with gateway_for(path, tools.NEWEST, "--record-dir", tmp_path, "--no-grammar", "--retries", 1) as server:
        for request in requests:
            server.call(*request)
        recordings = list(map(load, files_in(tmp_path, len(requests))))
    codes = [*["invalid_answer"] * 4, "context_length_exceeded", None]
    assert [recording.got.error.code for recording in recordings] == codes
    assert [len(recording.exchanges) for recording in recordings] == [2, 2, 2, 2, 1, 0]
    assert [bool(recording.got.choices) for recording in recordings] == [False, True, False, False, False, False]
    for recording in recordings:
        again = await run_again(recording)
        assert (again.got, again.repairs, again.rejections) == (recording.got, recording.repairs, recording.rejections)
    shown = "\n".join(described(recordings[0], 120))
    assert all(words in shown for words in ("[request 2]", "[error 422 invalid_answer]", "Refused and asked for again"))


async def test_the_defaults_of_the_server_and_of_an_alias_are_in_the_recording(tmp_path):
    cues = scripted(tmp_path / "m.gguf", tools.template(tools.QWEN35), {"stray": "</think>One. Two."})
    models = {"m": {"aliases": {"brief": {"stop": [" Two"]}}}}
    with (
        backend(tmp_path / "m.gguf", "--reasoning", "off") as behind,
        gateway("--backend", behind.url, "--record-dir", tmp_path, "--models", json.dumps(models)) as server,
    ):
        assert streamed(server, request_for(cues["stray"], model="brief")).content == "One."
        recording = load(*files_in(tmp_path, 1))
    again = await run_again(recording)
    assert (again.got, again.repairs) == (recording.got, {"stray_closer": 1})


async def test_what_a_probe_had_shown_of_localai_is_in_the_recording(model, tmp_path):
    path, cues = model
    with (
        backend(path) as llama,
        localai(llama, "v4.1.3", "--copies", "2") as behind,
        gateway("--backend", behind.url, "--record-dir", tmp_path) as server,
    ):
        streamed(server, request_for(cues["healthy"], tools=GET))  # beside tools, the stream itself is no evidence
        recording = load(*files_in(tmp_path, 1))
    assert (len(recording.exchanges), recording.repairs) == (1, {"doubled_first_token": 1})
    written, got = columns_of("\n".join(described(recording, 160)))
    assert ("[reasoning]\nHm.Hm.\n" in written, "[reasoning]\nHm.\n" in got) == (True, True)
    assert (await run_again(recording)).got == recording.got


@pytest.fixture
def record(relay_to, tmp_path):
    """The recordings that are left after some requests to a canned backend."""

    async def run(reply, *prompts, **flags):
        client = await relay_to(None, reply, record_dir=str(tmp_path), **flags)
        for number, prompt in enumerate(prompts or ["Hi"]):
            response = await client.post(
                CHAT, json=request_for(prompt, stream=True), headers={"X-Request-Id": f"n{number}"}
            )
            await response.read()
            await asyncio.wrap_future(client.recorder._writer.submit(int))
        return [load(file) for file in sorted(tmp_path.glob("2*.json"))]

    return run


async def test_the_oldest_recordings_make_room_and_other_files_stay(record, tmp_path):
    (tmp_path / "notes.json").write_text("x" * 100_000)
    left = await record(LEAK, *["x" * 10_000] * 6, "x" * 70_000, record_max_bytes=65536)
    assert [recording.id for recording in left] == ["n3", "n4", "n5"]
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) in range(160_000, 165_536)


async def test_an_answer_beyond_its_room_is_delivered_whole_and_recorded_in_part(record):
    (recording,) = await record(stream("<think>Hm</think>", *["word "] * 500), record_max_bytes=65536)
    assert recording.is_partial
    assert len(recording.exchanges[0].body) <= 65536 / 4
    assert obstacle_to(recording)


@pytest.mark.parametrize("status", [200, 401, 429])
async def test_a_healthy_answer_and_a_refusal_of_the_sender_leave_no_file(record, status):
    assert await record(Reply(whole(content="A").pieces, status)) == []


@pytest.mark.parametrize(
    "pieces",
    [
        (frame(chunk("<think>\x1b[2J</think>")), frame(chunk("A\u202e")).replace(b"A", b"\xff"), DONE),
        (frame(chunk(ROLE)), frame(chunk("Half")), b"data: {"),
        (frame(chunk("Half")), frame({"error": {"message": "Out of memory"}})),
    ],
)
async def test_any_bytes_are_kept_exactly_and_shown_as_text(record, pieces):
    (recording,) = await record(Reply(pieces))
    assert recording.exchanges[0].body == b"".join(pieces)
    assert (await run_again(recording)).got == recording.got
    assert "".join(described(recording, 80)).isprintable()


async def test_a_folder_that_has_gone_costs_the_recording_and_not_the_answer(relay_to, tmp_path, caplog):
    client = await relay_to(None, LEAK, record_dir=str(tmp_path / "gone"))
    (tmp_path / "gone").rmdir()
    assert '"A"' in await (await client.post(CHAT, json={"messages": user("Hi"), "stream": True})).text()
    await asyncio.to_thread(wait_until, lambda: "was not written" in caplog.text)


def test_a_folder_that_cannot_be_made_stops_the_start(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match="record_dir"):
        FileRecorder(Settings(record_dir=str(tmp_path / "file" / "below")))


REPORTED = sorted((tools.ROOT / "tests" / "cases").glob("reported/*.json"))


@pytest.mark.parametrize("file", REPORTED, ids=lambda file: file.stem)
async def test_each_reported_case_gets_its_expected_answer(file):
    """They also show that each version of the format still opens. A published template is given by its file name."""
    case = load(file)
    if case.backend and case.backend.chat_template.endswith(".jinja"):
        case.backend.chat_template = tools.template(case.backend.chat_template)
    got = (await run_again(case)).got
    assert got.matches(case.expect), got


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"truestream_recording": 4}, "needs a later release"),
        ({"truestream_recording": None}, "not a recording"),
        ({"expect": {"choices": [{"contents": "A"}]}}, "expect.choices[0].contents: Unknown key"),
        ({"path": "/backend/metrics"}, "/backend/metrics is no route for answers"),
        ({"settings": {"chat_template": "some.jinja"}}, "chat_template is not among those of a recording"),
        ({"settings": {"retries": "many"}}, "retries"),
        ({"settings": {"dialect": "their-own"}}, "expected one of"),
    ],
)
def test_a_file_that_cannot_be_used_gets_a_clear_error(change, complaint, tmp_path):
    (tmp_path / "r.json").write_text(json.dumps(json.loads(REPORTED[0].read_text()) | change))
    done = command("replay", tmp_path / "r.json")
    assert (done.returncode, complaint in done.stderr) == (2, True), done.stderr
