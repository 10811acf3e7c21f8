"""A real vision model as GGUF files, and a picture to show it. The hub has this model only as safetensors."""

import json
import struct
import zlib
from pathlib import Path

import gguf
import numpy as np
from gguf.utility import SafetensorsLocal
from huggingface_hub import snapshot_download

from proxy.engine.models import get_model

REPOSITORY = "HuggingFaceTB/SmolVLM-256M-Instruct"


def smolvlm(target):
    """Write the language model and the projector under `target`, and return their paths."""
    folder = Path(snapshot_download(REPOSITORY, allow_patterns=["*.json", "model.safetensors"]))
    config = json.loads((folder / "config.json").read_bytes())
    tensors = SafetensorsLocal(folder / "model.safetensors").tensors
    (text := target / "text").mkdir()
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (text / name).symlink_to(folder / name)
    (text / "config.json").write_text(json.dumps(config["text_config"]))
    language = {name: each for name, each in tensors.items() if name.startswith(("model.text_model", "lm_head"))}
    _write_safetensors(text / "m.safetensors", {name.replace("text_model.", ""): t for name, t in language.items()})
    _write_projector(target / "mmproj.gguf", config, {n: t for n, t in tensors.items() if n not in language})
    return get_model(str(text), str(target)).weights, target / "mmproj.gguf"


def _write_safetensors(path, tensors):
    header, end = {}, 0
    for name, tensor in tensors.items():
        start, end = end, end + tensor.data_range.size
        header[name] = {"dtype": tensor.dtype, "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(b"".join([struct.pack("<Q", len(text)), text, *(t.mmap_bytes() for t in tensors.values())]))


def _write_projector(path, config, tensors):
    vision, writer = config["vision_config"], gguf.GGUFWriter(path, "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type("idefics3")
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    writer.add_vision_projector_scale_factor(config["scale_factor"])
    writer.add_vision_image_size(vision["image_size"])
    writer.add_vision_preproc_image_size(vision["image_size"])  # one tile, where the published size makes 17
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_feed_forward_length(vision["intermediate_size"])
    writer.add_vision_block_count(vision["num_hidden_layers"])
    writer.add_vision_head_count(vision["num_attention_heads"])
    writer.add_vision_attention_layernorm_eps(vision["layer_norm_eps"])
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    writer.add_vision_use_gelu(True)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, vision["num_hidden_layers"])
    for name, tensor in tensors.items():
        values = (tensor.mmap_bytes().view(np.uint16).astype(np.uint32) << 16).view(np.float32)  # from BF16
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), values.reshape(tensor.shape))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def disc(colour, size=128):
    """Return a PNG of a disc on white. `colour` is three bytes."""

    def pixel(x, y):
        return colour if (2 * x - size) ** 2 + (2 * y - size) ** 2 < (0.7 * size) ** 2 else b"\xff\xff\xff"

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = b"".join(b"\0" + b"".join(pixel(x, y) for x in range(size)) for y in range(size))
    chunks = b"IHDR" + struct.pack(">2I5B", size, size, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND"
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))
