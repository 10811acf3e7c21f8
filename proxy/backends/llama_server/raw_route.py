"""The raw path's side of llama-server's protocol, which the built-in engine speaks too."""

import asyncio
import re
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from proxy.backends.config import ModelConfig
from proxy.backends.discovery import Props
from proxy.backends.llama_server.completion import FIXED_FIELDS, Piece, PieceDecoder
from proxy.backends.llama_server.tokenizer import Ids, Pieces, Spelled, learn_control_text
from proxy.backends.templates import Templates
from proxy.core.errors import BackendError, GatewayError
from proxy.core.turn import Json
from proxy.prompt.capabilities import QUESTION
from proxy.prompt.control_text import ControlText
from proxy.transport.server import BackendClient

R = TypeVar("R")

_TOKEN_LIKE = re.compile(r"<[^<>\s]+>")


class _Rendering(msgspec.Struct):
    prompt: str


@dataclass(frozen=True, slots=True)
class Llama:
    templates: Templates
    control_text: ControlText
    maybe_end: frozenset[str]
    """The tokens that might end a turn. Servers name only one of them."""

    @classmethod
    async def studied(cls, client: BackendClient, props: Props, config: ModelConfig) -> "Llama":
        """Raises TemplateError."""
        empty = await client.look_up("/tokenize", Pieces, {"content": "", "add_special": True, "with_pieces": True})
        adds_bos = any(token.get("piece") == props.bos_token for token in (empty.tokens if empty else ()))
        rendering = None
        with suppress(GatewayError):  # old builds refuse some templates
            question = {"messages": [QUESTION], "tool_choice": "none"}
            rendering = await client.look_up("/apply-template", _Rendering, question)
        templates = await asyncio.to_thread(Templates, props, config, adds_bos, rendering.prompt if rendering else "")

        source = config.template or props.chat_template
        texts = [source, props.chat_template_tool_use, props.bos_token]
        maybe_end = frozenset(_TOKEN_LIKE.findall(source)) | ({props.eos_token} - {""})
        return cls(templates, await learn_control_text(client, templates.chat, texts, props.eos_token), maybe_end)

    async def count(self, client: BackendClient, prompt: str | Spelled) -> int:
        if not (found := await client.look_up("/tokenize", Ids, {"content": prompt, "add_special": True})):
            raise BackendError("the backend's /tokenize is not llama-server's")
        return len(found.tokens)

    def complete(
        self, client: BackendClient, fields: Json, handle: Callable[[list[Piece]], R | None]
    ) -> AsyncGenerator[R]:
        return client.stream("/completion", fields | FIXED_FIELDS, PieceDecoder(self.maybe_end), handle)
