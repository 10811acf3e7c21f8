"""A loaded model and its context: the calls into llama.cpp, but for sampling."""

import ctypes
import os
from collections.abc import Iterator, Sequence
from typing import Any

import llama_cpp
import numpy as np
from llama_cpp._ggml import libggml
from llama_cpp._logger import set_verbose
from numpy.typing import NDArray

Text = str | list[str | int]
"""A prompt's text, perhaps with token ids in it."""

_FLASH_ATTENTION = {"auto": -1, "off": 0, "on": 1}  # enum llama_flash_attn_type


class EngineError(Exception):
    """A call into llama.cpp has failed."""


def list_devices() -> Iterator[tuple[str, str]]:
    """Yield each accelerator's name, such as CUDA0, and its description."""
    llama_cpp.llama_backend_init()
    libggml.ggml_backend_dev_count.restype = ctypes.c_size_t
    libggml.ggml_backend_dev_get.restype = ctypes.c_void_p
    libggml.ggml_backend_dev_name.restype = libggml.ggml_backend_dev_description.restype = ctypes.c_char_p
    for index in range(libggml.ggml_backend_dev_count()):
        device = ctypes.c_void_p(libggml.ggml_backend_dev_get(ctypes.c_size_t(index)))
        name = libggml.ggml_backend_dev_name(device).decode()
        if name != "CPU":
            yield name, libggml.ggml_backend_dev_description(device).decode()


class LoadedModel:
    """A model in memory with one context. Creating it raises `EngineError` if llama.cpp cannot load either."""

    def __init__(
        self,
        path: str,
        use_gpu: bool,
        gpu_layers: int,
        context_size: int,
        threads: int | None,
        batch_size: int,
        flash_attention: str,
    ) -> None:
        set_verbose(True)  # or a failure to load would come without its reason
        llama_cpp.llama_backend_init()
        options = llama_cpp.llama_model_default_params()
        options.n_gpu_layers = gpu_layers
        self._no_devices = (ctypes.c_void_p * 1)()
        if not use_gpu:
            options.devices = ctypes.addressof(self._no_devices)
        self.path = path
        self._model = llama_cpp.llama_model_load_from_file(os.fsencode(path), options)
        if not self._model:
            raise EngineError(f"cannot load the model {path}")
        self.vocabulary = llama_cpp.llama_model_get_vocab(self._model)
        self.vocabulary_size: int = llama_cpp.llama_vocab_n_tokens(self.vocabulary)
        self.context_size: int = min(context_size, llama_cpp.llama_model_n_ctx_train(self._model))

        options = llama_cpp.llama_context_default_params()
        options.n_ctx = self.context_size
        options.n_batch = options.n_ubatch = self.batch_size = batch_size
        options.n_threads = options.n_threads_batch = threads or _default_threads()
        options.flash_attn_type = _FLASH_ATTENTION[flash_attention]
        self._context = llama_cpp.llama_init_from_model(self._model, options)
        if not self._context:
            raise EngineError(f"cannot make a context of {self.context_size} tokens")
        set_verbose(False)
        self._evaluated: list[int] = []

    def chat_template(self, name: bytes | None = None) -> str:
        """Return the model's default template or the one called `name`, or "" if it has none."""
        return str((llama_cpp.llama_model_chat_template(self._model, name) or b"").decode())

    def bos(self) -> str:
        """Return the text of the token that begins a sequence, or "" if there is none."""
        return self._name(llama_cpp.llama_vocab_bos(self.vocabulary))

    def eos(self) -> str:
        """Return the text of the token that ends a sequence, or "" if there is none."""
        return self._name(llama_cpp.llama_vocab_eos(self.vocabulary))

    def _name(self, token: int) -> str:
        return self.piece(token, show_control=True).decode(errors="replace") if token >= 0 else ""

    def tokenize(self, text: str, add_special: bool, parse_special: bool = True) -> list[int]:
        """Return the ids of `text`. `add_special` adds BOS, and `parse_special` reads control tokens as such."""
        data = text.encode()
        tokens = (llama_cpp.llama_token * (len(data) + 8))()
        count = llama_cpp.llama_tokenize(
            self.vocabulary, data, len(data), tokens, len(tokens), add_special, parse_special
        )
        return list(tokens[:count])

    def tokenize_mixed(self, parts: Text, add_special: bool, parse_special: bool = True) -> list[int]:
        """Return the ids of text mixed with ids. As in llama-server, only a first part that is text gets BOS."""
        tokens: list[int] = []
        for number, part in enumerate([parts] if isinstance(parts, str) else parts):
            is_text = isinstance(part, str)
            tokens += self.tokenize(str(part), add_special and not number, parse_special) if is_text else [int(part)]
        return tokens

    def piece(self, token: int, show_control: bool) -> bytes:
        """Return a token's bytes. A control token has none, unless `show_control` is set."""
        size = -llama_cpp.llama_token_to_piece(self.vocabulary, token, None, 0, 0, show_control)
        buffer = ctypes.create_string_buffer(size)
        llama_cpp.llama_token_to_piece(self.vocabulary, token, buffer, size, 0, show_control)
        return buffer.raw

    def ends_turn(self, token: int) -> bool:
        """Return whether a token ends generation."""
        return bool(llama_cpp.llama_vocab_is_eog(self.vocabulary, token))

    def keep_prefix_of(self, tokens: Sequence[int]) -> int:
        """Forget all but the start that the context shares with `tokens`, and return its length."""
        kept = len(os.path.commonprefix([self._evaluated, list(tokens)]))
        memory = llama_cpp.llama_get_memory(self._context)
        if not llama_cpp.llama_memory_seq_rm(memory, 0, kept, -1):  # a recurrent model cannot step back
            llama_cpp.llama_memory_clear(memory, True)
            kept = 0
        del self._evaluated[kept:]
        return kept

    def evaluate(self, tokens: Sequence[int]) -> None:
        """Run the model on further tokens. Raises `EngineError` if llama.cpp fails."""
        batch: Any = (llama_cpp.llama_token * len(tokens))(*tokens)
        if status := llama_cpp.llama_decode(self._context, llama_cpp.llama_batch_get_one(batch, len(tokens))):
            raise EngineError(f"llama_decode returned {status}")
        self._evaluated += tokens

    def logits(self) -> NDArray[np.float32]:
        """Return the logits for the next token, as a view that the next evaluation overwrites."""
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(self._context, -1), (self.vocabulary_size,))


def _default_threads() -> int:
    """Return half the logical cores, which is usually the physical ones: more threads slow llama.cpp down."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(cores // 2, 1)
