"""The Chat Completions API, on the oldest and newest llama-server and on the built-in engine."""

import random
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.support import tools
from tests.support.chat import Answer, ask, chunks, request_for, tool, user, whole
from tests.support.servers import gateway_for, scripted

TEXT = 'Zürich, 晴れ: one; two; "fine"'
LONG = "".join(random.Random(1).choices("etaoin shrdlu", k=1500)).strip()
SAVE = [tool("save", text={"type": "string"}), tool("now")]
NO_THINKING = {"reasoning_effort": "none"}


def call(text):
    return f"<tool_call>\n<function=save>\n<parameter=text>\n{text}\n</parameter>\n</function>\n</tool_call>"


SCRIPTS = {
    "text": f"First; two things.\n</think>\n\n{TEXT}",
    "bare": TEXT,
    "calls": f"Both.\n</think>\n\n{call('a')}\n{call('b')}\n<tool_call>\n<function=now>\n</function>\n</tool_call>",
    "long call": call(LONG),
    "invalid utf-8": [b"a", b"\xff", b"b"],
    "thanks": "Done.\n</think>\n\nSaved.",
}


@pytest.fixture(scope="module", params=[tools.BUILDS[0], tools.NEWEST, "built-in"])
def server(request, tmp_path_factory):
    model = tmp_path_factory.mktemp("chat") / "scripted.gguf"
    cues = scripted(model, tools.template(tools.QWEN35), SCRIPTS)
    with gateway_for(model, request.param) as running:
        running.cues = cues
        yield running


def test_the_openai_client_gets_the_same_answer_streamed_and_whole(server):
    request = request_for(server.cues["text"])
    with server.client.chat.completions.stream(**request) as stream:
        replies = [stream.get_final_completion(), server.client.chat.completions.create(**request)]
    for reply in replies:
        message = reply.choices[0].message
        assert (message.role, message.reasoning_content, message.content) == ("assistant", "First; two things.", TEXT)
        assert (reply.model, reply.choices[0].finish_reason) == ("any", "stop")


def test_the_routes_work_without_v1_and_without_a_model_name(server):
    (listed,) = server.client.models.list()
    assert "scripted" in listed.id
    assert server.json("/models")["data"][0]["id"] == listed.id
    assert server.client.models.retrieve("owner/any").id == "owner/any"
    reply = server.json("/chat/completions", {"messages": user(server.cues["text"])})
    assert (reply["model"], reply["choices"][0]["message"]["content"]) == (listed.id, TEXT)


def test_a_tool_loop_through_the_openai_client(server):
    messages = user(server.cues["calls"])
    with server.client.chat.completions.stream(**request_for(messages, tools=SAVE)) as stream:
        stream.until_done()
        choice = stream.current_completion_snapshot.choices[0]
    made = choice.message.tool_calls
    assert [(each.function.name, each.function.arguments) for each in made] == [
        ("save", '{"text": "a"}'),
        ("save", '{"text": "b"}'),
        ("now", "{}"),
    ]
    assert (choice.finish_reason, len({each.id for each in made})) == ("tool_calls", 3)
    messages += [
        choice.message,
        *({"role": "tool", "tool_call_id": c.id, "content": server.cues["thanks"]} for c in made),
    ]
    reply = server.client.chat.completions.create(**request_for(messages, tools=SAVE))
    assert reply.choices[0].message.content == "Saved."


def test_usage_is_streamed_only_when_asked_for_and_timings_come_last(server):
    request = request_for(server.cues["text"])
    reply = server.json("/v1/chat/completions", request)
    usage = reply["usage"]
    assert usage["total_tokens"] == usage["prompt_tokens"] + usage["completion_tokens"]
    assert reply["timings"]["predicted_n"] == usage["completion_tokens"]

    *rest, last = chunks(server, request)
    assert not any("usage" in chunk or "timings" in chunk for chunk in rest)
    assert ("usage" in last, last["timings"]["predicted_n"]) == (False, usage["completion_tokens"])

    *rest, last = chunks(server, request | {"stream_options": {"include_usage": True}})
    assert not any("usage" in chunk for chunk in rest)
    assert (last["choices"], last["timings"]["predicted_n"]) == ([], usage["completion_tokens"])
    assert last["usage"] == usage | {"prompt_tokens_details": {"cached_tokens": usage["prompt_tokens"] - 1}}


def test_llama_cpps_reports_come_only_when_asked_for(server):
    request = request_for(server.cues["thanks"], timings_per_token=True, return_progress=True)
    found = chunks(server, request)
    counts = [
        chunk["timings"]["predicted_n"] for chunk in found if "timings" in chunk and "prompt_progress" not in chunk
    ]
    assert counts[:3] == [1, 2, 3]
    assert ask(server, **request) == Answer("Saved.", "Done.")
    assert not any("prompt_progress" in chunk for chunk in chunks(server, request_for(server.cues["text"])))


@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens", "n_predict"])
def test_the_token_limit(server, field):
    assert ask(server, server.cues["text"], **{"max_tokens": None, field: 2}) == Answer("", "First; t", [], "length")


def test_length_wins_over_a_complete_call_and_a_cut_off_call_is_dropped(server):
    counter = 'truestream_repairs_total{kind="cut_off_call"}'
    before = server.metric(counter)
    answer = ask(server, server.cues["calls"], tools=SAVE, max_tokens=36)
    assert answer == Answer("", "Both.", [("save", {"text": "a"})], "length")
    assert server.metric(counter) == before + 2


