"""The `truestream` command."""

import os
from pathlib import Path
from typing import Any

import click
import msgspec

from proxy import __version__
from proxy.config import choices_of, description_of, flag_of, load_settings
from proxy.errors import SetupError
from proxy.logs import start_logging
from proxy.server import serve as run_server
from proxy.settings import Settings


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(__version__, prog_name="truestream")
def main() -> None:
    """A gateway for llama.cpp: what the model wrote is what the client gets."""


def _options() -> list[click.Parameter]:
    """A flag for each setting. Their values are checked with the rest of the settings."""
    options: list[click.Parameter] = []
    for field in msgspec.structs.fields(Settings):
        flag, help_text = flag_of(field.name), description_of(field.name)
        if isinstance(field.default, bool):
            help_text += f" [default: {'on' if field.default else 'off'}]"
            options.append(click.Option([f"{flag}/--no-{flag[2:]}"], default=None, help=help_text))
        else:
            help_text += "" if field.default in (None, (), msgspec.NODEFAULT) else f" [default: {field.default}]"
            metavar = "|".join(choices_of(field.name)) or ("N" if isinstance(field.default, int | float) else "TEXT")
            options.append(click.Option([flag], metavar=metavar, help=help_text))
    return options


@main.command(params=_options())
@click.option("-c", "--config", type=click.Path(path_type=Path), envvar="TRUESTREAM_CONFIG", help="A YAML file.")
def serve(config: Path | None, **flags: Any) -> None:
    """Serve the OpenAI API in front of a running server (--backend), or start llama.cpp (--model).

    Each flag is also a variable (--log-level is TRUESTREAM_LOG_LEVEL) and a key in the file (log_level).
    A flag beats a variable, which beats the file.
    """
    try:
        settings = load_settings(
            config, os.environ, {name: value for name, value in flags.items() if value is not None}
        )
        start_logging(settings)
        run_server(settings)
    except SetupError as error:
        raise click.ClickException(str(error)) from None
