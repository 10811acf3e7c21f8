"""A message's parts, as chat routes take them."""

from proxy.core.turn import Json, Media

_AUDIO_FORMATS = {"data:audio/wav;base64": "wav", "data:audio/mpeg;base64": "mp3"}  # all that `input_audio` has


def part_for(part: str | Media) -> Json:
    """Return a text or a medium as a content part."""
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if part.as_sent:
        return part.as_sent
    kind, fields = _typed(part)
    return {"type": kind, kind: {name: value for name, value in fields.items() if value}}


def _typed(media: Media) -> tuple[str, Json]:
    if media.kind == "file":
        return "file", {"file_data": media.source, "filename": media.name}
    header = media.source[:32].partition(",")[0]
    if media.kind == "audio" and header in _AUDIO_FORMATS:
        return "input_audio", {"data": media.source.removeprefix(f"{header},"), "format": _AUDIO_FORMATS[header]}
    return f"{media.kind}_url", {"url": media.source, "detail": media.detail}
