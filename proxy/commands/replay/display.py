"""A recording for a person to read."""

from collections.abc import Iterator
from itertools import groupby

from proxy.backends.chat.wire import Delta, deltas_of
from proxy.backends.llama_server.completion import PieceDecoder
from proxy.commands.terminal import printable, side_by_side
from proxy.recording.format import Exchange, Outcome, Recording, as_text

_NARROWEST = 20  # columns


def described(recording: Recording, width: int) -> list[str]:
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
    made = (kind + (f" ({times} times)" if times > 1 else "") for kind, times in recording.repairs.items())
    return "Repairs: " + (", ".join(made) or "none")


def beside(left: tuple[str, str], right: tuple[str, str], width: int) -> Iterator[str]:
    """Each side is a heading and a text."""
    each = max(width // 2 - 1, _NARROWEST)
    yield ""
    cells = [f"{heading}\n{'-' * each}\n{text}" for heading, text in (left, right)]
    yield from side_by_side(cells, (each, each), keeps_spaces=True)
    yield ""


def shown(outcome: Outcome) -> str:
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
    if exchange.path == "/completion":
        decoder = PieceDecoder(())
        parts, failure = ["".join(piece.content for piece in decoder.feed(exchange.body))], decoder.failure
    else:
        deltas, failure = deltas_of(exchange.body)
        runs = groupby((part for delta in deltas for part in _parts(delta)), lambda part: part[0])
        parts = [f"[{label}]\n{''.join(text for _, text in run)}".removesuffix("\n") for label, run in runs]
    return "\n".join(
        parts + (["[the connection broke]"] if exchange.is_broken else [f"[error]\n{failure}"] * bool(failure))
    )


def _parts(delta: Delta) -> Iterator[tuple[str, str]]:
    """Labelled pieces of text."""
    yield from ((name, text) for name in ("reasoning", "content") if (text := getattr(delta, name)))
    yield from ((f"call {call.index}", f"{call.name} " * bool(call.name) + call.arguments) for call in delta.calls)
    if delta.finish:
        yield f"finish: {delta.finish}", ""
