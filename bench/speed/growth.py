"""Whether a token costs the same in a short answer and in a long one.

The replayer does not pause here, so many tokens share one system call, and what remains is the gateway's own work.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field

from bench.speed.contenders import cpu_seconds
from bench.speed.replayer import Script, replayer
from bench.speed.results import Samples, Target, in_rounds, print_table
from bench.speed.workloads import SAVE, call_deltas, prose, request_for, tokens_of
from proxy.dialects import Dialect, Start, shipped
from tests.support.families import spelled
from tests.support.grammars import schema_format
from tests.support.servers import Server, gateway

_SIZES = {"10 KB": (10_000, 30), "1 MB": (1_000_000, 1)}  # with the answers in one sample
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


def flat_cost(_: tuple[str, ...], rounds: int) -> Iterator[Target]:
    cases, samples = dict(_cases()), Samples()
    for label, case in cases.items():
        flags = ("--dialect", case.dialect) if case.dialect else ()
        with (
            replayer(_BARE_TEMPLATE if case.dialect else "") as behind,
            gateway("--backend", behind.url, *flags) as server,
        ):
            scripts = {size: case.script(prose(characters)) for size, (characters, _) in _SIZES.items()}
            requests = {size: request_for(behind.learn(script), **case.fields) for size, script in scripts.items()}
            _ask(server, requests["10 KB"], case, 0)
            for size in in_rounds(_SIZES, rounds):
                (characters, times), before = _SIZES[size], cpu_seconds(server)
                for _ in range(times):
                    _ask(server, requests[size], case, characters)
                tokens = times * len(scripts[size].pieces or scripts[size].deltas)
                samples[label, size].append((cpu_seconds(server) - before) / tokens * 1e6)
    ratios = {label: samples.ratio(label, "1 MB", "10 KB") for label in cases}
    rows = [[label, *(f"{samples.of(label, size):.1f}" for size in _SIZES), f"{ratios[label]:.2f}"] for label in cases]
    print_table([["CPU per token without pauses, µs", *_SIZES, "times"], *rows])
    yield Target(f"CPU per token at 1 MB over 10 KB: the worst of {len(cases)} kinds", max(ratios.values()), 1.2)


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
        if (opener := dialect.way_to_reasoning(Start.UNDECIDED)) is None:
            return Script(tokens_of(dialect.way_to_answer(Start.UNDECIDED) + text))
        return Script(tokens_of(opener + thought + dialect.way_to_answer(Start.REASONING) + answer))

    return script


def _calling(dialect: Dialect) -> Callable[[str], Script]:
    return lambda text: Script(tokens_of(spelled(dialect.name, ("save", {"text": text}))))


def _ask(server: Server, request: dict, case: _Case, characters: int) -> None:
    with closing(server.send("/v1/chat/completions", request)) as connection:
        body = connection.getresponse().read()
    reason = b"tool_calls" if case.is_call else b"stop"
    assert b'"finish_reason":"%b"' % reason in body[-2000:] and len(body) > characters, body[-2000:]  # noqa: PT018
