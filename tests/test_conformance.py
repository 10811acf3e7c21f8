"""The faults that the project exists to fix, on every build and on the built-in engine.

A case in cases/core.json gives a template, what the model writes after that template's prompt, and what the client
must get. The cases are model-labelled.
"""

import json
from pathlib import Path

import pytest

from tests.support import tools
from tests.support.chat import Answer, ask, user
from tests.support.servers import gateway_for, scripted

CASES = json.loads(Path(__file__).with_name("cases").joinpath("core.json").read_text("utf-8"))


@pytest.mark.parametrize("template", sorted({case["template"] for case in CASES}))
@pytest.mark.parametrize("engine", [*tools.BUILDS, "built-in"])
def test_the_client_gets_what_the_model_wrote(engine, template, tmp_path):
    cases = [case for case in CASES if case["template"] == template]
    cues = scripted(tmp_path / "m.gguf", tools.template(template), {case["id"]: case["raw"] for case in cases})
    with gateway_for(tmp_path / "m.gguf", engine) as server:
        for case in cases:
            fields, expect = dict(case.get("request", {})), case["expect"]
            *earlier, last = fields.pop("messages", user("Go on."))
            answer = ask(server, [*earlier, last | {"content": f"{last['content']} {cues[case['id']]}"}], **fields)
            calls = [(call["name"], call["arguments"]) for call in expect.get("tool_calls", ())]
            finish = "tool_calls" if calls else "stop"
            assert answer == Answer(expect.get("content", ""), expect.get("reasoning", ""), calls, finish), case["id"]
