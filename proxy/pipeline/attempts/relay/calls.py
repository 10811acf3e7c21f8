"""The calls that a backend reports, put together from fragments of any shape.

They are held until the turn ends, since only then is it known which were sent twice. A call that grows past `hold`
bytes goes live, as on the raw path.
"""

import re
from collections.abc import Callable, Collection

from proxy.backends.chat.delta import Fragment
from proxy.core.events import CallArguments, CallBroken, CallEnded, CallStarted, Content, Event, Note, Repair
from proxy.parse.json_text import encode
from proxy.pipeline.attempts.relay.arguments import objects_in, value_of
from proxy.pipeline.attempts.relay.call import ReportedCall
from proxy.pipeline.attempts.relay.duplicates import CallIndex, FoundInText, repeats_among
from proxy.pipeline.attempts.relay.echoes import calls_in
from proxy.pipeline.attempts.relay.first_token import may_be_json

NO_ACTION = "answer"  # LocalAI's own tool, by which a model under its grammar says that it calls none
_NAME = re.compile(r"[\w.:/-]{1,128}")


class CallAssembler:
    """The calls of one answer.

    With `resends`, a later call under the same index is the same call, further on (LocalAI #9292). With `has_twins`,
    equal calls are never one call sent twice. With `takes_any`, a call to a tool that is not declared stays a call.
    """

    def __init__(
        self, declared: Collection[str], hold: int | None, resends: bool, has_twins: bool, takes_any: bool, note: Note
    ) -> None:
        self.live: ReportedCall | None = None
        self._declared = frozenset(declared)
        self._hold = None if resends else hold
        self._resends = resends
        self._has_twins = has_twins
        self._takes_any = takes_any
        self._note = note
        self._held: list[ReportedCall] = []  # from the one that went live last
        self._settled: list[ReportedCall] = []  # those before it, with their format put right
        self._earlier = CallIndex(resends)  # the same calls
        self._latest: dict[int | str, ReportedCall] = {}
        self._ids: list[str] = []
        self._run_by_backend: dict[str, int] = {}  # for each tool, how many calls were held when it last ran
        self._is_plain: Callable[[str], object] | None = None  # whether more of the live call needs no reading

    def feed(self, fragment: Fragment) -> list[Event]:
        """Add a fragment, and return the events of a call that is live."""
        call = self._call_for(fragment)
        if fragment.was_object:
            self._note(Repair.CALL_FORMAT)
        if not (text := fragment.arguments):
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
        return self._go_live(call) if call.size > self._hold and not _is_cumulative(call) else []

    def forget(self, name: str) -> None:
        """Drop the calls so far to a tool that the backend has run itself, since they are not the client's."""
        if name not in self._declared:
            self._run_by_backend[name] = len(self._held)

    def made(self, cut: bool) -> list[ReportedCall]:
        """Return all the calls, with their format put right. No fragment may follow."""
        return self._settled + [mended for call in self._for_client() for mended in self._mended(call, cut)]

    def finish(self, cut: bool, found_in_text: list[tuple[str, str]], has_content: bool) -> list[Event]:
        """Return the events of the calls that are held.

        `found_in_text` has the name and the arguments of each call that the client has from the text already.
        """
        events = self._go_live(self._held[-1]) if cut and self._is_long_and_open() else []
        if self.live and cut and not self._mended(self.live, cut)[0].is_complete:
            return events  # no call can follow one that has no end
        events += self._end_live()
        ids = self._ids + [call.id for call in self._for_client()]
        if len(set(filter(None, ids))) < len(ids):
            self._note(Repair.CALL_FORMAT)
        calls = self.made(cut)
        repeats = set() if self._has_twins else repeats_among(calls, self._resends)
        in_text = FoundInText(found_in_text if calls else ())
        for call in calls:
            if call.sent:
                continue
            if call in repeats or in_text.claim(call):
                self._note(Repair.REPEATED_CALL)
            elif cut and not call.is_complete:
                self._note(Repair.CUT_OFF_CALL)
            elif call.name not in self._declared and not (self._takes_any and _can_be_answered(call)):
                self._note(Repair.UNDECLARED_CALL)
                events += _as_text(call, has_content)
            elif call.value is None:
                events.append(CallBroken(call.name, sent=True))  # its text is the backend's, not the model's
            else:
                events += _whole(call)
        return events

    def _for_client(self) -> list[ReportedCall]:
        return [call for at, call in enumerate(self._held) if at >= self._run_by_backend.get(call.name, 0)]

    def _call_for(self, fragment: Fragment) -> ReportedCall:
        key = fragment.id if fragment.index is None else fragment.index
        call = self._latest.get(key) if key != "" else self._held[-1] if self._held else None
        if call and fragment.name and call.name:
            if not (call.parts or fragment.id) and self._continues(call.name, fragment.name):
                call.name += fragment.name
                return call
            call = call if call.goes_on_with(fragment) else None
        if not call:
            call = self._latest[key] = ReportedCall(fragment.index, fragment.id, "", announced=not fragment.arguments)
            self._held.append(call)
        call.name, call.id = call.name or fragment.name, call.id or fragment.id
        return call

    def _continues(self, name: str, piece: str) -> bool:
        """Tell whether `piece` is more of a name that comes in pieces."""
        if piece == name and name in self._declared:
            return False
        is_unfinished = piece != name and name not in self._declared
        return is_unfinished or any(each.startswith(name + piece) for each in self._declared)

    def _is_long_and_open(self) -> bool:
        """Tell whether the last call would be live by now, had it come in smaller fragments."""
        if self._hold is None or not self._held or (last := self._held[-1]).sent:
            return False
        is_long = len(last.text.encode()) > self._hold and not _is_cumulative(last, cut=True)
        return is_long and not self._mended(last, cut=True)[0].is_complete

    def _go_live(self, call: ReportedCall) -> list[Event]:
        """Send the calls before `call` and what there is of it, unless something about them is still undecided."""
        if call.name not in self._declared or not call.text.lstrip().startswith("{") or call not in self._held:
            return []
        held = self._for_client()
        before = held[: held.index(call)]
        earlier = [mended for each in before for mended in self._mended(each, cut=False)]
        if not all(each.name in self._declared and each.is_complete for each in earlier):
            self._hold = None  # calls go out in their order
            return []
        events = self._end_live()
        for each in earlier:
            if not (each.sent or (self._earlier.has(each) and not self._has_twins)):
                each.sent = True
                events += _whole(each)
            self._earlier.add(each)
        self._ids += (each.id for each in before)
        self._settled += earlier
        self._held, self._run_by_backend = held[len(before) :], {}
        if self._earlier.may_have(call) and not self._has_twins:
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
        return [CallEnded() if self._mended(call, cut=False)[0].is_complete else CallBroken(call.name, sent=True)]

    def _mended(self, call: ReportedCall, cut: bool) -> list[ReportedCall]:
        """Return the calls that `call` turns out to be. If it was sent, that was as the first of them."""
        if call.name not in self._declared and (named := list(calls_in(call.name, max(call.name.find("{"), 0)))):
            self._note(Repair.CALL_FORMAT)  # the whole JSON of the call was taken for its name (LocalAI #10059)
            return [ReportedCall(call.index, call.id, name, [encode(arguments or {})]) for name, arguments, _ in named]
        if all(map(str.isspace, call.parts)):
            return [ReportedCall(call.index, call.id, call.name, announced=call.announced)]
        if call.value is not None:
            return [call]

        texts, repairs = objects_in(call.text)
        if not (texts or call.sent) and _is_cumulative(call, cut) and value_of(call.parts[-1]) is not None:
            texts, repairs = [call.parts[-1]], {Repair.CALL_FORMAT}
        for repair in sorted(repairs):
            self._note(repair)
        found = [ReportedCall(call.index, call.id, call.name, [text]) for text in texts] or [call]
        found[0].sent = call.sent
        return found


def _is_cumulative(call: ReportedCall, cut: bool = False) -> bool:
    """Tell whether each fragment holds all the arguments so far. Nested objects that were cut can look like that."""
    first, *others = call.parts
    beginning = first.rstrip('"]}')
    is_alike = bool(others and beginning.strip()) and all(each.startswith(beginning) for each in others)
    return is_alike and not (cut and may_be_json(call.text))


def _can_be_answered(call: ReportedCall) -> bool:
    """Tell whether an agent could answer the call, if only to say that it has no such tool."""
    return call.name != NO_ACTION and bool(_NAME.fullmatch(call.name)) and call.value is not None


def _whole(call: ReportedCall) -> list[Event]:
    return [CallStarted(call.name), CallArguments(call.text or "{}"), CallEnded()]


def _as_text(call: ReportedCall, has_content: bool) -> list[Event]:
    if call.name == NO_ACTION and isinstance(message := (call.value or {}).get("message", ""), str):
        return [Content(message)] if message and not has_content else []
    return [Content("\n" * has_content + f'{{"name": {encode(call.name)}, "arguments": {call.text or "{}"}}}')]
