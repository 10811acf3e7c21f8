"""Agents' SDKs, with their default settings, taken through a task of three steps by a real llama-server."""

import agents
import anthropic
import openai
import pytest

from tests.support.agents import PATCH, WEATHER, served
from tests.support.servers import gateway

STEPS = ["Oslo", "Rome", PATCH]


@pytest.fixture(scope="module", params=["raw", "relay"])
def server(request, tmp_path_factory):
    with served(tmp_path_factory.mktemp("agents"), request.param) as running:
        yield running


def tools_for(server, steps):
    """Each tool's result holds the cue for the model's next step."""

    def weather(city: str) -> str:
        """Tell the weather."""
        steps.append(city)
        return server.cues["patch"]

    def files__patch(input: str) -> str:
        """Change a file."""
        steps.append(input)
        return server.cues["thanks"]

    return weather, files__patch


@pytest.mark.parametrize("streamed", [False, True])
async def test_the_openai_agents_sdk_in_each_way_of_holding_a_conversation(server, streamed):
    agents.set_tracing_disabled(True)
    async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="unused") as client:
        config, prompts = agents.RunConfig(model_provider=agents.OpenAIProvider(openai_client=client)), []
        conversation = await client.conversations.create()
        for way in ({}, {"auto_previous_response_id": True}, {"conversation_id": conversation.id}):
            steps = []
            tools = list(map(agents.function_tool, tools_for(server, steps)))
            agent = agents.Agent("worker", model="any", instructions="Be brief.", tools=tools)
            if streamed:
                result = agents.Runner.run_streamed(agent, server.cues["calls"], run_config=config, **way)
                async for _ in result.stream_events():
                    pass
            else:
                result = await agents.Runner.run(agent, server.cues["calls"], run_config=config, **way)
            assert (result.final_output, sorted(steps)) == ("Sunny.", sorted(STEPS))
            last = await client.responses.retrieve(result.last_response_id)
            assert bool(last.previous_response_id or last.conversation) == bool(way)
            prompts.append([response.usage.input_tokens for response in result.raw_responses])
    assert prompts == prompts[:1] * 3, "the model saw the same in each way"


def run_to_the_end(server, url, streamed):
    steps = []
    with anthropic.Anthropic(base_url=url, api_key="unused") as client:
        runner = client.beta.messages.tool_runner(
            model="any",
            max_tokens=900,
            system="Be brief.",
            messages=[{"role": "user", "content": server.cues["calls"]}],
            tools=list(map(anthropic.beta_tool, tools_for(server, steps))),
            stream=streamed,
        )
        last = runner.until_done()
    assert (last.content[-1].text, sorted(steps)) == ("Sunny.", sorted(STEPS))
    return last.usage.input_tokens + last.usage.cache_read_input_tokens


def test_anthropics_tool_runner_continues_its_thread(server):
    before = server.log.count("status=404")
    assert run_to_the_end(server, server.url, False) == run_to_the_end(server, server.url, True)
    assert server.log.count("status=404") == before


@pytest.mark.parametrize("server", ["raw"], indirect=True)
def test_without_a_store_the_tool_runner_sends_everything_again_to_the_same_effect(server):
    with gateway("--backend", server.backend.url, "--store", "off") as forgetful:
        assert run_to_the_end(server, forgetful.url, False) == run_to_the_end(server, server.url, False)
        assert "error=thread_not_found" in forgetful.log


def test_the_prompt_is_the_same_whether_reasoning_is_sent_restored_or_stored(server):
    responses, question = server.client.responses, {"role": "user", "content": server.cues["calls"]}
    tools = [{"type": "function", "name": "weather", "parameters": WEATHER}]
    first = responses.create(input=[question], tools=tools)
    thought, *calls = first.output
    results = [{"type": "function_call_output", "call_id": each.call_id, "output": "Rain."} for each in calls]

    def count(*items, **options):
        return responses.input_tokens.count(input=[*items, *results], tools=tools, **options).input_tokens

    sent = count(question, thought, *calls)
    assert sent == count(question, *calls) == count(previous_response_id=first.id)
    assert sent > count(question, *calls, extra_headers={"Authorization": "Bearer other"})
