"""Asking a gateway for its model, and running an agent on it."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template
from tempfile import TemporaryDirectory
from typing import Any

import click
from multidict import CIMultiDict

from proxy.backends.survey import Listing
from proxy.commands.launch.agents import AGENTS, KEY_VARIABLE
from proxy.core.errors import GatewayError, SetupError, UnauthorizedError
from proxy.core.turn import Json
from proxy.runtime import system
from proxy.transport.server import BackendClient, Server, fixed_address

_SILENCE = 600.0  # seconds, in which a model can be loaded
_LEAST_CONTEXT = 32768  # tokens; an agent's first prompt has up to 15,000
_MOST_OUTPUT = 32000
_OUTPUT_SHARE = 6  # an agent keeps room for its longest answer free, so that must be a small part of the context


def launch(name: str, arguments: Sequence[str], url: str, model: str | None, size: int | None, key: str | None) -> int:
    """Run an agent to its end, and return its exit status. Raises SetupError."""
    agent, program = AGENTS[name], shutil.which(name)
    if not program:
        raise SetupError(f"{name} is not on PATH. Install it with: npm install -g {agent.package}")
    model, size = asyncio.run(_model_at(url, model, size, key))
    click.echo(f"Starting {name} on {model!r}, with {size} tokens of context.", err=True)
    if size < _LEAST_CONTEXT:
        click.echo(f"Agents need {_LEAST_CONTEXT} or more. Start the model with a larger context.", err=True)

    output, key = min(size // _OUTPUT_SHARE, _MOST_OUTPUT), key or "unused"
    values = {"url": url, "model": model, "context": size, "window": size + agent.margin, "output": output, "key": key}
    with TemporaryDirectory(prefix="truestream-") as folder:
        if agent.file:
            file = values["file"] = Path(folder, agent.file[0])
            file.write_text(_as_text(agent.file[1], values), "utf-8")
        variables = {variable: _as_text(value, values) for variable, value in agent.variables.items()}
        command = [program, *(_as_text(each, values) for each in agent.arguments), *arguments]
        return _run(command, {**os.environ, **variables, KEY_VARIABLE: key})


async def _model_at(url: str, model: str | None, size: int | None, key: str | None) -> tuple[str, int]:
    """Return the model's name and its context size, either of which the user may have given."""
    server = Server(fixed_address(url), None, _SILENCE)
    client = server.client(CIMultiDict({"Authorization": f"Bearer {key}"} if key else {}))
    try:
        listed = await _listed(client, url)
        model = model or _only_name(listed)
        return model, size or _size_in(listed, model) or await _size_once_loaded(client, url, model)
    except UnauthorizedError:
        raise SetupError(f"the gateway at {url} needs a valid key: set {KEY_VARIABLE}") from None
    except GatewayError as error:
        raise SetupError(f"the gateway at {url} cannot serve a model: {error}") from None
    finally:
        await server.close()


async def _listed(client: BackendClient, url: str) -> dict[str, Json]:
    try:
        listing = await client.look_up("/v1/models", Listing)
    except GatewayError:
        if not client.server.outages:
            raise
        listing = None
    if not listing:
        raise SetupError(f"no gateway answers at {url}. Start one with `truestream serve`, or name yours with --url.")
    return {str(each.get("id")): each for each in listing.data}


def _only_name(listed: Mapping[str, Json]) -> str:
    if len(listed) != 1:
        raise SetupError(f"choose a model with --model. The gateway lists: {', '.join(listed) or 'none'}")
    return next(iter(listed))


def _size_in(listed: Mapping[str, Json], model: str) -> int:
    only = next(iter(listed.values())) if len(listed) == 1 else {}  # which answers to any name
    entry = listed.get(model) or listed.get(f"{model}:latest") or only
    size = entry.get("context_length")
    return size if isinstance(size, int) else 0


async def _size_once_loaded(client: BackendClient, url: str, model: str) -> int:
    """Have the model write one token, since Ollama and llama-swap know the size only of a model that is loaded."""
    question = {"model": model, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
    async with client.open("/v1/chat/completions", question, _SILENCE) as response:
        await client.check(response)
    size = _size_in(await _listed(client, url), model)
    if not size:
        raise SetupError(f"the backend does not say how large the context of {model} is: give it with --context-size")
    return size


def _as_text(described: str | Json, values: Mapping[str, Any]) -> str:
    filled = _filled(described, values)
    return json.dumps(filled) if isinstance(described, dict) else str(filled)


def _filled(described: Any, values: Mapping[str, Any]) -> Any:
    """Return a part of an agent's description with its values put in. A bare `$name` keeps a number a number."""
    match described:
        case dict():
            return {_filled(name, values): _filled(each, values) for name, each in described.items()}
        case list():
            return [_filled(each, values) for each in described]
        case str() if described.startswith("$") and described[1:] in values:
            return values[described[1:]]
        case str():
            return Template(described).substitute(values)
    return described


def _run(command: Sequence[str], variables: Mapping[str, str]) -> int:
    """Run a program on the user's terminal, which sends Ctrl-C to it too. Return its status as a shell would."""
    try:
        process = subprocess.Popen(command, env=variables)
    except OSError as error:
        raise SetupError(f"{command[0]} does not run: {error.strerror}") from None
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in (signal.SIGTERM, *system.RELOAD):
        signal.signal(number, lambda received, _: process.send_signal(received))
    status = process.wait()
    return 128 - status if status < 0 else status
