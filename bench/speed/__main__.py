"""What the gateway costs beside its peers, and whether it meets its targets. Leave the machine idle meanwhile.

    make bench ARGS='[--rounds N] [--no-peers] [--no-profile] [PART]...'

The exit status is 1 if a target is missed. docs/figures.md has the method.
"""

import pstats
import resource
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import click

from bench.speed import crowd, growth, preparing, replicas, single
from bench.speed.contenders import BARE, DIRECT, LITELLM, NAMES, NGINX, OURS, profiling
from bench.speed.results import print_table

PARTS = {
    "single": single.one_stream,
    "newest": single.newest_build,
    "crowd": crowd.many_streams,
    "growth": growth.flat_cost,
    "agent": preparing.agents_request,
    "cold": preparing.cold_schemas,
    "history": preparing.long_histories,
    "memory": preparing.agents_memory,
    "replicas": replicas.more_replicas,
}
_PROFILED = 20  # functions


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
@click.option("--peers/--no-peers", default=True, help="Also nginx and LiteLLM, on which no target depends.")
@click.option("--profile/--no-profile", default=True, help="Run each part with a miss again, under a profiler.")
def main(parts: tuple[str, ...], rounds: int, peers: bool, profile: bool) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 8192), most_files))
    names = tuple(name for name in NAMES if peers or name not in (NGINX, LITELLM))
    targets = [(part, target) for part in parts or PARTS for target in PARTS[part](names, rounds)]
    print_table([["Target", "figure", "at most", ""], *(target.row for _, target in targets)])
    misses = dict.fromkeys((part, target.contender) for part, target in targets if not target.is_met)
    for part, name in misses if profile else ():
        _print_profile(part, name)
    sys.exit(bool(misses))


def _print_profile(part: str, name: str) -> None:
    """Time that the gateway spends waiting, or in the event loop's own code, is not shown."""
    with tempfile.TemporaryDirectory() as folder, profiling(Path(folder)):
        with redirect_stdout(None):
            list(PARTS[part](tuple(dict.fromkeys((DIRECT, BARE, OURS, name))), 1))
        functions = pstats.Stats(*map(str, Path(folder).iterdir())).stats
    total = sum(own for _, _, own, _, _ in functions.values())
    costliest = sorted(functions.items(), key=lambda each: -each[1][2])[:_PROFILED]
    rows = (
        [f"{Path(file).name}:{line} {function}"[:80], str(calls), f"{own / total:.1%}"]
        for (file, line, function), (_, calls, own, _, _) in costliest
    )
    print_table([[f"Profile of the part {part}, for {name}", "calls", "own time"], *rows])


if __name__ == "__main__":
    main()
