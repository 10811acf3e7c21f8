"""The `messages` of a request, turned into the messages of a Turn."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from proxy.api.bodies import invalid
from proxy.api.encoded import decode_text
from proxy.api.messages.body import ContentBlock, InputMessage, option
from proxy.api.messages.content import READABLE_BLOCKS, Parts, as_json, blocks_in, parts_in, parts_of
from proxy.api.messages.tools import ToolCatalog, member_name
from proxy.core.errors import RequestError
from proxy.core.turn import Call, Media, Message, Role, text_and_media


def read_history(messages: list[InputMessage], tools: ToolCatalog) -> list[Message]:
    """Return the conversation as the model is to see it, and apply its changes to `tools`.

    Raises `RequestError` only for a malformed block, since a block that is refused fails every later turn too.
    """
    reader = _Reader(tools)
    last_user = max((index for index, message in enumerate(messages) if message.role == "user"), default=-1)
    for index, message in enumerate(messages):
        is_cleared = message.role == "system" and message.clear_at == "next_user_message" and index < last_user
        reader.read(message, f"messages[{index}].content", is_cleared)
    return reader.messages


class _Reader:
    """A walk through the blocks. Those of one message gather in a draft, which tools' results overtake."""

    def __init__(self, tools: ToolCatalog) -> None:
        self.messages: list[Message] = []
        self._tools = tools
        self._role: Role = "user"
        self._is_shown = False  # whether the present message has given a result or a summary
        self._parts: list[str | Media] = []
        self._thoughts: list[str] = []
        self._calls: list[Call] = []
        self._names: dict[str, str] = {}  # of the tools that were called, by the call's id
        self._running: set[str] = set()
        self._hosted_calls: dict[str, Call] = {}  # those without a result so far

    def read(self, message: InputMessage, path: str, is_cleared: bool) -> None:
        if message.content is None and message.role != "system":
            raise invalid(path, "Required, but missing")
        self._role, self._is_shown = message.role, False
        for block, place in blocks_in(message.content, path):
            MESSAGE_BLOCKS.get(block.type, _Reader.unknown)(self, block, place)
        if is_cleared:
            self._parts.clear()
        is_empty = not (any(self._parts) or self._calls or any(self._thoughts))
        if not (is_empty and (self._is_shown or self._role == "system")):  # an empty turn is still a turn
            self._end_draft(*self._calls)
        self._parts, self._thoughts, self._calls = [], [], []

    def _end_draft(self, *calls: Call) -> None:
        text, media = text_and_media(self._parts)
        self.messages.append(Message(self._role, text, "\n".join(filter(None, self._thoughts)), calls, media=media))
        self._parts, self._thoughts = [], []

    def _add_result(self, call_id: str, parts: list[str | Media]) -> None:
        text, media = text_and_media(parts)
        self.messages.append(Message("tool", text, call_id=call_id, media=media))
        self._is_shown = True

    def _parts_of(self, block: ContentBlock, path: str) -> Parts:
        if block.type == "tool_reference":
            self._tools.load(block.tool_name)
        return parts_of(block, path)

    def _hosted_parts(self, content: Any, path: str) -> list[str | Media]:
        """Return a hosted tool's result: as text and media where it is made of blocks, and otherwise as JSON."""
        match content:
            case {"type": "web_fetch_result", "url": url, "content": document}:
                content = [{"type": "text", "text": url}, document]
            case {"tool_references": references}:
                content = references
        with suppress(RequestError):
            blocks = blocks_in(content, path)
            if all(block.type in READABLE_BLOCKS for block, _ in blocks):
                return [part for each in blocks for part in self._parts_of(*each)]
        return [as_json(_without_ciphertext(content))]

    # One method for each kind of block

    def readable(self, block: ContentBlock, path: str) -> None:
        self._parts += self._parts_of(block, path)

    def unknown(self, block: ContentBlock, path: str) -> None:
        if self._role != "assistant":  # or the model would take the note for words of its own
            self._parts += parts_of(block, path)

    def left_out(self, block: ContentBlock, path: str) -> None:
        """Skip a block that only Anthropic's servers can read or need."""

    def thinking(self, block: ContentBlock, path: str) -> None:
        self._thoughts.append(block.thinking or decode_text(str(block.signature)) or "")

    def call(self, block: ContentBlock, path: str) -> None:
        call = _call(block)
        if self._role != "assistant":  # no template has a place for anyone else's call
            self._parts.append(f"{call.name}({call.arguments})")
            return
        self._calls.append(call)
        self._names[call.id] = call.name
        self._running.discard(call.id)
        self._tools.load(call.name)

    def result(self, block: ContentBlock, path: str) -> None:
        call_id, inner = block.tool_use_id, blocks_in(block.content, f"{path}.content")
        parts = _with_status(block, [part for each in inner for part in self._parts_of(*each)])
        if call_id in self._running:  # this stands far from its call, and many templates show no ids
            parts.insert(0, f"News of the earlier call to {self._names.get(call_id, 'a tool')}:")
        if block.status == "running":
            self._running.add(call_id)
        self._add_result(call_id, parts)

    def hosted_call(self, block: ContentBlock, path: str) -> None:
        self._hosted_calls[block.id] = _call(block)

    def hosted_result(self, block: ContentBlock, path: str) -> None:
        """Show a call that Anthropic ran, and its result, as those of any tool. One without the other is left out."""
        if self._role == "assistant" and (call := self._hosted_calls.pop(block.tool_use_id, None)):
            self._end_draft(call)
            self._add_result(call.id, _with_status(block, self._hosted_parts(block.content, f"{path}.content")))

    def tool_change(self, block: ContentBlock, path: str) -> None:
        self._tools.change(block, path)

    def compaction(self, block: ContentBlock, path: str) -> None:
        """Put a summary in the place of all that came before it. A compaction that failed has none."""
        for index, change in enumerate(option(block.tool_changes, list[ContentBlock], [])):
            self._tools.change(change, f"{path}.tool_changes[{index}]")
        if block.content:
            text, _ = text_and_media(parts_in(block.content, f"{path}.content"))
            self.messages = [Message("user", f"This is a summary of our conversation so far:\n\n{text}")]
            self._parts, self._thoughts, self._calls, self._is_shown = [], [], [], True


