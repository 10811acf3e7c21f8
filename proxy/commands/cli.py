"""The `truestream` command. Each subcommand imports what only it needs."""

import asyncio
import io
import logging
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec

from proxy import __version__
from proxy.commands.launch.agents import AGENTS, KEY_VARIABLE
from proxy.commands.terminal import printable
from proxy.core.errors import SetupError
from proxy.runtime.settings import Settings
from proxy.runtime.settings.keys import checked_key
from proxy.runtime.settings.loading import choices_of, description_of, flag_of
from proxy.runtime.settings.sources import Sources
from proxy.runtime.settings.values import base_url

_SEPARATORS = {"api_keys": "\n", "models": "\n", "cors_origins": ",", "allowed_hosts": ",", "engine_args": " "}
"""What joins the values of each flag that takes a list."""


class _Undecided(click.ClickException):
    """An error with exit status 2, for a command whose status 1 is a finding."""

    exit_code = 2


@click.group(
    help="A gateway for llama.cpp: what the model wrote is what the client gets.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(__version__, prog_name="truestream")
def main() -> None:
    """Run the subcommand that the command line names."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # into a pipe or a file, Windows would write its own code page
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def _options() -> list[click.Parameter]:
    """Return a flag for each setting. Their values are checked with the rest of the settings."""
    options: list[click.Parameter] = []
    for field in msgspec.structs.fields(Settings):
        flag, help_text = flag_of(field.name), description_of(field.name)
        if isinstance(field.default, bool):
            help_text += f" [default: {'on' if field.default else 'off'}]"
            options.append(click.Option([f"{flag}/--no-{flag[2:]}"], default=None, help=help_text))
        else:
            help_text += "" if field.default in (None, (), msgspec.NODEFAULT) else f" [default: {field.default}]"
            metavar = "|".join(choices_of(field.name)) or ("N" if isinstance(field.default, int | float) else "TEXT")
            options.append(click.Option([flag], metavar=metavar, help=help_text, multiple=True, callback=_as_one))
    return options


def _as_one(_: click.Context, parameter: click.Parameter, values: tuple[Any, ...]) -> Any:
    """Return the value of a flag that may have been given several times. None of them is dropped."""
    if values and parameter.name in _SEPARATORS:
        return _SEPARATORS[parameter.name].join(values)
    if len(set(values)) > 1:
        advice = " To use several, list them under `models`." if parameter.name in ("backend", "model") else ""
        raise click.UsageError(f"{parameter.opts[-1]} takes one value, and is given {len(values)} times.{advice}")
    return next(iter(values), None)


@main.command(params=_options(), context_settings={"allow_extra_args": True})
@click.option("-c", "--config", metavar="PATH", multiple=True, callback=_as_one, help="A YAML file.")
@click.option("--check", is_flag=True, help="Only test the settings and the files that they name.")
def serve(config: str | None, check: bool, **flags: Any) -> None:
    """Serve the OpenAI API in front of a running server (--backend), or start llama.cpp (--model).

    Each flag is also a variable (--log-level is TRUESTREAM_LOG_LEVEL) and a key in the file (log_level).
    A flag beats a variable, which beats the file. A changed file, or SIGHUP, takes effect while it runs.
    """
    from proxy.commands.serve import check_settings
    from proxy.commands.serve import serve as run_server

    if click.get_current_context().args:  # click's own message would quote it, and it may be a key
        raise click.UsageError("An argument belongs to no flag. Put quotes around a value that has spaces.")
    file = config or os.environ.get("TRUESTREAM_CONFIG")
    given = {name: value for name, value in flags.items() if value is not None}
    sources = Sources(Path(file) if file else None, os.environ, given)
    try:
        if check:
            check_settings(sources)
            click.echo("The settings are valid.")
        else:
            run_server(sources)
    except SetupError as error:
        raise click.ClickException(str(error)) from None


def _checked_by(read: Callable[[str], str]) -> Callable[[click.Context, click.Parameter, str | None], str | None]:
    def callback(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
        try:
            return None if value is None else read(value)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return callback


_api_key_option = click.option(
    "--api-key", envvar="TRUESTREAM_CHECK_API_KEY", show_envvar=True, callback=_checked_by(checked_key), help="Its key."
)
_dialect_dir_option = click.option(
    "--dialect-dir", type=click.Path(path_type=Path), help="A folder of your own dialect files."
)


@main.command()
@click.argument("url", callback=_checked_by(base_url))
@click.option("--model", help="The model to ask, where the server lists several.")
@_api_key_option
@click.option("--max-tokens", type=click.IntRange(16), default=1024, show_default=True, help="For each answer.")
@click.option(
    "--timeout", type=click.IntRange(1, 86400), default=600, show_default=True, help="Seconds that it may be silent."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, and no table.")
def check(url: str, model: str | None, api_key: str | None, max_tokens: int, timeout: int, as_json: bool) -> None:
    """Find out what the OpenAI-compatible server at URL gets wrong, with about 20 short requests.

    The exit status is 0 if no fault was found, 1 if one was, and 2 if the server could not be checked.
    """
    from proxy.commands.check import check as run_check

    shows_progress = sys.stderr.isatty()

    def tick() -> None:
        click.echo("." * shows_progress, err=True, nl=False)

    try:
        report = asyncio.run(run_check(url, model, api_key, max_tokens, timeout, tick))
    except SetupError as error:
        raise _Undecided(printable(str(error))) from None
    finally:
        click.echo(err=True, nl=shows_progress)
    click.echo(msgspec.json.encode(report) if as_json else "\n".join(report.lines(_width())))
    sys.exit(bool(report.faults))


@main.command()
@click.argument("agent", type=click.Choice(list(AGENTS)))
@click.argument("arguments", nargs=-1, metavar="[-- AGENT_ARGUMENTS]")
@click.option(
    "--url", default="http://127.0.0.1:8000", show_default=True, callback=_checked_by(base_url), help="The gateway."
)
@click.option("--model", help="The model to use, where the gateway has several.")
@click.option("--context-size", type=click.IntRange(1024), help="Its tokens of context, where the backend hides them.")
@click.option("--api-key", envvar=KEY_VARIABLE, show_envvar=True, callback=_checked_by(checked_key), help="Your key.")
def launch(
    agent: str, arguments: tuple[str, ...], url: str, model: str | None, context_size: int | None, api_key: str | None
) -> None:
    """Start a coding agent on a model of a running gateway. The agent's own files stay as they are.

    The exit status is the agent's.
    """
    from proxy.commands.launch.command import launch as run_agent

    try:
        sys.exit(run_agent(agent, arguments, url, model, context_size, api_key))
    except SetupError as error:
        raise click.ClickException(printable(str(error))) from None


@main.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--case", type=click.Path(path_type=Path), help="Write it to this new file as a test case.")
@_dialect_dir_option
def replay(file: Path, case: Path | None, dialect_dir: Path | None) -> None:
    """Show a request that was recorded under --record-dir, and run it again. No backend or model is needed.

    The exit status is 1 if FILE is a test case that fails, and 2 if it cannot be used.
    """
    from proxy.commands.replay.command import replay as run_replay

    logging.disable(logging.WARNING)
    try:
        sys.exit(not asyncio.run(run_replay(file, case, dialect_dir, _width(), click.echo)))
    except SetupError as error:
        raise _Undecided(printable(str(error))) from None


@main.command()
@click.argument("source", metavar="TEMPLATE_OR_GGUF_OR_URL")
@click.option("--model", default="", help="The model to ask about, where the server has several.")
@_api_key_option
@_dialect_dir_option
def dialect(source: str, model: str, api_key: str | None, dialect_dir: Path | None) -> None:
    """Say which dialect reads a chat template and why, or print the dialect file that is inferred from it.

    The template is that of a Jinja file, a GGUF file or a running llama-server. The exit status is 1 if no dialect
    applies, and 2 if there is no template to read.
    """
    from proxy.commands.dialect import explanation, prompter_of

    try:
        prompter = prompter_of(source, model, api_key, dialect_dir)
    except SetupError as error:
        raise _Undecided(printable(str(error))) from None
    click.echo(printable(explanation(prompter)), nl=False)
    sys.exit(bool(prompter.doubt))


def _width() -> int:
    return shutil.get_terminal_size((120, 0)).columns
