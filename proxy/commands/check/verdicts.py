"""What a transcript proves. A fault needs evidence that the server is to blame, and not the model."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import takewhile
from os.path import commonprefix

from proxy.commands.check.interview import ITS_ANSWER, NAMED_TOOL, SCHEMA, TOOLS, Pair, Transcript, parts_of
from proxy.commands.check.reply import ServerReply
from proxy.commands.terminal import quoted
from proxy.core.errors import BackendError, ContextOverflowError
from proxy.core.events import CallEnded
from proxy.parse import Parser
from proxy.parse.bare_json import may_be_json
from proxy.parse.dialects import Start, shipped
from proxy.parse.dialects.markup import is_markup
from proxy.pipeline.attempts.relay.sniffer import signatures_of
from proxy.schema.validation import faults_in

# In characters.
_MOST_LOST = 3
_BEYOND_COPIES = 16  # what is compared after a run of equal deltas
_LONGEST_ERROR = 160


class Verdict(StrEnum):
    """The outcome of a check. The members are in order of weight, the weightiest first."""

    FAULT = "fault"
    OK = "ok"
    UNKNOWN = "could not tell"


@dataclass(frozen=True)
class Row:
    """One line of the report: a check, its verdict and the evidence."""

    check: str
    verdict: Verdict
    evidence: str


Observations = Iterator[tuple[Verdict, str]]


def rows_of(transcript: Transcript) -> list[Row]:
    """Return a row for each check that applies, which has the first of that check's weightiest observations."""
    weight = list(Verdict).index
    observed = {name: list(observe(transcript)) for name, observe in _CHECKS.items()}
    return [Row(name, *min(found, key=lambda each: weight(each[0]))) for name, found in observed.items() if found]


def _doubled_first_token(transcript: Transcript) -> Observations:
    for pair in transcript.pairs:
        texts = [(delta.reasoning, delta.content) for delta in pair.streamed.deltas if delta.has_text]
        if not texts or pair.whole.failure:
            continue
        field, first = ("reasoning", texts[0][0]) if texts[0][0] else ("content", texts[0][1])
        run = len(list(takewhile(texts[0].__eq__, texts)))
        streamed, whole = parts_of(pair.streamed)[field], parts_of(pair.whole)[field].lstrip()
        beginning = whole[: run * len(first) + _BEYOND_COPIES]
        fitting = [copies for copies in range(run) if streamed[copies * len(first) :].lstrip().startswith(beginning)]
        if not (beginning and fitting):
            continue
        if fitting[0]:
            yield Verdict.FAULT, f"{quoted(first)} comes {fitting[0] + 1} times: {_difference(pair, field)}"
        else:
            yield Verdict.OK, f"the stream and the whole answer both begin {quoted(beginning)}"
    yield Verdict.UNKNOWN, "no stream could be compared with its whole answer"


def _lost_last_character(transcript: Transcript) -> Observations:
    doubts, intact = [], []
    for text, pair in transcript.endings.items():
        arrived = [reply.content.rstrip().endswith(text) for reply in pair.replies]
        stumps = tuple(text[:-lost].rstrip() for lost in range(1, _MOST_LOST + 1))
        for reply, is_intact in zip(pair.replies, arrived, strict=True):
            if is_intact:
                intact.append(text)
            elif not (reply.is_complete and reply.content.rstrip().endswith(stumps)):
                doubts.append(_excuse(reply) or f"asked for {quoted(text)}, the model wrote {quoted(reply.content)}")
            elif transcript.lead_in is not None or any(arrived):
                yield Verdict.FAULT, f"the model wrote {quoted(text)}, and {quoted(reply.content)} arrived"
            else:
                doubts.append(f"{quoted(reply.content)} arrived, but the model may have left the end out itself")
    if doubts:
        yield Verdict.UNKNOWN, doubts[0]
    else:
        yield Verdict.OK, " and ".join(map(quoted, dict.fromkeys(intact))) + " arrived intact"


def _think_tags(transcript: Transcript) -> Observations:
    signatures = signatures_of(*shipped().values())
    wrappers = (word for dialect in signatures.dialects if dialect.content for word in dialect.content.open.words)
    openers = (*signatures.openers, *filter(is_markup, wrappers))
    for reply in transcript.replies:
        if reply.content.lstrip().startswith(openers):
            yield Verdict.FAULT, f"markup is left in the content: {quoted(reply.content)}"
        elif not reply.reasoning and (dialect := signatures.unopened(reply.content, lambda _: False)):
            place = max(map(reply.content.find, dialect.telltale_closers))
            yield Verdict.FAULT, f"the content has reasoning with no opener: {quoted(reply.content, place)}"
    for reply in transcript.question.replies:
        if reply.is_complete and not reply.content.strip() and ITS_ANSWER in reply.reasoning:
            yield Verdict.FAULT, f"the answer came as reasoning: {quoted(reply.reasoning, len(reply.reasoning))}"
    for reply in (*transcript.question.replies, *transcript.replies):
        if reply.reasoning and (reply.content or reply.calls):
            yield Verdict.OK, f"the reasoning has a field of its own: {quoted(reply.reasoning)}"
    yield Verdict.UNKNOWN, _excuse(transcript.question.whole) or "the model did not reason"


