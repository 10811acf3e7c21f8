"""Models that can rewind their cache only to a checkpoint, and the conversations that make them rewind."""

import gguf
import numpy as np

from tests.support import tools
from tests.support.canned import CHAT
from tests.support.chat import request_for, user
from tests.support.scripted_model import add_vocabulary

WIDTH, LAYERS, WINDOW = 32, 6, 128
KINDS = {"sliding-window": "gemma3", "hybrid": "lfm2"}


def write_random_model(path, kind):
    """Its weights are random, and it takes one token for each byte."""
    special = dict.fromkeys(("<s>", "<|im_start|>", "<|im_end|>"), True)
    pieces = [*(bytes([each]) for each in range(256)), b"\1\2", *map(str.encode, special)]
    out = gguf.GGUFWriter(path, KINDS[kind])
    out.add_context_length(32768)
    out.add_embedding_length(WIDTH)
    out.add_feed_forward_length(WIDTH)
    out.add_block_count(LAYERS)
    out.add_head_count(1)
    out.add_layer_norm_rms_eps(1e-6)
    if kind == "hybrid":
        out.add_head_count_kv([layer % 2 for layer in range(LAYERS)])
        out.add_shortconv_l_cache(3)
    else:
        out.add_head_count_kv(1)
        out.add_sliding_window(WINDOW)
    add_vocabulary(out, {piece: at for at, piece in enumerate(pieces)}, special, "<s>", "<|im_end|>")
    out.add_chat_template(tools.template(tools.QWEN25))
    random = np.random.default_rng(0)
    for name, shape in _shapes(kind, len(pieces)).items():
        out.add_tensor(f"{name}.weight", random.normal(0, 0.1, shape).astype(np.float32))
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def _shapes(kind, tokens):
    row, square = (WIDTH,), (WIDTH, WIDTH)
    shapes = {"token_embd": (tokens, WIDTH), "token_embd_norm" if kind == "hybrid" else "output_norm": row}
    for layer in range(LAYERS):
        own = {"attn_norm": row, "ffn_norm": row, "ffn_gate": square, "ffn_up": square, "ffn_down": square}
        if kind == "hybrid" and layer % 2 == 0:
            own |= {"shortconv.conv": (WIDTH, 3), "shortconv.in_proj": (3 * WIDTH, WIDTH), "shortconv.out_proj": square}
        else:
            own |= {f"attn_{name}": square for name in ("q", "k", "v", "output")}
            own |= {"attn_q_norm": row, "attn_k_norm": row}
        if kind != "hybrid":
            own |= {"post_attention_norm": row, "post_ffw_norm": row}
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in own.items()}
    return shapes


def _text(word, size):
    return "".join(f"{word} {number}. " for number in range(size))[:size]


_CALL = {"id": "call00001", "type": "function", "function": {"name": "read", "arguments": "{}"}}
_LOOP = [
    *user("Read the file."),
    {"role": "assistant", "tool_calls": [_CALL]},
    {"role": "tool", "tool_call_id": _CALL["id"], "content": _text("Line", 1500)},
]
_LONG = _text("Clause", 1500)
CONVERSATIONS = {
    "Continues the conversation, with a new user message after a tool loop": [
        *(_LOOP[:1], _LOOP, [*_LOOP, {"role": "assistant", "content": "Done."}, *user("And then?")])
    ],
    "Has another short question": [user("One?"), user("Two?")],
    "Edits the question before a long tool result": [_LOOP[:1], _LOOP, user("Delete it.")],
    "Has another question, after one of 1,500 tokens": [user(_LONG), user(_text("Section", 1500))],
    "Asks the same 1,500 tokens again, with another ending": [user(_LONG + " Who?"), user(_LONG + " When?")],
}
"""The messages of each request after the system's, by what the last request does."""


def tokens_read(server, conversation):
    """The tokens that the last request has not found in the cache. No two conversations share a beginning."""
    system = {"role": "system", "content": _text(f"Rule {list(CONVERSATIONS).index(conversation)}", 4000)}
    for messages in CONVERSATIONS[conversation]:
        reply = server.json(CHAT, request_for([system, *messages], max_tokens=1, logit_bias={"65": 100}))
    usage = reply["usage"]
    return usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]
