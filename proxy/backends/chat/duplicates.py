"""Which of a backend's calls are one call that was sent twice. Each call is looked up, never compared with all."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

from proxy.backends.chat.arguments import loose_fingerprint, value_of
from proxy.backends.chat.call import ReportedCall


class CallIndex:
    """An index of the calls so far, by all that can show a later one to be the same."""

    def __init__(self) -> None:
        self._filed: defaultdict[Hashable, list[ReportedCall]] = defaultdict(list)
        self._values: defaultdict[Hashable, set[str]] = defaultdict(set)

    def add(self, call: ReportedCall) -> None:
        """File a call."""
        for mark in self._marks(call):
            self._filed[call.name, mark].append(call)

    def repeats_among(self, calls: Sequence[ReportedCall]) -> set[ReportedCall]:
        """File the calls, and return those that repeat an earlier one."""
        repeats = set()
        for call in calls:
            if self.has(call):
                repeats.add(call)
            self.add(call)
        return repeats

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
        return [(call.name, mark) for mark in self._rivals(call)]

    def _marks(self, call: ReportedCall) -> list[Hashable]:
        """Return what a call is filed under."""
        return [("index", call.index, bool(call.id)), ("id", call.id)]

    def _rivals(self, call: ReportedCall) -> list[Hashable]:
        """Return the marks of the earlier calls that this one may repeat."""
        marks: list[Hashable] = [("id", call.id)] if call.id else []
        if call.index is not None:  # it counts only where one of the two has no id
            marks += [("index", call.index, has_id) for has_id in (False, not call.id)]
        return marks


def mere_names(calls: Sequence[ReportedCall]) -> set[ReportedCall]:
    """Return the calls without arguments that have the name, the index and the id of one that has some."""
    full = {(call.name, call.index, call.id) for call in calls if call.parts and call.value != {}}
    return {call for call in calls if call.id and not call.parts and (call.name, call.index, call.id) in full}


class FoundInText:
    """The calls that the client has from the text already. The backend's parser may have typed values otherwise."""

    def __init__(self, calls: Iterable[tuple[str, str]]) -> None:
        self._calls: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for name, arguments in calls:
            self._calls[name][loose_fingerprint(value_of(arguments))] += 1

    def claim(self, call: ReportedCall) -> bool:
        """Return whether `call` is one of them, and use that one up. An incomplete call matches any with its name."""
        found = self._calls.get(call.name)
        if not found:
            return False
        if call.is_complete:
            key = loose_fingerprint(call.value)
            count = found.pop(key, 0)
        else:
            key, count = found.popitem()
        if count > 1:
            found[key] = count - 1
        return count > 0
