"""JSON in the model's output. It is passed on as written, so big integers and the order of keys survive."""

import json
import re
from collections.abc import Collection
from typing import Any, NoReturn

from proxy.core.reading import refuse_constant
from proxy.core.repairs import Repair
from proxy.parse.dialects.blocks import Members
from proxy.parse.names import meant_name, repairs_of
from proxy.parse.output import CallDraft
from proxy.parse.reader import CutOff, Malformed, Reader, Sink, Step

_SCALAR = re.compile(r"[-+.\dEaeflnrstu]+")
_BETWEEN_STRINGS = re.compile(r"[-+.\dEaeflnrstu,: \t\r\n]+")
_IN_STRING = re.compile(r'(?:[^"\\\x00-\x1f]+|\\.)++', re.DOTALL)
_ENDS_ON_OBJECT = re.compile(r"\}\s*\}\Z")
_NO_RUN = re.compile(r"(?!)")


def encode(value: Any) -> str:
    """Return a value as JSON text that UTF-8 can hold, with characters beyond ASCII left unescaped."""
    return with_surrogates_escaped(json.dumps(value, ensure_ascii=False))


def with_surrogates_escaped(text: str) -> str:
    """Return JSON text that UTF-8 can hold: a lone surrogate that was decoded from an escape becomes one again."""
    return text.encode(errors="backslashreplace").decode()


def escape(text: str) -> str:
    """Return `text` as it stands between the quotes of a JSON string."""
    return json.encoder.encode_basestring(text)[1:-1]


def decode(text: str) -> Any:
    """Decode strict JSON for its shape only: every number becomes a float. Raises `Malformed`."""
    try:
        return json.loads(text, parse_int=float, parse_constant=refuse_constant)
    except (ValueError, RecursionError):
        raise Malformed from None


def read_arguments(reader: Reader, draft: CallDraft) -> Step[None]:
    """Pass a JSON object to `draft` as it arrives. Raises `Malformed` or `CutOff` if it is not whole and valid."""
    yield from move_to(reader, ("{",))
    yield from read_container(reader, draft.arguments, draft.repairs)
    decode(draft.text)


def read_members(
    reader: Reader, draft: CallDraft, members: Members, names: Collection[str], closers: Collection[str], strictly: bool
) -> Step[None]:
    """Read a call that is one JSON object, with its members in any order. Raises `Malformed` or `CutOff`.

    `strictly` is for one with no markup before it, which must have arguments, and no key that calls do not have.
    One of `closers` may stand for the last brace, unless the arguments end on an object that may lack it instead.
    """
    yield from move_past(reader, "{")
    more = True
    while more:
        yield from move_to(reader, ('"',))
        key = yield from _scalar(reader)
        yield from move_past(reader, ":")
        if key in members.arguments:
            yield from _given_arguments(reader, draft)
        elif strictly and key not in (*members.name, members.id, "id", "type"):
            raise Malformed
        else:
            value = yield from _scalar(reader)  # so an object under an unknown key is never dropped
            if key in members.name:
                if draft.name or not isinstance(value, str):
                    raise Malformed
                _name(draft, value, names, strictly)
        if key in members.arguments and (yield from reader.look(closers)) and not _ENDS_ON_OBJECT.search(draft.text):
            draft.repairs.add(Repair.MISSING_CLOSER)
            break
        more = (yield from move_past(reader, ",", "}")) == ","
    if not draft.name or (strictly and not draft.text):
        raise Malformed
    if not draft.text:
        draft.arguments("{}")


def _name(draft: CallDraft, written: str, names: Collection[str], strictly: bool) -> None:
    """Name the call after the declared tool that was `written`, which may be misspelt unless `strictly`."""
    name = meant_name(written, names)
    if not name or (strictly and name != written):
        raise Malformed
    draft.repairs |= repairs_of(written, name)
    draft.named(name)


def _given_arguments(reader: Reader, draft: CallDraft) -> Step[None]:
    """Read a call's arguments, which may be an object, a string that holds one, or null."""
    if draft.text:
        raise Malformed
    if (yield from reader.expect(("{",))):
        yield from read_arguments(reader, draft)
    elif (value := (yield from _scalar(reader))) is not None:
        if not (isinstance(value, str) and isinstance(decode(value), dict)):
            raise Malformed
        draft.repairs.add(Repair.ENCODED_ARGUMENTS)
        draft.arguments(with_surrogates_escaped(value.strip()))


def move_to(reader: Reader, words: Collection[str]) -> Step[str]:
    """Move up to one of `words` and return it. Raises `Malformed` or `CutOff` if none comes next."""
    found = yield from reader.expect(words)
    if not found:
        raise Malformed
    reader.consume(found.end - len(found.text))
    return found.text


def move_past(reader: Reader, *words: str) -> Step[str]:
    """Consume one of `words` and return it. Raises `Malformed` or `CutOff` if none comes next."""
    word = yield from move_to(reader, words)
    return reader.consume(len(word))


def _scalar(reader: Reader) -> Step[Any]:
    pieces: list[str] = []
    if (yield from move_to(reader, '"-0123456789tfn')) == '"':
        yield from read_string(reader, pieces.append, set())
    elif not (yield from reader.run(_SCALAR, pieces.append)):
        ran_out(reader)
    return decode("".join(pieces))


def read_container(reader: Reader, sink: Sink, repairs: set[Repair]) -> Step[None]:
    """Pass a JSON object or array to `sink`, up to its closing bracket.

    Raises `Malformed` at a character that JSON cannot hold; the rest of the syntax is unchecked. Raises as `ran_out`
    does if the text ends first.
    """
    depth = 0
    while character := (yield from reader.run(_BETWEEN_STRINGS, sink)):
        if character == '"':
            yield from read_string(reader, sink, repairs)
            continue
        if character not in "{[]}":
            raise Malformed
        sink(reader.consume(1))
        depth += 1 if character in "{[" else -1
        if not depth:
            return
    ran_out(reader)


def read_string(reader: Reader, sink: Sink, repairs: set[Repair]) -> Step[None]:
    """Pass a JSON string to `sink`, escaping raw control characters. Raises as `ran_out` does if it never ends."""
    sink(reader.consume(1))
    while character := (yield from reader.run(_IN_STRING, sink)):
        if character < " ":
            repairs.add(Repair.UNESCAPED_CONTROL)
            sink(escape(reader.consume(1)))
            continue
        sink(reader.consume(1))
        if character == '"':
            return
        if (yield from reader.run(_NO_RUN, sink)):  # the character after a backslash
            sink(reader.consume(1))
    ran_out(reader)


def ran_out(reader: Reader) -> NoReturn:
    """Raise for text that ends too soon: `CutOff` if the token limit ended it, and `Malformed` if the model did."""
    raise CutOff if reader.cut else Malformed
