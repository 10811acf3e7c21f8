"""The content parts of the Responses API, turned into text and media.

None is refused for its type. One that no model can be given becomes media with an obstacle.
"""

from collections.abc import Callable
from dataclasses import replace

from msgspec import Struct

from proxy.api.bodies import invalid
from proxy.api.encoded import readable_text
from proxy.core.turn import Json, Media, MediaKind, text_and_media

_NO_DATA = "its data is not in the request, and the gateway stores no files"


class ContentPart(Struct):
    """A content part of any type."""

    type: str
    text: str | None = None
    refusal: str | None = None
    encrypted_content: str | None = None
    image_url: str | None = None
    detail: str | None = None
    file_data: str | None = None
    file_url: str | None = None
    filename: str | None = None
    input_audio: Json | None = None
    audio_url: str | None = None
    video_url: str | None = None
    video_id: str | None = None


def read_content(content: str | list[ContentPart] | None, path: str) -> tuple[str, tuple[Media, ...]]:
    """Return the text and the media of some content. Raises `RequestError` if a part of text has none."""
    if not isinstance(content, list):
        return content or "", ()
    return text_and_media(PARTS.get(part.type, _unknown)(part, f"{path}[{at}]") for at, part in enumerate(content))


def _text(part: ContentPart, path: str) -> str:
    text = part.refusal if part.type == "refusal" else part.text
    if text is None:
        raise invalid(f"{path}.text", "Required, but missing")
    return text


def _image(part: ContentPart, path: str) -> Media:
    image = _media("image", path, part.image_url)
    return replace(image, detail=part.detail) if part.detail in ("low", "high") else image


def _file(part: ContentPart, path: str) -> Media:
    name, source = part.filename or "file", part.file_data or part.file_url
    if source and not (part.file_data or source.startswith("data:")):
        return Media("file", path, name=name, obstacle="it has only a URL, and the gateway downloads no files")
    return replace(_media("file", path, source), name=name)


def _audio(part: ContentPart, path: str) -> Media:
    if not part.input_audio:
        return _media("audio", path, part.audio_url)
    as_sent = {"type": "input_audio", "input_audio": part.input_audio}
    return Media("audio", f"{path}.type", str(part.input_audio.get("data", "")), as_sent=as_sent)


def _video(part: ContentPart, path: str) -> str | Media:
    if part.video_id:  # the client has it, and the model reads it with a tool
        return f"[A video, whose video_id is {part.video_id}]"
    return _media("video", path, part.video_url)


def _unknown(part: ContentPart, path: str) -> Media:
    return Media("file", f"{path}.type", obstacle="the gateway does not know this type of part")


def _media(kind: MediaKind, path: str, source: str | None) -> Media:
    return Media(kind, f"{path}.type", source) if source else Media(kind, path, obstacle=_NO_DATA)


PARTS: dict[str, Callable[[ContentPart, str], str | Media]] = {
    **dict.fromkeys(("text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal"), _text),
    "encrypted_content": lambda part, _: readable_text(part.encrypted_content or ""),
    "input_image": _image,
    "computer_screenshot": _image,
    "input_file": _file,
    "input_audio": _audio,
    "input_video": _video,
    "input_video_reference": _video,
}
"""The reader of each type of part."""
