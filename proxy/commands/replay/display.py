"""A recording for a person to read."""

from collections.abc import Iterator

from proxy.api.recording.format import Recording
from proxy.api.recording.prompts import prompts_of
from proxy.api.recording.sides import sides_of
from proxy.commands.terminal import printable, side_by_side

_NARROWEST = 20  # columns


def described(recording: Recording, width: int) -> list[str]:
    """Return the lines that show a recording, with the prompt above what was written and what the client got."""
    backend = recording.backend
    lines = [f"Request {recording.id} to {recording.path} at {recording.time}, by truestream {recording.gateway}"]
    if backend:
        kind = "an OpenAI-compatible server" if backend.kind == "other" else f"{backend.kind} {backend.version}"
        lines.append(f"Model {backend.model} on {kind}".rstrip())
    for heading, stretches in prompts_of(recording):
        marked = "".join(f"⟦{text}⟧" if is_added else text for text, is_added in stretches)
        legend = " (⟦…⟧ is the gateway's own)" if len(stretches) > 1 else ""
        lines += ("", heading + legend, "-" * width, *marked.split("\n"))
    lines += beside(*sides_of(recording), width)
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
