"""`POST /v1/responses/compact`. It is a response to `compaction_trigger`, with the items that stay put before it."""

from dataclasses import dataclass

from proxy.api.replies import new_id
from proxy.api.responses.items import TRIGGER, outlasts_compaction
from proxy.api.responses.reply import ResponsesReply
from proxy.api.responses.request import ResponsesRequest, read_request
from proxy.core.turn import Json, Turn
from proxy.runtime.settings import ReasoningFormat


@dataclass(frozen=True, slots=True)
class CompactionRequest:
    """A request to compact a conversation, with the items that are `kept` as they are."""

    response: ResponsesRequest
    kept: list[Json]
    stream = False

    @property
    def turn(self) -> Turn:
        return self.response.turn

    @property
    def model(self) -> str:
        return self.response.model


class CompactionReply(ResponsesReply):
    """The writer of a compacted conversation, which is never streamed."""

    def __init__(self, request: CompactionRequest, _: ReasoningFormat, model: str, own_fields: Json) -> None:
        super().__init__(request.response, "none", model, own_fields)
        self._kept = request.kept

    def result(self) -> Json:
        response = super().result()
        shared = {name: response[name] for name in ("id", "created_at", "usage")}
        return shared | {"object": "response.compaction", "output": self._kept + response["output"]}


def read_compaction(fields: Json) -> CompactionRequest:
    """Parse the fields of a request to compact, or raise a `RequestError` that names the faulty one."""
    given = fields.get("input", [])
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    response = read_request(fields | {"input": [*items, {"type": TRIGGER}] if isinstance(items, list) else items})
    return CompactionRequest(response, [_as_output(item) for item in items if outlasts_compaction(item)])


def _as_output(item: Json) -> Json:
    """Return an item with an id, and without the short forms that only a request may have."""
    if (item.get("type") or "message") != "message":
        return item | {"id": item.get("id") or new_id("item_")}
    content = item["content"] or ""
    parts = [{"type": "input_text", "text": content}] if isinstance(content, str) else content
    parts = [{"detail": "auto"} | part if part["type"] == "input_image" else part for part in parts]
    return item | {"id": item.get("id") or new_id("msg_"), "type": "message", "status": "completed", "content": parts}
