"""A scripted model as a folder of Transformers, for the servers that take no GGUF. They must run it in float32."""

import json
import struct

import gguf
import numpy as np

from tests.support.scripted_model import HEAD_DIM, HEADS, ROPE_BASE, WIDTH

CONTEXT = 8192
_WIDE = 2 * HEAD_DIM  # vLLM takes no narrower head on a CPU


def write_folder(source, folder):
    model = gguf.GGUFReader(source)
    words, kinds, bos, eos = (
        model.fields[f"tokenizer.ggml.{name}"].contents()
        for name in ("tokens", "token_type", "bos_token_id", "eos_token_id")
    )
    tensors = _renamed({each.name.removesuffix(".weight"): np.array(each.data) for each in model.tensors})
    config = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", "dtype": "float32", "hidden_act": "silu"}
    config |= {"vocab_size": len(words), "hidden_size": WIDTH, "max_position_embeddings": CONTEXT}
    config |= {"intermediate_size": len(tensors["model.layers.0.mlp.up_proj"]), "num_hidden_layers": 1}
    config |= {"num_attention_heads": HEADS, "num_key_value_heads": 1, "head_dim": _WIDE, "rms_norm_eps": 1e-9}
    # With twice as many pairs, the square of the base gives the first half of them their old frequencies.
    config |= {"rope_theta": ROPE_BASE**2, "tie_word_embeddings": False, "bos_token_id": bos, "eos_token_id": eos}
    about_tokens = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": words[bos], "eos_token": words[eos]}

    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer_config.json").write_text(json.dumps(about_tokens))
    (folder / "chat_template.jinja").write_text(model.fields["tokenizer.chat_template"].contents())
    (folder / "tokenizer.json").write_text(json.dumps(_tokenizer(words, kinds)))
    _write_tensors(folder / "model.safetensors", tensors)
    return folder


def _tokenizer(words, kinds):
    """Each byte of ordinary text is a token, since there are no merges."""
    bytewise = {"type": "ByteLevel"} | dict.fromkeys(("add_prefix_space", "trim_offsets", "use_regex"), False)
    markers = [
        {"id": number, "content": words[number], "special": kind == gguf.TokenType.CONTROL}
        | dict.fromkeys(("lstrip", "rstrip", "single_word", "normalized"), False)
        for number, kind in enumerate(kinds)
        if kind != gguf.TokenType.NORMAL
    ]
    model = {"type": "BPE", "vocab": {word: number for number, word in enumerate(words)}, "merges": []}
    return {"version": "1.0", "model": model, "added_tokens": markers, "pre_tokenizer": bytewise, "decoder": bytewise}


def _renamed(tensors):
    layer = {
        "input_layernorm": tensors["blk.0.attn_norm"],
        "self_attn.q_proj": _in_wide_heads(tensors["blk.0.attn_q"]) * (_WIDE / HEAD_DIM) ** 0.5,
        "self_attn.k_proj": _in_wide_heads(tensors["blk.0.attn_k"]),
        "self_attn.v_proj": _in_wide_heads(tensors["blk.0.attn_v"]),
        "self_attn.o_proj": _in_wide_heads(tensors["blk.0.attn_output"].T).T,
        "post_attention_layernorm": tensors["blk.0.ffn_norm"],
    } | {f"mlp.{part}_proj": tensors[f"blk.0.ffn_{part}"] for part in ("gate", "up", "down")}
    around = {
        "model.embed_tokens": tensors["token_embd"],
        "model.norm": tensors["output_norm"],
        "lm_head": tensors["output"],
    }
    return around | {f"model.layers.0.{name}": tensor for name, tensor in layer.items()}


def _in_wide_heads(rows):
    """llama.cpp rotates neighbouring rows of a head, and Transformers those that are half a head apart."""
    heads = rows.reshape(-1, HEAD_DIM, WIDTH)
    wide = np.zeros((len(heads), _WIDE, WIDTH))
    for parity in (0, 1):
        start = parity * _WIDE // 2
        wide[:, start : start + HEAD_DIM // 2] = heads[:, parity::2]
    return wide.reshape(-1, WIDTH)


def _write_tensors(path, tensors):
    blocks = {f"{name}.weight": np.ascontiguousarray(tensor, "<f4") for name, tensor in tensors.items()}
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, block in blocks.items():
        start, end = end, end + block.nbytes
        header[name] = {"dtype": "F32", "shape": block.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(b"".join([struct.pack("<Q", len(text)), text, *map(np.ndarray.tobytes, blocks.values())]))
