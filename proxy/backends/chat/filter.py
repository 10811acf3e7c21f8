"""The first step for a chat route's deltas, which takes out what one kind of server has put in."""

from dataclasses import dataclass
from enum import Enum, auto

from proxy.backends.chat.copies import FirstTokenFilter
from proxy.backends.chat.delta import Delta, Field
from proxy.backends.chat.resends import ResendFilter
from proxy.backends.memory import Findings, Memory
from proxy.core.repairs import Note
from proxy.core.turn import Turn
from proxy.parse.dialects import Start
from proxy.runtime.settings import ModelSettings


@dataclass(frozen=True, slots=True, kw_only=True)
class Outlook:
    """What is known of one relayed answer before it begins."""

    turn: Turn
    is_whole: bool
    """Whether it is asked for in one piece."""
    settings: ModelSettings
    memory: Memory
    findings: Findings
    """Those of `memory` for this way of asking."""
    start: Start | None
    is_closed: bool
    """Whether there should be no reasoning. Some models have no switch, so there may be."""


class Trust(Enum):
    """How far a server is believed when it calls some text reasoning, and no answer has followed that yet."""

    FULL = auto()
    SOME = auto()
    """The text waits until it is seen whether an answer follows."""
    NONE = auto()
    """The text goes out as content."""


class AnswerFilter:
    """The filter for one answer of any server. The adapter of a server with further faults gives a subclass."""

    own_tools: tuple[str, ...] = ()
    """The names of the tools that the server adds to the client's."""
    explains_blank_answers = False
    """Whether the filter itself decides what an answer without content means."""

    def __init__(self, outlook: Outlook, note: Note) -> None:
        self.is_over = False
        """Whether the rest of the stream is to be ignored."""
        self.has_lost_content = False
        """Whether the content was only a remnant of what the model wrote. That is known after `finish`."""
        self.trust = Trust.FULL
        self._outlook = outlook
        self._note = note
        self._copies = FirstTokenFilter(self._is_doubled, note)
        self._resends = ResendFilter(note)

    @property
    def content(self) -> str:
        """All the content that has passed."""
        return "".join(self._resends.sent["content"])

    def feed(self, delta: Delta) -> Delta | None:
        """Return what is left of a delta, which is changed in place, or None if nothing is."""
        if not self._copies.is_over and self._copies.is_copy(delta):
            return None
        self._resends.mend(delta)
        return delta

    def finish(self) -> Delta:
        """Return what was held back."""
        self._copies.finish()
        return Delta()

    def note_answer_after_reasoning(self) -> None:
        """Take note that the server has told the two apart."""

    def takes_for_answer(self) -> bool:
        """Tell whether the reasoning is the answer, since nothing else has come. Raises ModelOutputError."""
        return False

    def _is_doubled(self, field: Field, is_same: bool) -> bool:
        """Tell whether a stream's second text is a copy of its first."""
        is_faulty = self._outlook.settings.doubled_first_token == "yes"
        return is_same and is_faulty and self._has_first_token(field)

    def _has_first_token(self, field: Field) -> bool:
        """Tell whether a field shows the first token. A model that opens its reasoning itself has spent it on that."""
        return field == "content" or self._outlook.start is Start.REASONING
