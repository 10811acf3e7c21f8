"""llama-server's routes for raw text: `/completion`, and `/tokenize` and `/apply-template` beside it."""

import asyncio
import re
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self, TypeVar

import msgspec

from proxy.backends.config import ModelConfig
from proxy.backends.llama_server.completion import FIXED_FIELDS, PieceDecoder
from proxy.backends.llama_server.tokenizer import Ids, Pieces, learn_control_text, spelled
from proxy.backends.raw import Piece, RawRequest, RawRoute, Spelled
from proxy.backends.safeguards.fields import sampling_fields
from proxy.backends.templates import Templates, TemplateSources
from proxy.core.errors import BackendError, GatewayError
from proxy.core.turn import Json
from proxy.prompt.capabilities import QUESTION
from proxy.transport.server import BackendClient, Scope

R = TypeVar("R")

_TOKEN_LIKE = re.compile(r"<[^<>\s]+>")


class _Rendering(msgspec.Struct):
    prompt: str


@dataclass(frozen=True)
class CompletionRoute(RawRoute):
    """The way to the raw text of a model that llama-server runs."""

    scope: Scope
    maybe_end: frozenset[str]
    """The tokens that might end a turn. The server names only one of them."""

    @classmethod
    async def learn(cls, client: BackendClient, scope: Scope, sources: TemplateSources, config: ModelConfig) -> Self:
        """Compile the model's templates, and ask the server for its tokens and defaults. Raises TemplateError."""
        client, bos, eos = client.within(scope), sources.bos_token, sources.eos_token
        empty = await client.look_up("/tokenize", Pieces, {"content": "", "add_special": True, "with_pieces": True})
        adds_bos = any(token.get("piece") == bos for token in (empty.tokens if empty else ()))
        rendering = None
        with suppress(GatewayError):  # old builds refuse some templates
            question = {"messages": [QUESTION], "tool_choice": "none"}
            rendering = await client.look_up("/apply-template", _Rendering, question)
        templates = await asyncio.to_thread(Templates, sources, config, adds_bos, rendering.prompt if rendering else "")

        source = config.template or sources.chat_template
        texts = [source, sources.chat_template_tool_use, bos]
        maybe_end = frozenset(_TOKEN_LIKE.findall(source)) | ({eos} - {""})
        return cls(templates, await learn_control_text(client, templates.chat, texts, eos), scope, maybe_end)

    async def spell(self, client: BackendClient, prompt: str, mark: str) -> Spelled:
        return await spelled(client.within(self.scope), self.control_text, prompt, mark)

    async def count(self, client: BackendClient, prompt: str | Spelled) -> int:
        found = await client.within(self.scope).look_up("/tokenize", Ids, {"content": prompt, "add_special": True})
        if not found:
            raise BackendError("the backend's /tokenize is not llama-server's")
        return len(found.tokens)

    def body(self, request: RawRequest) -> Json:
        fields = sampling_fields(request.turn.sampling, request.grammar)
        fields |= {"prompt": request.prompt, "preserved_tokens": request.markers}
        if request.max_tokens is not None:
            fields["n_predict"] = request.max_tokens
        if request.turn.top_logprobs is not None:
            fields["n_probs"] = max(request.turn.top_logprobs, 1)
        if request.may_hang_up:
            fields["timings_per_token"] = True
        return fields | FIXED_FIELDS

    def complete(
        self, client: BackendClient, body: Json, handle: Callable[[list[Piece]], R | None]
    ) -> AsyncGenerator[R]:
        return client.within(self.scope).stream("/completion", body, PieceDecoder(self.maybe_end), handle)