def _schema(transcript: Transcript) -> Observations:
    for reply in transcript.schema.replies:
        text = reply.content.strip()
        if reply.failure or (reply.is_cut and may_be_json(text)):
            yield Verdict.UNKNOWN, _excuse(reply)
        elif not text and reply.reasoning:
            yield Verdict.FAULT, f"the content is empty, and the reasoning is {quoted(reply.reasoning)}"
        elif faults := faults_in(text, json.dumps(SCHEMA).encode(), "2020-12"):
            yield Verdict.FAULT, f"the {reply.manner} answer {quoted(text)} fails at {faults[0]}"
        else:
            yield Verdict.OK, f"{quoted(json.dumps(json.loads(text)))} is valid"


def _named_tool(transcript: Transcript) -> Observations:
    for reply in transcript.named_call.replies:
        if other := next((name for name, _ in reply.calls if name != NAMED_TOOL), None):
            yield Verdict.FAULT, f"tool_choice named {NAMED_TOOL}, and {quoted(other)} was called"
        elif not reply.is_complete:
            yield Verdict.UNKNOWN, _excuse(reply)
        elif not reply.calls:
            yield Verdict.FAULT, f"tool_choice named {NAMED_TOOL}, and the answer is {quoted(reply.content)}"
        else:
            yield Verdict.OK, f"{NAMED_TOOL} was called"


def _call_as_text(transcript: Transcript) -> Observations:
    for reply in (*transcript.call.replies, *transcript.named_call.replies, *transcript.beside_tools.replies):
        for field in ("content", "reasoning") if reply.is_complete and not reply.calls else ():
            # A call in reasoning that an answer follows was only thought about.
            if (field == "content" or not reply.content) and _holds_a_call(text := parts_of(reply)[field]):
                place = max(map(text.find, TOOLS))
                yield Verdict.FAULT, f"a well-formed call is in the {field}: {quoted(text, place)}"
        if reply.calls and reply.is_complete:
            yield Verdict.OK, f"{quoted(parts_of(reply)['calls'])} came as a call"
    yield Verdict.UNKNOWN, _excuse(transcript.call.whole) or "the model called no tool"


def _stream_and_whole(transcript: Transcript) -> Observations:
    pairs = [pair for pair in transcript.pairs if pair.whole.is_complete and pair.streamed.is_complete]
    steady = [pair for pair in pairs if pair.is_steady]
    for pair in steady:
        for field, text in parts_of(pair.whole).items():
            if text != parts_of(pair.streamed)[field]:
                yield Verdict.FAULT, _difference(pair, field)
    if steady:
        yield Verdict.OK, f"{len(steady)} answers are the same both ways"
    yield Verdict.UNKNOWN, "the model does not repeat itself" if pairs else "no answer was complete both ways"


def _wire_format(transcript: Transcript) -> Observations:
    replies = [reply for reply in transcript.replies if not reply.failure]
    if slips := dict.fromkeys(slip for reply in replies for slip in reply.slips):
        yield Verdict.FAULT, "; ".join(slips)
    yield (Verdict.OK, f"{len(replies)} replies are in order") if replies else (Verdict.UNKNOWN, "no reply arrived")


def _silent_truncation(transcript: Transcript) -> Observations:
    reply = transcript.overflow
    if not reply:
        return
    words = len(reply.request["messages"][0]["content"].split())
    if isinstance(reply.failure, ContextOverflowError):
        yield Verdict.OK, f"a history of {words} words was refused as too long"
    elif 0 < reply.prompt_tokens <= words // 2:
        yield Verdict.FAULT, f"a history of {words} words was answered after reading {reply.prompt_tokens} tokens"
    yield Verdict.UNKNOWN, _excuse(reply) if reply.failure else "the history may have fitted"


def _server_errors(transcript: Transcript) -> Observations:
    """Look for the server's own failures. A refusal is a clear answer, and so is an error that blames the model."""
    if failed := [reply for reply in transcript.replies if isinstance(reply.failure, BackendError)]:
        yield Verdict.FAULT, f"{len(failed)} of {len(transcript.replies)} requests: {_excuse(failed[0])}"
    yield Verdict.OK, f"none in {len(transcript.replies)} requests"


def _holds_a_call(text: str) -> bool:
    parsers = (Parser(dialect, Start.UNPROMPTED, TOOLS, None) for dialect in shipped().values() if dialect.has_calls)
    return any(map(text.__contains__, TOOLS)) and any(
        CallEnded() in p.feed(text) + p.finish(cut=False) for p in parsers
    )


def _difference(pair: Pair, field: str) -> str:
    whole, streamed = (parts_of(reply)[field] for reply in pair.replies)
    place = len(commonprefix([whole, streamed]))
    return f"the {field} is {quoted(streamed, place)} streamed, and {quoted(whole, place)} whole"


def _excuse(reply: ServerReply) -> str:
    """Return why a reply shows nothing either way, or "" if it is complete."""
    if reply.failure:
        return " ".join(str(reply.failure).split())[:_LONGEST_ERROR]
    return f"the model was still writing after {reply.request['max_tokens']} tokens" if reply.is_cut else ""


_CHECKS: dict[str, Callable[[Transcript], Observations]] = {
    "doubled first token": _doubled_first_token,
    "lost last character": _lost_last_character,
    "leaked or missing think tags": _think_tags,
    "schema ignored": _schema,
    "named tool ignored": _named_tool,
    "tool call as text": _call_as_text,
    "long prompt cut in silence": _silent_truncation,
    "stream and whole differ": _stream_and_whole,
    "wire faults": _wire_format,
    "server errors": _server_errors,
}
