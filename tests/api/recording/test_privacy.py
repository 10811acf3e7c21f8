"""What a recording leaves out."""

import json

import pytest

from proxy.api.recording.format import load
from proxy.commands.replay.rerun import obstacle_to, run_again
from tests.support.canned import whole
from tests.support.servers import files_in

LEAK = whole(content="<think>Hm</think>A")
HI = [{"role": "user", "content": "Hi"}]
WIKI = {"type": "mcp", "server_label": "wiki", "server_url": "https://wiki.example/s3cret", "authorization": "s3cret"}
SHELL = {"type": "shell", "environment": {"network_policy": {"domain_secrets": [{"value": "s3cret"}]}}}
SERVER = {"type": "url", "name": "wiki", "url": "https://wiki.example/?key=s3cret", "authorization_token": "s3cret"}


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("responses", {"input": HI, "tools": [WIKI | {"headers": {"X-Token": "s3cret"}}, SHELL]}),
        ("responses", {"input": [{"type": "additional_tools", "role": "developer", "tools": [WIKI]}, *HI]}),
        ("messages", {"messages": HI, "max_tokens": 9, "mcp_servers": [SERVER]}),
        ("chat/completions", {"messages": HI, "api_key": "s3cret", "extra_headers": {"X-Token": "s3cret"}}),
    ],
)
async def test_it_holds_no_credential_and_runs_again_all_the_same(canned, tmp_path, api, body):
    client = await canned(LEAK, record_dir=str(tmp_path))
    assert (await client.post(f"/v1/{api}", json=body)).status == 200
    (file,) = files_in(tmp_path, 1)
    assert "s3cret" not in file.read_text()
    assert (await run_again(load(file))).got == load(file).got


async def test_a_tools_own_parameters_stay_whatever_they_are_called(canned, tmp_path):
    fetch = {"name": "fetch", "input_schema": {"type": "object", "properties": {"headers": {"type": "string"}}}}
    called = {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "1", "name": "fetch", "input": {"headers": "A"}}],
    }
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "B"}]}
    body = {"messages": [*HI, called, result], "max_tokens": 9, "tools": [fetch]}
    await (await canned(LEAK, record_dir=str(tmp_path))).post("/v1/messages", json=body)
    assert load(*files_in(tmp_path, 1)).request == body


async def test_a_body_that_is_no_json_is_cut_before_a_credential(canned, tmp_path):
    client = await canned(record_dir=str(tmp_path))
    await client.post("/v1/responses", data=json.dumps({"input": "Hi", "tools": [WIKI]}) + ",")
    (file,) = files_in(tmp_path, 1)
    assert ("wiki" in file.read_text(), "s3cret" in file.read_text()) == (True, False)
    assert obstacle_to(load(file))


@pytest.mark.parametrize(("settings", "recorded"), [({}, 1), ({"record_unstored": True}, 3)])
async def test_a_request_that_asks_not_to_be_stored_is_not_recorded(canned, tmp_path, settings, recorded):
    client = await canned(LEAK, record_dir=str(tmp_path), **settings)
    await client.post("/v1/responses", json={"input": "Hi", "store": False})
    await client.post("/v1/chat/completions", json={"messages": "faulty", "store": False})
    await client.post("/v1/responses", json={"input": 'Say "store": false.'})
    assert load(files_in(tmp_path, recorded)[-1]).request["input"] == 'Say "store": false.'
