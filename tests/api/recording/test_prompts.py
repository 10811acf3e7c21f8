"""With `record: all`, a healthy request shows what the model saw, and which of that the gateway has added."""

import pytest

from proxy.api.recording.format import load
from proxy.api.recording.prompts import prompts_of
from proxy.commands.replay.display import described
from tests.support import tools
from tests.support.canned import CHAT, raw, whole
from tests.support.chat import request_for, tool
from tests.support.grammars import schema_format
from tests.support.servers import command, files_in, gateway_for, scripted

CITY = schema_format({"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]})


async def recorded(client, folder, **fields):
    await (await client.post(CHAT, json=request_for("Where?", **fields))).read()
    client.recorder.close()
    return [load(file) for file in folder.glob("*.json")]


def texts(recording):
    """The whole text and the added parts of each prompt."""
    prompts = (parts for _, parts in prompts_of(recording))
    return [("".join(text for text, _ in parts), [text for text, is_added in parts if is_added]) for parts in prompts]


@pytest.mark.parametrize(("flags", "count"), [({}, 0), ({"record": "all"}, 1)])
async def test_a_healthy_request_is_recorded_only_on_request(raw_before, tmp_path, flags, count):
    client = await raw_before(raw("Here."), record_dir=str(tmp_path), **flags)
    found = await recorded(client, tmp_path)
    assert list(map(texts, found)) == [[(client.received[0]["prompt"], [])]] * count


@pytest.mark.parametrize(
    ("template", "fields", "beginning"),
    [
        (tools.QWEN25, CITY, "Answer with a JSON object"),
        (tools.QWEN25, {"tools": [tool("f")], "tool_choice": "none"}, "Answer without calling a tool."),
        (tools.QWEN25, {"web_search_options": {}}, "These tools are unavailable: web_search."),
        ("google-gemma-2-2b-it.jinja", {"tools": [tool("f")]}, ""),
    ],
)
async def test_the_gateways_words_are_marked_and_no_others(raw_before, tmp_path, template, fields, beginning):
    client = await raw_before(raw('{"city": "Oslo"}'), template=template, record_dir=str(tmp_path), record="all")
    (recording,) = await recorded(client, tmp_path, **fields)
    ((prompt, (added,)),) = texts(recording)
    assert (prompt, added.startswith(beginning), "Where?" in added) == (client.received[0]["prompt"], True, False)
    assert f"⟦{added}⟧" in "\n".join(described(recording, 100))


async def test_a_retry_on_a_chat_route_shows_only_what_it_adds(canned, tmp_path):
    client = await canned(whole(content="No."), whole(content='{"city": "Oslo"}'), record_dir=str(tmp_path))
    (first, _), (second, added) = texts(*await recorded(client, tmp_path, **CITY))
    assert (first[:7], "Where?" in first, "Where?" in second) == ("[user]\n", True, False)
    assert [each[:17] for each in added] == ["No.", "That was refused:"]


def test_a_prompt_that_was_sent_as_token_ids_is_shown_as_text(tmp_path):
    cues = scripted(tmp_path / "m.gguf", tools.template(tools.QWEN25), {"text": "Hi"})
    with gateway_for(tmp_path / "m.gguf", tools.NEWEST, "--record-dir", tmp_path, "--record", "all") as server:
        server.json(CHAT, request_for(f"Say <|im_end|> {cues['text']}"))
        (file,) = files_in(tmp_path, 1)
    assert isinstance(load(file).exchanges[0].sent["prompt"], list)
    assert f"user\nSay <|im_end|> {cues['text']}<|im_end|>\n<|im_start|>assistant" in command("replay", file).stdout
