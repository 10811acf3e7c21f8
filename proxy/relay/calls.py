"""The calls that a backend reports, put together from fragments of any shape.

They are held until the turn ends, since only then is it known which were sent twice. A call that grows past `hold`
bytes goes live, as on the raw path.
"""

import json
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec

from proxy.dialects.markup import squeezed
from proxy.events import CallArguments, CallBroken, CallEnded, CallStarted, Content, Event, Repair
from proxy.parse.json_text import encode
from proxy.relay.first_token import Note
from proxy.relay.repeats import calls_in
from proxy.relay.wire import Fragment

NO_ACTION = "answer"  # LocalAI's own tool, by which a model under its grammar says that it calls none


@dataclass(eq=False)
class _Call:
    index: int | None
    id: str
    name: str
    parts: list[str] = field(default_factory=list)
    size: int = 0
    announced: bool = False
    """Whether its name came in a fragment of its own."""
    sent: bool = False

    @property
    def text(self) -> str:
        return "".join(self.parts)

    @cached_property
    def value(self) -> dict[str, Any] | None:
        """Only for a call that has all its fragments."""
        return _value(self.text or "{}")

    @property
    def is_complete(self) -> bool:
        return bool(self.parts) and self.parts[-1].rstrip()[-1:] in ("}", "") and _value(self.text) is not None

    def goes_on_with(self, named: Fragment) -> bool:
        """Some servers repeat the name in each fragment, even with a new id. Others give all calls one index."""
        if named.name != self.name:
            return False
        if not (self.parts or named.arguments):
            return "" in (self.id, named.id) or self.id == named.id
        return not (named.arguments.lstrip()[:1] in ("{", "") and self.is_complete)


