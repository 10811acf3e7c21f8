"""The evidence that a turn would stall an agent: its reasoning loops, or it has ended there. See docs/agents.md."""

from proxy.backends import Piece
from proxy.core.events import CallStarted, Content, Event, Reasoning
from proxy.core.turn import Turn
from proxy.parse import Quotations
from proxy.parse.dialects import Dialect, Start
from proxy.pipeline.attempts.loops import LEAST, LoopDetector
from proxy.pipeline.attempts.turn_text import TurnText
from proxy.prompt import Prompt


def may_recover(turn: Turn, prompt: Prompt) -> bool:
    """Tell whether there may be reasoning before the answer, and whether the client leaves its end to the model."""
    may_reason = (prompt.dialect.reasoning or prompt.dialect.channels) and prompt.start is not Start.MID_ANSWER
    return bool(may_reason) and not (turn.decoding.grammar or turn.decoding.ignores_end)


class StallWatch:
    """A watch over one turn, until its answer or its first call begins.

    `may_be_json` says that reasoning which begins like JSON may be the answer itself, which is the judge's to decide.
    """

    def __init__(self, text: TurnText, dialect: Dialect, may_be_json: bool, quotations: Quotations) -> None:
        self._quotations = quotations
        self._may_repeat_until: int | None = None  # in characters written, while a passage repeats
        self._text = text
        self._dialect = dialect
        self._may_be_json = may_be_json
        self._loops = LoopDetector()
        self._seen = 0
        self._has_continued = False
        self.plain_end: Piece | None = None
        """How the turn would have ended without the recovery that is under way. It ends so if that fails."""
        self.due = self._loops.room
        """The number of characters written before which `finds_loop` need not be asked."""

    def sees_answer(self, events: list[Event]) -> bool:
        """Tell whether the parser's next events begin an answer or a call."""
        for event in events:
            if isinstance(event, Content | CallStarted):
                return True
            if self._may_be_json and isinstance(event, Reasoning) and (text := event.text.lstrip()):
                self._may_be_json = False
                if text[0] in "{[":
                    return True
        return False

    def finds_loop(self, written: int) -> bool:
        """Tell whether the text loops, now that it has `written` characters."""
        passage = self._loops.feed(self._text.last(written - self._seen))
        self._seen, self.due = written, written + self._loops.room
        if not passage:
            self._may_repeat_until = None
            return False
        if self._may_repeat_until is None:  # a traceback repeats as well, and a model miscounts when it copies one
            run = self._quotations.length_of_run(passage)
            self._may_repeat_until = written + run if 2 * run > LEAST else 0
        is_loop = written > self._may_repeat_until
        if is_loop and not self.plain_end:
            self.plain_end = Piece(end="length")
        return is_loop

    def continues(self, end: Piece, is_thinking: bool) -> bool:
        """Tell whether to go on with a turn that the model has ended. That is done once, and only from reasoning."""
        if self._has_continued or not (is_thinking or self._reopens_last_message()):
            return False
        self._has_continued, self.plain_end = True, end
        return True

    def _reopens_last_message(self) -> bool:
        """Take back the end of the last message, and tell whether it has text, which can only be reasoning."""
        channels = self._dialect.channels
        if not channels:
            return False
        self._text.take_back((*self._dialect.trailers, *channels.start.words))
        ending = self._text.last().rstrip()
        return bool(ending) and not ending.endswith(channels.body.words)
