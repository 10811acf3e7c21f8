"""A recording for a person to read."""

from collections.abc import Iterator
from itertools import groupby

from proxy.backends.chat.delta import Delta
from proxy.backends.registry import read_reply
from proxy.commands.terminal import printable, side_by_side
from proxy.recording.format import Exchange, Outcome, Recording, as_text

_NARROWEST = 20  # columns


def described(recording: Recording, width: int) -> list[str]:
    """Return the lines that show a recording, with what the backend sent beside what the client got."""
    backend, exchanges = recording.backend, recording.exchanges
    lines = [f"Request {recording.id} to {recording.path} at {recording.time}, by truestream {recording.gateway}"]
    if backend:
        kind = "an OpenAI-compatible server" if backend.kind == "other" else f"{backend.kind} {backend.version}"
        lines.append(f"Model {backend.model} on {kind}".rstrip())
    is_relayed = any(exchange.path != "/completion" for exchange in exchanges)
    written = [_written(exchange) for exchange in exchanges]
    if len(written) > 1:
        written = [f"[request {number}]\n{text}" for number, text in enumerate(written, 1)]
    left = "What the backend sent" if is_relayed else "What the model wrote"
    lines += beside((left, "\n\n".join(written) or "[nothing]"), ("What the client got", shown(recording.got)), width)
    lines += (f"Refused and asked for again: {reason}" for reason in recording.rejections)
    lines.append(repairs_in(recording))
    return list(map(printable, lines))


def repairs_in(recording: Recording) -> str:
    """Return the line that lists a recording's repairs."""
    made = (kind + (f" ({times} times)" if times > 1 else "") for kind, times in recording.repairs.items())
    return "Repairs: " + (", ".join(made) or "none")


def beside(left: tuple[str, str], right: tuple[str, str], width: int) -> Iterator[str]:
    """Yield the lines of two columns, each of which is a heading and a text."""
    each = max(width // 2 - 1, _NARROWEST)
    yield ""
    cells = [f"{heading}\n{'-' * each}\n{text}" for heading, text in (left, right)]
    yield from side_by_side(cells, (each, each), keeps_spaces=True)
    yield ""


def shown(outcome: Outcome) -> str:
    """Return an outcome as text, with a label before each part."""
    parts = []
    for number, choice in enumerate(outcome.choices, 1):
        parts += [f"[choice {number}]"] if len(outcome.choices) > 1 else []
        parts += [f"[{name}]\n{text}" for name in ("reasoning", "content") if (text := getattr(choice, name))]
        parts += [f"[call to {call.name}]\n{call.arguments}" for call in choice.tool_calls]
        parts += [f"[finish: {choice.finish_reason}]"] if choice.finish_reason else []
    if error := outcome.error:
        parts.append(f"[error {error.status}{f' {error.code}' if error.code else ''}]\n{error.message}")
    return "\n".join(parts) or "[nothing]"


def _written(exchange: Exchange) -> str:
    if exchange.status != 200:
        return f"[status {exchange.status}]\n{as_text(exchange.body)}"
    said, failure = read_reply(exchange.path, exchange.body)
    if isinstance(said, str):
        parts = [said]
    else:
        runs = groupby((part for delta in said for part in _parts(delta)), lambda part: part[0])
        parts = [f"[{label}]\n{''.join(text for _, text in run)}".removesuffix("\n") for label, run in runs]
    return "\n".join(
        parts + (["[the connection broke]"] if exchange.is_broken else [f"[error]\n{failure}"] * bool(failure))
    )


def _parts(delta: Delta) -> Iterator[tuple[str, str]]:
    """Yield the pieces of text in a delta, each with its label."""
    yield from ((name, text) for name in ("reasoning", "content") if (text := getattr(delta, name)))
    yield from ((f"call {call.index}", f"{call.name} " * bool(call.name) + call.arguments) for call in delta.calls)
    if delta.finish:
        yield f"finish: {delta.finish}", ""
