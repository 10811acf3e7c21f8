"""What a grammar costs a small real model that writes free text with a tool on offer.

    .venv/bin/python -m bench.steering_cost b9222|built-in

Run `make test` first, for the engines.
"""

import statistics
import sys
import time

from tests.support import tools
from tests.support.chat import request_for, tool
from tests.support.servers import gateway

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
RECORD = tool("record", name={"type": "string"}, age={"type": "integer"})


def through(engine, *flags):
    return gateway("--model", MODEL, "--context-size", "2048", *tools.engine_flags(engine), *flags)


def main(engine):
    """The rounds are interleaved."""
    request = request_for("Write a long story about a lighthouse.", max_tokens=100, tools=[RECORD])
    with through(engine) as steered, through(engine, "--no-grammar") as free:
        rates = {steered: [], free: []}
        for _ in range(8):
            for server, found in rates.items():
                began = time.perf_counter()
                tokens = server.json("/v1/chat/completions", request)["usage"]["completion_tokens"]
                found.append(tokens / (time.perf_counter() - began))
    with_grammar, without = (statistics.median(found[1:]) for found in rates.values())
    print(f"{engine}, {tokens} tokens: {with_grammar:.1f}/s, unsteered {without:.1f}/s: {with_grammar / without:.2f}")


if __name__ == "__main__":
    main(sys.argv[1])
