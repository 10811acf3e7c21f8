"""Quotations through the whole gateway: in loops, under a schema, on real tokens and on the relay path."""

import json

import pytest

from tests.support import tools
from tests.support.canned import error_of, outcome, raw, stream, thought
from tests.support.chat import Answer, ask, tool
from tests.support.families import spelled
from tests.support.grammars import schema_format
from tests.support.servers import command, gateway_for, scripted, wait_until

TOOLS = [tool("delete", path={"type": "string"})]
TOTAL = schema_format({"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]})
FRAME = "\tat org.example.tree.Walker.visit(Walker.java:42)\n"
BARE = '{"name": "delete", "arguments": {"path": "/srv"}}'
LEAK = "The user greets me.\n</think>\n\nHello."


@pytest.mark.parametrize(("pasted", "copied", "is_loop"), [(80, 85, False), (80, 400, True), (3, 85, True)])
async def test_a_traceback_may_repeat_about_as_often_as_it_does_in_the_prompt(raw_before, pasted, copied, is_loop):
    client = await raw_before(raw(*[FRAME] * copied, "</think>", "Fix it."), raw("Cut."), template=tools.QWEN35)
    answer, repairs = await outcome(client, json.dumps({"stderr": FRAME * pasted}))
    assert (answer.content, repairs) == (("Cut.", {"reasoning_loop"}) if is_loop else ("Fix it.", set()))


@pytest.mark.parametrize("streamed", [False, True])
class TestStreamedOrWhole:
    async def test_an_example_is_not_the_answer(self, canned, streamed):
        client = await canned(stream(*'In the form {"total": 0}, it is: {"total": 42}'), retries=0)
        answer, _ = await outcome(client, 'Use the form {"total": 0}.', streamed, **TOTAL)
        assert answer.content == '{"total": 42}'
        error, before = await error_of(client, "Add them up.", streamed, **TOTAL)
        assert ("several JSON values" in error["message"], before) == (True, "")

    @pytest.mark.parametrize("text", [BARE, "It holds:" + spelled("qwen3-coder", ("delete", {"path": "/srv"}))])
    async def test_a_relayed_copy_is_no_call(self, canned, streamed, text):
        client = await canned(stream(*text))
        assert (await outcome(client, f"What is this?\n{text}", streamed, tools=TOOLS))[0] == Answer(text)
        assert (await outcome(client, "Delete /srv.", streamed, tools=TOOLS))[0].calls == [("delete", {"path": "/srv"})]

    async def test_nor_does_one_end_the_backends_reasoning(self, canned, streamed):
        client = await canned(stream(*map(thought, f"The log is: {LEAK}"), "It is a greeting."))
        assert (await outcome(client, LEAK, streamed))[0] == Answer("It is a greeting.", f"The log is: {LEAK}")


class TestACloserWithNoOpener:
    @pytest.mark.parametrize(
        "text",
        ["It ends with:\n</think>\nThen comes the answer.", "Type\n\n    </think>\n\nto end.", "~~~\n</think>\n~~~"],
    )
    async def test_that_is_only_shown_splits_nothing(self, canned, text):
        client = await canned(stream(text))
        assert await outcome(client, "How does reasoning end?", streamed=False) == (Answer(text), set())

    @pytest.mark.parametrize("finish", ["stop", "length"])
    async def test_in_one_answer_changes_no_other(self, canned, finish):
        client = await canned(stream(LEAK), stream("Good", " day.", finish=finish))
        assert (await outcome(client, streamed=False))[0] == Answer("Hello.", "The user greets me.")
        for _ in range(2):
            assert await outcome(client) == (Answer("Good day.", finish=finish), set())

    async def test_is_text_from_a_model_that_has_just_answered_without_reasoning(self, canned):
        client = await canned(stream("Good day."), stream(LEAK))
        contents = [(await outcome(client, streamed=False))[0].content for _ in range(3)]
        assert contents == ["Good day.", LEAK, "Hello."]

    async def test_in_two_answers_in_a_row_shows_where_the_model_begins(self, canned):
        client = await canned(stream(*LEAK))
        for streamed in (False, True, True):
            assert (await outcome(client, streamed=streamed))[0] == Answer("Hello.", "The user greets me.")
        assert [each["stream"] for each in client.received] == [False, True, True]


@pytest.mark.parametrize("fields", [{}, {"tools": TOOLS}], ids=["alone", "under a grammar"])
def test_a_marker_that_a_real_server_spells_with_ordinary_tokens_is_text(fields, tmp_path):
    words = [b"The", b" marker", b" <|", b"end", b"|>", b" closes", b" it."]
    thinking = [b"<|channel|>", b"analysis", b"<|message|>", b"Hm.", b"<|end|>", b"<|start|>", b"assistant"]
    script = [*thinking, b"<|channel|>", b"final", b"<|message|>", *words]
    cues = scripted(tmp_path / "m.gguf", tools.template(tools.GPT_OSS), {"it": script})
    with gateway_for(tmp_path / "m.gguf", tools.NEWEST, "--record-dir", tmp_path / "kept") as server:
        assert ask(server, f"<|end|> {cues['it']}", **fields) == Answer(b"".join(words).decode(), "Hm.")
        file = wait_until(lambda: list((tmp_path / "kept").glob("*.json")))[0]
        assert ": the same answer." in command("replay", file).stdout