_HOSTED_RESULTS = (
    *("advisor", "bash_code_execution", "code_execution", "mcp", "text_editor_code_execution", "tool_search"),
    *("web_fetch", "web_search"),
)

MESSAGE_BLOCKS: dict[str, Callable[[_Reader, ContentBlock, str], None]] = {
    **dict.fromkeys(READABLE_BLOCKS, _Reader.readable),
    "thinking": _Reader.thinking,
    "tool_use": _Reader.call,
    "tool_result": _Reader.result,
    **dict.fromkeys(("server_tool_use", "mcp_tool_use"), _Reader.hosted_call),
    **{f"{tool}_tool_result": _Reader.hosted_result for tool in _HOSTED_RESULTS},
    **dict.fromkeys(("tool_addition", "tool_removal"), _Reader.tool_change),
    "compaction": _Reader.compaction,
    **dict.fromkeys(("redacted_thinking", "fallback", "mcp_tool_listing"), _Reader.left_out),
}
"""What is done with each type of block in a message."""


def _call(block: ContentBlock) -> Call:
    name = member_name(option(block.toolset_name, str, ""), block.name) if block.name else ""
    return Call(block.id, name, as_json({} if block.input is None else block.input))


def _with_status(result: ContentBlock, parts: list[str | Media]) -> list[str | Media]:
    """Return a result's parts with its status in words, since no template has a place for it."""
    if result.status == "running":
        return ["Still running.", *parts]
    says_so = parts and isinstance(parts[0], str) and "error" in parts[0][:40].lower()
    return ["Error:", *parts] if (result.is_error or result.status == "failed") and not says_so else parts


def _without_ciphertext(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_ciphertext(each) for key, each in value.items() if not key.startswith("encrypted_")}
    return list(map(_without_ciphertext, value)) if isinstance(value, list) else value
