"""What an agent's conversation costs the backend: on llama-server alone, with --backend, and with --model.

\b
    make bench-agent ARGS='--llama-server PROGRAM'

The exit status is 1 if a target is missed. docs/figures.md has the method.
"""

import json
import shlex
import statistics
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from operator import ne
from pathlib import Path

import click
import psutil

from bench.speed.results import Target, print_table
from proxy.engine.models import get_model
from proxy.runtime.settings import DEFAULT_MODEL
from tests.support.chat import tool
from tests.support.servers import Server, gateway, serving

SIDES = ("llama-server alone", "--backend", "--model")
NOISE = 1.05
THREADS = ("--threads", "1")  # threads that wait for each other would count as CPU time
TEXT = {"type": "string"}
TOOLS = [tool("read_file", path=TEXT), tool("write_file", path=TEXT, content=TEXT)]
SYSTEM = "You are a coding agent. Use the tools to read and write the user's files, and keep your answers short."
THINGS = ("apples", "bolts", "candles", "dishes")


def source_of(thing: str, limit: int = 10) -> str:
    return f'''LIMIT = {limit}


def count_{thing}(shelves):
    total = 0
    for shelf in shelves:
        total += shelf.get("{thing}", 0)
    return total


def needs_more_{thing}(shelves):
    return count_{thing}(shelves) < LIMIT


def report_on_{thing}(shelves):
    if needs_more_{thing}(shelves):
        return "Order more {thing} today."
    return "There are enough {thing} in stock."


def fullest_shelf_of_{thing}(shelves):
    best = None
    for shelf in shelves:
        if best is None or shelf.get("{thing}", 0) > best.get("{thing}", 0):
            best = shelf
    return best


def take_{thing}(shelves, wanted):
    taken = 0
    while taken < wanted and count_{thing}(shelves) > 0:
        fullest_shelf_of_{thing}(shelves)["{thing}"] -= 1
        taken += 1
    return taken


def add_{thing}(shelves, amount):
    if not shelves:
        raise ValueError("There is no shelf for the {thing}.")
    shelves[0]["{thing}"] = shelves[0].get("{thing}", 0) + amount
'''


def cpu_seconds_of(engine: psutil.Process) -> float:
    times = engine.cpu_times()
    return times.user + times.system


class Conversation:
    """Five turns for each file: a call that reads it, a remark, a call that writes it again, and two short answers."""

    def __init__(self, server: Server, engine: psutil.Process) -> None:
        self.costs = Counter()
        self.edits: list[object] = []
        """The arguments of the calls that were to write a file."""
        self._server, self._engine = server, engine
        self._messages = [{"role": "system", "content": SYSTEM}]

    def hold(self, *things: str) -> "Conversation":
        for thing in things:
            path = f"{thing}.py"
            self._ask("other", f"Read the file {path}.", 40)
            self._answer_call(json.dumps({"path": path, "content": source_of(thing)}), 16)
            whole = f"Save the complete content of {path}, with all six functions"
            self._ask("edits", f"{whole}, as new_{path}. In it, set LIMIT to 20.", 400)
            written = [json.loads(call["function"]["arguments"]) for call in self._messages[-1].get("tool_calls", ())]
            self.edits.append(written)
            self.costs["right"] += [each.get("content", "").strip() for each in written] == [
                source_of(thing, 20).strip()
            ]
            self._answer_call("Saved.", 16)
            self._ask("other", "Thank you. Are you ready for the next file?", 16)
        return self

    def _ask(self, kind: str, question: str, limit: int) -> None:
        self._turn(kind, {"role": "user", "content": question}, limit)

    def _answer_call(self, result: str, limit: int) -> None:
        calls = self._messages[-1].get("tool_calls")
        addressed = {"role": "tool", "tool_call_id": calls[0]["id"]} if calls else {"role": "user"}
        self._turn("other", addressed | {"content": result}, limit)

    def _turn(self, kind: str, message: dict, limit: int) -> None:
        self._messages.append(message)
        request = {"messages": self._messages, "tools": TOOLS, "temperature": 0, "max_tokens": limit}
        before = cpu_seconds_of(self._engine)
        reply = self._server.json("/v1/chat/completions", request)
        usage, said = reply["usage"], reply["choices"][0]["message"]
        self.costs[kind] += cpu_seconds_of(self._engine) - before
        self.costs["read"] += usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]
        self.costs["written"] += usage["completion_tokens"]
        if reply["choices"][0]["finish_reason"] == "length":  # llama-server refuses a history with half a call
            said = {"role": "assistant", "content": said.get("content") or "…"}
        self._messages.append(said)


