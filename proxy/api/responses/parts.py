"""The content parts of the Responses API, turned into text and media.

None is refused for its type. One that no model can be given becomes media with an obstacle.
"""

from collections.abc import Callable

from msgspec import Struct

from proxy.api.bodies import invalid
from proxy.api.responses.encrypted import readable_text
from proxy.core.turn import Json, Media, text_and_media

_NO_DATA = "its data is not in the request, and the gateway stores no files"
_AUDIO_FORMATS = {"data:audio/wav;base64": "wav", "data:audio/mpeg;base64": "mp3"}  # all that `input_audio` has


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
    if (text := part.refusal if part.type == "refusal" else part.text) is None:
        raise invalid(f"{path}.text", "Required, but missing")
    return text


def _image(part: ContentPart, path: str) -> Media:
    detail = {"detail": part.detail} if part.detail in ("low", "high") else {}
    return _media("image_url", {"url": part.image_url} | detail, path) if part.image_url else _absent("image_url", path)


def _file(part: ContentPart, path: str) -> Media:
    file = {"filename": part.filename or "file"}
    is_inline = (part.file_url or "").startswith("data:")
    if data := part.file_data or (is_inline and part.file_url):
        return _media("file", {"file_data": data} | file, path)
    obstacle = "it has only a URL, and the gateway downloads no files" if part.file_url else _NO_DATA
    return Media(0, {"type": "file", "file": file}, path, obstacle)


def _audio(part: ContentPart, path: str) -> Media:
    if part.input_audio:
        return _media("input_audio", part.input_audio, path)
    head, _, data = (part.audio_url or "").partition(",")
    if head in _AUDIO_FORMATS:
        return _media("input_audio", {"data": data, "format": _AUDIO_FORMATS[head]}, path)
    return _media("audio_url", {"url": part.audio_url}, path) if part.audio_url else _absent("input_audio", path)


def _video(part: ContentPart, path: str) -> str | Media:
    if part.video_id:  # the client has it, and the model reads it with a tool
        return f"[A video, whose video_id is {part.video_id}]"
    return _media("video_url", {"url": part.video_url}, path) if part.video_url else _absent("video_url", path)


def _unknown(part: ContentPart, path: str) -> Media:
    return Media(0, {"type": "file", "file": {}}, f"{path}.type", "the gateway does not know this type of part")


def _media(kind: str, data: Json, path: str) -> Media:
    return Media(0, {"type": kind, kind: data}, f"{path}.type")


def _absent(kind: str, path: str) -> Media:
    return Media(0, {"type": kind, kind: {}}, path, _NO_DATA)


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
