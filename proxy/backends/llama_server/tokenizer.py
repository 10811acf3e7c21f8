"""What llama-server's `/tokenize` is used for: finding a template's tokens, and spelling text that only quotes them."""

import re
from collections.abc import Sequence
from itertools import groupby

import msgspec

from proxy.backends.control_tokens import ANCHOR
from proxy.core.errors import BackendError
from proxy.core.turn import Json
from proxy.prompt.control_text import Quoted, Segment
from proxy.runtime.offload import pacing
from proxy.transport.server import BackendClient

_TOKEN_LIKE = re.compile(r"[^\w\s]\S+[^\w\s]")
_LETTER = re.compile(r"[^\W\d_]")
_APART = -1  # no token's id, so it parts the texts of one request


class Ids(msgspec.Struct):
    """The answer of `/tokenize`."""

    tokens: list[int]


class Pieces(msgspec.Struct):
    """The answer of `/tokenize` under `with_pieces`."""

    tokens: list[Json]


async def tokens_in(client: BackendClient, sample: str) -> list[str]:
    """Return the tokens of markup in a text."""
    found = await client.look_up("/tokenize", Pieces, {"content": sample, "with_pieces": True}) or Pieces([])
    pieces = {piece: token.get("id") for token in found.tokens if isinstance(piece := token.get("piece"), str)}
    candidates = list(filter(_TOKEN_LIKE.fullmatch, pieces))
    # An added token is one token as plain text too. Its letters tell it from an ordinary one, such as `":"`.
    as_text = zip(candidates, await _as_text(client, candidates), strict=True)
    return [text for text, ids in as_text if pieces[text] not in ids or _LETTER.search(text)]


async def spelled(client: BackendClient, prompt: Sequence[Segment]) -> str | list[str | int]:
    """Return a prompt as llama-server takes it: as text, with token ids in place of each stretch that is quoted."""
    if len(prompt) == 1 and isinstance(prompt[0], str):
        return prompt[0]

    def texts() -> list[str]:
        found = {ANCHOR: None}
        for first, *others in (segment.parts for segment in prompt if isinstance(segment, Quoted)):
            found |= dict.fromkeys([first, *(ANCHOR + other for other in others)])
        return list(found)

    def joined() -> list[str | int]:
        result: list[str | int] = [""] if isinstance(prompt[0], Quoted) else []  # or the server would add no BOS
        for segment in prompt:
            if isinstance(segment, str):
                result.append(segment)
                continue
            first, *others = segment.parts
            result += ids[first]
            for other in others:
                result += _after(ids[ANCHOR], ids[ANCHOR + other])
        return result

    parts = await pacing.paced(texts)
    ids = dict(zip(parts, await _as_text(client, parts), strict=True))
    return await pacing.paced(joined)


def _after(anchor: list[int], ids: list[int]) -> list[int]:
    return ids[len(anchor) :] if ids[: len(anchor)] == anchor else ids


async def _as_text(client: BackendClient, texts: Sequence[str]) -> list[list[int]]:
    if not texts:
        return []
    content = [part for text in texts for part in (text, _APART)]
    found = await client.look_up("/tokenize", Ids, {"content": content, "parse_special": False}) or Ids([])
    groups = await pacing.paced(lambda: [list(ids) for is_text, ids in groupby(found.tokens, _APART.__ne__) if is_text])
    if len(groups) != len(texts):
        raise BackendError("the backend's /tokenize is not llama-server's")
    return groups
