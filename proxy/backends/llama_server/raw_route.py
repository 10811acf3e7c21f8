"""llama-server's routes for raw text: `/completion`, and `/tokenize` and `/apply-template` beside it."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import msgspec

from proxy.backends.config import ModelConfig
from proxy.backends.control_tokens import learn_control_text
from proxy.backends.llama_server.checkpoints import Checkpoints
from proxy.backends.llama_server.completion import FIXED_FIELDS, PieceDecoder
from proxy.backends.llama_server.drafts import Scorer
from proxy.backends.llama_server.tokenizer import Ids, Pieces, spelled, tokens_in
from proxy.backends.raw import Encoded, Piece, R, RawRequest, RawRoute
from proxy.backends.safeguards.fields import fields_of, sampling_fields
from proxy.backends.templates import Templates, TemplateSources
from proxy.core.errors import BackendError, GatewayError
from proxy.core.turn import Json, Turn
from proxy.prompt.capabilities import QUESTION
from proxy.prompt.control_text import Segment
from proxy.runtime.offload import pacing
from proxy.transport.server import BackendClient, Scope

_OF_CHATS = ("metadata", "user", "store", "service_tier", "modalities", "prediction", "continue_final_message")
_OF_CACHES = ("id_slot", "lora")


class _Rendering(msgspec.Struct):
    prompt: str


@dataclass(frozen=True)
class CompletionRoute(RawRoute):
    """The way to the raw text of a model that llama-server runs."""

    path = "/completion"

    slots: int
    checkpoints: Checkpoints

    @classmethod
    async def learn(
        cls,
        client: BackendClient,
        scope: Scope,
        sources: TemplateSources,
        config: ModelConfig,
        slots: int,
        checkpoints: Checkpoints,
    ) -> Self:
        """Compile the model's templates, and ask the server for its tokens and defaults. Raises TemplateError."""
        client, bos = client.within(scope), sources.bos_token
        empty = await client.look_up("/tokenize", Pieces, {"content": "", "add_special": True, "with_pieces": True})
        adds_bos = any(token.get("piece") == bos for token in (empty.tokens if empty else ()))
        rendering = None
        with suppress(GatewayError):  # old builds refuse some templates
            question = {"messages": [QUESTION], "tool_choice": "none"}
            rendering = await client.look_up("/apply-template", _Rendering, question)
        templates = await asyncio.to_thread(Templates, sources, config, adds_bos, rendering.prompt if rendering else "")
        return cls(
            templates, await learn_control_text(templates, partial(tokens_in, client)), scope, slots, checkpoints
        )

    def primer_in(self, prompt: str, turn: Turn) -> str:
        return self.checkpoints.prefix_of(prompt, turn, self.control_text)

    async def prime(self, client: BackendClient, primer: Encoded, turn: Turn) -> int | None:
        self.checkpoints.are_used = False  # unless this request shows it again
        asked = {name: value for name, value in fields_of(turn, self.slots).items() if name in _OF_CACHES}
        body = asked | FIXED_FIELDS | {"prompt": primer, "n_predict": 0}
        client = replace(client, listener=None)  # it is no part of the client's answer
        return [pieces[-1].cached async for pieces in self.complete(client, body, list)][-1]

    async def encode(self, client: BackendClient, prompt: Sequence[Segment]) -> Encoded:
        return await spelled(client.within(self.scope), prompt)

    async def count(self, client: BackendClient, prompt: Encoded) -> int:
        found = await client.within(self.scope).look_up("/tokenize", Ids, {"content": prompt, "add_special": True})
        if not found:
            raise BackendError("the backend's /tokenize is not llama-server's")
        return len(found.tokens)

    async def body(self, client: BackendClient, request: RawRequest) -> Json:
        return await pacing.paced(partial(self._body, request))

    def _body(self, request: RawRequest) -> Json:
        asked = {name: value for name, value in fields_of(request.turn, self.slots).items() if name not in _OF_CHATS}
        fields = sampling_fields(asked, request.grammar)
        fields |= {"prompt": request.prompt, "preserved_tokens": request.markers}
        if request.max_tokens is not None:
            fields["n_predict"] = request.max_tokens
        if request.turn.top_logprobs is not None:
            fields["n_probs"] = max(request.turn.top_logprobs, 1)
        if request.may_hang_up:
            fields["timings_per_token"] = True
        return fields | FIXED_FIELDS

    @classmethod
    def decoder(cls, maybe_end: frozenset[str] = frozenset()) -> PieceDecoder:
        return PieceDecoder(maybe_end)

    def complete(
        self, client: BackendClient, body: Json, handle: Callable[[list[Piece]], R | None]
    ) -> AsyncGenerator[R]:
        if "n_probs" in body:
            return Scorer(partial(self._stream, client), body, handle).results()
        return self._stream(client, body, handle)

    def _stream(
        self, client: BackendClient, body: Json, handle: Callable[[list[Piece]], R | None]
    ) -> AsyncGenerator[R]:
        decoder = PieceDecoder(self.templates.maybe_end, self.checkpoints.learn)
        return client.within(self.scope).stream(self.path, body, decoder, handle)
