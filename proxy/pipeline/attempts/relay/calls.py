"""The delivery of the calls that a backend reports.

They are held until the turn ends, since only then is it known which were sent twice. A call that grows past `hold`
bytes goes live, as on the raw path.
"""

import re
from collections.abc import Callable

from proxy.backends.chat.call import ReportedCall
from proxy.backends.chat.collector import CallCollector, is_cumulative
from proxy.backends.chat.delta import Fragment
from proxy.backends.chat.duplicates import CallIndex, FoundInText, mere_names
from proxy.core.events import CallArguments, CallBroken, CallEnded, CallStarted, Content, Event
from proxy.core.repairs import Note, Repair
from proxy.parse.arguments import Signature
from proxy.parse.calls import Tools
from proxy.parse.json_text import encode
from proxy.parse.names import meant_name, repairs_of

_ANSWER = "answer"  # the tool that some servers add, whose `message` is the answer in words
_NAME = re.compile(r"[\w.:/-]{1,128}")


class CallAssembler:
    """The calls of one answer.

    With `takes_any`, a call to a tool that is not declared stays a call, unless it is an answer in words.
    """

    def __init__(self, declared: Tools, hold: int | None, takes_any: bool, note: Note) -> None:
        self.live: ReportedCall | None = None
        self._declared = declared
        self._hold = hold
        self._takes_any = takes_any
        self._note = note
        self._held = CallCollector(declared, note)  # from the call that went live last
        self._settled: list[ReportedCall] = []  # those before it, with their format put right
        self._earlier = CallIndex()  # the same calls
        self._ids: list[str] = []
        self._is_plain: Callable[[str], object] | None = None  # whether more of the live call needs no reading

    def feed(self, fragment: Fragment) -> list[Event]:
        """Add a fragment, and return the events of a call that is live."""
        call, text = self._held.call_for(fragment), fragment.arguments
        if not text:
            return []
        if call is self.live:
            if self._is_plain and self._is_plain(text):  # the scanner is shown it later, with its neighbours
                call.parts.append(text)
                return [CallArguments(text)]
            call.objects.catch_up(call.parts)
            call.parts.append(text)
            return self._more_of(call, since=len(call.objects.pieces[0]))
        call.parts.append(text)
        if self._hold is None or call.size > self._hold:
            return []
        # A call that comes in one piece gains nothing by going live.
        call.size += len(text.encode())
        if len(call.parts) == 1:
            call.size = min(call.size, self._hold)
        return self._go_live(call) if call.size > self._hold and not is_cumulative(call) else []

    def made(self, cut: bool) -> list[ReportedCall]:
        """Return all the calls, with their format put right. No fragment may follow."""
        return self._settled + [mended for call in self._held.calls for mended in self._held.mended(call, cut)]

    def finish(self, cut: bool, found_in_text: list[tuple[str, str]], has_content: bool) -> list[Event]:
        """Return the events of the calls that are held.

        `found_in_text` has the name and the arguments of each call that the client has from the text already.
        """
        events = self._go_live(self._held.calls[-1]) if cut and self._is_long_and_open() else []
        if self.live and cut and not self._held.mended(self.live, cut)[0].is_complete:
            return events  # no call can follow one that has no end
        events += self._end_live()
        self._held.check_ids(self._ids + [call.id for call in self._held.calls])
        calls = self.made(cut)
        for call in calls:
            self._rename(call)
        repeats = CallIndex().repeats_among(calls) | mere_names(calls)
        in_text = FoundInText(found_in_text if calls else ())
        for call in calls:
            if call.sent:
                continue
            if call in repeats or in_text.claim(call):
                self._note(Repair.REPEATED_CALL)
            elif cut and not call.is_complete:
                self._note(Repair.CUT_OFF_CALL)
            elif not self._stays_a_call(call):
                self._note(Repair.UNDECLARED_CALL)
                events += self._as_text(call, has_content)
            elif call.value is None:
                events.append(CallBroken(call.name, sent=True))  # its text is the backend's, not the model's
            else:
                events += _whole(call)
        return events

    def _rename(self, call: ReportedCall) -> None:
        """Give a call the declared name that it stands for, if that tool takes its arguments."""
        name = meant_name(call.name, self._declared)
        if not name or name == call.name or call.value is None:
            return
        if Signature(name, self._declared[name]).takes(call.value):
            self._note(*repairs_of(call.name, name))
            call.name = name

    def _stays_a_call(self, call: ReportedCall) -> bool:
        """Tell whether an agent could answer the call, if only to say that it has no such tool."""
        if call.name in self._declared:
            return True
        is_well_formed = bool(_NAME.fullmatch(call.name)) and call.value is not None
        return self._takes_any and is_well_formed and call.name != _ANSWER

    def _as_text(self, call: ReportedCall, has_content: bool) -> list[Event]:
        message = (call.value or {}).get("message", "")
        if call.name == _ANSWER and isinstance(message, str):
            return [Content(message)] if message and not has_content else []
        return [Content("\n" * has_content + f'{{"name": {encode(call.name)}, "arguments": {call.text or "{}"}}}')]

    def _is_long_and_open(self) -> bool:
        """Tell whether the last call would be live by now, had it come in smaller fragments."""
        if self._hold is None or not self._held.calls or (last := self._held.calls[-1]).sent:
            return False
        is_long = len(last.text.encode()) > self._hold and not is_cumulative(last, cut=True)
        return is_long and not self._held.mended(last, cut=True)[0].is_complete

    def _go_live(self, call: ReportedCall) -> list[Event]:
        """Send the calls before `call` and what there is of it, unless something about them is still undecided."""
        if call.name not in self._declared or not call.text.lstrip().startswith("{") or call not in self._held.calls:
            return []
        held = self._held.calls
        before = held[: held.index(call)]
        earlier = [mended for each in before for mended in self._held.mended(each, cut=False)]
        if not all(each.name in self._declared and each.is_complete for each in earlier):
            self._hold = None  # calls go out in their order
            return []
        events = self._end_live()
        for each in earlier:
            if not (each.sent or self._earlier.has(each)):
                each.sent = True
                events += _whole(each)
            self._earlier.add(each)
        self._ids += (each.id for each in before)
        self._settled += earlier
        self._held.calls = held[len(before) :]
        if self._earlier.may_have(call):
            return events
        self.live, call.sent = call, True
        return [*events, CallStarted(call.name), *self._more_of(call, since=0)]

    def _more_of(self, live: ReportedCall, since: int) -> list[Event]:
        """Return the arguments from the scanner's piece number `since` on."""
        live.objects.catch_up(live.parts)
        text, self._is_plain = "".join(live.objects.pieces[0][since:]), live.objects.test_for_plain()
        return [CallArguments(text)] if text else []

    def _end_live(self) -> list[Event]:
        call, self.live = self.live, None
        if not call:
            return []
        return [CallEnded() if self._held.mended(call, cut=False)[0].is_complete else CallBroken(call.name, sent=True)]


def _whole(call: ReportedCall) -> list[Event]:
    return [CallStarted(call.name), CallArguments(call.text or "{}"), CallEnded()]
