"""A safetensors folder with a Llama or a dense Granite 4.0, converted once to a GGUF file.

Matrices are stored as Q8_0. That loses next to nothing, and conda-forge's CPU builds, which have no
instructions for 16-bit floats, run it three times as fast as F16.
"""

import hashlib
import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal
from numpy.typing import NDArray
from tqdm import tqdm

from proxy.core.errors import SetupError
from proxy.engine.checkpoint import DESCRIPTION_FILES, Checkpoint, GraniteConfig, LlamaConfig, read_checkpoint, refusal

log = logging.getLogger(__name__)

_REVISION = 2  # raise it when the output changes, so that cached files are made again
_FLOATS = {"F32": np.float32, "F16": np.float16, "BF16": np.uint16}


def converted(folder: Path, cache_dir: str | None) -> Path:
    """Return the path of the GGUF file for a folder, which is made unless it is cached. Raises `SetupError`."""
    weights = sorted(folder.glob("*.safetensors"))
    if not weights:
        raise SetupError(f"model {folder}: the folder has no safetensors files. For GGUF, name the file.")
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "truestream")
    target = Path(cache_dir or default).expanduser() / "models" / f"{_fingerprint(folder, weights)}.gguf"
    if not target.exists():
        checkpoint = read_checkpoint(folder)
        log.info("converting the model to %s", target)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
                _write(Path(scratch, target.name), checkpoint, weights)
                Path(scratch, target.name).replace(target)  # so that no start ever finds half a file
        except (OSError, ValueError) as error:
            raise SetupError(f"model {folder}: the conversion failed: {error}") from None
    return target


def _fingerprint(folder: Path, weights: Sequence[Path]) -> str:
    files = [path.resolve() for path in (*weights, *(folder / name for name in DESCRIPTION_FILES)) if path.exists()]
    facts = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    return hashlib.sha256(repr((_REVISION, facts)).encode()).hexdigest()[:20]


def _write(path: Path, checkpoint: Checkpoint, weights: Sequence[Path]) -> None:
    """Write the GGUF file. Tensors are declared first and then written one by one, so memory holds only the largest."""
    config = checkpoint.config
    tensors = _named_tensors(weights, config)
    writer = gguf.GGUFWriter(path, "granite" if isinstance(config, GraniteConfig) else "llama")
    _add_architecture(writer, config)
    _add_vocabulary(writer, checkpoint)
    for name, tensor in tensors.items():
        kind = _stored_type(tensor)
        shape = gguf.quant_shape_to_byte_shape(tensor.shape, kind)
        writer.add_tensor_info(name, shape, np.dtype(np.uint8), int(np.prod(shape)), kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for name, tensor in tqdm(tensors.items(), desc="Converting", unit="tensor"):
        writer.write_tensor_data(_values(name, tensor, config))
    writer.close()


def _named_tensors(weights: Sequence[Path], config: LlamaConfig) -> dict[str, LocalTensor]:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    tensors = {}
    for file in weights:
        for name, tensor in _as_in_a_llama(SafetensorsLocal(file).tensors):
            if name.endswith("rotary_emb.inv_freq"):  # derived from rope_theta
                continue
            renamed = names.get_name(name, try_suffixes=(".weight",))
            if not renamed or tensor.dtype not in _FLOATS:
                raise refusal(f"{file.name} has an unexpected tensor, {name} of type {tensor.dtype}")
            tensors[renamed] = tensor
    return tensors


def _as_in_a_llama(tensors: dict[str, LocalTensor]) -> Iterator[tuple[str, LocalTensor]]:
    """Yield the tensors as a Llama has them.

    Granite has other names for the feed-forward matrices, and stores the gate's rows above those of `up`.
    """
    for name, tensor in tensors.items():
        if "shared_mlp.input_linear" not in name:
            yield name.replace("shared_mlp.output_linear", "mlp.down_proj"), tensor
            continue
        whole, shape = tensor.data_range, (tensor.shape[0] // 2, *tensor.shape[1:])
        for position, part in enumerate(("mlp.gate_proj", "mlp.up_proj")):
            half = replace(whole, offset=whole.offset + position * whole.size // 2, size=whole.size // 2)
            yield name.replace("shared_mlp.input_linear", part), replace(tensor, shape=shape, data_range=half)


def _stored_type(tensor: LocalTensor) -> gguf.GGMLQuantizationType:
    kinds = gguf.GGMLQuantizationType
    block, _ = gguf.GGML_QUANT_SIZES[kinds.Q8_0]
    return kinds.Q8_0 if len(tensor.shape) > 1 and tensor.shape[-1] % block == 0 else kinds.F32


def _values(name: str, tensor: LocalTensor, config: LlamaConfig) -> NDArray[Any]:
    values: NDArray[Any] = tensor.mmap_bytes().view(_FLOATS[tensor.dtype]).reshape(tensor.shape)
    if tensor.dtype == "BF16":  # the upper half of a float32
        values = (values.astype(np.uint32) << 16).view(np.float32)
    if name.endswith(("attn_q.weight", "attn_k.weight")):
        # transformers rotates row i of a head with row i + half; llama.cpp rotates neighbouring rows.
        halves = values.reshape(-1, 2, _head_size(config) // 2, values.shape[1])
        values = halves.swapaxes(1, 2).reshape(values.shape)
    return gguf.quantize(np.array(values, np.float32), _stored_type(tensor))


def _head_size(config: LlamaConfig) -> int:
    return config.head_dim or config.hidden_size // config.num_attention_heads


def _add_architecture(writer: gguf.GGUFWriter, config: LlamaConfig) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads or config.num_attention_heads)
    writer.add_key_length(_head_size(config))
    writer.add_value_length(_head_size(config))
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_rope_freq_base((config.rope_parameters or config).rope_theta)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    if isinstance(config, GraniteConfig):
        writer.add_attention_scale(config.attention_multiplier)
        writer.add_embedding_scale(config.embedding_multiplier)
        writer.add_residual_scale(config.residual_multiplier)
        writer.add_logit_scale(config.logits_scaling)


def _add_vocabulary(writer: gguf.GGUFWriter, checkpoint: Checkpoint) -> None:
    tokenizer, kinds = checkpoint.tokenizer, gguf.TokenType
    known = {number: (text, kinds.NORMAL) for text, number in tokenizer.model.vocab.items()}
    for added in tokenizer.added_tokens:
        is_control = added.special or (added.content.startswith("<|") and added.content.endswith("|>"))  # as llama.cpp
        known[added.id] = added.content, kinds.CONTROL if is_control else kinds.USER_DEFINED
    size = checkpoint.config.vocab_size
    ids = {text: number for number, (text, _) in known.items()}
    if max(known) >= size or checkpoint.eos not in ids:
        raise refusal("its tokenizer does not fit its configuration")
    tokens = [known.get(number, (f"[PAD{number}]", kinds.UNUSED)) for number in range(size)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(checkpoint.pre_tokenizer)
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer.model.merges])
    writer.add_bos_token_id(ids.get(checkpoint.bos, ids[checkpoint.eos]))
    writer.add_eos_token_id(ids[checkpoint.eos])
    writer.add_add_bos_token(False)
    writer.add_chat_template(checkpoint.chat_template)
