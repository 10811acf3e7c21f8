"""The chat routes of vLLM and SGLang, through canned replies. tests/gateway/on_backends.py runs the real servers."""

import json

import pytest
from aiohttp import web

from tests.support.canned import CHAT, Reply, outcome, stream, whole
from tests.support.chat import Answer, request_for, user
from tests.support.grammars import schema_format

VLLM, SGLANG = ({"/v1/models": {"data": [{"id": "any", "owned_by": owner}]}} for owner in ("vllm", "sglang"))
BEGUN = [*user("Count."), {"role": "assistant", "content": '{"n": '}]
LONG_PROMPT = "Input length (5000 tokens) is too much. This model's maximum context length is 4096 tokens."


def refusal(message):
    return Reply((json.dumps({"object": "error", "message": message, "code": 400}).encode(),), 400)


@pytest.mark.parametrize("routes", [VLLM, SGLANG])
async def test_a_last_message_of_the_assistants_is_continued_and_not_bound_by_the_schema(canned, routes):
    client = await canned(whole(content="3}"), routes=routes)
    assert (await outcome(client, BEGUN, False, **schema_format({"type": "object"})))[0] == Answer("3}")
    await outcome(client, streamed=False)
    begun, plain = client.received
    assert (begun["continue_final_message"], begun["add_generation_prompt"]) == (True, False)
    assert "response_format" not in begun
    assert plain.keys().isdisjoint({"continue_final_message", "add_generation_prompt"})


async def test_a_client_that_asks_for_a_new_turn_is_not_contradicted(canned):
    client = await canned(routes=VLLM)
    await outcome(client, BEGUN, False, add_generation_prompt=True)
    assert client.received[0]["add_generation_prompt"]
    assert "continue_final_message" not in client.received[0]


@pytest.mark.parametrize(
    ("routes", "asked", "field", "words"),
    [
        (VLLM, {"reasoning_effort": "high"}, "chat_template_kwargs", "it is not supported for Mistral tokenizers."),
        (VLLM, {"reasoning_effort": "low"}, "reasoning_effort", "low is not supported by Mistral models."),
        (VLLM, {"reasoning_budget": 50}, "thinking_token_budget", "thinking_token_budget is set, with no parser"),
        (VLLM, {"max_tokens": 32000}, "max_tokens", "max_tokens=32000 cannot be greater than max_model_len=4096."),
        (SGLANG, {"max_tokens": 32000}, "max_tokens", "max_completion_tokens is too large: 32000."),
        (SGLANG, {"max_tokens": 4090}, "max_tokens", "maximum context length: 4090 tokens for the completion."),
    ],
)
async def test_a_field_that_is_refused_and_not_needed_is_left_out(canned, routes, asked, field, words):
    client = await canned(refusal(words), stream("A"), routes=routes)
    assert await outcome(client, **asked) == (Answer("A"), {"refused_field"})
    first, second = client.received
    assert (first.keys() - second.keys(), second.items() <= first.items()) == ({field}, True)


@pytest.mark.parametrize(("routes", "requests"), [(VLLM, 2), (SGLANG, 1)])
async def test_a_prompt_that_is_too_long_by_itself_is_still_refused(canned, routes, requests):
    client = await canned(refusal(LONG_PROMPT), routes=routes)
    response = await client.post(CHAT, json=request_for("Hi", max_tokens=9))
    assert (response.status, (await response.json())["error"]["code"]) == (400, "context_length_exceeded")
    assert len(client.received) == requests


async def test_vllm_keeps_the_reasoning_budget(canned):
    client = await canned(routes=VLLM)
    for budget in (50, 0, -1):
        await outcome(client, streamed=False, reasoning_budget=budget)
    assert [body.get("thinking_token_budget") for body in client.received] == [50, None, None]
    assert client.received[1]["chat_template_kwargs"]["enable_thinking"] is False


async def test_an_answer_that_vllm_has_cut_for_repeating_itself_is_not_called_complete(canned):
    client = await canned(stream("la la", finish="repetition"), routes=VLLM)
    assert (await outcome(client))[0] == Answer("la la", finish="length")


@pytest.mark.parametrize("has_ready", [True, False])
async def test_sglang_is_not_made_to_write_for_a_health_check(gateway_before, has_ready):
    asked = []

    async def handle(request):
        asked.append(request.path)
        known = SGLANG | {"/health": {}} | ({"/ready": {}} if has_ready else {})
        return web.json_response(known.get(request.path), status=200 if request.path in known else 404)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", handle)
    client = await gateway_before(app)
    assert (await client.get("/readyz")).status == 200
    assert asked.count("/health") == (not has_ready)  # an old one, while it is not yet known to be SGLang
    await client.post(CHAT, json=request_for("Hi"))
    asked.clear()
    assert (await client.get("/readyz")).status == 200
    assert asked[-1] == ("/ready" if has_ready else "/v1/models")
    assert "/health" not in asked
