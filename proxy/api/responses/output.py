"""The output items of the Responses API. Each is made of one block of the answer, and has events of its own.

An event is encoded before the next is made, so an item can be filled in as it goes.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from proxy.api.blocks import OutputBlock
from proxy.api.encoded import encode_text
from proxy.api.free_text import free_text_in
from proxy.api.replies import new_id
from proxy.api.responses.client_tools import SHELL, ClientTool
from proxy.api.responses.request import ResponsesRequest
from proxy.api.responses.tools import ToolKey, function_key
from proxy.core.turn import Json

NamedEvent = tuple[str, Json]
"""An event's type, less its prefix `response.`, and its fields."""


class OutputItem(ABC):
    """The writer of one item, which is `fields`."""

    def __init__(self, index: int, id_prefix: str, fields: Json) -> None:
        self.fields: Json = {"id": new_id(id_prefix), "status": "in_progress"} | fields
        self._index = index
        self._place: Json = {"item_id": self.fields["id"], "output_index": index}

    def begin(self) -> Iterator[NamedEvent]:
        """Yield the events with which the item begins."""
        yield self._announced("added")

    def delta(self, text: object, logprobs: tuple[Json, ...]) -> NamedEvent | None:
        """Return the event for a piece of the block's text, or None if the item can show its text only when whole."""
        return None

    def end(self, block: OutputBlock) -> Iterator[NamedEvent]:
        """Complete the item, and yield the events with which it ends."""
        yield from self._filled(block)
        self.fields["status"] = "incomplete" if block.is_cut else "completed"
        yield self._announced("done")

    @abstractmethod
    def _filled(self, block: OutputBlock) -> Iterator[NamedEvent]:
        """Put the block's text into the item, and yield the events that say so."""

    def _announced(self, stage: str) -> NamedEvent:
        return f"output_item.{stage}", {"output_index": self._index, "item": self.fields}


class _Text(OutputItem):
    """An item with one part of text."""

    _stem, _part_stem, _index_name = "output_text", "content_part", "content_index"

    def __init__(self, index: int, id_prefix: str, fields: Json) -> None:
        super().__init__(index, id_prefix, fields | {"content": []})
        self._place[self._index_name] = 0

    def begin(self) -> Iterator[NamedEvent]:
        yield from super().begin()
        yield f"{self._part_stem}.added", self._place | {"part": self._part("", [])}

    def delta(self, text: object, logprobs: tuple[Json, ...]) -> NamedEvent:
        return f"{self._stem}.delta", self._place | {"delta": text, "logprobs": logprobs}

    def _filled(self, block: OutputBlock) -> Iterator[NamedEvent]:
        part = self._part(block.text, block.logprobs)
        self.fields |= self._holding(part)
        yield f"{self._stem}.done", self._place | {name: part[name] for name in ("text", "logprobs") if name in part}
        yield f"{self._part_stem}.done", self._place | {"part": part}

    def _part(self, text: str, logprobs: list[Json]) -> Json:
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs}

    def _holding(self, part: Json) -> Json:
        return {"content": [part]}


class _Reasoning(_Text):
    _stem, _part_type = "reasoning_text", "reasoning_text"

    def __init__(self, index: int, is_encoded: bool) -> None:
        super().__init__(index, "rs_", {"type": "reasoning", "summary": []})
        self._is_encoded = is_encoded

    def delta(self, text: object, logprobs: tuple[Json, ...]) -> NamedEvent:
        return f"{self._stem}.delta", self._place | {"delta": text}

    def _part(self, text: str, logprobs: list[Json]) -> Json:
        return {"type": self._part_type, "text": text}

    def _holding(self, part: Json) -> Json:
        encoded = {"encrypted_content": encode_text(part["text"])} if self._is_encoded else {}
        return {"content": [part | {"type": "reasoning_text"}]} | encoded


class _Summary(_Reasoning):
    """Reasoning that is streamed as its own summary."""

    _stem, _part_type = "reasoning_summary_text", "summary_text"
    _part_stem, _index_name = "reasoning_summary_part", "summary_index"

    def _holding(self, part: Json) -> Json:
        return super()._holding(part) | {"summary": [part]}


