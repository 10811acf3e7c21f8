"""The body of a call: which building block spells the arguments, and with what markup."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from proxy.core.turn import Json
from proxy.prompt.inference.samples import ARGUMENTS, IDS, KEY, LAST_KEY, LAST_VALUE, NAMES, VALUE
from proxy.prompt.words import common_end

_NUMBER = 7305
_OTHERS = (_NUMBER, 0.5, True, None, [_NUMBER], {VALUE: _NUMBER})
_WITH_MARKUP = f"{VALUE}<&\n{VALUE}"

Writer = Callable[[Json], str]
"""A function that returns one call with the given arguments, as the template writes it."""


class CallBody(NamedTuple):
    """One way to read the bodies of the sample calls."""

    blocks: Json
    """The keys that it adds to `calls` in a dialect file."""
    around: list[str]
    """The text before, between and after the bodies."""


class _Pairs(NamedTuple):
    """A call with two arguments, cut at their keys and values."""

    before: str
    assignment: str
    between: str
    after: str
    text: str
    """All from the first key to the last value."""


def bodies_in(text: str, write: Writer) -> Iterator[CallBody]:
    """Yield the readings that the sample calls in `text` allow, the likeliest first."""
    objects = list(_objects_in(text))
    if calls := [(spelled, each) for spelled, each in objects if ARGUMENTS in each.values()]:
        yield from _members(text, calls)
    if spelled := next((spelled for spelled, each in objects if each == ARGUMENTS), None):
        yield CallBody({}, text.split(spelled))
    elif pairs := _pairs(write(ARGUMENTS), VALUE, LAST_VALUE):
        yield from _literals(text, pairs, write)
        yield _tagged(text, pairs, write)


def _objects_in(text: str) -> Iterator[tuple[str, Json]]:
    for brace in re.finditer(r"\{", text):
        with suppress(ValueError):
            value, end = json.JSONDecoder().raw_decode(text, brace.start())
            yield text[brace.start() : end], value


def _members(text: str, calls: list[tuple[str, Json]]) -> Iterator[CallBody]:
    """Read each call as one JSON object, if it has nothing but a name, the arguments and an id."""
    first = calls[0][1]
    name, arguments = (next((key for key in first if first[key] == each), None) for each in (NAMES[0], ARGUMENTS))
    others = [key for key in first if key not in (name, arguments)]
    if name and len(others) < 2 and all(str(first[key]) in (IDS[0], "0", "1") for key in others):
        members: Json = {
            "name": list(dict.fromkeys([name, "name"])),
            "arguments": list(dict.fromkeys([arguments, "arguments", "parameters"])),
        }
        around = re.split("|".join(re.escape(spelled) for spelled, _ in calls), text)
        yield CallBody({"members": members | ({"id": others[0]} if others else {})}, around)


def _pairs(text: str, value: object, last_value: object) -> _Pairs | None:
    found = re.fullmatch(f"(.*?)({KEY}(.*?){value}(.*?){LAST_KEY}.*?{last_value})(.*)", text, re.DOTALL)
    return _Pairs(found[1], found[3], found[4], found[5], found[2]) if found else None


def _literals(text: str, strings: _Pairs, write: Writer) -> Iterator[CallBody]:
    """Read the arguments as literals, if single characters punctuate them and only strings have a quote."""
    numbers = _pairs(write(dict.fromkeys(ARGUMENTS, _NUMBER)), _NUMBER, _NUMBER)
    if not numbers or numbers.between.strip() != ",":
        return
    quote = strings.assignment.removeprefix(numbers.assignment)
    opener, closer = re.search(r"\S\s*\Z", strings.before), re.match(r"\s*\S", numbers.after)
    if opener and closer:
        literals = {"open": opener[0].strip(), "assign": numbers.assignment.strip(), "close": closer[0].strip()}
        literals |= {} if quote in ("", '"', "'") else {"raw_quote": quote}
        yield CallBody({"literals": literals}, text.split(opener[0] + strings.text + quote + closer[0]))


def _tagged(text: str, pairs: _Pairs, write: Writer) -> CallBody:
    """Read the arguments as tags: nested elements if the closer repeats the key, and otherwise flat pairs."""
    before_key = common_end(pairs.before.rpartition(NAMES[0])[2], pairs.between).lstrip()
    closer = pairs.between.removesuffix(before_key)
    body = before_key + pairs.text + closer.replace(KEY, LAST_KEY)
    around = text.split(body if body in text else body.rstrip())
    tags: Json = {"open": before_key + "{key}" + pairs.assignment, "close": closer.replace(KEY, "{key}")}

    def written(value: Any) -> str:
        """Return the text from the end of the key to the closer."""
        return write({KEY: value}).partition(KEY)[2].partition(closer.strip() or closer)[0]

    if KEY in closer:
        item = written([VALUE]).partition(VALUE)[0].rpartition(before_key)[2].removesuffix(pairs.assignment)
        return CallBody({"elements": tags | {"item": item}}, around)
    tags |= _stated_types(before_key, pairs.assignment, [written(value) for value in _OTHERS])
    opening, value, closing = written(_WITH_MARKUP).removeprefix(pairs.assignment).partition(_WITH_MARKUP)
    if value and opening.strip() and closing.strip():
        tags["quote"] = {"open": opening, "close": closing.rstrip()}
    is_python = f"'{VALUE}'" in written(_OTHERS[-1])
    return CallBody({"tags": tags} | ({"literals": {}} if is_python else {}), around)


def _stated_types(before_key: str, of_string: str, of_others: list[str]) -> Json:
    """Return the keys of `tags` for a template that writes each value's type after its key."""
    for word in re.finditer(r"\w+", of_string):
        head, tail = of_string[: word.start()], of_string[word.end() :]
        stated = [re.match(rf"{re.escape(head)}(\w+){re.escape(tail)}", each) for each in of_others]
        types = list(dict.fromkeys(each[1] for each in stated if each))
        if types and word[0] not in types:
            return {"open": f"{before_key}{{key}}{head}{{type}}{tail}", "string_type": word[0], "other_types": types}
    return {}
