"""The calls in LocalAI's streams, each of which may come several times, from two parsers and ever longer (9292)."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence

from proxy.backends.chat.call import ReportedCall
from proxy.backends.chat.collector import CallCollector
from proxy.backends.chat.delta import Delta, Fragment
from proxy.backends.chat.duplicates import CallIndex
from proxy.core.repairs import Note, Repair


class HeldCalls:
    """The calls of one stream, which wait for its end, since only then is it known which of them count."""

    def __init__(self, declared: Collection[str], note: Note) -> None:
        self.guessed: list[str] = []
        """The names of the calls that came only from the core's own parser. They are known after `finish`.

        That parser reports a call as soon as it sees a name, with whatever arguments the model has written by then.
        """
        self._declared = frozenset(declared)
        self._note = note
        self._collector = CallCollector(declared, note)
        self._run_by_localai: dict[str, int] = {}  # for each tool, how many calls there were when it last ran

    def take_from(self, delta: Delta) -> None:
        """Take the fragments out of a delta."""
        for fragment in delta.calls:
            call = self._collector.call_for(fragment)
            if fragment.arguments:
                call.parts.append(fragment.arguments)
        delta.calls = ()
        if delta.tool_was_run and delta.tool_was_run not in self._declared:
            self._run_by_localai[delta.tool_was_run] = len(self._collector.calls)

    def finish(self, cut: bool) -> list[Fragment]:
        """Return each call that is the client's once, and whole. Of one that was cut off, that is only its name."""
        held = enumerate(self._collector.calls)
        reported = [call for at, call in held if at >= self._run_by_localai.get(call.name, 0)]
        self._collector.check_ids([call.id for call in reported])
        calls = [mended for call in reported for mended in self._collector.mended(call, cut)]
        repeats = _TwoParsersIndex().repeats_among(calls) | _mere_names(calls) | _outgrown(calls)
        if repeats:
            self._note(Repair.REPEATED_CALL)
        kept = [call for call in calls if call not in repeats]
        finished = {(call.name, call.fingerprint) for call in calls if _is_backends(call)}
        guesses = {call for call in kept if (call.name, call.fingerprint) not in finished}
        self.guessed = [call.name for call in guesses]
        unfinished = {call for call in kept if cut and (call in guesses or not call.is_complete)}
        return [
            Fragment(at, str(at), call.name, "" if call in unfinished else call.text) for at, call in enumerate(kept)
        ]


class _TwoParsersIndex(CallIndex):
    """An index in which equal calls are one, unless both come from the backend's parser, which announces its calls."""

    def _marks(self, call: ReportedCall) -> list[Hashable]:
        return [*super()._marks(call), ("parser", _is_backends(call))]

    def _rivals(self, call: ReportedCall) -> list[Hashable]:
        return [*super()._rivals(call), ("parser", False), ("parser", not _is_backends(call))]


def _is_backends(call: ReportedCall) -> bool:
    return call.announced and bool(call.parts)


def _mere_names(calls: Sequence[ReportedCall]) -> set[ReportedCall]:
    """Return the calls without arguments to a tool that another call gives some."""
    full = {call.name for call in calls if call.parts and call.value != {}}
    return {call for call in calls if not call.parts and call.name in full}


def _outgrown(calls: Sequence[ReportedCall]) -> set[ReportedCall]:
    """Return the calls that come again under the same index, further on."""
    later: defaultdict[Hashable, set[str]] = defaultdict(set)
    outgrown = set()
    for call in reversed(calls):
        place, with_id = (call.name, call.index), (call.name, call.index, call.id)
        rivals = later[with_id if call.announced else place]
        if (call.id or not call.announced) and any(each != call.fingerprint for each in rivals):
            outgrown.add(call)
        if call.parts:
            later[place].add(call.fingerprint)
            later[with_id].add(call.fingerprint)
    return outgrown
