"""Random requests for the fuzzer. Each follows from the seed and its own number, so it can be sent again alone."""

from collections.abc import Callable
from random import Random
from typing import Any

from proxy.backends.safeguards.sampling import Sampling
from proxy.core.turn import Json

_INTEGERS = (0, 1, 2, 3, 5, 40, 64, 1000, 10**5, 2**31 - 1, 2**32 + 5, 2**63, -1, -2, -(2**31), -(2**31) - 1)
_FLOATS = (0, 0, 0.05, 0.3, 0.5, 0.9, 1, 1, 1.1, 2, 100, 1e-9, 1e-30, 1e-42, 1e12, 1e30, 1e39, 1e300, -0.5, -1, -1e39)
_MISTYPED = ("1", "", [], {}, [[]], True, 0.5)
_SAMPLERS = ("penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc", "temperature", "adaptive_p")
_TAGS = ("<think>", "</think>", "", "Hello", "</think>Hi")
_TERMINALS = ('"a"', '"Hello"', '" "', '"<think>"', '"é"', '""', "[a-z]", "[^<]", "[0-9]", r"[a\-c]", ".")
_ODD_TERMINALS = (r'"\x00"', "[z-a]", "[]", r"[\d]", r'"\UFFFFFFFF"', "<|im_end|>", "missing", '"\0"', "a_b")
_REPETITIONS = ("*", "+", "?", "{2}", "{0,3}", "{1,}", "{0}", "{1,40}", "{0,2500}", "{3,2}", "{0,99999999}")
_PATTERN_PARTS = ("Q", "Z", "(", ")", "(?:", "(?=", "(?<=", "|", "*", "+", "?", "{2}", "{", "[", "]", "-", r"\s", "\\")
_NARROW_GRAMMARS = ('root ::= [x-z]+ "!"', 'root ::= "z"{20}', 'root ::= "<think>" [a-z]*')
_SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


def _one_of(*values: Any) -> Callable[[Random], Any]:
    return lambda random: random.choice(values)


def _samplers(random: Random) -> Any:
    names = random.choices([*_SAMPLERS, "infill", "unknown"], k=random.choice((0, 1, 3, 6, 600)))
    return names if random.random() < 0.8 else "".join(name[0] for name in names)


def _logit_bias(random: Random) -> Any:
    tokens = random.choice((range(400), [97], [97, 97, 10**6, -1], ["Hello", ""]))
    pairs = [[token, bias] for bias in [random.choice((False, *_FLOATS))] for token in tokens]
    return pairs if random.random() < 0.5 else {str(token): bias for token, bias in pairs}


_FIELDS: dict[str, Callable[[Random], Any]] = {
    **dict.fromkeys(
        (
            *("seed", "top_k", "repeat_last_n", "dry_allowed_length", "dry_penalty_last_n", "mirostat", "min_keep"),
            *("n_keep", "n_discard", "n_indent", "n_cache_reuse", "n_cmpl", "id_slot", "t_max_predict_ms"),
            *("speculative.n_max", "speculative.n_min", "reasoning_budget_tokens", "sse_ping_interval"),
        ),
        _one_of(*_INTEGERS),
    ),
    **dict.fromkeys(
        (
            *(name for name, kind in Sampling.__annotations__.items() if kind is float),
            *("temperature", "top_p", "min_p", "adaptive_target", "adaptive_decay", "speculative.p_min"),
        ),
        _one_of(*_FLOATS),
    ),
    **dict.fromkeys(
        ("ignore_eos", "backend_sampling", "cache_prompt", "return_tokens", "reasoning_control"), _one_of(True, False)
    ),
    **dict.fromkeys(
        ("reasoning_budget_start_tag", "reasoning_budget_end_tag", "reasoning_budget_message"), _one_of(*_TAGS)
    ),
    "samplers": _samplers,
    "logit_bias": _logit_bias,
    "dry_sequence_breakers": _one_of([], [""], ["\0", "a" + "é" * 30], [str(number) for number in range(2000)]),
    "lora": _one_of([], [{"id": 7, "scale": 1}], [{"id": -1}], [3]),
    "speculative.type": _one_of("ngram-simple", "unknown"),
    "grammar_type": _one_of("tool_calls", "unknown"),
    "chat_parser": _one_of("x", '{"parsers":[{"type":"ref","name":"a"}],"rules":{"a":0},"root":0}'),
}
# Some fields do nothing until others are set.
_SWITCHES: tuple[Json, ...] = (
    {"top_k": 0, "top_p": 1, "min_p": 0},
    {"dry_multiplier": 0.8},
    {"xtc_probability": 1},
    {"dynatemp_range": 1},
    {"repeat_penalty": 1.1},
    {"mirostat": 1},
    {"mirostat": 2},
    {"backend_sampling": True},
    {"reasoning_budget_tokens": 1},
)


