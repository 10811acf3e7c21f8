"""Choosing the next token, with llama-server's order of samplers."""

import ctypes
import math
from collections.abc import Iterator, Sequence
from typing import Any

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from proxy.backends.safeguards.sampling import Sampling
from proxy.engine.builtin.llama import EngineError, LoadedModel

_CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])  # struct llama_token_data
_KEEP = 1  # candidates that a filter must leave


class Sampler:
    """The samplers and the grammar of one completion. Creating it raises `ValueError` if the grammar does not parse."""

    def __init__(self, llama: LoadedModel, options: Sampling, prompt: Sequence[int]) -> None:
        self._grammar = None
        if options.grammar:
            self._grammar = llama_cpp.llama_sampler_init_grammar(llama.vocabulary, options.grammar.encode(), b"root")
            if not self._grammar:
                raise ValueError("grammar: it does not parse")
        self._bias = _bias(llama, options)
        self._ids = np.arange(llama.vocabulary_size, dtype=np.int32)
        self._candidates = np.zeros(llama.vocabulary_size, _CANDIDATE)
        self._chain = llama_cpp.llama_sampler_chain_init(llama_cpp.llama_sampler_chain_default_params())
        for sampler in _samplers(llama, options):
            llama_cpp.llama_sampler_chain_add(self._chain, sampler)
        for token in prompt:  # the penalties count them
            llama_cpp.llama_sampler_accept(self._chain, token)

    def close(self) -> None:
        """Free llama.cpp's samplers."""
        for sampler in filter(None, (self._chain, self._grammar)):
            llama_cpp.llama_sampler_free(sampler)

    def sample(self, logits: NDArray[np.float32]) -> int:
        """Choose and accept the next token. Raises `EngineError` if the grammar and the samplers leave none.

        Testing the whole vocabulary against a grammar is slow, so that waits until the free choice is refused.
        """
        token = self._choose(logits, self._chain)
        if self._grammar:
            if not self._allows(token):
                token = self._choose(logits, self._grammar, self._chain)
                if not self._allows(token):  # accepting it would abort the process
                    raise EngineError("the grammar and the samplers leave no token")
            llama_cpp.llama_sampler_accept(self._grammar, token)
        llama_cpp.llama_sampler_accept(self._chain, token)
        return token

    def _choose(self, logits: NDArray[np.float32], *samplers: Any) -> int:
        self._candidates["id"] = self._ids
        self._candidates["logit"] = logits + self._bias
        array = _apply(self._candidates, *samplers)
        return int(array.data[array.selected].id)

    def _allows(self, token: int) -> bool:
        candidate = np.array([(token, 1, 0)], _CANDIDATE)
        _apply(candidate, self._grammar)
        return math.isfinite(candidate["logit"][0])


def _apply(candidates: NDArray[Any], *samplers: Any) -> Any:
    data = candidates.ctypes.data_as(ctypes.POINTER(llama_cpp.llama_token_data))
    array = llama_cpp.llama_token_data_array(data, len(candidates), -1, False)
    for sampler in samplers:
        llama_cpp.llama_sampler_apply(sampler, ctypes.byref(array))
    return array


def _bias(llama: LoadedModel, options: Sampling) -> NDArray[np.float32]:
    """Return what `logit_bias` and `ignore_eos` add to each token's logit.

    A key is a token's id, or text that stands for its tokens. The value false bans them.
    """
    bias = np.zeros(llama.vocabulary_size, np.float32)
    pairs = options.logit_bias.items() if isinstance(options.logit_bias, dict) else options.logit_bias
    for key, value in pairs:
        is_id = isinstance(key, int) or (isinstance(options.logit_bias, dict) and key.isdecimal())
        for token in [int(key)] if is_id else llama.tokenize(str(key), add_special=False):
            if 0 <= token < len(bias):
                bias[token] += -math.inf if value is False else value
    if options.ignore_eos:
        bias[[token for token in range(len(bias)) if llama.ends_turn(token)]] = -math.inf
    return bias


def _samplers(llama: LoadedModel, o: Sampling) -> Iterator[Any]:
    seed = o.seed & 0xFFFFFFFF  # which makes -1 llama.cpp's "random"
    if o.mirostat:
        yield llama_cpp.llama_sampler_init_temp(o.temperature)
        if o.mirostat == 1:
            yield llama_cpp.llama_sampler_init_mirostat(
                llama.vocabulary_size, seed, o.mirostat_tau, o.mirostat_eta, 100
            )
        else:
            yield llama_cpp.llama_sampler_init_mirostat_v2(seed, o.mirostat_tau, o.mirostat_eta)
        return

    def window(size: int) -> int:
        return llama.context_size if size < 0 else min(size, llama.context_size)

    penalties = o.repeat_penalty, o.frequency_penalty, o.presence_penalty
    yield llama_cpp.llama_sampler_init_penalties(llama.vocabulary_size, window(o.repeat_last_n), *penalties)
    if o.dry_multiplier:
        breakers = (ctypes.c_char_p * len(o.dry_sequence_breakers))(*(b.encode() for b in o.dry_sequence_breakers))
        dry = o.dry_multiplier, o.dry_base, o.dry_allowed_length, window(o.dry_penalty_last_n)
        yield llama_cpp.llama_sampler_init_dry(llama.vocabulary, *dry, breakers, len(breakers))
    yield llama_cpp.llama_sampler_init_top_n_sigma(o.top_n_sigma)
    yield llama_cpp.llama_sampler_init_top_k(o.top_k)
    yield llama_cpp.llama_sampler_init_typical(o.typical_p, _KEEP)
    yield llama_cpp.llama_sampler_init_top_p(o.top_p, _KEEP)
    yield llama_cpp.llama_sampler_init_min_p(o.min_p, _KEEP)
    yield llama_cpp.llama_sampler_init_xtc(o.xtc_probability, o.xtc_threshold, _KEEP, seed)
    yield llama_cpp.llama_sampler_init_temp_ext(o.temperature, o.dynatemp_range, o.dynatemp_exponent)
    yield llama_cpp.llama_sampler_init_dist(seed)
