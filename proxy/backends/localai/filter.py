"""LocalAI's faults in one answer, and the evidence on which each is taken out. docs/relay.md describes them."""

import re

from msgspec.structs import replace

from proxy.backends.chat.copies import FirstTokenFilter
from proxy.backends.chat.delta import Delta, Field
from proxy.backends.chat.filter import AnswerFilter, Outlook, Trust
from proxy.backends.localai.calls import HeldCalls
from proxy.backends.localai.limit import LimitWatch
from proxy.backends.localai.release import Release
from proxy.backends.localai.retractions import RetractionFilter
from proxy.core.errors import ModelOutputError
from proxy.core.repairs import Note, Repair
from proxy.parse.dialects import Start
from proxy.parse.dialects.markup import squeezed

_OPENED_CALL = re.compile(r'(?:<function=|<invoke name="|<tool_call>\s{0,8})([\w.-]{1,256})\W')
_CLOSERS = ("</tool_call>", "</function>", "</invoke>", "`")


class LocalAIFilter(AnswerFilter):
    """The filter for a whole reply, and the base of that for a stream.

    LocalAI takes the answer for reasoning when its template so much as mentions a think tag (10225, 11135). There are
    two kinds of evidence for that: that thinking is off, and that the last answer came as reasoning alone.
    """

    explains_blank_answers = True
    own_tools = ("answer",)

    def __init__(self, release: Release, context_size: int, outlook: Outlook, note: Note) -> None:
        super().__init__(outlook, note)
        self._release = release
        self._limit = LimitWatch(outlook.turn.max_tokens, context_size)
        self._evidence = outlook.is_closed + outlook.findings.mislabels
        self._has_tools = bool(outlook.turn.offered_tools)

    def feed(self, delta: Delta) -> Delta | None:
        """Give each call an id of its own. All have the reply's, by which equal ones would look like repeats."""
        self._limit.count(delta)
        if len({call.id for call in delta.calls} - {""}) < len(delta.calls):
            self._note(Repair.CALL_FORMAT)
        delta.calls = [replace(call, id=str(at)) for at, call in enumerate(delta.calls)]
        return super().feed(delta)

    def finish(self) -> Delta:
        rest = super().finish()
        if self._limit.is_cut and self._limit.reported != "length":
            self._note(Repair.FINISH_REASON)
            rest.finish = "length"
        return rest

    def note_answer_after_reasoning(self) -> None:
        self._outlook.findings.mislabels = False

    def takes_for_answer(self) -> bool:
        outlook, release = self._outlook, self._release
        if self._limit.may_be_cut:
            return False
        if release.loses_answer_after_reasoning and self._has_tools and not outlook.is_closed:
            message = "only reasoning arrived: beside tools, LocalAI before v4.2.0 loses a thinking model's answer"
            raise ModelOutputError(message, code="empty_answer")
        outlook.findings.mislabels = True
        return self._evidence > 0 or (outlook.is_whole and release.mislabels_whole_answers)


class LocalAIStreamFilter(LocalAIFilter):
    """The filter for a stream."""

    _resends: RetractionFilter

    def __init__(self, release: Release, context_size: int, outlook: Outlook, note: Note) -> None:
        super().__init__(release, context_size, outlook, note)
        self.trust = (Trust.FULL, Trust.SOME, Trust.NONE)[self._evidence]
        self._resends = RetractionFilter(note)
        self._calls = HeldCalls([tool.name for tool in outlook.turn.tools], note)

    def feed(self, delta: Delta) -> Delta | None:
        if self._limit.starts_over(delta):
            self._note(Repair.RESTARTED_ANSWER)
            if self._limit.is_cut:
                self.is_over = True
                return None
            self._copies, delta.starts_over = FirstTokenFilter(self._is_doubled, self._note), True
        if self._copies.is_copy(delta):
            return None
        self._limit.count(delta)
        self._resends.mend(delta)
        self._calls.take_from(delta)
        return delta

    def finish(self) -> Delta:
        self._doubt_the_doubling()
        rest, cut = self._resends.finish(), self._limit.is_cut
        rest.calls, rest.finish = self._calls.finish(cut), super().finish().finish
        is_stub = squeezed(self.content) in ("{", '{"')  # all that is left of an answer in JSON (9988)
        self.has_lost_content = is_stub and bool(self._outlook.turn.tools) and not cut
        if self._has_tools and not cut:
            self._note_losses(rest)
        return rest

    def _note_losses(self, rest: Delta) -> None:
        """Look for a call at which the core has stopped sending the text, and take out those that it has only guessed.

        The chunk with such a guess may be dropped too. Then the content only ends inside the call.
        """
        broken_off = self._names_broken_off()
        guessed = self._calls.guessed if rest.calls else broken_off
        self.has_lost_content |= bool(broken_off or guessed)
        if guessed:
            rest.calls = ()
            self._outlook.findings.guesses_calls |= any(map(self._begins_a_tools_name, guessed))
        elif broken_off:
            self._note(Repair.REPEATED_TEXT)

    def _names_broken_off(self) -> list[str]:
        content = self.content
        unclosed = content[max(map(content.rfind, _CLOSERS)) + 1 :]
        declared = {tool.name for tool in self._outlook.turn.tools}
        return [name for name in _OPENED_CALL.findall(unclosed) if name in declared]

    def _begins_a_tools_name(self, guess: str) -> bool:
        return any(tool.name.startswith(guess) for tool in self._outlook.turn.tools)

    def _is_doubled(self, field: Field, is_same: bool) -> bool:
        """Go by the slot where there is one, and remember what it shows. Otherwise go by what is known already."""
        findings, setting = self._outlook.findings, self._outlook.settings.doubled_first_token
        shows_slot = self._release.opens_with_slot and not self._has_tools
        if setting == "auto" and shows_slot:
            findings.has_slot = findings.has_slot and is_same  # vLLM behind LocalAI, for one, has no slot
            findings.doubles = findings.has_slot
            if findings.doubles and field == "reasoning":
                findings.start = Start.REASONING
            return findings.doubles
        was_shown = self._outlook.memory.has_doubled if findings.doubles is None else findings.doubles
        is_faulty = setting == "yes" or (setting == "auto" and was_shown)
        return is_same and is_faulty and (shows_slot or self._has_first_token(field))

    def _doubt_the_doubling(self) -> None:
        """Forget the doubling after an empty slot before plain content, which an upgraded backend sends."""
        findings, sent = self._outlook.findings, self._resends.sent
        if findings.doubles and self._copies.slot_was_empty and sent["content"] and not sent["reasoning"]:
            findings.doubles, findings.probed = None, False
