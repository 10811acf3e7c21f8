"""A turn whose reasoning loops, or that ends inside it, still gets an answer."""

import json

import pytest

from proxy.api.recording.format import IMPLIED_SETTINGS, Choice, load
from proxy.commands.replay.rerun import run_again
from proxy.core.turn import Message, Thinking, Turn
from proxy.parse.dialects import Start
from proxy.pipeline.attempts.loops import LEAST, STRIDE
from tests.support import tools
from tests.support.canned import CHAT, PLAIN, Reply, frame, outcome
from tests.support.chat import Answer, ask, request_for, tool, whole
from tests.support.families import DIALECT_OF, prompter_for, source_of, spelled
from tests.support.grammars import schema_format
from tests.support.scripted_model import write_model
from tests.support.servers import gateway_for, wait_until

AGAIN = "Wait, I had better add these two numbers up once more."
GET = [tool("get", city={"type": "string"})]
CALL = spelled("qwen3-coder", ("get", {"city": "Oslo"})).strip()
CALLED = [("get", {"city": "Oslo"})]


def before(script):
    """Pieces that spell a later script's cue, which takes effect only once the text is sent back as a prompt."""
    return [b"[[say", b" %d]]" % script]


def scripted(path, template, scripts, controls, eos):
    """`AGAIN` is one token in a prompt too, so that the server is quick to read a loop back."""
    markers = dict.fromkeys(controls, True) | dict.fromkeys([AGAIN, "<think>", "</think>"], False)
    return dict(
        zip(scripts, write_model(path, tools.template(template), [*scripts.values()], markers, eos), strict=True)
    )


def is_cut_loop(reasoning):
    return reasoning.endswith(AGAIN * 4) and LEAST <= len(reasoning) < LEAST + 2 * STRIDE


