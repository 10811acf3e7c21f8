"""The fields that are passed on to a backend, kept from the values on which llama.cpp aborts, hangs or grows.

A value that harms no build passes as it is. One that does is refused, unless a harmless value means the same.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

import msgspec

from proxy.backends.safeguards.grammar import GrammarError, Trigger, check_triggers, checked_grammar
from proxy.backends.safeguards.sampling import MOST_WINDOW, Sampling
from proxy.core.errors import RequestError
from proxy.core.turn import Decoding, Json, Turn

_MOST_SAMPLERS = 256
_SMALLEST_VOCABULARY, _SMALLEST_CONTEXT = 256, 1024
_BANNED = -100
# Logits are 32-bit floats. Within these bounds none becomes infinite, and the choice of a token is the same.
_LARGEST, _SMALLEST = 1e15, 1e-10
_LARGEST_FLOAT = 3.4e38
_FACTORS = (
    *("temperature", "dynatemp_range", "repeat_penalty", "frequency_penalty", "presence_penalty"),
    *("dry_multiplier", "dry_base", "top_n_sigma", "mirostat_tau", "mirostat_eta"),
)
_FORCED_TAGS = ("reasoning_budget_start_tag", "reasoning_budget_end_tag", "reasoning_budget_end_tags")
_SWITCHES = {
    "is_lazy": "grammar_lazy",
    "ignores_end": "ignore_eos",
    "reports_progress": "return_progress",
    "reports_timings": "timings_per_token",
}
_FIELD_NAMES = {"seed": "seed", "grammar": "grammar"} | _SWITCHES  # llama.cpp's, for the members of `Decoding`


def decoding_apart(fields: Json) -> tuple[Decoding, Json]:
    """Return those of a request's checked fields on which the gateway acts, and the others."""
    others = dict(fields)
    wishes = {wish: others.pop(name) for wish, name in _FIELD_NAMES.items() if name in others}
    wishes |= {wish: wishes[wish] is True for wish in _SWITCHES if wish in wishes}  # as llama.cpp reads them
    return Decoding(**wishes), others


def fields_of(turn: Turn, slots: int = 0) -> Json:
    """Return all the fields that a turn passes on, for a server that has so many `slots` if that is known."""
    fields = {**turn.options, **{_FIELD_NAMES[wish]: value for wish, value in turn.decoding.stated.items()}}
    if 0 < slots <= _number(fields, "id_slot"):  # new builds wrap it around, and old ones wait for ever
        fields["id_slot"] = int(fields["id_slot"]) % slots
    return fields


def checked_fields(fields: Json) -> Json:
    """Return the fields of one request, or of one set of defaults, which have been converted to `Sampling` before.

    This is a pure function, whose time is linear in the size of the grammar. Raises RequestError.
    """
    for name, least, most in (("id_slot", -1, 2**31 - 1), ("n_discard", -(2**31), MOST_WINDOW)):
        if not least <= _number(fields, name) <= most:
            _refuse(name, f"Expected a number from {least} to {most}")
    _check_samplers(fields)
    if not fields.get("grammar"):
        return fields
    _check_beside_grammar(fields)
    with _blamed_on("grammar"):
        fields = fields | {"grammar": checked_grammar(fields["grammar"])}
    _check_triggers(fields)
    return fields


def sampling_fields(asked: Mapping[str, Any], grammar: str | None, backend_steers: bool = False) -> Json:
    """Return the client's fields with our grammar, if there is one, in a form that llama.cpp survives.

    `backend_steers` says that the backend will make a grammar of its own, from tools or a schema. Raises RequestError.
    """
    fields = dict(asked)
    if grammar:
        fields |= {"grammar": grammar, "grammar_lazy": False, "grammar_triggers": []}
    return _fields_to_send(fields, backend_steers or bool(fields.get("grammar")))


def _fields_to_send(fields: Json, is_constrained: bool) -> Json:
    """Return the fields of a backend request, in which those of the client and of the defaults have come together.

    `is_constrained` says that a grammar rules the answer, whoever has made it. Raises RequestError.
    """
    _check_samplers(fields)
    fields = dict(fields)
    if _number(fields, "n_discard") > _SMALLEST_CONTEXT:
        del fields["n_discard"]  # discarding more than there is aborts, and without the field half is discarded
    if fields.get("backend_sampling") and not _fits_graph(fields):
        fields["backend_sampling"] = False  # the CPU samples alike
    if not is_constrained:
        return fields
    _check_beside_grammar(fields)
    _check_triggers(fields)
    return _within_grammar(fields)


