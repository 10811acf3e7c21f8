"""A real grammar engine, asked whether it takes a text.

It is llama.cpp's, unless TEST_XGRAMMAR names a Python that has xgrammar, the engine of vLLM and SGLang.
"""

import asyncio
import json
import os
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from proxy.api.bodies import decoded
from proxy.api.chat.request import read_request
from proxy.backends.completions.raw_route import for_xgrammar
from proxy.parse.dialects import Start, shipped
from proxy.pipeline.schemas.contracts import compiled_answer, contract_for
from tests.support import tools
from tests.support.chat import user
from tests.support.scripted_model import write_model


def _named(dialect):
    return shipped()[dialect] if isinstance(dialect, str) else dialect


def contract_of(dialect="plain", is_shown=True, forces_limits=False, **fields):
    turn = read_request(decoded(json.dumps({"messages": user("q"), **fields}).encode())).turn
    loop = asyncio.new_event_loop()
    try:
        answer = loop.run_until_complete(compiled_answer(turn, is_shown, forces_limits)) if turn.wants_json else None
        return loop.run_until_complete(contract_for(turn, answer, _named(dialect), False, forces_limits))
    finally:
        loop.close()


def grammar_of(dialect="plain", start=Start.UNDECIDED, **fields):
    return contract_of(dialect, **fields).grammar(_named(dialect), start)


def schema_format(schema, strict=False):
    return {
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema, "strict": strict}}
    }


def accepts(grammar, text):
    """Whether the model may write `text` and then end its turn."""
    if python := os.environ.get("TEST_XGRAMMAR"):
        return _xgrammar_accepts(_xgrammar_in(python), grammar, text)
    return _llama_accepts(grammar, text)


@cache
def _xgrammar_in(python):
    """The process ends with its input, and so with this one."""
    program = [python, "-P", Path(__file__).with_name("xgrammar_oracle.py")]
    return subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def _xgrammar_accepts(oracle, grammar, text):
    print(json.dumps([for_xgrammar(grammar), text]), file=oracle.stdin, flush=True)
    verdict = json.loads(oracle.stdout.readline())
    assert isinstance(verdict, bool), verdict
    return verdict


@cache
def _byte_model():
    """Token n is the byte n."""
    tools.engine_flags("built-in")
    from proxy.engine.builtin.llama import LoadedModel

    with tempfile.TemporaryDirectory() as folder:
        write_model(Path(folder, "m.gguf"), "", ["a"])
        return LoadedModel(f"{folder}/m.gguf", False, 0, 64, 1, 64, "off")


def _llama_accepts(grammar, text):
    llama = _byte_model()
    import numpy as np

    from proxy.backends.safeguards.sampling import Sampling
    from proxy.engine.builtin.sampling import Sampler

    sampler = Sampler(llama, Sampling(grammar=grammar, temperature=0), [])
    try:
        for token in [*text.encode(), *llama.tokenize(llama.eos(), add_special=False)]:
            logits = np.zeros(llama.vocabulary_size, np.float32)
            logits[token] = 100
            if sampler.sample(logits) != token:
                return False
        return True
    finally:
        sampler.close()
