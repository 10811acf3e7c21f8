"""The two sides of a recording as text: what the backend sent, and what the client got."""

from collections.abc import Iterator
from itertools import groupby

from proxy.api.recording.format import Exchange, Outcome, Recording, as_text
from proxy.backends import Piece
from proxy.backends.chat.delta import Delta
from proxy.backends.registry import is_raw, read_reply


def sides_of(recording: Recording) -> tuple[tuple[str, str], tuple[str, str]]:
    """Return the backend's side and the client's, each as a heading and a text."""
    written = [_written(exchange) for exchange in recording.exchanges]
    if len(written) > 1:
        written = [f"[request {number}]\n{text}" for number, text in enumerate(written, 1)]
    is_relayed = not all(is_raw(exchange.path) for exchange in recording.exchanges)
    heading = "What the backend sent" if is_relayed else "What the model wrote"
    return (heading, "\n\n".join(written) or "[nothing]"), ("What the client got", shown(recording.got))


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
    parts = ["".join(each.text for each in said if isinstance(each, Piece))]
    deltas = (each for each in said if isinstance(each, Delta))
    for label, run in groupby((part for delta in deltas for part in _parts(delta)), lambda part: part[0]):
        parts.append(f"[{label}]\n{''.join(text for _, text in run)}".removesuffix("\n"))
    if exchange.is_broken:
        parts.append("[the connection broke]")
    elif failure:
        parts.append(f"[error]\n{failure}")
    return "\n".join(filter(None, parts))


def _parts(delta: Delta) -> Iterator[tuple[str, str]]:
    """Yield the pieces of text in a delta, each with its label."""
    yield from ((name, text) for name in ("reasoning", "content") if (text := getattr(delta, name)))
    yield from ((f"call {call.index}", f"{call.name} " * bool(call.name) + call.arguments) for call in delta.calls)
    if delta.finish:
        yield f"finish: {delta.finish}", ""
