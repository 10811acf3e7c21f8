"""The faults that the project exists to fix.

A case in cases/core.json gives a template, what the model writes after that template's prompt, and what the client
must get. The cases are model-labelled.
"""

import json

from tests.support import tools
from tests.support.chat import Answer, ask, request_for, user
from tests.support.servers import scripted

CASES = json.loads((tools.ROOT / "tests" / "cases" / "core.json").read_text("utf-8"))
TEMPLATES = sorted({case["template"] for case in CASES})


def staged(template, model):
    """Writes the model for one template. Returns the name, the request and the right answer of each of its cases."""
    cases = [case for case in CASES if case["template"] == template]
    cues = scripted(model, tools.template(template), {case["id"]: case["raw"] for case in cases})
    return [(case["id"], _request(case, cues[case["id"]]), _answer(case["expect"])) for case in cases]


def _request(case, cue):
    fields = dict(case.get("request", {}))
    *earlier, last = fields.pop("messages", user("Go on."))
    return request_for([*earlier, last | {"content": f"{last['content']} {cue}"}], **fields)


def _answer(expect):
    calls = [(call["name"], call["arguments"]) for call in expect.get("tool_calls", ())]
    return Answer(expect.get("content", ""), expect.get("reasoning", ""), calls, "tool_calls" if calls else "stop")


def comes_through(server, request, answer):
    """Whether a case is right both streamed and whole, before a server that has a parser of its own."""
    try:
        got = ask(server, **request)
    except AssertionError as difference:  # between the two
        print(difference)
        return False
    got.reasoning = got.reasoning.strip("\n")  # that parser may keep those of the markers
    return got == answer
