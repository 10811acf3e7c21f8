"""What the gateway costs beside its peers, and whether it meets its targets. Leave the machine idle meanwhile.

    make bench ARGS='[--rounds N] [--no-peers] [PART]...'

The exit status is 1 if a target is missed. docs/figures.md has the method.
"""

import resource
import sys

import click

from bench.speed import contenders, crowd, growth, preparing, single
from bench.speed.results import print_table

PARTS = {
    "single": single.one_stream,
    "newest": single.newest_build,
    "crowd": crowd.many_streams,
    "growth": growth.flat_cost,
    "agent": preparing.agents_request,
    "cold": preparing.cold_schemas,
}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
@click.option(
    "--peers/--no-peers", default=True, help="Also nginx, LiteLLM and the relay path, on which no target depends."
)
def main(parts: tuple[str, ...], rounds: int, peers: bool) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 8192), most_files))
    names = contenders.NAMES if peers else (contenders.DIRECT, contenders.BARE, contenders.OURS)
    targets = [target for part in parts or PARTS for target in PARTS[part](names, rounds)]
    print_table([["Target", "figure", "at most", ""], *(target.row for target in targets)])
    sys.exit(not all(target.is_met for target in targets))


if __name__ == "__main__":
    main()
