"""What `/tokenize` and `/detokenize` are used for: the server's own prompts, its tokens, and spelling quoted text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self, TypeVar

import msgspec

from proxy.backends.control_tokens import ANCHOR
from proxy.core.errors import BackendError
from proxy.core.turn import Json
from proxy.prompt.control_text import Quoted, Segment
from proxy.runtime.offload import pacing
from proxy.transport.server import BackendClient

T = TypeVar("T")

_TOKEN_LIKE = re.compile(r"<[^<>\s'\"]{1,64}>|\[/?[A-Z_]{1,32}\]|◁[^▷\s]{1,32}▷|\]<\]\w{1,32}\[>\[")


class _Ids(msgspec.Struct):
    tokens: list[int]


class _Count(msgspec.Struct):
    count: int


class _Text(msgspec.Struct):
    prompt: str = ""
    text: str = ""


async def ids_of(client: BackendClient, text: str, adds_special: bool = False) -> list[int]:
    """Return the tokens of a text, in which special tokens count."""
    return (await _tokenized(client, _Ids, text, adds_special)).tokens


async def count_of(client: BackendClient, text: str) -> int:
    """Return the number of tokens in a text."""
    return (await _tokenized(client, _Count, text, adds_special=False)).count


async def _tokenized(client: BackendClient, shape: type[T], text: str, adds_special: bool) -> T:
    found = await client.look_up("/tokenize", shape, {"prompt": text, "add_special_tokens": adds_special})
    if not found:
        raise BackendError("the backend's /tokenize takes no prompt")
    return found


async def servers_prompt(client: BackendClient, request: Json) -> str:
    """Return the prompt that the server makes of a chat request, or "" if it does not show that."""
    ids = await client.look_up("/tokenize", _Ids, request)
    if not ids:
        return ""
    text = await client.look_up("/detokenize", _Text, {"tokens": ids.tokens, "skip_special_tokens": False})
    return text.prompt or text.text if text else ""


async def tokens_in(client: BackendClient, text: str) -> list[str]:
    """Return the words of markup in a text that are one token each."""
    return [word for word in dict.fromkeys(_TOKEN_LIKE.findall(text)) if len(await ids_of(client, word)) == 1]


@dataclass(frozen=True)
class Speller:
    """The way to tokenize a prompt in parts, with one request, on a server that knows no plain text.

    A special token, the `wedge`, is put between two parts, so that no token spans them, and then taken out again.
    """

    wedge: str
    wedge_id: int
    anchor: list[int]
    """The tokens of `ANCHOR` after the wedge."""

    @classmethod
    async def learn(cls, client: BackendClient, wedge: str) -> Self:
        """Return the speller with a special token as its wedge."""
        wedge_id, *anchor = await ids_of(client, wedge + ANCHOR)
        return cls(wedge, wedge_id, anchor)

    async def spelled(self, client: BackendClient, prompt: Sequence[Segment]) -> list[int]:
        """Return the tokens of a prompt. None of them spans two parts of a `Quoted`."""
        text, are_ours = await pacing.paced(partial(self._wedged, prompt))
        ids = await ids_of(client, text)
        if ids.count(self.wedge_id) != len(are_ours):
            raise BackendError(f"the backend's tokenizer does not keep {self.wedge} whole")
        return await pacing.paced(lambda: list(self._without_wedges(ids, iter(are_ours))))

    def _wedged(self, prompt: Sequence[Segment]) -> tuple[str, list[bool]]:
        """Return the prompt as text, and for each wedge in it whether it is ours, and not the template's."""
        texts, are_ours = [], []
        for segment in prompt:
            for number, part in enumerate(segment.parts if isinstance(segment, Quoted) else [segment]):
                if number:
                    texts.append(self.wedge + ANCHOR)
                    are_ours.append(True)
                texts.append(part)
                are_ours += [False] * part.count(self.wedge)
        return "".join(texts), are_ours

    def _without_wedges(self, ids: list[int], are_ours: Iterator[bool]) -> Iterator[int]:
        position = 0
        while position < len(ids):
            token, position = ids[position], position + 1
            if token != self.wedge_id or not next(are_ours):
                yield token
            elif ids[position : position + len(self.anchor)] == self.anchor:
                position += len(self.anchor)
