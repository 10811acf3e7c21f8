"""A conversation through the gateway keeps as much of the backend's prompt cache as it does without."""

import json
import random
from os.path import commonprefix

import pytest

from proxy.api.bodies import decoded
from proxy.api.chat.request import read_request
from tests.support import tools
from tests.support.canned import CHAT, Reply
from tests.support.chat import Answer, ask, request_for, tool, user
from tests.support.families import DIALECT_OF, prompter_for, source_of, spelled
from tests.support.grammars import schema_format
from tests.support.servers import gateway_for, scripted

TEXT = {"type": "string"}
TOOLS = [tool("read", path=TEXT), tool("write", path=TEXT)]
READ = {"type": "function", "function": {"name": "read"}}
ONLY_READ = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [READ]}}
MUST_READ = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [READ]}}
NAME, CITY = (
    schema_format({"type": "object", "properties": {key: TEXT}, "required": [key]}) for key in ("name", "city")
)
CHATTING = [name for name, dialect in DIALECT_OF.items() if dialect not in ("qwen3-asr", "translategemma")]


def said(text):
    return {"role": "assistant", "content": text}


def exchange(number):
    call = {"id": f"call{number:05}", "type": "function", "function": {"name": "read", "arguments": '{"path": "a"}'}}
    result = {"role": "tool", "tool_call_id": call["id"], "content": f"Line {number} of a long file.\n" * 40}
    return [{"role": "assistant", "tool_calls": [call]}, result]


@pytest.fixture
def prompts(canned):
    """A function that gives the prompts which the backend gets for some requests."""

    async def send(template, requests):
        props = {"chat_template": source_of(template), "bos_token": "<s>", "eos_token": "</s>"}
        end = Reply((b'data: {"stop": true, "stop_type": "limit"}\n\n',))
        client = await canned(
            end, routes={"/props": props, "/v1/models": {"data": []}}, path="/completion", relay="never"
        )
        for request in requests:
            assert (await client.post(CHAT, json=request)).status == 200
        return [sent["prompt"] for sent in client.received]

    return send


def alone(template, request):
    """llama-server's chat route shows every tool whatever the choice, and no schema."""
    turn = read_request(decoded(json.dumps({"messages": request["messages"], "tools": request["tools"]}).encode())).turn
    return prompter_for(template).prompt(turn).text


def shared(prompts, number):
    return commonprefix(prompts[number : number + 2])


@pytest.mark.parametrize("template", CHATTING)
async def test_up_to_the_schemas_words_the_next_prompt_shares_as_much_as_without_the_gateway(template, prompts):
    """The conversation begins in prose and then asks for a schema. Its steps and its tool choices are random."""
    rng, messages, asked, requests = random.Random(template), user("Question 0."), {}, []
    for number in range(1, 13):
        choice = rng.choice(["auto", "required", READ, MUST_READ])
        requests.append(request_for(messages, tools=TOOLS, tool_choice=choice, **asked))
        if number % 4 and rng.random() < 0.6:
            messages = [*messages, *exchange(number)]
        else:
            messages = [*messages, said('{"name": "A"}' if asked else "Done."), *user(f"Question {number}.")]
            asked = NAME if number >= 4 else {}
    ours, theirs = await prompts(template, requests), [alone(template, request) for request in requests]
    words = "Give your final answer as a JSON object with these keys:"
    assert [prompt.count(words) for prompt in ours[-4:]] == [1] * 4
    for number in range(len(requests) - 1):
        before, _, after = ours[number].partition(words)
        assert len(shared(ours, number)) >= min(len(shared(theirs, number)), len(before) - len("\\n\\n")), number
        assert "of a long file" not in after


@pytest.mark.parametrize("template", CHATTING)
async def test_a_choice_that_needs_words_changes_nothing_before_the_end_of_the_last_message(template, prompts):
    messages = [*user("Question."), *exchange(1), said("Done."), *user("The last question.")]
    choices = ("auto", "none", ONLY_READ, "auto")
    ours = await prompts(template, [request_for(messages, tools=TOOLS, tool_choice=each) for each in choices])
    assert all("The last question." in shared(ours, number) for number in range(3))
    assert ("without calling a tool" in ours[1], "not available now: write." in ours[2]) == (True, True)


async def test_a_conversation_that_stops_sending_its_schema_keeps_its_history_in_the_cache(prompts):
    first = [*user("Question."), *exchange(1)]
    second = [*first, said('{"city": "Oslo"}'), *user("And now?")]
    asked = [(first, CITY), (second, CITY), (second, {"tool_choice": "none"})]
    ours = await prompts("Qwen-Qwen2.5-7B-Instruct", [request_for(each, tools=TOOLS, **more) for each, more in asked])
    assert first[-1]["content"] in shared(ours, 0)
    assert '{"city": "Oslo"}' in shared(ours, 1)


async def test_a_long_text_that_is_sent_again_with_another_schema_is_not_read_again(prompts):
    text = "A line of a long contract.\n" * 50
    ours = await prompts("Qwen-Qwen2.5-7B-Instruct", [request_for(text, **each) for each in ({}, NAME, CITY)])
    assert (text in shared(ours, 0), text in shared(ours, 1)) == (True, True)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The model calls `write` whenever its prompt describes that tool, since the description is its cue."""
    path = tmp_path_factory.mktemp("cache") / "m.gguf"
    read, write = (spelled("hermes", (name, {"path": "a"})) for name in ("read", "write"))
    scripts = {"reads": read.strip(), "writes": f"Writing.{write}", "both": (read + write).strip()}
    cues = scripted(path, tools.template(tools.QWEN25), scripts)
    with gateway_for(path, tools.NEWEST) as server:
        server.cues = cues
        yield server


def test_a_real_backend_reads_only_the_end_again(server):
    messages = [{"role": "system", "content": "Be brief. " * 100}, *user(server.cues["reads"])]
    choices = ("auto", "none", "auto", READ, ONLY_READ, "required")
    usages = [
        server.json(CHAT, request_for(messages, tools=TOOLS, tool_choice=c, max_tokens=1))["usage"] for c in choices
    ]
    assert max(usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"] for usage in usages[1:]) < 60


def test_a_call_to_a_tool_that_is_only_on_show_is_not_bent_into_another(server):
    write = {"type": "function", "function": TOOLS[1]["function"] | {"description": server.cues["writes"]}}
    before = server.repairs()["withheld_call"]
    answer = ask(server, server.cues["reads"], tools=[TOOLS[0], write], tool_choice=ONLY_READ)
    assert answer == Answer("Writing.", "", [("read", {"path": "a"})], "tool_calls")
    assert ask(server, server.cues["both"], tools=TOOLS, tool_choice=ONLY_READ).calls == [("read", {"path": "a"})]
    assert server.repairs()["withheld_call"] == before + 4
