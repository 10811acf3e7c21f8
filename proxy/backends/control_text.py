"""Keeping text that spells a control token from becoming that token, and so from opening a turn of its own.

Such text is marked in a user's or a tool's message before the template is rendered. In the prompt, each stretch
between two real control tokens that holds a mark is then sent as token ids, made without special tokens.
"""

import re
import secrets
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import groupby

import msgspec

from proxy.backends.server import Line
from proxy.errors import BackendError
from proxy.turn import Json, Turn

Spelled = list[str | int]
"""A prompt as llama-server takes it: text, in which control tokens count, and token ids."""

_USUAL = r"<[|｜][^<>\s]{1,64}[|｜]>"  # GGUF conversion makes every such token a control token
_TOKEN_LIKE = re.compile(r"[^\w\s]\S+[^\w\s]")
_APART = -1  # no token's id, so it parts the texts of one request


class Ids(msgspec.Struct):
    tokens: list[int]


class Pieces(msgspec.Struct):
    tokens: list[Json]


class ControlText:
    def __init__(self, spellings: Collection[str] = ()) -> None:
        known = "|".join([*map(re.escape, sorted(spellings, key=len, reverse=True)), _USUAL])
        self._token = re.compile(f"({known})")
        self._first_character = re.compile(f"(?={known}).")  # spellings can overlap

    def marked(self, turn: Turn) -> tuple[Turn, str]:
        """The turn to render, and its mark, which is empty if there is none."""
        mark, messages = "", list(turn.messages)
        for index, message in enumerate(messages):
            if message.role in ("user", "tool") and self._token.search(message.content):
                mark = mark or "x" + secrets.token_hex(12)
                messages[index] = replace(message, content=self._first_character.sub(rf"\g<0>{mark}", message.content))
        return (replace(turn, messages=tuple(messages)) if mark else turn), mark

    async def spelled(self, line: Line, prompt: str, mark: str) -> Spelled:
        stretches = self._token.split(prompt)
        ids = iter(await _as_text(line, [text.replace(mark, "") for text in stretches if mark in text]))
        spelled: Spelled = [""]  # the server adds BOS only to a prompt that begins with text
        for is_marked, group in groupby(stretches, lambda text: mark in text):
            spelled += next(ids) if is_marked else ["".join(group)]
        return spelled[1:] if isinstance(spelled[1], str) else spelled

    @classmethod
    async def learned(cls, line: Line, sample: str) -> "ControlText":
        """`sample` holds the tokens that frame a turn."""
        found = await line.look_up("/tokenize", Pieces, {"content": sample, "with_pieces": True}) or Pieces([])
        pieces = {piece: token.get("id") for token in found.tokens if isinstance(piece := token.get("piece"), str)}
        candidates = list(filter(_TOKEN_LIKE.fullmatch, pieces))
        as_text = await _as_text(line, candidates)
        return cls([text for text, ids in zip(candidates, as_text, strict=True) if pieces[text] not in ids])


async def _as_text(line: Line, texts: Sequence[str]) -> list[list[int]]:
    if not texts:
        return []
    content = [part for text in texts for part in (text, _APART)]
    found = await line.look_up("/tokenize", Ids, {"content": content, "parse_special": False}) or Ids([])
    groups = [list(ids) for is_text, ids in groupby(found.tokens, lambda token: token != _APART) if is_text]
    if len(groups) != len(texts):
        raise BackendError("the backend's /tokenize is not llama-server's")
    return groups
