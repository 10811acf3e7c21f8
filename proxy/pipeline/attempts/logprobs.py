"""Log probabilities for the tokens that became content, which is what OpenAI reports them for."""

from collections import deque
from collections.abc import Sequence

from proxy.core.events import Content, Event
from proxy.core.turn import Json

_IMPOSSIBLE = -9999.0  # OpenAI's stand-in for minus infinity, which llama-server writes as null


class Logprobs:
    """The tokens that wait for the content that they became."""

    def __init__(self, alternatives: int) -> None:
        self._alternatives = alternatives
        self._tokens: deque[tuple[int, int, Sequence[Json]]] = deque()

    def note(self, tokens: Sequence[Json], start: int, end: int) -> None:
        """Keep tokens whose text lies from `start` to `end` in the raw output."""
        self._tokens.append((start, end, tokens))

    def forget(self) -> None:
        """Drop the tokens that are kept, since they became no content."""
        self._tokens.clear()

    def attach(self, events: list[Event]) -> list[Event]:
        """Return the events, with its tokens added to each piece of content."""
        return [self._attached(event) if isinstance(event, Content) else event for event in events]

    def _attached(self, content: Content) -> Content:
        """Return `content` with its tokens. A token goes with the first content that it has a character in."""
        found: list[Json] = []
        while self._tokens and self._tokens[0][0] < content.offset + len(content.text):
            _, end, tokens = self._tokens.popleft()
            if end > content.offset:
                found += tokens
        return Content(content.text, content.offset, tuple(map(self._entry, found)))

    def _entry(self, token: Json) -> Json:
        others = token.get("top_logprobs") or []
        return _described(token) | {"top_logprobs": [_described(other) for other in others[: self._alternatives]]}


def _described(token: Json) -> Json:
    logprob = token.get("logprob")
    logprob = _IMPOSSIBLE if logprob is None else max(logprob, _IMPOSSIBLE)
    return {"token": token.get("token", ""), "bytes": token.get("bytes"), "logprob": logprob}