@contextmanager
def started(side: str, program: str, weights: Path, *more: str) -> Iterator[tuple[Server, psutil.Process]]:
    """Yield the server that a client asks, and the process that runs the model."""
    with ExitStack() as stack:
        if side == "--model":
            flags = ("--model", weights, "--llama-server", program, "--engine-args", shlex.join([*THREADS, *more]))
            server = stack.enter_context(gateway(*flags, patience=600))
            children = psutil.Process(server.process.pid).children(recursive=True)
            yield server, next(child for child in children if "--jinja" in child.cmdline())
            return
        alone = stack.enter_context(serving([program, "-m", weights, "--jinja", *THREADS], patience=600))
        server = alone if side == SIDES[0] else stack.enter_context(gateway("--backend", alone.url))
        yield server, psutil.Process(alone.process.pid)


def cost_of_two_at_once(program: str, weights: Path, *flags: str) -> tuple[float, list[object]]:
    """Return the CPU time and the edits of two conversations that run side by side on the managed engine."""
    with started("--model", program, weights, *flags) as (server, engine), ThreadPoolExecutor(2) as pool:
        before = cpu_seconds_of(engine)
        held = list(pool.map(lambda thing: Conversation(server, engine).hold(thing), THINGS[:2]))
        return cpu_seconds_of(engine) - before, [each.edits for each in held]


@click.command(help=__doc__)
@click.option("--model", default=DEFAULT_MODEL, show_default=True, help="As for truestream serve.")
@click.option("--llama-server", "program", default="llama-server", show_default=True)
@click.option("--rounds", type=click.IntRange(1), default=1, show_default=True)
def main(model: str, program: str, rounds: int) -> None:
    weights, held = get_model(model, None).weights, {side: [] for side in SIDES}
    for side in SIDES * rounds:
        with started(side, program, weights) as (server, engine):
            held[side].append(Conversation(server, engine).hold(*THINGS))

    def cost(side: str, *kinds: str) -> float:
        return statistics.median(sum(each.costs[kind] for kind in kinds) for each in held[side])

    def row(side: str) -> list[str]:
        read, written, right = (f"{cost(side, kind):,.0f}" for kind in ("read", "written", "right"))
        return [side, read, written, f"{cost(side, 'edits', 'other'):.1f}", f"{cost(side, 'edits'):.1f}", right]

    heading = ["20 turns", "Tokens read", "Written", "CPU seconds", "Of which edits", f"Right edits, of {len(THINGS)}"]
    print_table([heading, *map(row, SIDES)])
    (plain, wanted), (drafted, got) = (
        cost_of_two_at_once(program, weights, *each) for each in (("--spec-type", "none"), ())
    )
    targets = [
        Target("--backend over alone", cost(SIDES[1], "edits", "other") / cost(SIDES[0], "edits", "other"), NOISE),
        Target("Edits with --model over alone", cost(SIDES[2], "edits") / cost(SIDES[0], "edits"), 0.75),
        Target("Two at once, with drafting over without", drafted / plain, NOISE),
        Target("Their edits that differ", sum(map(ne, got, wanted)), 0, "edits"),
    ]
    print_table([["Target", "figure", "at most", ""], *(target.row for target in targets)])
    sys.exit(not all(target.is_met for target in targets))


if __name__ == "__main__":
    main()
