"""What vLLM and SGLang have in common: how each is detected, and how the way to its raw text is found."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

import msgspec

from proxy.backends.completions.agreement import agreed_templates
from proxy.backends.completions.raw_route import CompletionsRoute
from proxy.backends.completions.tokenizer import Speller, ids_of, tokens_in
from proxy.backends.config import ModelConfig
from proxy.backends.control_tokens import learn_control_text
from proxy.backends.openai_compatible import OpenAICompatible
from proxy.backends.published import Published, TokenizerConfig, UnpublishedError, published_as
from proxy.backends.raw import NoRawRouteError, Steering
from proxy.backends.survey import Survey
from proxy.backends.templates import TemplateSources
from proxy.core.errors import BackendError, BackendUnavailableError
from proxy.core.turn import Json
from proxy.transport.server import BackendClient, Scope

_DICTATED = "q7z"


class _Text(msgspec.Struct):
    text: str


class _Completion(msgspec.Struct):
    choices: list[_Text]


@dataclass(frozen=True, kw_only=True)
class CompletionsServer(OpenAICompatible):
    """A server with one base model, under one name or several, and perhaps with adapters for it."""

    raw = CompletionsRoute
    adds_special_tokens: ClassVar[bool] = False
    """Whether its tokenizer may put BOS before a prompt in text, whatever the request says."""

    base: str = ""
    """The first name of the base model."""
    root: str = ""
    """The folder or the repository that it was loaded from."""
    size: int = 0

    @classmethod
    async def detect(cls, survey: Survey) -> Self | None:
        listing = await survey.listing()
        if cls.owner not in listing.owners:
            return None
        first = listing.data[0]
        size = first.get("max_model_len")
        base, root = str(first.get("id")), str(first.get("root") or "")
        return cls(names=listing.names, base=base, root=root, size=size if isinstance(size, int) else 0)

    def lookups(self, model: str) -> dict[str, Json]:
        return {"/v1/models": {"data": [{"id": model, "owned_by": self.owner, "max_model_len": self.size}]}}

    async def model_name(self, client: BackendClient, asked: str) -> str:
        return asked or self.base

    @property
    def context_size(self) -> int:
        return self.size

    async def likely_template(self, name: str) -> TemplateSources | None:
        """Return none, since one that can be found is on the raw route, or was seen not to be the server's."""
        return None

    async def raw_route(self, client: BackendClient, name: str, config: ModelConfig) -> CompletionsRoute:
        if name not in self.names or not self.size:
            raise NoRawRouteError("the server does not list the model with the size of its context")
        try:
            return await self._learn_route(client, Scope(model=name), config)
        except BackendUnavailableError:
            raise
        except BackendError as error:
            raise NoRawRouteError(str(error)) from None

    async def _learn_route(self, server: BackendClient, scope: Scope, config: ModelConfig) -> CompletionsRoute:
        client, published = server.within(scope), await self._published(server, config)
        templates = await agreed_templates(client, published.sources, config)
        control_text = await learn_control_text(templates, partial(tokens_in, client))
        wedge = min(control_text.borders or control_text.known, default=None)
        if not wedge:
            raise NoRawRouteError("the chat template writes no special token, by which quoted ones could be kept apart")
        return CompletionsRoute(
            templates,
            control_text,
            scope,
            steering=await self._steering(client) if config.settings.probe else Steering.NEVER,
            speller=await Speller.learn(client, wedge),
            takes_text=not await ids_of(client, "", adds_special=self.adds_special_tokens),
            room=await self._room(server),
            defaults=self._defaults(published),
            grammar_fields=self.grammar_fields,
        )

    async def _published(self, client: BackendClient, config: ModelConfig) -> Published:
        """Return the model's template and tokens: from the server if it shows them, and else from the model's files."""
        shown = (await Survey(client).try_to_ask("/tokenizer_info", TokenizerConfig) or TokenizerConfig()).sources()
        if shown.chat_template or (config.template and shown.eos_token):
            return Published(shown, {})
        try:
            published = await published_as(await self._origin(client), may_download=True)
        except UnpublishedError as error:
            if config.template:
                return Published(shown, {})
            raise NoRawRouteError(f"its chat template was not found, so set chat_template: {error}") from None
        if not (published.sources.chat_template or config.template):
            raise NoRawRouteError("the model's files have no chat template, so set chat_template")
        return published

    async def _steering(self, client: BackendClient) -> Steering:
        """Dictate a few characters, which shows whether a grammar binds, and from where."""
        body = {"prompt": "a", "max_tokens": len(_DICTATED)} | self.grammar_fields(f'root ::= "{_DICTATED}"')
        answer = await client.look_up(CompletionsRoute.path, _Completion, body, patient=True)
        if not (answer and answer.choices):
            return Steering.NEVER
        return Steering.WHERE_NEEDED if answer.choices[0].text == _DICTATED else Steering.AFTER_REASONING

    # What the two differ in.

    @staticmethod
    @abstractmethod
    def grammar_fields(grammar: str) -> Json:
        """Return the fields that hold a grammar."""

    async def _origin(self, client: BackendClient) -> str:
        """Return the folder or the repository of the model's tokenizer."""
        return self.root

    async def _room(self, client: BackendClient) -> int:
        return self.size

    def _defaults(self, published: Published) -> Json:
        """Return the defaults of the chat route that the raw route lacks."""
        return {}
