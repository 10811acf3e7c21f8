"""Whole dialects that might describe a template: with its turn laid out as messages, or as regions."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from proxy.core.turn import Json
from proxy.prompt.inference.calls import syntaxes_of
from proxy.prompt.inference.prose import content_of, reasoning_of, without_empty, without_reasoning
from proxy.prompt.inference.samples import ANSWER, ARGUMENTS, IDS, KEY, NAMES, THOUGHT, Samples
from proxy.prompt.words import TAG, common_start, first_word, is_tag, leading_space, words


class Candidate(NamedTuple):
    """A dialect that has yet to be tried."""

    document: Json
    beyond: str = ""
    """The text that follows the model's last call in a rendered conversation."""


def candidates(samples: Samples) -> Iterator[Candidate]:
    """Yield what the samples suggest, the likeliest first. Raises `InferenceError` if they contradict every dialect."""
    yield from _as_channels(samples) if _border(samples) else _as_regions(samples)


def _as_regions(samples: Samples) -> Iterator[Candidate]:
    reasoning, prompted = reasoning_of(samples), _prompted(samples)
    content = content_of(samples, reasoning, prompted)
    closer = (content or {}).get("close", "")
    end = samples.end_of_turn(closer)
    prose = {"prompted": prompted, "reasoning": reasoning, "content": content}
    if not samples.capabilities.calls:
        yield Candidate(prose | {"end": _trailers(samples, closer, end)})
        return

    def write(count: int, arguments: Json) -> str:
        text = prompted + without_reasoning(samples.turn(calls=count, arguments=arguments), reasoning)
        return without_empty(text, content["open"], closer) if content and closer else text

    beside = samples.turn(ANSWER, calls=1).partition(ANSWER)[2] if samples.content_before_calls else ""
    lead = leading_space(beside or samples.turn(calls=1))
    for calls, beyond in syntaxes_of(write, _most_calls(samples, end), (end, samples.template.eos), lead):
        trailers = _trailers(samples, closer, end, first_word(beyond))
        yield Candidate(prose | {"calls": calls, "siblings": ["hermes"], "end": trailers}, beyond)


def _prompted(samples: Samples) -> str:
    """Return the last word of the prompt, if it is what opens every call."""
    prompt, text = samples.after_prompt(calls=2)
    last = "".join(words(prompt)[-1:]).strip()
    return last if text.startswith(NAMES[0]) and last + NAMES[1] in text else ""


def _most_calls(samples: Samples, border: str) -> int:
    """Return how many calls to render at once: one, unless several stand together with no `border` between them."""
    together = samples.turn(calls=2).partition(KEY)[2].partition(KEY)[0]
    return len(NAMES) if samples.capabilities.parallel_calls and not (border and border in together) else 1


def _trailers(samples: Samples, *ends: str) -> list[str]:
    """Return the tags that may end a turn. Which of them a backend prints is up to the model's vocabulary."""
    return [end for end in dict.fromkeys(map(str.strip, ends)) if is_tag(end) and end != samples.template.eos]


# Channels


def _border(samples: Samples) -> tuple[str, str] | None:
    """Return the markers that end a message and start the next, if reasoning is a message of its own."""
    prompt, text = samples.after_prompt(reasoning=THOUGHT, calls=1)
    before, _, after = text.partition(THOUGHT)
    found = re.match(rf"({TAG})({TAG} ?\w*)", after)
    if not found or (not samples.after_answer.startswith(found[1]) and not prompt.endswith(found[2])):
        return None
    start = found[2] if found[2] in prompt + before else first_word(found[2])
    return (found[1], start) if prompt.endswith(start) or before.startswith(start) else None


def _as_channels(samples: Samples) -> Iterator[Candidate]:
    end, start = _border(samples) or ("", "")

    def header_before(sample: str, text: str) -> str:
        return text.partition(sample)[0].rpartition(start)[2]

    def message(count: int, arguments: Json) -> str:
        """Return a turn from the header of its first call on."""
        text = samples.turn(calls=count, arguments=arguments)
        return text[len(text.partition(KEY)[0]) - len(header_before(KEY, text)) :]

    reasoning = header_before(THOUGHT, samples.turn(reasoning=THOUGHT, calls=1))
    answer = header_before(ANSWER, samples.turn(ANSWER))
    bodies = ["".join(re.findall(rf"{TAG}\s*\Z", header)) for header in (answer, reasoning)]
    is_shared = bodies[0] == bodies[1]  # or else each kind of message has a delimiter of its own
    call = message(1, ARGUMENTS)
    delimiter = re.search(re.escape(bodies[0]) if is_shared else TAG, call)
    if not delimiter:
        return
    header = call[: delimiter.end()].replace(NAMES[0], "{name}").replace(IDS[0], "{id}")
    channels: Json = {"start": start, "body": list(dict.fromkeys([*bodies, delimiter[0]])), "end": end}
    shared = bodies[0] if is_shared else ""
    channels |= {"reasoning": reasoning.removesuffix(shared), "answer": answer.removesuffix(shared)}
    channels["calls"] = [header.removesuffix(shared)]
    beside = samples.turn(ANSWER, calls=1) if samples.content_before_calls else ""
    if ANSWER in beside and (preamble := header_before(ANSWER, beside)) != answer:
        channels["preambles"] = [preamble.removesuffix(shared)]
    if recipient := re.search(r"[^\s<>]+(?=\{name\})", header):
        channels["recipient"] = recipient[0]

    def write(count: int, arguments: Json) -> str:
        return message(count, arguments).partition(delimiter[0])[2]

    # All but the last message end with `end`, so the two renderings part where a call's own markup is over.
    alone, followed = (message(count, ARGUMENTS).partition(KEY)[2] for count in (1, 2))
    parting = first_word(alone.removeprefix(common_start(alone, followed))) if followed else ""
    count = _most_calls(samples, start)
    ends = (end, parting if count == 1 else "", samples.template.eos)
    for calls, beyond in syntaxes_of(write, count, ends):
        trailers = _trailers(samples, first_word(beyond.removeprefix(end)), samples.end_of_turn())
        document = {"channels": channels, "calls": calls, "end": [each for each in trailers if each not in start + end]}
        yield Candidate(document, beyond)
