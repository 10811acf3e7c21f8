"""The same count as that of `bench.conformance`, on servers other than llama-server: alone, and through the gateway.

    python -m bench.servers vllm sglang mlx transformers llama-cpp-python localai llama-swap

tests/support/other_servers.py says what each needs. None gets a flag for a parser, and the gateway gets no setting.
"""

import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from bench.conformance import is_right
from bench.speed.results import print_table
from tests.support.cases import CASES, TEMPLATES, staged
from tests.support.other_servers import COMMANDS, on_localai, python_server, real_llama_swap
from tests.support.servers import Server, gateway, serving


@contextmanager
def llama_cpp_python(model: Path) -> Iterator[Server]:
    flags = ["--model", model, "--host", "127.0.0.1", "--n_ctx", 16384, "--n_threads", 1, "--n_threads_batch", 1]
    with serving([sys.executable, "-m", "llama_cpp.server", *flags], ready="/v1/models") as server:
        server.name = str(model)
        yield server


SERVERS = {name: partial(python_server, name) for name in COMMANDS}
SERVERS |= {"llama-cpp-python": llama_cpp_python, "localai": on_localai, "llama-swap": real_llama_swap}


def count(name: str) -> list[str]:
    passed = Counter()
    for template in TEMPLATES:
        with tempfile.TemporaryDirectory() as folder:
            cases = staged(template, model := Path(folder, "m.gguf"))
            with SERVERS[name](model) as alone, gateway("--backend", alone.url) as ours:
                for side, server in (("through", ours), ("alone", alone)):
                    wrong = [case for case, request, right in cases if not is_right(server, request, right, alone.name)]
                    passed[side] += len(cases) - len(wrong)
                    if wrong and server is ours:
                        print(f"{name} through the gateway: {', '.join(wrong)}", file=sys.stderr)
    return [name, str(passed["alone"]), str(passed["through"])]


if __name__ == "__main__":
    print_table([[f"Right, of {len(CASES)}", "Alone", "Through truestream"], *map(count, sys.argv[1:] or SERVERS)])
