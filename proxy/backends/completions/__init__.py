"""Servers whose `/v1/completions` gives raw text, and whose `/tokenize` shows what their own template renders."""

from proxy.backends.completions.sglang import SGLang
from proxy.backends.completions.vllm import VLLM

__all__ = ["VLLM", "SGLang"]
