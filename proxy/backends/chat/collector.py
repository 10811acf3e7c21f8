"""The calls that a backend reports, put together from fragments of any shape."""

from collections.abc import Collection, Sequence

from proxy.backends.chat.arguments import objects_in, value_of
from proxy.backends.chat.call import ReportedCall
from proxy.backends.chat.delta import Fragment
from proxy.core.repairs import Note, Repair
from proxy.parse.bare_json import calls_in, may_be_json
from proxy.parse.json_text import encode


class CallCollector:
    """The calls of one answer, in the order in which they began."""

    def __init__(self, declared: Collection[str], note: Note) -> None:
        self.calls: list[ReportedCall] = []
        self._declared = frozenset(declared)
        self._note = note
        self._latest: dict[int | str, ReportedCall] = {}

    def call_for(self, fragment: Fragment) -> ReportedCall:
        """Return the call to which a fragment belongs, and whose arguments the caller is to add to."""
        if fragment.was_object:
            self._note(Repair.CALL_FORMAT)
        key = fragment.id if fragment.index is None else fragment.index
        call = self.calls[-1] if key == "" and self.calls else self._latest.get(key)
        if call and fragment.name and call.name:
            if not (call.parts or fragment.id) and self._continues(call.name, fragment.name):
                call.name += fragment.name
                return call
            call = call if call.goes_on_with(fragment) else None
        if not call:
            call = self._latest[key] = ReportedCall(fragment.index, fragment.id, "", announced=not fragment.arguments)
            self.calls.append(call)
        call.name, call.id = call.name or fragment.name, call.id or fragment.id
        return call

    def check_ids(self, ids: Sequence[str]) -> None:
        """Note the repair if an id is missing or shared. The client gets new ones in any case."""
        if len(set(filter(None, ids))) < len(ids):
            self._note(Repair.CALL_FORMAT)

    def _continues(self, name: str, piece: str) -> bool:
        """Tell whether `piece` is more of a name that comes in pieces."""
        if piece == name and name in self._declared:
            return False
        is_unfinished = piece != name and name not in self._declared
        return is_unfinished or any(each.startswith(name + piece) for each in self._declared)

    def mended(self, call: ReportedCall, cut: bool) -> list[ReportedCall]:
        """Return the calls that `call` turns out to be. If it was sent, that was as the first of them."""
        if call.name not in self._declared and (named := list(calls_in(call.name, max(call.name.find("{"), 0)))):
            self._note(Repair.CALL_FORMAT)  # the whole JSON of the call was taken for its name
            return [ReportedCall(call.index, call.id, name, [encode(arguments or {})]) for name, arguments, _ in named]
        if all(map(str.isspace, call.parts)):
            return [ReportedCall(call.index, call.id, call.name, announced=call.announced)]
        if call.value is not None:
            return [call]

        texts, repairs = objects_in(call.text)
        if not (texts or call.sent) and is_cumulative(call, cut) and value_of(call.parts[-1]) is not None:
            texts, repairs = [call.parts[-1]], {Repair.CALL_FORMAT}
        if not texts and call.text.lstrip().startswith('"') and value_of("{" + call.text):
            texts, repairs = ["{" + call.text], {Repair.CALL_FORMAT}  # a stream has lost the opening brace
        for repair in sorted(repairs):
            self._note(repair)
        found = [ReportedCall(call.index, call.id, call.name, [text]) for text in texts] or [call]
        found[0].sent = call.sent
        return found


def is_cumulative(call: ReportedCall, cut: bool = False) -> bool:
    """Tell whether each fragment holds all the arguments so far. Nested objects that were cut can look like that."""
    first, *others = call.parts
    beginning = first.rstrip('"]}')
    is_alike = bool(others and beginning.strip()) and all(each.startswith(beginning) for each in others)
    return is_alike and not (cut and may_be_json(call.text))
