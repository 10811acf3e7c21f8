"""Write a tiny, valid GGUF model that says exactly what it is told to.

Any llama.cpp build loads it. Its real template engine, tokenizer, sampler,
grammar, chat parser and SSE writer all run, while the words are fixed, so the
behaviour of a model too large for the machine is reproduced in milliseconds.

    cues = write_model(path, template, ["<think>hm</think>Hi", "Bye"], {"<think>": False, "</think>": False})
    # a request whose messages contain cues[1] is answered "Bye"

If a prompt holds several cues the highest-numbered one wins, so a tool result can cue
the next turn. A script that a grammar forbids turns into noise: set max_tokens.

How: one transformer block. Each attention head copies the token at a fixed distance
back (by rotary position), one head copies the cue, and one feed-forward unit per
script step fires on that context and writes the next token.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path

import gguf
import numpy as np

Script = str | Sequence[bytes]
"""Text, cut here into pieces of 2 to 5 bytes, or the exact token pieces."""

LOOKBACK = (0, 1, 2, 3, 4, 5, 7, 10, 14, 19, 26, 35, 47, 63, 89)
BITS = 14  # a token is known by the bits of its id
HEADS, HEAD_DIM, WIDTH, ROPE_BASE = len(LOOKBACK) + 1, 16, 256, 1e8
OWN, SEEN, NEXT, ONE, RANK = 0, BITS, BITS * (HEADS + 1), WIDTH - 2, WIDTH - 1  # residual layout
ONE_SIZE = 1e4  # so large that RMS normalisation is a constant factor


def write_model(
    path: Path,
    template: str,
    scripts: Sequence[Script],
    markers: Mapping[str, bool] | None = None,
    eos: str = "<|im_end|>",
    bos: str = "<s>",
    add_bos: bool = False,
    cues: Sequence[str] = (),
) -> list[str]:
    """Write the model and return each script's cue.

    `markers` are the strings that are single tokens: True for a control token (which a
    server hides unless asked to keep it), False for an added token that always shows.
    `cues` are for prompts that a test cannot change: some words of theirs for each script.
    """
    cues = list(cues) or [f"[[say {n}]]" for n in range(len(scripts))]
    special = {**(markers or {}), bos: True, eos: True, **dict.fromkeys(cues, False)}
    ids = {bytes([b]): b for b in range(256)}
    for piece in [b"\x01\x02", *(text.encode() for text in special)]:
        ids.setdefault(piece, len(ids))

    steps = []  # (cue, tokens said so far, next token)
    for cue, script in zip(cues, scripts, strict=True):
        pieces = _cut(script, special) if isinstance(script, str) else script
        said = [ids.setdefault(piece, len(ids)) for piece in [*pieces, eos.encode()]]
        own = [(ids[cue.encode()], said[:n], token) for n, token in enumerate(said)]
        contexts: dict[tuple[int, ...], int] = {}
        for _, before, token in own:
            if contexts.setdefault(tuple(_context(before)), token) != token:
                raise ValueError(f"script {cue} repeats itself over more than {LOOKBACK[-1]} tokens")
        steps += own
    if len(ids) > 2**BITS:
        raise ValueError(f"the scripts need more than {2**BITS} distinct tokens")

    tensors = _weights(len(ids), [ids[cue.encode()] for cue in cues], steps)
    out = gguf.GGUFWriter(path, "llama")
    out.add_name("scripted")
    out.add_context_length(32768)
    out.add_embedding_length(WIDTH)
    out.add_block_count(1)
    out.add_feed_forward_length(len(tensors["blk.0.ffn_up"]))
    out.add_head_count(HEADS)
    out.add_head_count_kv(1)
    out.add_rope_freq_base(ROPE_BASE)
    out.add_layer_norm_rms_eps(1e-9)
    add_vocabulary(out, ids, special, bos, eos)
    out.add_add_bos_token(add_bos)
    out.add_chat_template(template)
    for name, tensor in tensors.items():
        out.add_tensor(f"{name}.weight", tensor.astype(np.float32))
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    return cues


def _cut(text: str, special: Mapping[str, bool]) -> list[bytes]:
    """Markers stay whole; the rest is cut by bytes, also inside a UTF-8 character."""
    pattern = "|".join(re.escape(marker) for marker in sorted(special, key=len, reverse=True))
    sizes, pieces = cycle((3, 5, 2, 4)), []
    for part in re.split(f"({pattern})", text):
        data = part.encode()
        while data:
            size = len(data) if part in special else next(sizes)
            pieces.append(data[:size])
            data = data[size:]
    return pieces


def _context(before: Sequence[int]) -> list[int]:
    return [before[-1 - back] for back in LOOKBACK if back < len(before)]


def _weights(
    n_tokens: int, cues: Sequence[int], steps: Sequence[tuple[int, Sequence[int], int]]
) -> dict[str, np.ndarray]:
    code = ((np.arange(n_tokens)[:, None] >> np.arange(BITS)) & 1) * 2.0 - 1
    embedding = np.zeros((n_tokens, WIDTH))
    embedding[:, OWN : OWN + BITS] = code
    embedding[:, ONE] = ONE_SIZE
    embedding[cues, RANK] = np.arange(1, len(cues) + 1)
    norm = np.full(WIDTH, ONE_SIZE / WIDTH**0.5)
    norm[ONE] /= ONE_SIZE

    q, k, v = np.zeros((HEADS, HEAD_DIM, WIDTH)), np.zeros((HEAD_DIM, WIDTH)), np.zeros((HEAD_DIM, WIDTH))
    theta = ROPE_BASE ** (-np.arange(0, 10, 2) / HEAD_DIM)
    k[0:10:2, ONE] = 1
    for head, back in enumerate(LOOKBACK):
        q[head, 0:10:2, ONE] = 500 * np.cos(-back * theta)
        q[head, 1:10:2, ONE] = 500 * np.sin(-back * theta)
    k[-2, RANK], q[-1, -2, ONE] = 1, 100  # the slowest pair hardly rotates: position is ignored
    v[:BITS, OWN : OWN + BITS] = np.eye(BITS)
    gather = np.zeros((WIDTH, HEADS, HEAD_DIM))
    for head in range(HEADS):
        gather[SEEN + head * BITS : SEEN + (head + 1) * BITS, head, :BITS] = np.eye(BITS)

    units = -(-len(steps) // 32) * 32
    gate, up, down = np.zeros((units, WIDTH)), np.zeros((units, WIDTH)), np.zeros((WIDTH, units))
    for unit, (cue, before, token) in enumerate(steps):
        wanted = {**dict(enumerate(_context(before))), HEADS - 1: cue}
        for head, seen in wanted.items():
            gate[unit, SEEN + head * BITS : SEEN + (head + 1) * BITS] = 40 * code[seen]
        gate[unit, ONE] = -40 * (len(wanted) * BITS - 1)  # one wrong bit shuts the gate
        up[unit, ONE] = 1
        down[NEXT : NEXT + BITS, unit] = code[token] * 1e3 * 4.0 ** len(wanted)  # the longest match wins
    read_out = np.zeros((n_tokens, WIDTH))
    read_out[:, NEXT : NEXT + BITS] = 10 * code

    return {
        "token_embd": embedding,
        "blk.0.attn_norm": norm,
        "blk.0.attn_q": q.reshape(-1, WIDTH),
        "blk.0.attn_k": k,
        "blk.0.attn_v": v,
        "blk.0.attn_output": gather.reshape(WIDTH, -1),
        "blk.0.ffn_norm": norm,
        "blk.0.ffn_gate": gate,
        "blk.0.ffn_up": up,
        "blk.0.ffn_down": down,
        "output_norm": np.ones(WIDTH),
        "output": read_out,
    }


def add_vocabulary(
    out: gguf.GGUFWriter, ids: Mapping[bytes, int], special: Mapping[str, bool], bos: str, eos: str
) -> None:
    """Byte-level BPE with one unused merge, so a prompt becomes single bytes and markers."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [b for b in range(256) if b not in printable]
    letter = {b: chr(b) for b in printable} | {b: chr(256 + n) for n, b in enumerate(others)}
    kinds = {
        text.encode(): gguf.TokenType.CONTROL if control else gguf.TokenType.USER_DEFINED
        for text, control in special.items()
    }
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("gpt-2")
    out.add_token_list([p.decode() if p in kinds else "".join(letter[b] for b in p) for p in ids])
    out.add_token_types([kinds.get(piece, gguf.TokenType.NORMAL) for piece in ids])
    out.add_token_merges([f"{letter[1]} {letter[2]}"])
    out.add_bos_token_id(ids[bos.encode()])
    out.add_eos_token_id(ids[eos.encode()])
