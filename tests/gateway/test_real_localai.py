"""The gateway before a running LocalAI, where a variable names one. tests/support/other_servers.py says how."""

import json
from contextlib import contextmanager

import pytest

from tests.support import tools
from tests.support.canned import CHAT
from tests.support.cases import TEMPLATES, comes_through, staged
from tests.support.chat import Answer, ask, request_for, tool
from tests.support.other_servers import on_localai
from tests.support.servers import gateway, scripted

LOST = {"trailing-marker-prefix-minimax"}
"""The cases whose text LocalAI has dropped before any gateway sees it."""
LOST_BY_RELEASE = {"v4.1.3": {"granite-think-two-calls"}}  # a whole reply with calls lacks its reasoning
GO_TEMPLATE = {"template": {"chat": "{{.Input}}", "function": "{{.Input}}"}}


@contextmanager
def gateway_before(model, *flags, **settings):
    with on_localai(model, **settings) as behind, gateway("--backend", behind.url, *flags) as server:
        server.name = behind.name
        yield server


@pytest.mark.parametrize("template", TEMPLATES)
def test_the_client_gets_what_the_model_wrote(template, tmp_path):
    cases = staged(template, tmp_path / "m.gguf")
    (tmp_path / "t.jinja").write_text(tools.template(template))
    with gateway_before(tmp_path / "m.gguf", "--chat-template", tmp_path / "t.jinja") as server:
        named = {"model": server.name}
        wrong = {case for case, request, answer in cases if not comes_through(server, request | named, answer)}
        release = server.json("/version")["version"].split()[0]
    assert wrong == (LOST | LOST_BY_RELEASE.get(release, set())) & {case for case, _, _ in cases}


@pytest.mark.parametrize("pieces", [[b"Hel", b"lo"], [b"[", b"[", b"a]]"], [b"1", b"1", b" pears"]])
def test_the_first_token_comes_as_often_as_the_model_wrote_it(pieces, tmp_path):
    cues = scripted(tmp_path / "m.gguf", tools.template(tools.QWEN25), {"text": pieces})
    with gateway_before(tmp_path / "m.gguf") as server:
        for fields in ({}, {"tools": [tool("wait")]}):
            assert ask(server, cues["text"], model=server.name, **fields) == Answer(b"".join(pieces).decode())


@pytest.mark.parametrize(
    "written",
    [
        '{"name": "weather", "arguments": {"city": "Oslo"}}',
        '{"arguments": {"city": "Oslo"}, "name": "weather"}',
        '<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>',
        "<tool_call>\n<function=weather>\n<parameter=city>\nOslo\n</parameter>\n</function>\n</tool_call>",
    ],
)
def test_a_call_that_only_the_core_parses_keeps_its_name_and_arguments(written, tmp_path):
    cues = scripted(tmp_path / "m.gguf", tools.template(tools.QWEN25), {"call": written})
    with gateway_before(tmp_path / "m.gguf", **GO_TEMPLATE) as server:
        answer = ask(server, cues["call"], model=server.name, tools=[tool("weather", city={"type": "string"})])
    assert answer == Answer("", "", [("weather", {"city": "Oslo"})], "tool_calls")


def test_a_full_context_is_told(tmp_path):
    cues = scripted(tmp_path / "m.gguf", tools.template(tools.QWEN25), {"long": " ".join(map(str, range(900)))})
    with gateway_before(tmp_path / "m.gguf", context_size=1024) as server:
        status, text = server.call(CHAT, request_for("z" * 2000, model=server.name))
        assert (status, json.loads(text)["error"]["code"]) == (400, "context_length_exceeded")
        if "context_length" not in server.json(f"/v1/models/{server.name}"):
            pytest.skip("this LocalAI does not say how large the context is")
        assert ask(server, "z" * 500 + cues["long"], model=server.name).finish == "length"
        for stream in (False, True):
            request = request_for(cues["long"], model=server.name, tools=[tool("wait")], stream=stream)
            assert "context_length_exceeded" in server.call(CHAT, request)[1]
