"""The tools that a client runs, between the OpenAI Agents SDK and a real llama-server."""

import json

import agents
import openai
import pytest

from tests.support import tools
from tests.support.servers import gateway_for, scripted

DIFF = "@@\n milk\n-tea\n+oats"
ACTIONS = [{"type": "click", "button": "left", "x": 3, "y": 4}, {"type": "type", "text": "é"}]


def call(name, **arguments):
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"Next.</think>\n\n<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


SCRIPTS = {
    "shell": call("shell", commands='["cat list"]'),
    "patch": call("apply_patch", type="update_file", path="list", diff=DIFF),
    "done": "Good.</think>\n\nOats it is.",
    "computer": call("computer", actions=json.dumps(ACTIONS, ensure_ascii=False)),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model = tmp_path_factory.mktemp("client_tools") / "m.gguf"
    cues = scripted(model, tools.template(tools.QWEN35), SCRIPTS)
    with gateway_for(model, tools.NEWEST) as running:
        running.cues = cues
        yield running


@pytest.mark.parametrize("streamed", [False, True])
async def test_an_agent_reads_a_file_and_patches_it(server, streamed):
    files = {"list": "milk\ntea\n"}

    def shell(request):
        (command,) = request.data.action.commands
        return files[command.removeprefix("cat ")] + server.cues["patch"]

    class Editor:
        def update_file(self, operation):
            files[operation.path] = agents.apply_diff(files[operation.path], operation.diff)
            return server.cues["done"]

    async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0) as client:
        agent = agents.Agent(
            "shopper",
            model=agents.OpenAIResponsesModel("any", client),
            model_settings=agents.ModelSettings(temperature=0, max_tokens=300),
            tools=[agents.ShellTool(executor=shell), agents.ApplyPatchTool(editor=Editor())],
        )
        config = agents.RunConfig(tracing_disabled=True)
        if streamed:
            result = agents.Runner.run_streamed(agent, server.cues["shell"], run_config=config)
            assert [event async for event in result.stream_events()]
        else:
            result = await agents.Runner.run(agent, server.cues["shell"], run_config=config)
    assert (result.final_output, files) == ("Oats it is.", {"list": "milk\noats\n"})


def test_a_computers_actions_pass_the_grammar(server):
    request = {"model": "any", "input": server.cues["computer"], "temperature": 0, "max_output_tokens": 300}
    request |= {"tools": [{"type": "computer"}], "reasoning": {"summary": "auto"}}
    with server.client.responses.stream(**request) as events:
        thought, action = events.get_final_response().output
    assert (thought.summary[0].text, action.type, action.to_dict()["actions"]) == ("Next.", "computer_call", ACTIONS)
