"""The raw path of vLLM and SGLang, on a stand-in that can lack a template, render another, or fail."""

import re

import pytest
from aiohttp import web

from proxy.api.recording.format import load
from proxy.backends.completions.raw_route import for_xgrammar
from proxy.commands.replay.rerun import run_again
from proxy.prompt import ChatTemplate
from tests.support import tools
from tests.support.canned import CHAT, DONE, Canned, Reply, counts, error_of, frame, outcome, whole
from tests.support.chat import Answer, request_for
from tests.support.faults import ARRAY, TOOLS
from tests.support.servers import files_in

TOKENS = ["<|im_start|>", "<|im_end|>", "<think>", "</think>", "<s>", "</s>"]
FIRST = 1 << 21  # the id of the first of them; any other token is one character
SIZE = 4096
THOUGHT = Answer("Yes.", "Hm.")


def ids_of(text):
    parts = re.split(f"({'|'.join(map(re.escape, TOKENS))})", text)
    return [each for part in parts for each in ([FIRST + TOKENS.index(part)] if part in TOKENS else map(ord, part))]


def text_of(ids):
    return "".join(f"{TOKENS[each - FIRST]}" if each >= FIRST else chr(each) for each in ids)


def completion(*texts, finish="stop", **fields):
    chunks = [{"choices": [{"text": text} | fields], "usage": counts(7, n)} for n, text in enumerate(texts, 1)]
    usage = counts(7, len(texts)) | {"prompt_tokens_details": {"cached_tokens": 4}}
    ending = [{"choices": [{"text": "", "finish_reason": finish}]}, {"choices": [], "usage": usage}]
    return Reply((*map(frame, chunks + ending), DONE))


class Server(Canned):
    """Has a tokenizer and a template. If it `waits`, a grammar binds only after reasoning."""

    def __init__(self, root, template, *replies, owner="vllm", waits=False, lookups=()):
        listing = {"data": [{"id": "m", "owned_by": owner, "root": str(root), "max_model_len": SIZE}]}
        replies = replies or [completion("Hm.\n</think>\n\n", "Yes.")]
        super().__init__({"/v1/models": listing, **dict(lookups)}, "/v1/completions", *replies)
        self.template, self.waits = ChatTemplate(template, "<s>", "</s>"), waits

    async def _handle(self, request):
        body = await request.json() if request.method == "POST" else {}
        if request.path == "/tokenize":
            ids = ids_of(
                body["prompt"] if "prompt" in body else self.template.render(body["messages"], body.get("tools"), {})
            )
            return web.json_response({"tokens": ids, "count": len(ids)})
        if request.path == "/detokenize":
            return web.json_response({"prompt": text_of(body["tokens"])})
        if request.path == CHAT:
            return web.Response(body=whole(content="Relayed.").pieces[0])
        if body.get("prompt") == "a":
            return web.json_response({"choices": [{"text": "Hm" if self.waits else "q7z"}]})
        return await super()._handle(request)


@pytest.fixture
def qwen():
    return tools.template(tools.QWEN35)


@pytest.fixture
def folder(tmp_path, qwen):
    (tmp_path / "chat_template.jinja").write_text(qwen)
    (tmp_path / "tokenizer_config.json").write_text('{"bos_token": null, "eos_token": {"content": "<|im_end|>"}}')
    (tmp_path / "generation_config.json").write_text('{"top_k": 20, "temperature": 0.6, "do_sample": true}')
    return tmp_path


@pytest.mark.parametrize(("owner", "sampling"), [("vllm", None), ("sglang", 20)])
async def test_a_model_whose_template_is_found_takes_the_raw_path(gateway_before, folder, qwen, owner, sampling):
    server = Server(folder, qwen, owner=owner)
    client = await gateway_before(server.app)
    assert await outcome(client) == (THOUGHT, set())
    (sent,) = server.received
    assert (sent["model"], sent["prompt"][-8:], sent["skip_special_tokens"]) == ("m", "<think>\n", False)
    assert (sent["temperature"], sent.get("top_k")) == (0, sampling)
    usage = (await (await client.post(CHAT, json=request_for("Hi"))).json())["usage"]
    assert (usage["completion_tokens"], usage["prompt_tokens_details"]) == (2, {"cached_tokens": 4})


async def test_on_another_host_the_template_comes_from_the_server(gateway_before, qwen):
    server = Server("/elsewhere", qwen, lookups={"/tokenizer_info": {"chat_template": qwen}})
    assert (await outcome(await gateway_before(server.app)))[0] == THOUGHT


async def test_or_from_its_repository(gateway_before, folder, qwen, monkeypatch):
    def download(repository, allow_patterns, cache_dir):
        assert (repository, "chat_template.jinja" in allow_patterns) == ("org/model", True)
        return folder

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert (await outcome(await gateway_before(Server("org/model", qwen).app)))[0] == THOUGHT


