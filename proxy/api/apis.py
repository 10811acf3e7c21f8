"""The APIs that clients can speak."""

from proxy.api.chat.api import CHAT
from proxy.api.messages.api import MESSAGES
from proxy.api.ollama.api import OLLAMA
from proxy.api.responses.api import RESPONSES

CLIENT_APIS = (
    CHAT,
    MESSAGES,
    RESPONSES,
    OLLAMA,
)
