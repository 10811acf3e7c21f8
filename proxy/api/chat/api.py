"""The record of OpenAI's Chat Completions."""

from proxy.api.chat.reply import ChatReply
from proxy.api.chat.request import read_request
from proxy.api.client_api import AnswerRoute, ClientApi

CHAT = ClientApi(label="chat", answers={"/chat/completions": AnswerRoute(read_request, ChatReply)})