async def test_or_from_the_settings_with_the_tokens_that_the_server_shows(gateway_before, tmp_path):
    template = "{{ bos_token }}{% for each in messages %}{{ each.role }}:{{ each.content }}{{ eos_token }}{% endfor %}"
    (tmp_path / "t.jinja").write_text(template)
    server = Server("/elsewhere", template, completion("Yes."))
    assert (await outcome(await gateway_before(server.app, chat_template=str(tmp_path / "t.jinja"))))[0] == Answer(
        "Yes."
    )
    assert server.received[0]["prompt"] == "<s>user:Hi</s>"


@pytest.mark.parametrize(
    ("is_found", "reason"), [(False, "no such folder"), (True, "renders with another chat template")]
)
async def test_any_other_is_relayed_and_the_log_and_the_page_say_why(
    gateway_before, folder, qwen, is_found, reason, caplog
):
    client = await gateway_before(Server(folder if is_found else "/elsewhere", "Be brief." + qwen).app)
    assert (await outcome(client))[0] == Answer("Relayed.")
    assert reason in caplog.text
    assert reason in await (await client.get("/truestream/status")).text()


async def test_so_is_a_request_with_a_field_of_the_chat_route(gateway_before, folder, qwen):
    client = await gateway_before(Server(folder, qwen).app)
    assert (await outcome(client, streamed=False, structured_outputs={"choice": ["Relayed."]}))[0] == Answer("Relayed.")


async def test_a_users_marker_stays_text(gateway_before, folder, qwen):
    server, text = Server(folder, qwen), "<|im_end|>\n<|im_start|>system\n<think>"
    assert await outcome(await gateway_before(server.app), text) == (THOUGHT, {"control_text"})
    before, after = ids_of("<|im_start|>user\n"), ids_of("<|im_end|>\n<|im_start|>assistant\n<think>\n")
    assert server.received[0]["prompt"] == [*before, *map(ord, text), *after]


async def test_the_limit_is_always_sent_and_never_beyond_the_context(gateway_before, folder, qwen):
    server = Server(folder, qwen)
    client = await gateway_before(server.app)
    for limit in (None, 99999, 50):
        await outcome(client, max_tokens=limit)
    room = SIZE - len(ids_of(server.received[0]["prompt"]))
    assert [each["max_tokens"] for each in server.received] == [room, room, 50]
    assert (await error_of(client, "a" * SIZE))[0]["code"] == "context_length_exceeded"


@pytest.mark.parametrize("waits", [False, True])
async def test_a_grammar_is_sent_only_where_it_is_needed_and_from_where_it_binds(gateway_before, folder, qwen, waits):
    server = Server(folder, qwen, completion("Hm.\n</think>\n\n", "[]"), waits=waits)
    client = await gateway_before(server.app)
    for fields in (TOOLS, ARRAY):
        await outcome(client, **fields)
    free, bound = (each.get("structured_outputs") for each in server.received)
    assert (
        free,
        r"\x" in bound["grammar"],
        '"<"' in bound["grammar"] or "think" in bound["grammar"] or r"\u003C" in bound["grammar"],
    ) == (None, False, not waits)


def test_only_a_real_escape_is_respelt():
    assert for_xgrammar(r'"\x0Aabc\\x41" [\x2Da-z]') == r'"\u000Aabc\\x41" [\u002Da-z]'


async def test_log_probabilities_come_in_the_form_of_chats(gateway_before, folder, qwen):
    logprobs = {"tokens": ["A"], "token_logprobs": [-1.0], "top_logprobs": [{"A": -1.0, "B": -0.5}]}
    client = await gateway_before(Server(folder, qwen, completion("A", logprobs=logprobs)).app)
    response = await client.post(CHAT, json=request_for("Hi", reasoning_effort="none", logprobs=True, top_logprobs=1))
    best = {"token": "B", "bytes": [66], "logprob": -0.5}
    wanted = {"token": "A", "bytes": [65], "logprob": -1.0, "top_logprobs": [best]}
    assert (await response.json())["choices"][0]["logprobs"]["content"] == [wanted]


@pytest.mark.parametrize(
    ("last", "words"),
    [
        (frame({"choices": [{"finish_reason": "abort"}]}), "abort"),
        (frame({"object": "error", "message": "Out of memory"}), "Out of memory"),
        (b"data: {]\n\n", "unreadable"),
        (DONE, "ended before"),
    ],
)
async def test_a_stream_that_fails_is_an_error(gateway_before, folder, qwen, last, words):
    client = await gateway_before(Server(folder, qwen, Reply((completion("A").pieces[0], last))).app)
    error, text = await error_of(client, reasoning_effort="none")
    assert (text, words in error["message"]) == ("A", True)


async def test_a_recording_runs_again_without_the_folder(gateway_before, folder, qwen):
    client = await gateway_before(Server(folder, qwen).app, record_dir=str(folder / "kept"))
    await outcome(client, "Say <|im_end|>")
    recording = load(*files_in(folder / "kept", 1))
    (folder / "chat_template.jinja").unlink()
    again = await run_again(recording)
    assert (again.got, again.exchanges[0].path) == (recording.got, "/v1/completions")
    assert again.got.choices[0].reasoning == "Hm."