def _expression(random: Random, depth: int) -> str:
    def item() -> str:
        roll = random.random()
        if roll < 0.2 and depth:
            text = f"({_expression(random, depth - 1)})"
        else:
            text = random.choice(_ODD_TERMINALS if roll > 0.99 else ("x", "y") if roll > 0.85 else _TERMINALS)
        return text + (random.choices(_REPETITIONS, (*[8] * 7, 3, 2, 1, 1))[0] if random.random() < 0.25 else "")

    sequences = (" ".join(item() for _ in range(random.randint(1, 3))) for _ in range(random.choice((1, 1, 2, 3))))
    return " | ".join(sequences)


def grammar(random: Random) -> str:
    """Return a small grammar, now and then with a slip of the pen."""
    text = "\n".join(f"{name} ::= {_expression(random, 2 if name == 'root' else 1)}" for name in ("root", "x", "y"))
    if random.random() < 0.1:
        at = random.randrange(len(text))
        text = text[:at] + random.choice(("", *'()|"[]\\\n#{*')) + text[at + random.randint(0, 1) :]
    return text


def _lazy(random: Random) -> Json:
    """No trigger here ends inside a token that the grammar refuses, since the gateway cannot foresee that."""
    pattern = "Q" + "".join(random.choices(_PATTERN_PARTS, k=random.randint(0, 4)))
    kind, value = random.choice(((1, "<think>"), (1, "Hello"), (1, ""), (2, "Hel+o"), (2, pattern), (3, pattern)))
    root = ".*" if "|" in value else random.choice((".*", '"<think>" .*', '"Hel" .*'))
    return {"grammar": f"root ::= {root}", "grammar_lazy": True, "grammar_triggers": [{"type": kind, "value": value}]}


def request(seed: int, number: int, cues: list[str]) -> tuple[str, Json]:
    """Return the path and the body of a request in one of the three APIs."""
    random = Random(f"{seed} {number}")
    fields: Json = {"seed": number}
    for switch in random.sample(_SWITCHES, random.randint(0, 3)):
        fields |= switch
    for name in random.sample(sorted(_FIELDS), random.randint(0, 4)):
        fields[name] = random.choice(_MISTYPED) if random.random() < 0.03 else _FIELDS[name](random)
    roll, messages = random.random(), [{"role": "user", "content": random.choice(cues)}]
    if roll < 0.45:
        fields["grammar"] = grammar(random) if roll < 0.3 else random.choice(_NARROW_GRAMMARS)
    if (api := random.random()) < 0.1:
        return "/v1/responses", fields | {"input": messages, "max_output_tokens": 24}
    if api < 0.2:
        return "/v1/messages", fields | {"messages": messages, "max_tokens": 24}
    if roll > 0.9:
        fields |= _lazy(random)
    elif roll > 0.75:
        fields["response_format"] = {"type": "json_schema", "json_schema": {"name": "a", "schema": _SCHEMA}}
    elif roll > 0.65:
        tool = {"type": "function", "function": {"name": "save", "description": "Saves.", "parameters": _SCHEMA}}
        fields |= {"tools": [tool], "tool_choice": random.choice(("auto", "required"))}
    return "/v1/chat/completions", fields | {"messages": messages, "max_tokens": 24, "stream": random.random() < 0.3}
