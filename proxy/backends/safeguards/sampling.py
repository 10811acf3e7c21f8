"""llama.cpp's sampling fields, with its defaults.

The API checks requests against them, because most llama-server builds silently ignore a value of the wrong type,
and abort on some that are out of range. The built-in engine samples by them.
"""

from typing import Annotated

import msgspec
from msgspec import Meta

MOST_WINDOW = 1 << 23
"""The most tokens over which a penalty may look back. llama.cpp allocates them at once, whatever the context's size."""

_Fraction = Annotated[float, Meta(ge=0, le=1)]
_Window = Annotated[int, Meta(ge=-(2**31), le=MOST_WINDOW)]  # a lower number would wrap around
_Breakers = Annotated[tuple[str, ...], Meta(max_length=1024)]  # each costs a scan of the vocabulary


class Sampling(msgspec.Struct, kw_only=True):
    """The sampling fields of a request, each with its type, its range and llama.cpp's default."""

    seed: int = -1
    temperature: Annotated[float, Meta(ge=0)] = 0.8
    dynatemp_range: float = 0
    dynatemp_exponent: float = 1
    top_k: int = 40
    top_p: _Fraction = 0.95
    min_p: _Fraction = 0.05
    typical_p: float = 1
    top_n_sigma: float = -1
    xtc_probability: float = 0
    xtc_threshold: float = 0.1
    repeat_last_n: _Window = 64
    repeat_penalty: float = 1
    frequency_penalty: float = 0
    presence_penalty: float = 0
    dry_multiplier: float = 0
    dry_base: float = 1.75
    dry_allowed_length: int = 2
    dry_penalty_last_n: _Window = -1
    dry_sequence_breakers: _Breakers = ("\n", ":", '"', "*")
    mirostat: Annotated[int, Meta(ge=0, le=2)] = 0
    mirostat_tau: float = 5
    mirostat_eta: float = 0.1
    logit_bias: dict[str, float | bool] | list[tuple[int | str, float | bool]] = []
    ignore_eos: bool = False
    grammar: str = ""
