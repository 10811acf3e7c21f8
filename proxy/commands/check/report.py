"""One check of one server, from the choice of its model to the table."""

import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from multidict import CIMultiDict

from proxy.backends import Adapter
from proxy.backends.registry import detect
from proxy.backends.survey import Survey
from proxy.commands.check.interview import Interview
from proxy.commands.check.verdicts import Row, Verdict, rows_of
from proxy.commands.terminal import printable, side_by_side
from proxy.core.errors import GatewayError, SetupError
from proxy.transport.server import BackendClient, Server, fixed_address

_NARROWEST_EVIDENCE = 30  # columns


@dataclass(frozen=True)
class Report:
    """The result of a check. Its fields are those of `--json`."""

    url: str
    server: str
    """The kind of server and its version, or "" if that could not be told."""
    model: str
    faults: int
    rows: list[Row]
    advice: list[str]
    """What would make the server quicker. None of it is a fault."""

    def lines(self, width: int) -> Iterator[str]:
        """Yield the lines of the table."""
        widths = [max(len(row.check) for row in self.rows), len(Verdict.UNKNOWN)]
        widths.append(max(width - sum(widths) - 4, _NARROWEST_EVIDENCE))
        yield printable(f"{self.model} at {self.url}" + (f" ({self.server})\n" if self.server else "\n"))
        for row in self.rows:
            verdict = row.verdict.upper() if row.verdict is Verdict.FAULT else row.verdict
            yield from side_by_side((row.check, verdict, row.evidence), widths)
        yield from ("\n" + textwrap.fill(each, width) for each in self.advice)
        unknown = sum(row.verdict is Verdict.UNKNOWN for row in self.rows)
        yield f"\nFaults: {self.faults}. Could not tell: {unknown}."


async def check(
    url: str, model: str | None, api_key: str | None, max_tokens: int, silence: float, on_request: Callable[[], None]
) -> Report:
    """Check the server at `url`. Raises SetupError where nothing can be checked."""
    server = Server(fixed_address(url), None, silence)
    client = server.client(CIMultiDict({"Authorization": f"Bearer {api_key}"} if api_key else {}))
    try:
        adapter = await _adapter(client, is_needed=not model)
        model = model or await _loaded_model(client, adapter)
        interview = Interview(client, model, max_tokens, on_request)
        rows = rows_of(await interview.hold(partial(_context_size, client, adapter)))
        advice = await adapter.advice(client) if adapter else []
    except GatewayError as error:
        raise SetupError(str(error)) from None
    finally:
        await server.close()
    return Report(url, str(adapter or ""), model, sum(row.verdict is Verdict.FAULT for row in rows), rows, advice)


async def _adapter(client: BackendClient, is_needed: bool) -> Adapter | None:
    """Return the server's adapter. One that allows only its chat route can be checked without, given a model."""
    with suppress(*() if is_needed else (GatewayError,)):
        return await detect(client)
    return None


async def _context_size(client: BackendClient, adapter: Adapter | None) -> int:
    """Return the largest context among the loaded models, or 0 if the server does not say."""
    with suppress(GatewayError):
        return max((await adapter.loaded_models(client)).values(), default=0) if adapter else 0
    return 0


async def _loaded_model(client: BackendClient, adapter: Adapter | None) -> str:
    """Return the one model that is loaded or listed. A guess among several might unload another."""
    names = sorted((adapter and await adapter.loaded_models(client)) or (await Survey(client).listing()).names)
    if len(names) > 1:
        raise SetupError(f"choose a model with --model: {', '.join(names)}")
    return names[0] if names else "default"