class Calls:
    """With `resends`, a later call under the same index is the same call, further on (LocalAI #9292).
    With `has_twins`, equal calls are never one call sent twice.
    """

    def __init__(self, declared: Collection[str], hold: int | None, resends: bool, has_twins: bool, note: Note) -> None:
        self._declared = declared
        self._hold = None if resends else hold
        self._resends = resends
        self._has_twins = has_twins
        self._note = note
        self._calls: list[_Call] = []
        self._latest: dict[int | str, _Call] = {}
        self._live: _Call | None = None

    @property
    def is_live(self) -> bool:
        return self._live is not None

    @property
    def names(self) -> set[str]:
        return {call.name for call in self._calls}

    def feed(self, fragment: Fragment) -> list[Event]:
        call = self._call_for(fragment)
        if fragment.was_object:
            self._note(Repair.CALL_FORMAT)
        if not fragment.arguments:
            return []
        call.parts.append(fragment.arguments)
        call.size += len(fragment.arguments.encode())
        if call is self._live:
            return [CallArguments(fragment.arguments)]
        has_grown = self._hold is not None and call.size > self._hold >= call.size - len(fragment.arguments.encode())
        return self._go_live(call) if has_grown and len(call.parts) > 1 else []

    def forget(self, name: str) -> None:
        """The backend has run this tool itself, so the call is not the client's."""
        if name not in self._declared:
            self._calls = [call for call in self._calls if call.name != name]

    def finish(self, cut: bool, found_in_text: list[tuple[str, str]], has_content: bool) -> list[Event]:
        """`found_in_text` has the name and the arguments of each call that the client has from the text already."""
        events = self._end_live(cut)
        calls = [mended for call in self._calls for mended in self._mended(call)]
        ids = [call.id for call in self._calls]
        if len(set(filter(None, ids))) < len(ids):
            self._note(Repair.CALL_FORMAT)
        for position, call in enumerate(calls):
            if call.sent:
                continue
            if self._is_repeat(call, calls, position) or _takes_one(call, found_in_text):
                self._note(Repair.REPEATED_CALL)
            elif cut and not call.is_complete:
                self._note(Repair.CUT_OFF_CALL)
            elif call.name not in self._declared:
                self._note(Repair.UNDECLARED_CALL)
                events += _as_text(call, has_content)
            elif call.parts and not call.is_complete:
                events.append(CallBroken(call.name, sent=True))  # its text is the backend's, not the model's
            else:
                events += CallStarted(call.name), CallArguments(call.text or "{}"), CallEnded()
        return events

    def _call_for(self, fragment: Fragment) -> _Call:
        key = fragment.id if fragment.index is None else fragment.index
        call = self._latest.get(key) if key != "" else self._calls[-1] if self._calls else None
        if call and fragment.name and call.name:
            if fragment.name != call.name and not (call.parts or call.name in self._declared or fragment.id):
                call.name += fragment.name  # it comes in pieces
                return call
            call = call if call.goes_on_with(fragment) else None
        if not call:
            call = self._latest[key] = _Call(fragment.index, fragment.id, "", announced=not fragment.arguments)
            self._calls.append(call)
        call.name, call.id = call.name or fragment.name, call.id or fragment.id
        return call

    def _go_live(self, call: _Call) -> list[Event]:
        earlier = self._calls[: self._calls.index(call)]
        text = call.text
        if call.name not in self._declared or not text.lstrip().startswith("{") or call.parts[-1].startswith(text[:9]):
            return []
        if not all(each.name in self._declared and each.is_complete for each in earlier):
            return []
        if any(each.name == call.name and each.text.startswith(text) for each in earlier):
            return []
        events = self._end_live(cut=False)
        for position, each in enumerate(earlier):
            if not (each.sent or self._is_repeat(each, earlier, position)):
                each.sent = True
                events += CallStarted(each.name), CallArguments(each.text), CallEnded()
        self._live, call.sent = call, True
        return [*events, CallStarted(call.name), CallArguments(text)]

    def _end_live(self, cut: bool) -> list[Event]:
        call, self._live = self._live, None
        if call and call.is_complete:
            return [CallEnded()]
        return [CallBroken(call.name, sent=True)] if call and not cut else []

    def _mended(self, call: _Call) -> list[_Call]:
        if call.sent:
            return [call]
        if call.name not in self._declared and (named := list(calls_in(call.name[max(call.name.find("{"), 0) :]))):
            self._note(Repair.CALL_FORMAT)  # the whole JSON of the call was taken for its name (LocalAI #10059)
            return [_Call(call.index, call.id, name, [encode(arguments or {})]) for name, arguments, _ in named]
        if not call.text.strip():
            call.parts = []
        if not call.parts or call.is_complete:
            return [call]

        values = _values(call.text)
        if not values and _value(call.parts[-1]) is not None and call.parts[-1].startswith(call.parts[0].rstrip('"}')):
            values = [call.parts[-1]]  # each fragment held all the arguments so far
        if values:
            is_unescaped = values != [call.text] and len(values) == 1 and call.text.lstrip().startswith("{")
            self._note(Repair.UNESCAPED_CONTROL if is_unescaped and values[0] not in call.parts else Repair.CALL_FORMAT)
        return [_Call(call.index, call.id, call.name, [value]) for value in values] or [call]

    def _is_repeat(self, call: _Call, calls: list[_Call], position: int) -> bool:
        """Of two that are equal the first counts, and of two that are not, the more complete."""
        for number, other in enumerate(calls):
            if other is call or other.name != call.name or self._has_twins:
                continue
            shares_index = call.index is not None and call.index == other.index and "" in (call.id, other.id)
            shares_id, is_later = bool(call.id) and call.id == other.id, number > position
            # LocalAI has two parsers. Only the backend's announces a call, so two announced calls are two.
            from_both = self._resends and not (call.announced and other.announced and call.parts and other.parts)
            grows = call.index == other.index and is_later and (shares_id or not call.announced)
            if call.value == other.value:
                if not is_later and (shares_index or shares_id or from_both):
                    return True
            elif self._resends and other.parts and (grows or not call.parts):
                return True
        return False


def _value(text: str) -> dict[str, Any] | None:
    try:
        return msgspec.json.decode(text, type=dict[str, Any])
    except (ValueError, RecursionError):
        return None


def _values(text: str) -> list[str]:
    """The JSON objects that make up `text`, which may be several, hold raw newlines, or be encoded twice."""
    decoder, values, rest = json.JSONDecoder(strict=False), [], text.strip()
    try:
        while rest:
            value, end = decoder.raw_decode(rest)
            written = value if isinstance(value, str) else rest[:end]
            values.append(encode(value) if isinstance(value, dict) and _value(written) is None else written)
            rest = rest[end:].lstrip()
    except (ValueError, RecursionError):
        return []
    return values if all(_value(value) is not None for value in values) else []


def _takes_one(call: _Call, found_in_text: list[tuple[str, str]]) -> bool:
    """Whether `call` is one of these, which is then used up. The backend's parser may have typed values otherwise."""

    def loosely(arguments: str) -> dict[str, str]:
        values = (_value(arguments) or {}).items()
        return {key: squeezed(v if isinstance(v, str) else encode(v)).lower() for key, v in values}

    for found in found_in_text:
        if found[0] == call.name and (not call.is_complete or loosely(found[1]) == loosely(call.text)):
            found_in_text.remove(found)
            return True
    return False


def _as_text(call: _Call, has_content: bool) -> list[Event]:
    if call.name == NO_ACTION and isinstance(message := (_value(call.text or "{}") or {}).get("message", ""), str):
        return [Content(message)] if message and not has_content else []
    return [Content("\n" * has_content + f'{{"name": {encode(call.name)}, "arguments": {call.text or "{}"}}}')]
