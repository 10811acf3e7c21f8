"""The record of OpenAI's Responses API."""

from proxy.api.client_api import AnswerRoute, ClientApi, CountRoute
from proxy.api.errors import envelope
from proxy.api.responses.compaction import CompactionReply, read_compaction
from proxy.api.responses.reply import ResponsesReply
from proxy.api.responses.request import read_request
from proxy.api.responses.stored import conversations, responses
from proxy.core.errors import ContextOverflowError, GatewayError
from proxy.core.turn import Json


def _count(tokens: int) -> Json:
    return {"object": "response.input_tokens", "input_tokens": tokens}


def _error_body(error: GatewayError) -> Json:
    body = envelope(error)
    if isinstance(error, ContextOverflowError):  # by these words, clients know to compact
        body["error"]["message"] = f"Your input exceeds the context window of this model: {error}"
    return body


RESPONSES = ClientApi(
    label="responses",
    answers={
        "/responses": AnswerRoute(read_request, ResponsesReply),
        "/responses/compact": AnswerRoute(read_compaction, CompactionReply, is_kept=False),
    },
    counts={"/responses/input_tokens": CountRoute(read_request, _count)},
    stored={
        "/responses/{id}": {"GET": responses.read, "DELETE": responses.delete},
        "/responses/{id}/cancel": {"POST": responses.cancel},
        "/responses/{id}/input_items": {"GET": responses.list_input},
        "/conversations": {"POST": conversations.create},
        "/conversations/{id}": {
            "GET": conversations.read,
            "POST": conversations.update,
            "DELETE": conversations.delete,
        },
        "/conversations/{id}/items": {"GET": conversations.list_items, "POST": conversations.create_items},
        "/conversations/{id}/items/{item}": {"GET": conversations.read_item, "DELETE": conversations.delete_item},
    },
    error=_error_body,
    recall=responses.ResponseState,
    passes_other_methods=True,
)
