"""Whether a token costs the same in a short answer and in a long one.

The replayer does not pause here, so many tokens share one system call, and what remains is the gateway's own work.
One gateway streams the long answer while another, on the same core, streams short ones, so both feel the same noise
and one round is enough. What an all but empty answer costs is taken off, or that would hide a growth.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain

from bench.speed.contenders import cpu_seconds, gateway
from bench.speed.replayer import Script, replayer
from bench.speed.results import Samples, Target, print_table
from bench.speed.workloads import SAVE, call_deltas, prose, request_for, tokens_of
from proxy.parse.dialects import Dialect, Start, shipped
from tests.support.families import spelled
from tests.support.grammars import schema_format
from tests.support.servers import Server

_EMPTY, _SHORT, _LONG = 20, 10_000, 1_000_000  # characters
_LINES = schema_format({"type": "array", "items": {"type": "string"}})
_BARE_TEMPLATE = "{{ messages[-1].content }}"
_TOOLS = {"tools": SAVE}


@dataclass(frozen=True)
class _Case:
    dialect: str | None
    """None for a plain server, whose chat route is relayed."""
    script: Callable[[str], Script]
    """That holds the given text."""
    fields: dict = field(default_factory=dict)
    is_call: bool = False


def flat_cost(_: tuple[str, ...], __: int) -> Iterator[Target]:
    cases, samples = dict(_cases()), Samples()
    with replayer(_BARE_TEMPLATE) as raw, replayer("") as plain:
        models = {
            case.dialect: {"dialect": case.dialect, "backends": [raw.url]} for case in cases.values() if case.dialect
        }
        flags = "--backend", plain.url, "--models", json.dumps(models)
        with gateway(*flags) as short, gateway(*flags) as long, ThreadPoolExecutor(1) as thread:
            for server in (short, long):
                os.sched_setaffinity(server.process.pid, [min(os.sched_getaffinity(0))])
            for label, case in cases.items():
                (behind := raw if case.dialect else plain).call("/forget")
                answers = {size: _Answer(behind, case, size) for size in (_EMPTY, _SHORT, _LONG)}
                for server in (short, long):
                    answers[_SHORT].cost(server, range(2))
                of_long = thread.submit(answers[_LONG].cost, long, range(1))
                fixed = answers[_EMPTY].cost(short, range(20))
                of_short = answers[_SHORT].cost(short, chain([False], iter(of_long.done, True)))
                for size, cost in ((_SHORT, of_short), (_LONG, of_long.result())):
                    samples[label, size].append((cost - fixed) / (answers[size].tokens - answers[_EMPTY].tokens) * 1e6)
    ratios = {label: samples.ratio(label, _LONG, _SHORT) for label in cases}
    rows = [
        [label, *(f"{samples.of(label, size):.1f}" for size in (_SHORT, _LONG)), f"{ratios[label]:.2f}"]
        for label in cases
    ]
    print_table([["CPU per token without pauses, µs", "10 KB", "1 MB", "times"], *rows])
    yield Target(f"CPU per token at 1 MB over 10 KB: the worst of {len(cases)} kinds", max(ratios.values()), 1.2)


class _Answer:
    def __init__(self, behind: Server, case: _Case, size: int) -> None:
        script = case.script(prose(size))
        self.tokens = len(script.pieces or script.deltas)
        self._request = request_for(behind.learn(script), model=case.dialect or "relayed", **case.fields)
        self._ending = b'"finish_reason":"%b"' % (b"tool_calls" if case.is_call else b"stop")
        self._size = size

    def cost(self, server: Server, times: Iterable[object]) -> float:
        """Seconds of CPU for each time."""
        before, count = cpu_seconds(server), 0
        for _ in times:
            with closing(server.send("/v1/chat/completions", self._request)) as connection:
                body = connection.getresponse().read()
            assert self._ending in body[-2000:] and len(body) > self._size, body[-2000:]  # noqa: PT018
            count += 1
        return (cpu_seconds(server) - before) / count


def _cases() -> Iterator[tuple[str, _Case]]:
    """One dialect for each way of laying out an answer, and for each way of writing arguments in that layout."""
    dialects = sorted(shipped().values(), key=lambda each: each.name)
    for kind, dialect in {_layout(each): each for each in reversed(dialects)}.items():
        fields = _TOOLS if dialect.has_calls else {}
        yield f"answer: {kind} ({dialect.name})", _Case(dialect.name, _answering(dialect), fields)
    for kind, dialect in {_encoding(each): each for each in reversed(dialects) if each.has_calls}.items():
        yield f"argument: {kind} ({dialect.name})", _Case(dialect.name, _calling(dialect), _TOOLS, True)

    yield "answer: not streamed", _Case("hermes", _answering(shipped()["hermes"]), {"stream": False})
    yield (
        "answer: under a schema",
        _Case("hermes", lambda text: Script(tokens_of(json.dumps(text.split("\n")))), _LINES),
    )
    as_content = lambda text: Script(deltas=[{"content": token} for token in tokens_of(text)])  # noqa: E731
    yield "answer: relayed", _Case(None, as_content, _TOOLS)
    yield "argument: relayed", _Case(None, lambda text: Script(deltas=call_deltas(text)), _TOOLS, True)
    as_text = lambda text: as_content(spelled("hermes", ("save", {"text": text})))  # noqa: E731
    yield "argument: relayed as text", _Case(None, as_text, _TOOLS, True)


def _layout(dialect: Dialect) -> str:
    return "channels" if dialect.channels else "wrapped" if dialect.content else "regions"


def _encoding(dialect: Dialect) -> str:
    blocks = (name for name in ("members", "tags", "elements", "literals") if getattr(dialect.calls, name, None))
    return (" and ".join(blocks) or "JSON") + " in channels" * bool(dialect.channels)


def _answering(dialect: Dialect) -> Callable[[str], Script]:
    def script(text: str) -> Script:
        thought, answer = text[: len(text) // 2], text[len(text) // 2 :]
        if (opener := dialect.reasoning_prefix(Start.UNDECIDED)) is None:
            return Script(tokens_of(dialect.answer_prefix(Start.UNDECIDED) + text))
        return Script(tokens_of(opener + thought + dialect.answer_prefix(Start.REASONING) + answer))

    return script


def _calling(dialect: Dialect) -> Callable[[str], Script]:
    return lambda text: Script(tokens_of(spelled(dialect.name, ("save", {"text": text}))))
