"""Dropping the oldest messages from a prompt that is too long, for a client that has asked for that.

Not every backend says by how much a prompt is too long, so a share is dropped and the backend is asked again. The
cuts are at round distances from the conversation's beginning. So the next turn is mostly cut at the same place, and
finds its prompt in the backend's cache.
"""

from dataclasses import dataclass, replace
from itertools import accumulate

from proxy.core.turn import Message, Turn

_MEDIA_SIZE = 2000  # characters, for the tokens of an image


@dataclass(frozen=True, slots=True)
class Truncation:
    """How much of a history is dropped, in characters. System messages and the user's last message always stay."""

    dropped: int = 0

    def further(self, turn: Turn) -> "Truncation | None":
        """Return a truncation that drops more of `turn`, up to half of what is left, or None if no more can go."""
        borders = [0, *accumulate(sum(_size(turn.messages[index]) for index in each) for each in _exchanges(turn))]
        gone = next(border for border in borders if border >= self.dropped)
        left = borders[-1] - gone
        if not left:
            return None
        step = 1 << max(left.bit_length() - 2, 0)
        return Truncation((gone // step + 1) * step)

    def applied_to(self, turn: Turn) -> Turn:
        """Return the turn without its oldest exchanges."""
        size, gone = 0, set[int]()
        for exchange in _exchanges(turn):
            if size >= self.dropped:
                break
            size += sum(_size(turn.messages[index]) for index in exchange)
            gone.update(exchange)
        return replace(turn, messages=tuple(each for index, each in enumerate(turn.messages) if index not in gone))


def _exchanges(turn: Turn) -> list[list[int]]:
    """Return the indices of the messages that can go only together, in the order in which they go.

    A call goes with its results, and a question with the last step that answered it. The newest of these stays.
    """
    exchanges: list[list[int]] = []
    question: list[int] = []
    step: list[int] = []
    for index, message in enumerate(turn.messages[: len(turn.messages) - turn.has_prefill]):
        if message.role == "user":
            exchanges.append(question + step)
            question, step = [index], []
        elif message.role == "assistant":
            exchanges.append(step)
            step = [index]
        elif message.role == "tool":
            step.append(index)
    return list(filter(None, exchanges))


def _size(message: Message) -> int:
    """Return a size of at least 1. Reasoning does not count, since clients drop it from later turns."""
    arguments = sum(len(call.arguments) for call in message.calls)
    return 1 + len(message.content) + arguments + _MEDIA_SIZE * len(message.media)
