"""The record of Ollama's API."""

from functools import partial

from proxy.api.client_api import AnswerRoute, ClientApi, PlainRoute
from proxy.api.ollama import catalog, embeddings
from proxy.api.ollama.bypass import bypass
from proxy.api.ollama.names import untagged
from proxy.api.ollama.reply import OllamaReply, error_body
from proxy.api.ollama.request import read_chat, read_generate

OLLAMA = ClientApi(
    label="ollama",
    answers={
        "/api/chat": AnswerRoute(read_chat, OllamaReply, bypass=partial(bypass, "messages")),
        "/api/generate": AnswerRoute(read_generate, OllamaReply, bypass=partial(bypass, "prompt")),
    },
    plain=[
        PlainRoute("POST", "/api/embed", embeddings.embed),
        PlainRoute("POST", "/api/embeddings", embeddings.embed_one),
        PlainRoute("POST", "/api/show", catalog.show),
        PlainRoute("GET", "/api/tags", catalog.tags),
        PlainRoute("GET", "/api/ps", catalog.running),
        PlainRoute("GET", "/api/version", catalog.version),
    ],
    prefixes=("",),
    stream_type="application/x-ndjson",
    error=error_body,
    model_name=untagged,
)
