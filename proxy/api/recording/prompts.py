"""What the model was shown in a recording, as text, with the gateway's own additions told apart."""

import json
from collections.abc import Iterator, Sequence
from os.path import commonprefix
from typing import Any, NamedTuple

from proxy.api.recording.format import Exchange, Recording
from proxy.backends.registry import is_raw


class Stretch(NamedTuple):
    """A part of a prompt's text."""

    text: str
    is_added: bool = False


def prompts_of(recording: Recording) -> Iterator[tuple[str, list[Stretch]]]:
    """Yield a heading and the text for each request to the backend. A further one shows only how it differs."""
    exchanges = [exchange for exchange in recording.exchanges if exchange.sent]
    first = ""
    for number, exchange in enumerate(exchanges, 1):
        heading = "What the model saw" if is_raw(exchange.path) else "What the backend was asked"
        text = _text_of(exchange)
        same = commonprefix([first, text]).rfind("\n") + 1
        first = first or text
        note = f"[{same} characters as in request 1]\n" if same else ""
        stretches = list(_stretches(note + text[same:], recording.additions))
        yield f"{heading}, request {number}" if len(exchanges) > 1 else heading, stretches


def _text_of(exchange: Exchange) -> str:
    """Return the exact prompt, or for a chat route, which renders that itself, the messages and the other fields."""
    fields = dict(exchange.sent or {})
    if is_raw(exchange.path):
        return exchange.prompt or _shown(fields.get("prompt"))
    messages = fields.pop("messages", [])
    parts = [*map(_message, messages if isinstance(messages, list) else [messages]), f"[fields]\n{_shown(fields)}"]
    return "\n".join(parts)


def _message(message: Any) -> str:
    if not isinstance(message, dict):
        return _shown(message)
    others = (f"{name}: {_shown(value)}" for name, value in message.items() if name not in ("role", "content"))
    return "\n".join(filter(None, (f"[{message.get('role')}]", _shown(message.get("content", "")), *others)))


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _stretches(text: str, additions: Sequence[str]) -> Iterator[Stretch]:
    """Split a text at the added lines, which stand in the order of the prompts. Neighbours become one stretch."""
    spans: list[tuple[int, int]] = []
    for line in additions:
        after = spans[-1][1] if spans else 0
        start = text.find(line, after)
        if start < 0:
            continue
        is_neighbour = bool(spans) and not text[after:start].strip()
        spans.append((spans.pop()[0] if is_neighbour else start, start + len(line)))
    position = 0
    for start, end in spans:
        yield from (Stretch(text[position:start]), Stretch(text[start:end], is_added=True))
        position = end
    yield Stretch(text[position:])
