"""One check of one server, from the choice of its model to the table."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from multidict import CIMultiDict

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
    model: str
    faults: int
    rows: list[Row]

    def lines(self, width: int) -> Iterator[str]:
        """Yield the lines of the table."""
        widths = [max(len(row.check) for row in self.rows), len(Verdict.UNKNOWN)]
        widths.append(max(width - sum(widths) - 4, _NARROWEST_EVIDENCE))
        yield printable(f"{self.model} at {self.url}\n")
        for row in self.rows:
            verdict = row.verdict.upper() if row.verdict is Verdict.FAULT else row.verdict
            yield from side_by_side((row.check, verdict, row.evidence), widths)
        unknown = sum(row.verdict is Verdict.UNKNOWN for row in self.rows)
        yield f"\nFaults: {self.faults}. Could not tell: {unknown}."


async def check(
    url: str, model: str | None, api_key: str | None, max_tokens: int, silence: float, on_request: Callable[[], None]
) -> Report:
    """Check the server at `url`. Raises SetupError where nothing can be checked."""
    server = Server(fixed_address(url), None, silence)
    client = server.client(CIMultiDict({"Authorization": f"Bearer {api_key}"} if api_key else {}))
    try:
        model = model or await _loaded_model(client)
        rows = rows_of(await Interview(client, model, max_tokens, on_request).hold())
    finally:
        await server.close()
    return Report(url, model, sum(row.verdict is Verdict.FAULT for row in rows), rows)


async def _loaded_model(client: BackendClient) -> str:
    """Return the one model that is loaded or listed. A guess among several might unload another."""
    try:
        names = sorted(await (await detect(client)).loaded_models(client) or (await Survey(client).listing()).names)
    except GatewayError as error:
        raise SetupError(str(error)) from None
    if len(names) > 1:
        raise SetupError(f"choose a model with --model: {', '.join(names)}")
    return names[0] if names else "default"