class _FunctionCall(OutputItem):
    def __init__(self, index: int, key: ToolKey, call_id: str) -> None:
        super().__init__(index, "fc_", {"type": "function_call", "call_id": call_id, **_named(key), "arguments": ""})

    def delta(self, text: object, logprobs: tuple[Json, ...]) -> NamedEvent:
        return "function_call_arguments.delta", self._place | {"delta": text}

    def _filled(self, block: OutputBlock) -> Iterator[NamedEvent]:
        self.fields["arguments"] = block.text
        yield "function_call_arguments.done", self._place | {"name": self.fields["name"], "arguments": block.text}


class _CustomCall(OutputItem):
    """A call whose free text is known only when the JSON around it is complete."""

    def __init__(self, index: int, key: ToolKey, call_id: str) -> None:
        super().__init__(index, "ctc_", {"type": "custom_tool_call", "call_id": call_id, **_named(key), "input": ""})

    def _filled(self, block: OutputBlock) -> Iterator[NamedEvent]:
        text = self.fields["input"] = "" if block.is_cut else free_text_in(block.text)
        yield "custom_tool_call_input.delta", self._place | {"delta": text}
        yield "custom_tool_call_input.done", self._place | {"name": self.fields["name"], "input": text}


class _ClientCall(OutputItem):
    """A call to a tool of OpenAI's making. It begins only when it is whole, as its item needs some arguments at once.

    Such an item cannot hold a call that was cut off. That becomes an incomplete `function_call`, which nobody runs.
    """

    def __init__(self, index: int, tool: ClientTool, call_id: str) -> None:
        super().__init__(index, tool.id_prefix, {"type": tool.item_type, "call_id": call_id})
        self._tool = tool

    def begin(self) -> Iterator[NamedEvent]:
        yield from ()

    def end(self, block: OutputBlock) -> Iterator[NamedEvent]:
        arguments = _arguments(block)
        if arguments is not None:
            self.fields |= self._tool.fields_for(arguments)
            yield from super().end(block)
            return
        plain = _FunctionCall(self._index, function_key(block.name), self.fields["call_id"])
        self.fields = plain.fields
        yield from plain.begin()
        yield plain.delta(block.text, ())
        yield from plain.end(block)

    def _filled(self, block: OutputBlock) -> Iterator[NamedEvent]:
        if self._tool.name != SHELL.name:
            yield self._announced("added")
            return
        action = self.fields["action"]
        self.fields["action"] = action | {"commands": []}  # a client adds those of the events to these
        yield self._announced("added")
        self.fields["action"] = action
        for index, command in enumerate(action.get("commands", ())):
            place = {"output_index": self._index, "command_index": index}
            yield "shell_call_command.added", place | {"command": ""}
            yield "shell_call_command.delta", place | {"delta": command}
            yield "shell_call_command.done", place | {"command": command}


def item_for(block: OutputBlock, request: ResponsesRequest) -> OutputItem:
    """Return the item for a block that has just begun. A call to a tool that was not declared is a function's."""
    if block.kind == "text":
        return _Text(block.index, "msg_", {"type": "message", "role": "assistant"})
    if block.kind == "reasoning":
        return (_Summary if request.summarizes_reasoning else _Reasoning)(block.index, request.encodes_reasoning)
    tool, call_id = request.declared.get(block.name), new_id("call_")
    if not tool:
        return _FunctionCall(block.index, function_key(block.name), call_id)
    if isinstance(tool.form, ClientTool):
        return _ClientCall(block.index, tool.form, call_id)
    return (_CustomCall if tool.form == "custom" else _FunctionCall)(block.index, tool.key, call_id)


def _named(key: ToolKey) -> Json:
    return {"name": key.name} | ({"namespace": key.namespace} if key.namespace else {})


def _arguments(block: OutputBlock) -> Json | None:
    if not block.is_cut:
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(block.text, type=Json)
    return None
