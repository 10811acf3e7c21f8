"""What happens before the first token: an agent's request, a long history, and a schema that has not been seen."""

import asyncio
import json
import time
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack
from functools import partial
from itertools import pairwise

import msgspec
import uvloop
from jinja2.sandbox import SandboxedEnvironment

from bench.speed.contenders import BARE, OURS, RELAYING, contenders_before, cpu_seconds, gateway, resident_bytes
from bench.speed.crowd import open_streams
from bench.speed.replayer import Script, replayer
from bench.speed.results import Samples, Target, in_rounds
from bench.speed.workloads import prose, request_for, tokens_of
from tests.support import tools
from tests.support.chat import tool, user
from tests.support.grammars import schema_format
from tests.support.servers import Server

_CPU, _FLOOR = "CPU for one request, ms", "decoding and rendering"
_WAIT, _STALL, _HELD = "its own answer", "another stream's longest stall", "memory for each open stream, KB"
_HISTORIES = ("google-gemma-4-31B-it.jinja", 500), ("deepseek-ai-DeepSeek-V3.2.jinja", 500), (tools.QWEN35, 5000)
_OPEN = 24  # streams
_REQUESTS = 20  # in one sample
_PAUSE = 0.005  # seconds
_LONGEST_STALL = 50  # ms; one token's time, at 20 a second


def agents_request(_: tuple[str, ...], rounds: int) -> Iterator[Target]:
    """The gateway's figure is all its CPU time for the request, HTTP and the short answer included."""
    jinja = SandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    jinja.filters["tojson"] = partial(json.dumps, ensure_ascii=False)
    samples, template = Samples(), jinja.from_string(tools.template(tools.QWEN35))
    with replayer() as behind, contenders_before(behind, (BARE, OURS)) as servers:
        request = _conversation(behind.learn(Script(["</think>", "Done."], [{"content": "Done."}])))
        body, for_template = json.dumps(request).encode(), _with_arguments_decoded(request["messages"])

        def once(name: str) -> None:
            if name == _FLOOR:
                template.render(
                    messages=for_template, tools=msgspec.json.decode(body)["tools"], add_generation_prompt=True
                )
            else:
                assert "Done." in servers[name].call("/v1/chat/completions", body)[1]

        for name in in_rounds((_FLOOR, BARE, OURS), rounds):
            clock = time.process_time if name == _FLOOR else lambda name=name: cpu_seconds(servers[name])
            once(name)
            before = clock()
            for _ in range(_REQUESTS):
                once(name)
            samples[_CPU, name].append((clock() - before) / _REQUESTS * 1e3)
    samples.print(f"{len(request['messages'])} messages, {len(request['tools'])} tools, {len(body) // 1000} KB")
    yield Target("an agent's request over decoding and rendering it", samples.ratio(_CPU, OURS, _FLOOR), 3)


def cold_schemas(_: tuple[str, ...], rounds: int) -> Iterator[Target]:
    def requests(cue: str, number: int) -> dict[str, dict]:
        return {
            "50 tools": request_for(cue, tools=_tools(f"r{number}")),
            "a schema of 20 KB": request_for(cue, **schema_format(_schema(f"s{number}", 20))),
            "a schema of 200 KB": request_for(cue, **schema_format(_schema(f"l{number}", 200))),
        }

    samples = _stalls(tools.QWEN35, requests, rounds)
    samples.print("Seen for the first time, ms")
    yield Target("a first request with 50 new tools", samples.of("50 tools", _WAIT), 150, "ms")
    yield Target("another stream's longest stall, beside a new schema", _worst(samples), _LONGEST_STALL, "ms")


def long_histories(_: tuple[str, ...], rounds: int) -> Iterator[Target]:
    for template, steps in _HISTORIES:
        label = f"{2 * steps + 1:,} messages, {template.removesuffix('.jinja')}"
        samples = _stalls(template, lambda cue, _, at=label, size=steps: {at: _tool_loop(cue, size)}, rounds)
        samples.print("A long history, ms")
        yield Target(f"another stream's longest stall, beside {label}", _worst(samples), _LONGEST_STALL, "ms")


