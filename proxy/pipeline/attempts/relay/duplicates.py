"""Which of a backend's calls are one call that was sent twice. Each call is looked up, never compared with all."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

from proxy.pipeline.attempts.relay.arguments import loose_fingerprint, value_of
from proxy.pipeline.attempts.relay.call import ReportedCall


class CallIndex:
    """An index of the calls so far, by all that can show a later one to be the same.

    `resends` is as for `CallAssembler`.
    """

    def __init__(self, resends: bool) -> None:
        self._resends = resends
        self._filed: defaultdict[Hashable, list[ReportedCall]] = defaultdict(list)
        self._values: defaultdict[Hashable, set[str]] = defaultdict(set)

    def add(self, call: ReportedCall) -> None:
        """File a call under its index, its id and the parser that it came from."""
        marks: list[Hashable] = [("index", call.index, bool(call.id)), ("parser", _is_backends(call))]
        for mark in (*marks, ("id", call.id)):
            self._filed[call.name, mark].append(call)

    def may_have(self, call: ReportedCall) -> bool:
        """Return whether `call` would be a repeat if its arguments were those of an earlier one."""
        return any(key in self._filed for key in self._keys(call))

    def has(self, call: ReportedCall) -> bool:
        """Return whether `call` repeats an earlier one."""
        return any(self._has_under(key, call) for key in self._keys(call) if key in self._filed)

    def _has_under(self, key: Hashable, call: ReportedCall) -> bool:
        """Compare arguments with those filed under a shared key. In a healthy answer no key is shared."""
        self._values[key].update(each.fingerprint for each in self._filed[key])
        self._filed[key].clear()
        return call.fingerprint in self._values[key]

    def _keys(self, call: ReportedCall) -> list[Hashable]:
        marks: list[Hashable] = [("id", call.id)] if call.id else []
        if call.index is not None:  # it counts only where one of the two has no id
            marks += [("index", call.index, has_id) for has_id in (False, not call.id)]
        if self._resends:  # LocalAI has two parsers. Only the backend's announces a call, so two of those are two.
            marks += [("parser", is_backends) for is_backends in (False, not _is_backends(call))]
        return [(call.name, mark) for mark in marks]


def _is_backends(call: ReportedCall) -> bool:
    return call.announced and bool(call.parts)


def repeats_among(calls: Sequence[ReportedCall], resends: bool) -> set[ReportedCall]:
    """Return the calls to leave out. Of two that are equal the first counts, and otherwise the more complete."""
    earlier, repeats = CallIndex(resends), set()
    for call in calls:
        if earlier.has(call):
            repeats.add(call)
        earlier.add(call)
    return repeats | _mere_names(calls, resends) | (_outgrown(calls) if resends else set())


def _mere_names(calls: Sequence[ReportedCall], resends: bool) -> set[ReportedCall]:
    """Return the calls without arguments that only name another call, one that has some."""

    def key(call: ReportedCall) -> Hashable:
        return call.name if resends else (call.name, call.index, call.id)

    full = {key(call) for call in calls if call.parts and call.value != {}}
    return {call for call in calls if not call.parts and key(call) in full and (resends or call.id)}


def _outgrown(calls: Sequence[ReportedCall]) -> set[ReportedCall]:
    """Return the calls that LocalAI has sent again under the same index, further on."""
    later: defaultdict[Hashable, set[str]] = defaultdict(set)
    outgrown = set()
    for call in reversed(calls):
        place, with_id = (call.name, call.index), (call.name, call.index, call.id)
        rivals = later[place] if not call.announced else later[with_id] if call.id else ()
        if any(each != call.fingerprint for each in rivals):
            outgrown.add(call)
        if call.parts:
            later[place].add(call.fingerprint)
            later[with_id].add(call.fingerprint)
    return outgrown


class FoundInText:
    """The calls that the client has from the text already. The backend's parser may have typed values otherwise."""

    def __init__(self, calls: Iterable[tuple[str, str]]) -> None:
        self._calls: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for name, arguments in calls:
            self._calls[name][loose_fingerprint(value_of(arguments))] += 1

    def claim(self, call: ReportedCall) -> bool:
        """Return whether `call` is one of them, and use that one up. An incomplete call matches any with its name."""
        if not (found := self._calls.get(call.name)):
            return False
        if call.is_complete:
            key = loose_fingerprint(call.value)
            count = found.pop(key, 0)
        else:
            key, count = found.popitem()
        if count > 1:
            found[key] = count - 1
        return count > 0
