"""More and more replaying replicas of two slots each, behind two gateways that take turns with each conversation."""

import asyncio
import json
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import pairwise

import aiohttp
import uvloop

from bench.speed.contenders import MODEL, gateway
from bench.speed.replayer import Script, replayer
from bench.speed.results import Samples, Target
from tests.support.chat import user
from tests.support.servers import Server

_COUNTS = 1, 2, 4, 8
_SLOTS = 2
_TOKENS, _PAUSE = 10, 0.02  # of one answer, and the seconds between them
_TURNS = 6
_RATE, _KEPT = "answers a second, 4 conversations for each slot", "turns that kept their replica, %"
_LOADS = {"1 conversation for 4 slots": 0.25, "1 for each slot": 1, "4 for each slot": 4}


def more_replicas(_: tuple[str, ...], rounds: int) -> Iterator[Target]:
    samples = Samples()
    with ExitStack() as stack:
        replicas = [stack.enter_context(replayer(slots=_SLOTS)) for _ in range(max(_COUNTS))]
        (cue,) = {
            each.learn(Script(["</think>", *[f"{number} "] * (_TOKENS - 1)], pause=_PAUSE))
            for number, each in enumerate(replicas)
        }
        for count in _COUNTS:
            flags = "--models", json.dumps({MODEL: {"backends": [each.url for each in replicas[:count]]}})
            with gateway(*flags) as one, gateway(*flags) as other:
                for number in range(rounds):
                    for load, share in _LOADS.items():
                        topics = [f"{cue} {number} {load} {n}" for n in range(max(1, int(share * count * _SLOTS)))]
                        rate, kept = uvloop.run(_converse((one, other), topics))
                        samples[f"{_KEPT}: {load}", str(count)].append(kept)
                    samples[_RATE, str(count)].append(rate)
    samples.print("Replicas behind two gateways")
    most, light = str(max(_COUNTS)), f"{_KEPT}: {next(iter(_LOADS))}"
    shortfall = max(_COUNTS) / samples.ratio(_RATE, most, "1")
    yield Target(f"{most} times one replica's throughput over that of {most}", shortfall, 1.25)
    yield Target(
        f"turns that left their replica, of {most} at a quarter of the load", 100 - samples.of(light, most), 25, "%"
    )


async def _converse(gateways: tuple[Server, ...], topics: list[str]) -> tuple[float, float]:
    """The answers a second, and the share of the turns that got the replica of the turn before, in percent."""

    async def conversation(http: aiohttp.ClientSession, first: int, topic: str) -> list[str]:
        messages, replicas = user(topic), []
        for turn in range(_TURNS):
            url = gateways[(first + turn) % len(gateways)].url + "/v1/chat/completions"
            async with http.post(url, json={"model": MODEL, "messages": messages}, raise_for_status=True) as response:
                message = (await response.json())["choices"][0]["message"]
            messages = [*messages, message, *user("Go on.")]
            replicas.append(message["content"].split()[0])
        return replicas

    async with aiohttp.ClientSession() as http:
        began = time.perf_counter()
        found = await asyncio.gather(*(conversation(http, *each) for each in enumerate(topics)))
        seconds = time.perf_counter() - began
    kept = [before == after for replicas in found for before, after in pairwise(replicas)]
    return len(topics) * _TURNS / seconds, 100 * sum(kept) / len(kept)