def _check_samplers(fields: Json) -> None:
    """Refuse too many `samplers`, since each entry may allocate a window of its own."""
    window = max(_number(fields, "repeat_last_n"), _number(fields, "dry_penalty_last_n"), 1)
    if len(_samplers(fields)) > (most := min(_MOST_SAMPLERS, 16 * MOST_WINDOW // int(window))):
        _refuse("samplers", f"Expected at most {most} entries")


def _check_beside_grammar(fields: Json) -> None:
    """Refuse what makes a sampler choose a token that the grammar has ruled out, on which llama.cpp aborts."""
    samplers, dry = _samplers(fields), min(abs(_number(fields, "dry_multiplier")), _LARGEST)
    harmful = {
        "ignore_eos": ("Cannot be used", fields.get("ignore_eos")),
        "repeat_penalty": ("Must be above 0", _number(fields, "repeat_penalty", 1) <= 0),
        "typical_p": ("Cannot be negative", _number(fields, "typical_p") < 0),
        "xtc_threshold": (
            "Must be above 0",
            _number(fields, "xtc_probability") > 0 and _number(fields, "xtc_threshold", 1) < _SMALLEST,
        ),
        "dynatemp_exponent": (
            "Cannot be negative",
            _number(fields, "dynatemp_range") > 0 and _number(fields, "dynatemp_exponent") < 0,
        ),
        # llama.cpp keeps the power finite, but not its product. Here that overflows after 32 repeated tokens.
        "dry_multiplier": (
            "Cannot be so large for this dry_base",
            dry > 1 and _number(fields, "dry_base", Sampling().dry_base) > (_LARGEST_FLOAT / dry) ** (1 / 32),
        ),
        "samplers": ("Cannot hold infill", ("i" if isinstance(fields.get("samplers"), str) else "infill") in samplers),
    }
    for name, (reason, is_harmful) in harmful.items():
        if is_harmful:
            _refuse(name, f"{reason} with a grammar")


def _check_triggers(fields: Json) -> None:
    if not (fields.get("grammar") and fields.get("grammar_lazy") is True):
        return
    given = fields.get("grammar_triggers", ())
    with _blamed_on("grammar_triggers"):
        # llama.cpp takes an object for the list of its values.
        triggers = msgspec.convert(list(given.values()) if isinstance(given, dict) else given, tuple[Trigger, ...])
        check_triggers(fields["grammar"], triggers)


def _fits_graph(fields: Json) -> bool:
    """Tell whether `backend_sampling` is safe. Its graph has a fixed size, and asserts that its numbers are finite."""
    samplers = _samplers(fields)
    is_small = abs(_number(fields, "top_k")) <= _SMALLEST_VOCABULARY and len(set(samplers)) == len(samplers)
    bias = fields.get("logit_bias") or {}
    values = bias.values() if isinstance(bias, dict) else (value for _, value in bias)
    return is_small and max(values, default=0) <= _LARGEST and fields.items() >= _finite(fields).items()


def _finite(fields: Json) -> Json:
    """Return the factors among `fields`, each within the bounds at which no logit overflows."""
    safe = {name: max(-_LARGEST, min(fields[name], _LARGEST)) for name in _FACTORS if name in fields}
    safe |= {name: _SMALLEST for name in ("temperature", "repeat_penalty") if 0 < safe.get(name, 0) < _SMALLEST}
    return safe | _dynamic_temperature(fields | safe)


def _within_grammar(fields: Json) -> Json:
    """Return fields that mean the same, and under which a token that the grammar allows always stays possible."""
    safe = _finite(fields)
    bias = fields.get("logit_bias")
    if isinstance(bias, dict):
        safe["logit_bias"] = {token: _softened(value) for token, value in bias.items()}
    elif bias:
        safe["logit_bias"] = [(token, _softened(value)) for token, value in bias]
    # The backend would force these tags whatever the grammar says. A lazy grammar sleeps between them.
    has_marker = not set("<[").isdisjoint(str(fields.get("reasoning_budget_message")))
    forced = (*_FORCED_TAGS, "reasoning_budget_message") if has_marker else _FORCED_TAGS
    dropped = () if fields.get("grammar_lazy") is True else forced
    return {name: value for name, value in fields.items() if name not in dropped} | safe


def _dynamic_temperature(fields: Json) -> Json:
    """Return the same range of temperatures, but with its lower end just above 0, where dividing by it can overflow.

    That does harm only if the tokens that the grammar rules out are still there, and usually min_p has removed them.
    """
    middle, spread = _number(fields, "temperature", Sampling().temperature), _number(fields, "dynatemp_range")
    is_filtered = _number(fields, "min_p", 1) >= _SMALLEST and not (fields.get("min_keep") or "samplers" in fields)
    if is_filtered or fields.get("mirostat") or spread <= 0 or spread < middle:
        return {}
    half = max(middle + spread, _SMALLEST) / 2
    return {"temperature": half * 1.0001, "dynatemp_range": half}


def _softened(bias: float | bool) -> float:
    return _BANNED if bias is False else max(_BANNED, min(bias, _LARGEST))


def _samplers(fields: Json) -> list[str]:
    """Return the entries of `samplers`. llama.cpp takes a list of names, or a string with one letter for each."""
    given = fields.get("samplers")
    return list(map(str, given[: _MOST_SAMPLERS + 1])) if isinstance(given, str | list) else []


def _number(fields: Mapping[str, Any], name: str, default: float = 0) -> float:
    """Return a field's number, or else `default`. A value of another type is the backend's to ignore or to refuse."""
    value = fields.get(name)
    return value if isinstance(value, int | float) else default


@contextmanager
def _blamed_on(name: str) -> Iterator[None]:
    try:
        yield
    except (GrammarError, msgspec.ValidationError) as error:
        _refuse(name, str(error))


def _refuse(name: str, reason: str) -> NoReturn:
    raise RequestError(f"{name}: {reason}", param=name) from None
