"""The way to raw text through `/v1/completions`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from proxy.backends.completions.tokenizer import Speller, count_of
from proxy.backends.completions.wire import CompletionsDecoder
from proxy.backends.raw import Encoded, RawRequest, RawRoute
from proxy.backends.safeguards.fields import fields_of
from proxy.core.errors import ContextOverflowError
from proxy.core.turn import Json, Turn
from proxy.prompt.control_text import Segment
from proxy.transport.server import BackendClient

_FIXED_FIELDS: Json = {
    "stream": True,
    "stream_options": {"include_usage": True, "continuous_usage_stats": True},
    "add_special_tokens": False,  # the template writes them
    "skip_special_tokens": False,
    "spaces_between_special_tokens": False,
}
# With these a client changes the server's own prompt or parser, or brings a constraint in the server's own words.
_OF_CHATS = frozenset(
    {"chat_template", "documents", "add_generation_prompt", "add_special_tokens", "echo", "input_ids"}
    | {"separate_reasoning", "include_reasoning", "thinking_token_budget", "use_beam_search"}
    | {"structured_outputs", "regex", "ebnf", "json_schema", "stop_regex", "truncate_prompt_tokens"}
)
_ESCAPE = re.compile(r"\\(?:x(..)|.)")


def for_xgrammar(grammar: str) -> str:
    r"""Return GBNF with `\u00HH` for each `\xHH`, after which xgrammar would read on as long as it finds digits."""
    return _ESCAPE.sub(lambda found: rf"\u00{found[1]}" if found[1] else found[0], grammar)


@dataclass(frozen=True, kw_only=True)
class CompletionsRoute(RawRoute):
    """The way to the raw text of a model that vLLM or SGLang runs."""

    path = "/v1/completions"

    speller: Speller
    takes_text: bool
    """Whether the server tokenizes a prompt as it is, and puts nothing before it."""
    room: int
    """The tokens that a prompt and the limit for its answer may have together."""
    defaults: Json
    grammar_fields: Callable[[str], Json]

    def takes(self, turn: Turn) -> bool:
        return _OF_CHATS.isdisjoint(turn.options) and not turn.decoding.is_lazy

    def lookups(self) -> dict[str, Json]:
        sources = self.templates.sources
        return {"/tokenizer_info": {"bos_token": sources.bos_token, "eos_token": sources.eos_token}}

    async def encode(self, client: BackendClient, prompt: Sequence[Segment]) -> Encoded:
        if self.takes_text and len(prompt) == 1 and isinstance(prompt[0], str):
            return prompt[0]
        return await self.speller.spelled(client.within(self.scope), prompt)

    async def count(self, client: BackendClient, prompt: Encoded) -> int:
        return await count_of(client.within(self.scope), prompt) if isinstance(prompt, str) else len(prompt)

    async def body(self, client: BackendClient, request: RawRequest) -> Json:
        turn, fields = request.turn, self.defaults | fields_of(request.turn)
        if grammar := fields.pop("grammar", None) or request.grammar:
            fields |= self.grammar_fields(for_xgrammar(grammar))
        if turn.top_logprobs is not None:
            fields["logprobs"] = max(turn.top_logprobs, 1)
        return fields | _FIXED_FIELDS | {"prompt": request.prompt, "max_tokens": await self._limit(client, request)}

    async def _limit(self, client: BackendClient, request: RawRequest) -> int:
        """Return the answer's limit. The server takes 16 if there is none, and refuses one beyond its context."""
        prompt, wanted = request.prompt, request.max_tokens or self.room
        most_tokens = len(prompt.encode()) + 1 if isinstance(prompt, str) else len(prompt)
        if most_tokens + wanted <= self.room:
            return wanted
        size = await self.count(client, prompt)
        if size >= self.room:
            raise ContextOverflowError(sizes=(size, self.room))
        return min(wanted, self.room - size)

    @classmethod
    def decoder(cls, maybe_end: frozenset[str] = frozenset()) -> CompletionsDecoder:
        return CompletionsDecoder()
