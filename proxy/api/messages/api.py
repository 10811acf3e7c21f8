"""The record of Anthropic's Messages API."""

from proxy.api.client_api import AnswerRoute, ClientApi, CountRoute
from proxy.api.messages.errors import error_body
from proxy.api.messages.reply import MessagesReply
from proxy.api.messages.request import read_request
from proxy.api.messages.threads import ThreadState

MESSAGES = ClientApi(
    label="messages",
    answers={"/messages": AnswerRoute(read_request, MessagesReply)},
    counts={"/messages/count_tokens": CountRoute(read_request, lambda tokens: {"input_tokens": tokens})},
    error=error_body,
    recall=ThreadState,
)