def agents_memory(_: tuple[str, ...], __: int) -> Iterator[Target]:
    """What the allocator keeps of the work on a request is used again, so the first streams are not counted."""

    async def growth(server: Server, request: dict) -> float:
        async with AsyncExitStack() as stack:
            sizes = []
            for _ in range(2):
                for _ in range(_OPEN):
                    await stack.enter_async_context(open_streams(server, request, 1))
                sizes.append(resident_bytes(server))
            return (sizes[1] - sizes[0]) / _OPEN

    samples, text = Samples(), tokens_of(prose(40_000))
    with replayer() as behind, contenders_before(behind, (BARE, OURS, RELAYING)) as servers:
        request = _conversation(behind.learn(Script(text, [{"content": token} for token in text], pause=0.02)))
        for name, server in servers.items():
            samples[_HELD, name].append(uvloop.run(growth(server, request)) / 1e3)
    size = len(json.dumps(request)) / 1e3
    samples.print(f"An agent's request of {size:.0f} KB")
    yield Target("an open stream's memory over its request's size", samples.of(_HELD, OURS) / size, 2.5)


def _stalls(template: str, requests: Callable[[str, int], dict[str, dict]], rounds: int) -> Samples:
    samples = Samples()
    with replayer(tools.template(template)) as behind, gateway("--backend", behind.url) as server:
        bystander = request_for(behind.learn(Script(tokens_of(prose(100_000)), pause=_PAUSE)))
        cue = behind.learn(Script(["</think>", "{}"]))
        for number in range(rounds):
            for label, request in requests(cue, number).items():
                stall, wait = uvloop.run(_beside(server, bystander, json.dumps(request).encode()))
                samples[label, _WAIT].append(wait * 1e3)
                samples[label, _STALL].append(stall * 1e3)
    return samples


def _worst(samples: Samples) -> float:
    return max(samples.of(label, measure) for label, measure in samples if measure == _STALL)


def _tool_loop(cue: str, steps: int) -> dict:
    messages = user(cue)
    for number in range(steps):
        call = {"id": f"call{number:05}", "function": {"name": "look", "arguments": json.dumps({"at": number})}}
        result = {"role": "tool", "tool_call_id": call["id"], "content": "A line.\n" * 25}
        messages += [{"role": "assistant", "tool_calls": [call]}, result]
    return request_for(cue, messages=messages, tools=[tool("look")])


async def _beside(server: Server, bystander: dict, body: bytes) -> tuple[float, float]:
    async with open_streams(server, bystander, 1) as (stream,):
        first, start = len(stream.arrivals) - 1, time.perf_counter()
        _, text = await asyncio.to_thread(server.call, "/v1/chat/completions", body)
        wait = time.perf_counter() - start
        assert '"finish_reason":"stop"' in text, text
        await asyncio.sleep(4 * _PAUSE)
        return max(late - early for early, late in pairwise(stream.arrivals[first:])) - _PAUSE, wait


def _conversation(cue: str) -> dict:
    messages = [{"role": "system", "content": prose(12_000)}, *user(prose(500))]
    for number in range(99):
        if number % 10 == 9:
            messages += [{"role": "assistant", "content": prose(600, number)}, *user(prose(300, -number))]
            continue
        arguments = json.dumps({"text0": prose(300, number), "count0": number})
        call = {"id": f"call_{number}", "type": "function", "function": {"name": "tool7", "arguments": arguments}}
        messages.append({"role": "assistant", "content": prose(150, number), "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": prose(3000, -number)})
    messages[-1]["content"] += cue
    return request_for(cue, messages=messages, tools=_tools(""))


def _with_arguments_decoded(messages: list[dict]) -> list[dict]:
    copied = json.loads(json.dumps(messages))
    for call in (call for message in copied for call in message.get("tool_calls", ())):
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return copied


def _members(salt: str, count: int) -> dict:
    kinds = {
        "text": {"type": "string"},
        "count": {"type": "integer", "minimum": 0},
        "mode": {"enum": ["fast", "safe", salt]},
        "paths": {"type": "array", "items": {"type": "string"}},
    }
    described = {"description": f"What the tool is to do with it, in the words of {salt}."}
    return {f"{name}{number}": kind | described for number in range(count) for name, kind in kinds.items()}


def _tools(salt: str) -> list[dict]:
    made = [tool(f"tool{number}", **_members(f"{salt}t{number}", 1 + number % 2)) for number in range(50)]
    for each in made:
        each["function"]["description"] = prose(300)
    return made


def _schema(salt: str, kilobytes: int) -> dict:
    parts = {f"part{n}": {"type": "object", "properties": _members(f"{salt}p{n}", 2)} for n in range(kilobytes)}
    return {"type": "object", "properties": parts}
