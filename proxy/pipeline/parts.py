"""The parts of a message that are not text: a text file is read, and what the model cannot take becomes a note.

A client sends its whole history with each turn, so one part that is refused would end the conversation. Only in the
user's newest message is such a part an error, since there the user can still do something about it.
"""

import base64
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from urllib.parse import unquote_to_bytes

from proxy.core.errors import BackendError, GatewayError, RequestError
from proxy.core.repairs import Note, Repair
from proxy.core.turn import Media, Message, Turn, parts_of, text_and_media

_KINDS = ("file", "video", "audio", "image")  # those that the fewest models take come first
_ABOUT_MEDIA = re.compile(rf"\b(?:({'|'.join(_KINDS)})|content\S{{0,8}} ?(?:part )?type|multi-?modal|vision)")
_LONGEST_HEADER = 256  # characters of a data URL before its comma


def with_parts_read(turn: Turn, note: Note) -> Turn:
    """Return the turn with its text files as text, and with a note for each part that has an obstacle.

    Raises RequestError if the user's newest message has such a part.
    """
    newest = _newest(turn)

    def read(index: int, media: Media) -> str | Media:
        if not media.obstacle:
            return _text_of(media) or media
        if index == newest:
            raise RequestError(f"{media.path}: {media.obstacle}", param=media.path)
        note(Repair.UNREADABLE_PART)
        what = f"{media.kind} {media.name}".rstrip()
        return f"[The {what} that was here cannot be shown to you.]"

    return _with_each_part(turn, read)


def without_refused_parts(turn: Turn, sent: Turn, refusal: GatewayError) -> Turn | None:
    """Return `turn` with an obstacle to the older parts of the kind that has been refused, or None if there are none.

    `sent` is the turn as it was sent. Raises RequestError if the refusal can only be of the user's newest message.
    """
    if type(refusal) not in (RequestError, BackendError):
        return None
    parts, newest = list(_all_media(sent)), _newest(sent)
    named = [media.kind for _, media in parts if media.path == refusal.param]
    found = named or _ABOUT_MEDIA.findall(str(refusal).lower())
    if not found:
        return None
    suspects = [each for each in parts if each[1].kind in found] or parts
    if older := {media.kind for index, media in suspects if index != newest}:
        kind, newest = min(older, key=_KINDS.index), _newest(turn)

        def mark(index: int, media: Media) -> Media:
            is_refused = index != newest and media.kind == kind and not _text_of(media)
            return replace(media, obstacle="The model cannot take it") if is_refused else media

        return _with_each_part(turn, mark)
    if suspects and isinstance(refusal, RequestError) and not named:
        media = min((media for _, media in suspects), key=lambda media: _KINDS.index(media.kind))
        what = "file, which the request does not hold as text in UTF-8" if media.kind == "file" else media.kind
        raise RequestError(f"{media.path}: The model cannot take this {what}: {refusal}", param=media.path)
    return None


def _newest(turn: Turn) -> int | None:
    """Return the index of the user's newest message, unless the model has answered it."""
    for index in reversed(range(len(turn.messages) - turn.has_prefill)):
        role = turn.messages[index].role
        if role in ("user", "assistant"):
            return index if role == "user" else None
    return None


def _all_media(turn: Turn) -> Iterator[tuple[int, Media]]:
    return ((index, media) for index, message in enumerate(turn.messages) for media in message.media)


def _with_each_part(turn: Turn, change: Callable[[int, Media], str | Media]) -> Turn:
    def changed(index: int, message: Message) -> Message:
        parts = [part if isinstance(part, str) else change(index, part) for part in parts_of(message)]
        content, media = text_and_media(parts)
        return replace(message, content=content, media=media)

    messages = (changed(index, each) if each.media else each for index, each in enumerate(turn.messages))
    return replace(turn, messages=tuple(messages))


def _text_of(media: Media) -> str | None:
    """Return a file's text under its name, or None unless it is text in UTF-8. Clients label types too loosely."""
    data = media.source
    if media.kind != "file" or not data:
        return None
    header, payload = ";base64", data  # of bare data
    if data.startswith("data:") and (comma := data.find(",", 0, _LONGEST_HEADER)) > 0:
        header, payload = data[:comma], data[comma + 1 :]
    elif ":" in data[:_LONGEST_HEADER]:  # any other URL is for the backend to fetch
        return None
    try:
        content = base64.b64decode(payload) if header.endswith(";base64") else unquote_to_bytes(payload)
        text = content.decode("utf-8-sig")
    except ValueError:
        return None
    if "\0" in text or text.startswith("%PDF-"):
        return None
    name = f' name="{media.name}"' if media.name else ""
    return f"<file{name}>\n{text}\n</file>"