def test_a_long_call_streams_live(server):
    request = request_for(server.cues["long call"], tools=SAVE, **NO_THINKING)
    parts = [chunk for chunk in chunks(server, request) if "tool_calls" in chunk["choices"][0]["delta"]]
    assert len(parts) > 3
    assert ask(server, **request).calls == [("save", {"text": LONG})]


@pytest.mark.parametrize(
    ("stop", "content"),
    [("; two", "Zürich, 晴れ: one"), (["two", "れ"], "Zürich, 晴"), ("Z", ""), ('"!', TEXT), (["things", ""], TEXT)],
)
def test_stop_strings_match_in_content_only(server, stop, content):
    assert ask(server, server.cues["text"], stop=stop) == Answer(content, "First; two things.")
    reply = server.json("/v1/chat/completions", request_for(server.cues["text"], stop=stop))
    assert reply["timings"]["predicted_n"] == reply["usage"]["completion_tokens"] > 0


def test_text_that_resembles_a_stop_string_survives_the_token_limit(server):
    answer = ask(server, server.cues["bare"], stop="Züx", max_tokens=1, **NO_THINKING)
    assert answer == Answer("Zü", finish="length")


def test_several_choices(server):
    request = request_for(server.cues["text"], n=3)
    one = server.client.chat.completions.create(**request | {"n": 1}).usage
    with server.client.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
        replies = [stream.get_final_completion(), server.client.chat.completions.create(**request)]
    for reply in replies:
        got = [(c.index, c.message.role, c.message.content, c.finish_reason) for c in reply.choices]
        assert got == [(index, "assistant", TEXT, "stop") for index in range(3)]
        assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (
            one.prompt_tokens,
            3 * one.completion_tokens,
        )


@pytest.mark.parametrize("alternatives", [0, 2])
def test_logprobs_cover_the_content(server, alternatives):
    request = request_for(server.cues["thanks"], logprobs=True, top_logprobs=alternatives)
    with server.client.chat.completions.stream(**request) as stream:
        replies = [stream.get_final_completion(), server.client.chat.completions.create(**request)]
    for reply in replies:
        tokens = reply.choices[0].logprobs.content
        assert b"".join(bytes(token.bytes) for token in tokens).lstrip(b"\n") == b"Saved."
        assert {len(token.top_logprobs) for token in tokens} == {alternatives}
        assert all(-0.01 < token.logprob <= 0 for token in tokens)


def test_sampling_fields_reach_the_backend(server):
    request = request_for(server.cues["bare"], max_tokens=3, **NO_THINKING)
    assert whole(server, request | {"logit_bias": {str(ord("x")): 1e12}}).content == "xxx"
    noisy = request | {"temperature": 1e12, "top_k": 128, "min_p": 0, "top_p": 1, "max_tokens": 12}
    texts = [whole(server, noisy | {"seed": seed}).content for seed in (1, 1, 2)]
    assert texts[0] == texts[1] != texts[2]
    assert whole(server, noisy | {"top_k": 1, "max_tokens": 1}).content == "Zü"
    first, second = server.client.chat.completions.create(
        **request_for(server.cues["bare"]), extra_body=noisy | {"n": 2, "seed": 1}
    ).choices
    assert [first.message.content, second.message.content] == texts[1:]


def test_a_clients_grammar_rules_the_answer_not_the_reasoning(server):
    assert ask(server, server.cues["text"], grammar='root ::= "yes"') == Answer("yes")


def test_invalid_utf8_does_not_fail_the_answer(server):
    assert ask(server, server.cues["invalid utf-8"], **NO_THINKING).content == "a\ufffdb"


@pytest.mark.parametrize("fields", [{"reasoning_budget_tokens": 2}, {"reasoning": {"max_tokens": 2}}])
def test_a_reasoning_budget_closes_the_reasoning(server, fields):
    """Off its script, the model starts it again."""
    assert ask(server, server.cues["bare"], **fields) == Answer(TEXT, "Zürich,")
    cut, plain, budgeted = (
        server.json("/v1/chat/completions", request_for(server.cues["bare"], **more))["usage"]
        for more in ({"max_tokens": 1}, NO_THINKING, fields)
    )
    assert budgeted["prompt_tokens"] == cut["prompt_tokens"]
    assert budgeted["completion_tokens"] == plain["completion_tokens"] + 2


def test_the_budget_at_its_edges(server):
    assert ask(server, server.cues["bare"], thinking_budget_tokens=0) == Answer(TEXT)
    assert ask(server, server.cues["text"], reasoning_budget=100) == Answer(TEXT, "First; two things.")
    assert ask(server, server.cues["bare"], reasoning_budget=2, max_tokens=2) == Answer("", "Zürich,", [], "length")
    assert ask(server, server.cues["bare"], reasoning_budget=2, max_tokens=3) == Answer("Zü", "Zürich,", [], "length")


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_that_is_too_long_is_a_400(server, stream):
    with pytest.raises(openai.BadRequestError, match="maximum context length is 16384 tokens") as error:
        server.client.chat.completions.create(**request_for("x" * 20000), stream=stream)
    assert error.value.code == "context_length_exceeded"


def test_concurrent_answers_do_not_cross(server):
    names = ["text", "thanks"] * 4
    with ThreadPoolExecutor(len(names)) as pool:
        contents = pool.map(lambda name: ask(server, server.cues[name]).content, names)
    assert list(contents) == [TEXT, "Saved."] * 4
