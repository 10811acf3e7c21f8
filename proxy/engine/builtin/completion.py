"""One completion, as the events of llama-server's `/completion` stream."""

import codecs
import time
from collections.abc import Generator
from contextlib import closing

import numpy as np

from proxy.backends.safeguards.sampling import Sampling
from proxy.core.turn import Json
from proxy.engine.builtin.llama import LoadedModel, Text
from proxy.engine.builtin.sampling import Sampler


class CompletionRequest(Sampling, kw_only=True):
    """The body of a request to `/completion`."""

    prompt: Text
    n_predict: int = -1
    n_probs: int = 0
    preserved_tokens: list[str] = []
    cache_prompt: bool = True
    timings_per_token: bool = False


class ContextExceededError(Exception):
    """The prompt leaves no room in the context for an answer."""

    def __init__(self, prompt_size: int) -> None:
        self.prompt_size = prompt_size


class Completion:
    """One run of the model. Creating it raises `ValueError` or `ContextExceededError` if the prompt is unusable."""

    def __init__(self, llama: LoadedModel, request: CompletionRequest) -> None:
        self._llama = llama
        self._request = request
        self._prompt = llama.tokenize_mixed(request.prompt, add_special=True)
        if not self._prompt:
            raise ValueError("prompt: it is empty")
        if not all(0 <= token < llama.vocabulary_size for token in self._prompt):
            raise ValueError("prompt: it holds an id that is no token's")
        if len(self._prompt) >= llama.context_size:
            raise ContextExceededError(len(self._prompt))
        self._cached = self._predicted = 0
        self._began = self._prompt_done = 0.0

    def events(self) -> Generator[Json]:
        """Yield the stream's events. Each step does bounded work, so the caller can stop between any two."""
        with closing(Sampler(self._llama, self._request, self._prompt)) as sampler:
            yield from self._read_prompt()
            yield from self._write(sampler)

    def _read_prompt(self) -> Generator[Json]:
        llama, prompt = self._llama, self._prompt
        self._began = time.monotonic()
        # The last token is always evaluated again, for its logits.
        self._cached = llama.keep_prefix_of(prompt[:-1] if self._request.cache_prompt else [])
        for start in range(self._cached, len(prompt), llama.batch_size):
            yield self._event(prompt_progress={"total": len(prompt), "cache": self._cached, "processed": start})
            llama.evaluate(prompt[start : start + llama.batch_size])
        self._prompt_done = time.monotonic()

    def _write(self, sampler: Sampler) -> Generator[Json]:
        llama, request = self._llama, self._request
        spellings = (llama.tokenize(text, add_special=False) for text in request.preserved_tokens)
        preserved = {tokens[0] for tokens in spellings if len(tokens) == 1}
        room = llama.context_size - len(self._prompt)
        limit = room if request.n_predict < 0 else min(room, request.n_predict)
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        probabilities: list[Json] = []
        while True:
            token = sampler.sample(llama.logits())
            self._predicted += 1
            if ended := llama.ends_turn(token):
                text = decoder.decode(b"", final=True)
            else:
                text = decoder.decode(llama.piece(token, show_control=token in preserved))
                probabilities += [self._probabilities(token)] if request.n_probs else []
            event = self._event(content=text) | ({"timings": self._timings()} if request.timings_per_token else {})
            if text and probabilities:
                event["completion_probabilities"], probabilities = probabilities, []
            yield event
            if ended or self._predicted >= limit:
                break
            llama.evaluate([token])
        yield self._event(stop=True, stop_type="eos" if ended else "limit", timings=self._timings())

    def _probabilities(self, token: int) -> Json:
        logits = self._llama.logits().astype(np.float64)
        logits -= logits.max()
        logprobs = logits - np.log(np.exp(logits).sum())

        def entry(number: int) -> Json:
            piece = self._llama.piece(number, show_control=True)
            return {"token": piece.decode(errors="replace"), "bytes": list(piece), "logprob": float(logprobs[number])}

        best = np.argsort(-logprobs, kind="stable")[: self._request.n_probs]
        return entry(token) | {"top_logprobs": [entry(int(number)) for number in best]}

    def _event(self, **fields: object) -> Json:
        return {"tokens_predicted": self._predicted, "tokens_evaluated": len(self._prompt), **fields}

    def _timings(self) -> Json:
        timings: Json = {"cache_n": self._cached}
        for phase, count, seconds in (
            ("prompt", len(self._prompt) - self._cached, self._prompt_done - self._began),
            ("predicted", self._predicted, time.monotonic() - self._prompt_done),
        ):
            timings |= {
                f"{phase}_n": count,
                f"{phase}_ms": seconds * 1e3,
                f"{phase}_per_token_ms": seconds * 1e3 / count,
                f"{phase}_per_second": count / max(seconds, 1e-9),
            }
        return timings
