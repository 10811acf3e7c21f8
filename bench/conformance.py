"""How many of the cases in tests/cases/core.json come through, on each build: alone, and behind each gateway.

    python -m bench.conformance

It needs what `make bench` installs. Each case must be right both streamed and whole. White space around the reasoning
and the content is forgiven, and so is the wire format.
"""

import json
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

from bench.speed.contenders import DIRECT, LITELLM, MODEL, OURS, contenders_before
from bench.speed.results import print_table
from proxy.backends.chat.wire import deltas_of
from proxy.commands.check.reply import ServerReply
from tests.support import tools
from tests.support.cases import CASES, TEMPLATES, staged
from tests.support.chat import Answer
from tests.support.servers import Server, backend, free_port, gateway

BUILDS = (*tools.BUILDS, "f5e6915")


def is_right(server: Server, request: dict, right: Answer, model: str = MODEL) -> bool:
    def answer(stream: bool) -> Answer | None:
        status, body = server.call(
            "/v1/chat/completions", request | {"model": model, "max_tokens": 400, "stream": stream}
        )
        deltas, failure = deltas_of(body.encode())
        reply = ServerReply(request, deltas)
        with suppress(ValueError):
            calls = [(name, json.loads(arguments)) for name, arguments in reply.calls]
            if status == 200 and not failure:
                return Answer(reply.content.strip(), reply.reasoning.strip(), calls, reply.finish)
        return None

    trimmed = replace(right, content=right.content.strip(), reasoning=right.reasoning.strip())
    return all(answer(stream) == trimmed for stream in (False, True))


def count(build: str, model: Path, cases: list, port: int, litellm: Server) -> Counter:
    passed = Counter()
    with ExitStack() as stack:
        behind = stack.enter_context(backend(model, build=build, port=port))
        with gateway("--backend", behind.url) as ours:
            for name, server in {OURS: ours, DIRECT: behind, LITELLM: litellm}.items():
                for _, request, right in cases:
                    passed[name] += is_right(server, request, right)
                    if behind.call("/health")[0] != 200:  # the case has killed it
                        stack.close()
                        behind = stack.enter_context(backend(model, build=build, port=port))
    return passed


def main() -> None:
    passed = {build: Counter() for build in BUILDS}
    for build in BUILDS:
        port = free_port()  # LiteLLM is slow to start, so the models take turns there
        address = SimpleNamespace(url=f"http://127.0.0.1:{port}")
        with tempfile.TemporaryDirectory() as folder, contenders_before(address, (LITELLM,)) as peers:
            for template in TEMPLATES:
                cases = staged(template, model := Path(folder, "m.gguf"))
                passed[build] += count(build, model, cases, port, peers[LITELLM])
        print(f"{build} is done.", file=sys.stderr)
    rows = [[name, *(str(passed[build][name]) for build in BUILDS)] for name in (DIRECT, LITELLM, OURS)]
    print_table([[f"Right, of {len(CASES)}", *BUILDS], *rows])


if __name__ == "__main__":
    main()
