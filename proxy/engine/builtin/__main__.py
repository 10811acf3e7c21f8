"""The built-in engine's command line, a subset of llama-server's."""

import os
from pathlib import Path

import click
from aiohttp import web

from proxy.engine.builtin.llama import EngineError, LoadedModel, list_devices
from proxy.engine.builtin.routes import create_app


def _print_devices(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked:
        click.echo("\n".join(["Available devices:", *(f"  {name}: {about}" for name, about in list_devices())]))
        context.exit()


@click.command()
@click.option("--list-devices", is_flag=True, is_eager=True, expose_value=False, callback=_print_devices)
@click.option("--jinja", is_flag=True, expose_value=False)
@click.option("--parallel", type=click.IntRange(1, 1), expose_value=False)
@click.option("--model", required=True)
@click.option("--alias", default="default")
@click.option("--host", required=True)
@click.option("--port", type=int, required=True)
@click.option("--device", default="none")
@click.option("--gpu-layers", "-ngl", type=int, default=0)
@click.option("--ctx-size", "-c", type=int, default=4096)
@click.option("--threads", "-t", type=click.IntRange(1))
@click.option("--batch-size", "-b", type=click.IntRange(1), default=512)
@click.option("--flash-attn", "-fa", type=click.Choice(["on", "off", "auto"]), default="auto")
@click.option("--chat-template-file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(
    model: str,
    alias: str,
    host: str,
    port: int,
    device: str,
    gpu_layers: int,
    ctx_size: int,
    threads: int | None,
    batch_size: int,
    flash_attn: str,
    chat_template_file: Path | None,
) -> None:
    """Load a model, and serve the routes of llama-server that the gateway uses."""
    try:
        llama = LoadedModel(model, device != "none", gpu_layers, ctx_size, threads, batch_size, flash_attn)
    except EngineError as error:
        raise click.ClickException(str(error)) from None
    template = chat_template_file.read_text("utf-8") if chat_template_file else None
    app = create_app(llama, alias, template, os.environ.get("LLAMA_API_KEY"))
    # There is nothing to save, so a signal may end the process at once, even in the middle of a long prompt.
    web.run_app(app, host=host, port=port, print=None, handler_cancellation=True, handle_signals=False)


if __name__ == "__main__":
    main()
