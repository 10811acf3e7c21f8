"""The markers around reasoning and around the answer."""

import re

from proxy.core.turn import Json
from proxy.prompt.inference.samples import ANSWER, THOUGHT, InferenceError, Samples
from proxy.prompt.words import TAG, closes, first_word, is_tag, leading_space, words

_USUAL = {"open": "<think>\n", "close": "\n</think>\n\n"}
_REASONING_FIELD = re.compile(r"""reasoning_content|(?:\.|['"])(?:thinking|thoughts?|reasoning)\b""")
_MOST_TAGS = 64


def reasoning_of(samples: Samples) -> Json:
    """Return the `reasoning` block. A template with no trace of reasoning gets the usual tags, as shipped ones do."""
    for content, calls in ((ANSWER, 0), ("", 1)):
        prompt, text = samples.after_prompt(content, THOUGHT, calls)
        before, thought, after = text.partition(THOUGHT)
        if thought:
            opener = before.lstrip() or _last_marker(prompt + before)
            return {"open": opener, "close": _first_marker(after.partition(ANSWER)[0])}
    if pair := samples.round_trip.unshown_reasoning():
        return {"open": pair[0] + "\n", "close": f"\n{pair[1]}\n\n"}
    source = samples.template.source
    tags = list(dict.fromkeys(re.findall(TAG, source)))[:_MOST_TAGS]
    may_reason = samples.capabilities.switches or _REASONING_FIELD.search(source)
    if _USUAL["close"].strip() not in source and (may_reason or any(map(samples.round_trip.ends_reasoning, tags))):
        raise InferenceError("it provides for reasoning, but no rendered turn shows the markers")
    return _USUAL


def content_of(samples: Samples, reasoning: Json, prompted: str) -> Json | None:
    """Return the `content` block, or None if the template has no markup before an answer."""
    before = samples.turn(ANSWER).partition(ANSWER)[0]
    opener = (prompted + without_reasoning(before, reasoning)).lstrip()
    if not opener:
        return None
    closer = first_word(samples.after_answer)
    closing = {"close": leading_space(samples.after_answer) + closer} if closes(closer, opener) else {}
    return {"open": opener, **closing, "always": True}


def without_reasoning(text: str, reasoning: Json) -> str:
    """Return a turn without the empty reasoning with which it may begin."""
    return without_empty(text, reasoning["open"], reasoning["close"])


def without_empty(text: str, opener: str, closer: str) -> str:
    """Return `text` without an empty region at its beginning, of which the prompt may hold the opener."""
    return re.sub(rf"\A\s*(?:{re.escape(opener.strip())})?\s*{re.escape(closer.strip())}\s*", "", text)


def _last_marker(text: str) -> str:
    """Return the last line of `text` that is not blank, from its last tag on."""
    line = words(text[text.rstrip().rfind("\n") + 1 :])
    return "".join(line[max((index for index, word in enumerate(line) if is_tag(word)), default=0) :])


def _first_marker(text: str) -> str:
    """Return the first tag of `text`, or else its first phrase, with the white space around it."""
    lead, word = leading_space(text), first_word(text)
    if not is_tag(word):
        word = re.split(rf"\n|{TAG}", text.lstrip())[0]
    return lead + word + leading_space(text[len(lead + word) :])
