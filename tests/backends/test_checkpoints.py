"""A model that rewinds only to checkpoints reads no more through the gateway than on llama-server's chat route."""

import re

import pytest

from tests.support import tools
from tests.support.canned import CHAT
from tests.support.chat import request_for, user
from tests.support.rewinding import CONVERSATIONS, KINDS, tokens_read, write_random_model
from tests.support.servers import backend, gateway, scripted

NEWEST = [tools.NEWEST, *tools.COMPILED][-1]


def prompts_read_by(server):
    """The tokens of each prompt that it has read, by its own log."""
    return list(map(int, re.findall(r"prompt eval time =\s+\S+ ms /\s+(\d+) tokens", server.log)))


@pytest.mark.parametrize("kind", KINDS)
def test_no_conversation_costs_more_and_the_usage_counts_all_that_was_read(kind, tmp_path):
    write_random_model(tmp_path / "m.gguf", kind)
    with backend(tmp_path / "m.gguf", build=NEWEST) as behind:
        alone = {name: tokens_read(behind, name) for name in CONVERSATIONS}
        in_all = sum(prompts_read_by(behind))
    with backend(tmp_path / "m.gguf", build=NEWEST) as behind, gateway("--backend", behind.url) as server:
        through = {name: tokens_read(server, name) for name in CONVERSATIONS}
        counted = sum(map(int, re.findall(r" prompt_tokens=(\d+)", server.log)))
        counted -= sum(map(int, re.findall(r" cached_tokens=(\d+)", server.log)))
        read = prompts_read_by(behind)
    print(*(f"| {name} | {alone[name]:,} | {through[name]:,} |" for name in CONVERSATIONS), sep="\n")
    assert [name for name in CONVERSATIONS if through[name] > alone[name] + 120] == []
    assert through["Has another question, after one of 1,500 tokens"] < 1600
    assert 0 < counted <= sum(read) <= min(in_all + 120, counted + 20)


def test_a_model_that_rewinds_anywhere_is_primed_once_at_most(tmp_path):
    cues = scripted(tmp_path / "m.gguf", tools.template(tools.QWEN25), {"text": "Hi"})
    system = {"role": "system", "content": "Be brief. " * 100}
    with backend(tmp_path / "m.gguf", build=NEWEST) as behind, gateway("--backend", behind.url) as server:
        questions = [user(f"Question {number}. {cues['text']}") for number in range(5)]
        usages = [server.json(CHAT, request_for([system, *question]))["usage"] for question in questions]
        read = prompts_read_by(behind)
    assert len(read) == len(questions) + 1
    assert (sum(read[:2]), usages[0]["prompt_tokens_details"]["cached_tokens"]) == (usages[0]["prompt_tokens"], 0)
