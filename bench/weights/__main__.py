"""Does the gateway help your model? The same questions go to a server alone, and through the gateway.

\b
    make bench-weights ARGS='--model model.gguf --size 100'
    make bench-weights ARGS='--backend http://127.0.0.1:8080 simple extraction'

A run that is stopped goes on where it was. The exit status is 1 if a target is missed. docs/figures.md has the method.
"""

import hashlib
import json
import math
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import click
import openai
from tqdm import tqdm

from bench.weights import bfcl, extraction, limits
from bench.weights.entries import Entry
from bench.weights.report import Pair, report
from bench.weights.sides import Journal, Side
from proxy.core.errors import SetupError
from proxy.engine.models import get_model
from proxy.runtime.settings import DEFAULT_MODEL
from tests.support.servers import gateway, serving
from tests.support.tools import ROOT

# The entries of each category in a sample of the default size. One multi-turn entry takes as long as twenty others.
SHARES = {"simple": 36, "multiple": 36, "parallel": 36, "irrelevance": 36, "multi-turn": 4, "extraction": 52}
SHARES |= {category: len(questions) for category, questions in limits.QUESTIONS.items()}
SIZE = sum(SHARES.values())


def entries_of(category: str) -> Iterator[Entry]:
    if category == "extraction":
        return extraction.entries()
    return limits.entries(category) if category in limits.QUESTIONS else bfcl.entries(category)


def sample(categories: tuple[str, ...], size: int, part: str) -> Iterator[tuple[str, Entry]]:
    """Yield entries with their categories. A larger sample holds every smaller one."""
    for category in categories:
        for entry in islice(entries_of(category), math.ceil(size * SHARES[category] / SIZE)):
            if part in ("all", "held-out" if entry.is_held_out else "tuning"):
                yield category, entry


def fingerprint(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]


def gateway_source() -> list[bytes]:
    return [path.read_bytes() for path in sorted((ROOT / "proxy").rglob("*")) if path.suffix in (".py", ".yaml")]


def identity_of(url: str) -> list[object]:
    """Return what tells one server with its model from another."""
    with suppress(HTTPError), urlopen(f"{url}/props") as response:
        return list(map(json.load(response).get, ("model_path", "build_info", "chat_template")))
    with urlopen(f"{url}/v1/models") as response:
        return [(model["id"], model.get("owned_by")) for model in json.load(response)["data"]]


def start_backend(stack: ExitStack, model: str, program: str) -> str:
    if not shutil.which(program):
        raise click.UsageError(
            "There is no llama-server. Name one with --llama-server, or a running one with --backend."
        )
    command = [program, "-m", get_model(model, None).weights, "--jinja", "-np", "1", "-c", "16384"]
    return stack.enter_context(serving(command, patience=600)).url


@click.command(help=__doc__)
@click.argument("categories", nargs=-1, type=click.Choice(list(SHARES)))
@click.option("--model", default=DEFAULT_MODEL, show_default=True, help="As for truestream serve.")
@click.option("--backend", help="The URL of a running server with one model, to use in place of --model.")
@click.option("--llama-server", default="llama-server", show_default=True, help="The program that runs --model.")
@click.option("--size", type=click.IntRange(1), default=SIZE, show_default=True, help="Entries, over all categories.")
@click.option("--part", type=click.Choice(["all", "tuning", "held-out"]), default="all", show_default=True)
@click.option("--fields", type=json.loads, default="{}", metavar="JSON", help="More fields for every request.")
@click.option("--gateway-args", default="", help="More flags for the gateway.")
@click.option("--journal", type=click.Path(path_type=Path), default=".tools/weights.jsonl", show_default=True)
def main(categories, model, backend, llama_server, size, part, fields, gateway_args, journal) -> None:
    entries, journal = list(sample(categories or tuple(SHARES), size, part)), Journal(journal)
    fields = {"model": "any", "temperature": 0, "seed": 0, "max_tokens": 512} | fields
    with ExitStack() as stack:
        url = backend.rstrip("/").removesuffix("/v1") if backend else start_backend(stack, model, llama_server)
        setup = fingerprint(identity_of(url), fields)
        ours = stack.enter_context(gateway("--backend", url, *shlex.split(gateway_args), cwd=ROOT))
        alone = Side(f"{setup} alone", url, fields, journal)
        through = Side(f"{setup} gateway {fingerprint(gateway_source(), gateway_args)}", ours.url, fields, journal)
        pairs = [
            Pair(category, entry.is_held_out, alone.outcome(entry), through.outcome(entry))
            for category, entry in tqdm(entries, unit="entry")
        ]
    sys.exit(not report(pairs))


if __name__ == "__main__":
    try:
        main()
    except (OSError, SetupError, openai.APIError) as error:
        sys.exit(f"The run has stopped, and will go on from here when it is started again: {error}")
