"""The log probabilities that llama-server leaves out for the tokens which it has drafted.

Builds from b8224 to at least b9222 do that, and the later ones cannot be told not to draft. So from the first such
token on, the answer waits for its end. Each of them is then forced once more, which makes the server score it.
"""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any, Generic

from proxy.backends.llama_server.completion import FIXED_FIELDS
from proxy.backends.raw import Piece, R
from proxy.core.turn import Json

_FORCED = 1000.0  # a bias, which the reported probabilities do not include
_KEPT = ("n_probs", "preserved_tokens", "id_slot", "lora")

Completing = Callable[[Json, Callable[[list[Piece]], Any]], AsyncGenerator[Any]]
"""A function that streams the pieces for one body through a handler."""


class Scorer(Generic[R]):
    """One request for text with log probabilities, whose pieces go to `handle`."""

    def __init__(self, complete: Completing, body: Json, handle: Callable[[list[Piece]], R | None]) -> None:
        self._complete = complete
        self._body = body
        self._handle = handle
        self._context: list[Any] = [body["prompt"]] if isinstance(body["prompt"], str) else list(body["prompt"])
        self._waiting: list[Piece] = []

    async def results(self) -> AsyncGenerator[R]:
        """Yield what the handler returns, as `RawRoute.complete` does."""
        async with aclosing(self._complete(self._body, self._take)) as results:
            async for result in results:
                yield result
        for piece in self._waiting:
            if _is_unscored(piece):
                await self._score(piece)
            if result := self._pass(piece):
                yield result

    def _take(self, pieces: list[Piece]) -> R | None:
        first = 0 if self._waiting else next((at for at, each in enumerate(pieces) if _is_unscored(each)), len(pieces))
        self._waiting += pieces[first:]
        return self._pass(*pieces[:first]) if first else None

    def _pass(self, *pieces: Piece) -> R | None:
        for piece in pieces:
            if piece.text:  # of a character that has several tokens, the server names only the last
                self._context += piece.tokens if piece.text.isascii() else [piece.text]
        return self._handle(list(pieces))

    async def _score(self, piece: Piece) -> None:
        forced = {"prompt": self._context, "n_predict": 1, "temperature": 0, "logit_bias": [[piece.tokens[0], _FORCED]]}
        body = {name: self._body[name] for name in _KEPT if name in self._body} | forced | FIXED_FIELDS
        answers = [answer async for pieces in self._complete(body, list) for answer in pieces]
        piece.logprobs = next((answer.logprobs for answer in answers if answer.text == piece.text), None)
        piece.was_scored_again = True


def _is_unscored(piece: Piece) -> bool:
    return bool(piece.text and piece.tokens) and not piece.logprobs
