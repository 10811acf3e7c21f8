"""The blocks that hold something for the model to read, as text and media."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from proxy.api.bodies import convert, invalid, unknown_part
from proxy.api.messages.body import BlockSource, ContentBlock, option
from proxy.core.turn import Media

Parts = Iterator[str | Media]

_Content: Any = str | list[ContentBlock]
_ONLY_AN_ID = "Only its id is given, and the gateway stores no files"


def blocks_in(content: Any, path: str) -> list[tuple[ContentBlock, str]]:
    """Return the blocks of a content field with their paths. Raises `RequestError` unless it is text or blocks."""
    blocks = convert(content or [], _Content, path)
    if isinstance(blocks, str):
        return [(ContentBlock("text", blocks), path)]
    return [(block, f"{path}[{index}]") for index, block in enumerate(blocks)]


def parts_of(block: ContentBlock, path: str) -> Parts:
    """Yield what the model is to read of a block. Raises `RequestError` if the block lacks what its type requires."""
    if read := READABLE_BLOCKS.get(block.type):
        yield from read(block, path)
    elif not block.type.endswith(("thinking", "tool_use", "tool_result")):
        yield unknown_part(block.type, f"{path}.type")


def parts_in(content: Any, path: str) -> Parts:
    """Yield what the model is to read of a content field."""
    for block, place in blocks_in(content, path):
        yield from parts_of(block, place)


def as_json(value: Any) -> str:
    """Return a value as JSON text for the model to read."""
    return json.dumps(value, ensure_ascii=False)


def _text(block: ContentBlock, path: str) -> Parts:
    if block.text is None:
        raise invalid(f"{path}.text", "Required, but missing")
    yield block.text


def _image(block: ContentBlock, path: str) -> Parts:
    source = _source(block, path)
    if source.type in ("base64", "url"):  # llama-server and others fetch an image's URL themselves
        yield Media("image", f"{path}.type", _url(source))
    else:
        yield Media("image", f"{path}.source", obstacle=_ONLY_AN_ID)


def _document(block: ContentBlock, path: str) -> Parts:
    source = _source(block, path)
    yield from filter(None, (block.title, option(block.context, str, "")))
    if source.type in ("text", "content"):
        yield from parts_in(source.data or source.content, f"{path}.source.content")
    elif source.type in ("base64", "url"):
        yield Media("file", f"{path}.type", _url(source))
    else:
        yield Media("file", f"{path}.source", obstacle=_ONLY_AN_ID)


def _source(block: ContentBlock, path: str) -> BlockSource:
    if not isinstance(block.source, BlockSource):
        raise invalid(f"{path}.source", "Expected `object`")
    return block.source


def _url(source: BlockSource) -> str:
    return source.url or f"data:{source.media_type};base64,{source.data}"


def _search_result(block: ContentBlock, path: str) -> Parts:
    yield f"{block.title or ''} ({block.source})"
    yield from parts_in(block.content, f"{path}.content")


def _tool_reference(block: ContentBlock, _: str) -> Parts:
    yield f"Found the tool {block.tool_name}."


def _browser_state(block: ContentBlock, _: str) -> Parts:
    yield f"Open tabs: {as_json(block.tabs or [])}"
    if block.state_changes:
        yield f"Changes: {as_json(block.state_changes)}"


def _container_upload(_: ContentBlock, path: str) -> Parts:
    yield Media("file", f"{path}.file_id", obstacle=_ONLY_AN_ID)


READABLE_BLOCKS: dict[str, Callable[[ContentBlock, str], Parts]] = {
    "browser_state": _browser_state,
    "container_upload": _container_upload,
    "document": _document,
    "image": _image,
    "search_result": _search_result,
    "text": _text,
    "tool_reference": _tool_reference,
}
"""The blocks that read the same wherever they stand: in a message, a tool's result or a document."""