SCRIPTS = {
    "loops": [*before(7), *[AGAIN.encode()] * 88],
    "loops before a call": [*before(8), *[AGAIN.encode()] * 88],
    "ends": [*before(7), b" Hm <"],
    "ends before a call": [*before(8), b" Hm."],
    "loops before JSON": [b"So ", *before(9), *[AGAIN.encode()] * 87],
    "quotes": [b"<|im_", b"start|>", *before(7)],
    "fills the context": [b"%d" % number + b"x" * 1000 for number in range(17)],
    "answer": "It is 42.",
    "call": CALL,
    "JSON": '{"sum": 42}',
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("recovery") / "m.gguf"
    return path, scripted(path, tools.QWEN35, SCRIPTS, ["<|im_start|>"], "<|im_end|>")


@pytest.fixture(scope="module")
def server(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    with gateway_for(model[0], tools.NEWEST, "--record-dir", folder) as server:
        server.cues, server.folder = model[1], folder
        yield server


class TestRealServer:
    def test_a_loop_is_closed_and_the_model_answers(self, server):
        repairs = server.repairs()
        answer = ask(server, server.cues["loops"])
        assert (answer.content, answer.finish, is_cut_loop(answer.reasoning)) == ("It is 42.", "stop", True)
        assert server.repairs() - repairs == {"reasoning_loop": 2}

    def test_a_turn_that_ends_in_reasoning_is_continued(self, server):
        repairs = server.repairs()
        assert ask(server, server.cues["ends"]) == Answer("It is 42.", "[[say 7]] Hm <")
        assert server.repairs() - repairs == {"no_answer": 2}

    @pytest.mark.parametrize("script", ["loops before a call", "ends before a call"])
    def test_the_model_may_still_call_a_tool(self, server, script):
        assert ask(server, server.cues[script], tools=GET).calls == CALLED

    def test_the_grammar_holds_after_a_loop(self, server):
        assert (
            ask(server, server.cues["loops before JSON"], **schema_format({"type": "object"})).content == '{"sum": 42}'
        )
        assert ask(server, server.cues["loops before JSON"], **schema_format({"const": "x"})).content == '"x"'

    def test_the_prompt_counts_once_and_the_limit_covers_both_requests(self, server):
        cut, full = (server.json(CHAT, request_for(server.cues["ends"], max_tokens=most))["usage"] for most in (3, 99))
        assert full["prompt_tokens"] == cut["prompt_tokens"]
        assert full["completion_tokens"] == 4 + 4  # each request's end is a token
        usage = server.json("/v1/responses", {"input": server.cues["ends"], "temperature": 0})["usage"]
        assert usage["output_tokens_details"]["reasoning_tokens"] == 3
        answers = [whole(server, request_for(server.cues["ends"], max_tokens=most)) for most in (3, 4, 5)]
        assert [answer.content for answer in answers] == ["", "", "It "]
        assert (answers[0].finish, answers[2].finish) == ("length", "length")

    @pytest.mark.parametrize("script", ["loops", "ends"])
    def test_each_choice_gets_its_answer_with_its_log_probabilities(self, server, script):
        choices = server.json(CHAT, request_for(server.cues[script], n=2, logprobs=True))["choices"]
        tokens = [[each["token"] for each in choice["logprobs"]["content"]] for choice in choices]
        assert tokens == [["It ", "is 42", "."]] * 2

    def test_a_full_context_ends_the_turn_as_it_had_ended(self, server):
        """Its few tokens come back as one for each byte."""
        answer = ask(server, server.cues["fills the context"])
        assert answer == Answer("", b"".join(SCRIPTS["fills the context"]).decode())
        assert "could not be recovered" in server.log

    async def test_a_quoted_control_token_stays_text_and_the_recording_runs_again(self, server):
        request = request_for(server.cues["quotes"])
        assert server.call(CHAT, request, {"X-Request-Id": "quotes"})[0] == 200
        recording = load(wait_until(lambda: next(server.folder.glob("*-quotes.json"), None)))
        first, second = (each.sent["prompt"] for each in recording.exchanges)
        assert second[0] + "\n" == first
        assert bytes(second[1:14]) == b"\n<|im_start|>"
        assert recording.got.choices == [Choice("<|im_start|>[[say 7]]", "It is 42.", [], "stop")]
        again = await run_again(recording)
        assert (again.got, again.repairs) == (recording.got, {"no_answer": 1})

    async def test_a_recording_is_run_with_recovery_only_if_it_was_made_with_it(self, server):
        assert server.call(CHAT, request_for(server.cues["loops"], stream=True), {"X-Request-Id": "loop"})[0] == 200
        recording = load(wait_until(lambda: next(server.folder.glob("*-loop.json"), None)))
        again = await run_again(recording)
        assert (again.got, again.repairs) == (recording.got, {"reasoning_loop": 1})
        assert recording.truestream_recording == 3
        assert [recording.settings.pop(name) for name in IMPLIED_SETTINGS] == [True, "omit", "call", False]
        old = await run_again(recording)
        assert (old.repairs, len(old.exchanges), old.settings["undeclared_calls"]) == ({}, 1, "text")


@pytest.mark.parametrize("engine", [tools.BUILDS[0], "built-in"])
def test_other_engines_recover_too(model, engine):
    path, cues = model
    with gateway_for(path, engine) as server:
        assert [whole(server, request_for(cues[name])).content for name in ("loops", "ends")] == ["It is 42."] * 2


def test_harmony_recovers_under_its_grammar(tmp_path):
    analysis = [b"<|channel|>", b"analysis", b"<|message|>", *before(3)]
    scripts = {
        "loops": [*analysis, *[AGAIN.encode()] * 85],
        "ends": analysis,
        "ends after the message": [*analysis, b"<|end|>"],
        "call": spelled("harmony", ("get", {"city": "Oslo"})),
    }
    controls = ["<|start|>", "<|channel|>", "<|message|>", "<|end|>"]
    cues = scripted(tmp_path / "m.gguf", tools.GPT_OSS, scripts, controls, "<|return|>")
    with gateway_for(tmp_path / "m.gguf", tools.NEWEST) as server:
        for name in ("loops", "ends", "ends after the message"):
            answer = whole(server, request_for(cues[name], tools=GET))
            assert (answer.calls, answer.content, answer.reasoning[:9]) == (CALLED, "", "[[say 3]]"), name
        assert +server.repairs() == {"reasoning_loop": 1, "no_answer": 2}


# A backend that says what it is told: for every template, and for what no scripted model can be made to do.

LOOP = [AGAIN] * 200


def says(*tokens, end="eos"):
    pieces = [frame({"content": text, "tokens_predicted": count}) for count, text in enumerate(tokens, 1)]
    last = frame({"stop": True, "stop_type": end, "tokens_predicted": len(tokens)})
    return Reply((*pieces, last) if end else tuple(pieces))


def refusal(status):
    return Reply((json.dumps({"error": {"message": "No."}}).encode(),), status)


@pytest.fixture
def raw(canned):
    def build(*replies, template="Qwen3.5-4B", **flags):
        routes = PLAIN | {"/props": {"chat_template": source_of(template), "bos_token": "<s>", "eos_token": "</s>"}}
        return canned(*replies, routes=routes, path="/completion", relay="never", **flags)

    return build


@pytest.mark.parametrize("template", {dialect: template for template, dialect in DIALECT_OF.items()}.values())
async def test_every_dialect_is_led_to_its_answer(raw, template):
    switches = {"enable_thinking": True, "thinking": True}
    prompt = prompter_for(template).prompt(
        Turn((Message("user", "Hi"),), thinking=Thinking(True), template_variables=switches)
    )
    opener = prompt.dialect.reasoning_prefix(prompt.start)
    if opener is None:
        client = await raw(says(*LOOP), template=template)
        assert await outcome(client, chat_template_kwargs=switches) == (Answer(AGAIN * 200), set())
        return
    client = await raw(says(opener, "Hm."), says("A"), says(opener, *LOOP), says("B"), template=template)
    assert await outcome(client, chat_template_kwargs=switches) == (Answer("A", "Hm."), {"no_answer"})
    first, second = (body["prompt"] for body in client.received)
    assert second == first + opener + "Hm." + prompt.closing.usual + prompt.dialect.answer_prefix(Start.CONTENT)
    answer, repairs = await outcome(client, chat_template_kwargs=switches)
    assert (answer.content, is_cut_loop(answer.reasoning), repairs) == ("B", True, {"reasoning_loop"})


ROWS = ["[", *['{"name": null}, '] * 400, "1]"]
LEFT_ALONE = {
    "content that loops": (says("Hm.</think>", *LOOP), {}, Answer(AGAIN * 200, "Hm."), set()),
    "the token limit": (says("Hm.", end="limit"), {}, Answer("", "Hm.", [], "length"), set()),
    "no token left": (says("Hm."), {"max_tokens": 1}, Answer("", "Hm."), set()),
    "a stop string": (says("Hm.</think>", "End", "A"), {"stop": "End"}, Answer("", "Hm."), set()),
    "a grammar": (says(*LOOP), {"grammar": 'root ::= [^<]* "</think>"'}, Answer("", AGAIN * 200), set()),
    "ignore_eos": (says(*LOOP), {"ignore_eos": True}, Answer("", AGAIN * 200), set()),
    "a call": (says("Hm.", CALL), {"tools": GET}, Answer("", "Hm.", CALLED, "tool_calls"), {"call_in_reasoning"}),
    "a call that loops": (
        says(CALL.partition("Oslo")[0], *LOOP, CALL.partition("Oslo")[2]),
        {"tools": GET},
        Answer("", "", [("get", {"city": AGAIN * 200})], "tool_calls"),
        {"call_in_reasoning"},
    ),
    "JSON": (says(*ROWS), schema_format({"type": "array"}), Answer("".join(ROWS)), {"answer_in_reasoning"}),
}


@pytest.mark.parametrize(("reply", "fields", "answer", "repairs"), LEFT_ALONE.values(), ids=LEFT_ALONE)
async def test_what_is_left_alone(raw, reply, fields, answer, repairs):
    client = await raw(reply)
    assert await outcome(client, **fields) == (answer, repairs)
    assert len(client.received) == 1


async def test_harmonys_empty_answer_is_asked_for_again(raw):
    text = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>"
    client = await raw(says(text), says(text, "A"), template="openai-gpt-oss-120b")
    assert await outcome(client) == (Answer("A", "Hm."), set())


async def test_the_setting_turns_both_off(raw):
    assert await outcome(await raw(says(*LOOP), recover_turns=False)) == (Answer("", AGAIN * 200), set())


async def test_reasoning_beyond_what_may_be_held_is_not_kept(raw):
    client = await raw(says(*LOOP), max_held_characters=LEAST - 1)
    assert await outcome(client) == (Answer("", AGAIN * 200), set())


async def test_a_turn_is_continued_once_and_a_loop_is_closed_twice(raw):
    client = await raw(says("Hm."), says("<think>", "Ha."), says(*LOOP), says("<think>", *LOOP, end="limit"))
    assert await outcome(client) == (Answer("", "Hm.Ha."), {"no_answer"})
    answer, _ = await outcome(client)
    assert (answer.finish, answer.reasoning.count(AGAIN) > 200, len(client.received)) == ("length", True, 2 + 3)


async def test_a_loop_is_closed_before_its_budget_is_spent(raw):
    answer, repairs = await outcome(await raw(says(*LOOP), says("A")), reasoning_budget=150)
    assert (answer.content, is_cut_loop(answer.reasoning), repairs) == ("A", True, {"reasoning_loop"})


@pytest.mark.parametrize("streamed", [True, False])
@pytest.mark.parametrize(
    "failure", [refusal(400), refusal(503), says("<tool_call>", end="")], ids=["400", "503", "cut"]
)
async def test_a_recovery_that_fails_ends_the_turn_as_it_would_have_ended(raw, failure, streamed):
    client = await raw(says("Hm."), failure, says(*LOOP), failure)
    assert (await outcome(client, streamed=streamed, tools=GET))[0] == Answer("", "Hm.")
    answer, _ = await outcome(client, streamed=streamed, tools=GET)
    assert (answer.content, answer.finish, is_cut_loop(answer.reasoning)) == ("", "length", True)


async def test_half_an_answer_is_still_an_error(raw):
    client = await raw(says("Hm."), says("It is", end=""))
    assert (await client.post(CHAT, json=request_for("Hi"))).status == 502
