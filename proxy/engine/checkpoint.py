"""What a transformers folder says of its model, and whether that is a model which can be converted faithfully.

llama.cpp reimplements each tokenizer, and one that is merely similar gives other ids and a worse model, with
no error. So only configurations that tests/engine/test_convert.py compares with the original are accepted.
"""

from dataclasses import dataclass
from pathlib import Path
from types import UnionType
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from proxy.core.errors import SetupError
from proxy.core.reading import explain
from proxy.core.turn import Json

T = TypeVar("T")

DESCRIPTION_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")

_GRANITE_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# The pre-tokenizers of SmolLM and of Granite 4.0, under llama.cpp's names, without the keys that do not affect ids.
_PRE_TOKENIZERS = {
    "smollm": [
        {"type": "Digits", "individual_digits": True},
        {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True},
    ],
    "dbrx": [
        {"type": "Split", "pattern": {"Regex": _GRANITE_WORDS}, "behavior": "Removed", "invert": True},
        {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False},
    ],
}


class _Rope(Struct):
    rope_theta: float
    rope_type: Literal["default"] = "default"


class LlamaConfig(Struct, kw_only=True, tag_field="model_type", tag="llama"):
    """The `config.json` of a Llama model."""

    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    max_position_embeddings: int
    vocab_size: int
    rms_norm_eps: float = 1e-6
    rope_theta: float = 10000
    rope_parameters: _Rope | None = None
    hidden_act: Literal["silu"] = "silu"
    rope_scaling: None = None
    quantization_config: None = None
    attention_bias: bool = False
    mlp_bias: bool = False
    rope_interleaved: bool = False


class GraniteConfig(LlamaConfig, kw_only=True, tag="granitemoehybrid"):
    """A Granite 4.0 that has neither experts nor Mamba layers, and so is a Llama with four scale factors."""

    layer_types: list[Literal["attention"]]
    num_local_experts: Literal[0]
    position_embedding_type: Literal["rope"]
    normalization_function: Literal["rmsnorm"] = "rmsnorm"
    intermediate_size: int = msgspec.field(name="shared_intermediate_size")
    attention_multiplier: float
    embedding_multiplier: float
    residual_multiplier: float
    logits_scaling: float


class AddedToken(Struct):
    """A token that `tokenizer.json` adds to the learned vocabulary."""

    id: int
    content: str
    special: bool = False
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False


class _Bpe(Struct):
    type: Literal["BPE"]
    vocab: dict[str, int]
    merges: list[str | tuple[str, str]]
    byte_fallback: bool = False
    ignore_merges: bool = False


class Tokenizer(Struct):
    """The parts of `tokenizer.json` that decide a text's ids."""

    model: _Bpe
    added_tokens: list[AddedToken] = []
    normalizer: None = None
    pre_tokenizer: Json | None = None
    post_processor: Json | None = None


class _Chat(Struct):
    eos_token: str | Json
    bos_token: str | Json | None = None
    chat_template: str | None = None


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """The description of a model that can be converted: everything but its weights."""

    config: LlamaConfig
    tokenizer: Tokenizer
    pre_tokenizer: str
    """llama.cpp's name for the way in which text is split into words."""
    chat_template: str
    bos: str
    eos: str


def read_checkpoint(folder: Path) -> Checkpoint:
    """Read the description of the model in `folder`. Raises `SetupError` if it cannot be converted faithfully."""
    config: LlamaConfig = _read(folder / "config.json", LlamaConfig | GraniteConfig)
    if config.attention_bias or config.mlp_bias or config.rope_interleaved:
        raise refusal("config.json asks for biases or interleaved rotary positions")
    tokenizer = _read(folder / "tokenizer.json", Tokenizer)
    pre_tokenizer = _pre_tokenizer_of(tokenizer)
    if not pre_tokenizer:
        raise refusal("its tokenizer is not configured as SmolLM's or Granite 4.0's, the kinds whose ids are tested")
    chat = _read(folder / "tokenizer_config.json", _Chat)
    template_file = folder / "chat_template.jinja"
    template = template_file.read_text("utf-8") if template_file.exists() else chat.chat_template
    if not template:
        raise refusal("it has no chat template")
    return Checkpoint(config, tokenizer, pre_tokenizer, template, _text(chat.bos_token or ""), _text(chat.eos_token))


def refusal(reason: str) -> SetupError:
    """Return the error for a model that cannot be converted, which says what to do instead."""
    return SetupError(
        f"this model cannot be converted: {reason}. "
        "Give --model a GGUF file or a GGUF repository; llama.cpp's convert_hf_to_gguf.py makes one."
    )


def _pre_tokenizer_of(tokenizer: Tokenizer) -> str | None:
    if (
        (tokenizer.post_processor or {}).get("type", "ByteLevel") != "ByteLevel"  # any other may add tokens
        or (tokenizer.model.byte_fallback or tokenizer.model.ignore_merges)
        or any(token.lstrip or token.rstrip or token.single_word for token in tokenizer.added_tokens)
    ):
        return None
    steps = (tokenizer.pre_tokenizer or {}).get("pretokenizers", [])
    steps = [{key: value for key, value in step.items() if key != "trim_offsets"} for step in steps]
    return next((name for name, known in _PRE_TOKENIZERS.items() if steps == known), None)


def _text(token: Any) -> str:
    return str(token.get("content") if isinstance(token, dict) else token)


def _read(path: Path, shape: type[T] | UnionType) -> T:
    try:
        return msgspec.json.decode(path.read_bytes(), type=shape)
    except OSError as error:
        raise refusal(f"{path.name}: {error.strerror}") from None
    except msgspec.ValidationError as error:
        reason = ": ".join(filter(None, (path.name, *explain(error))))
        raise refusal(f"it is not of a supported kind ({reason})") from None
    except ValueError as error:
        raise refusal(f"{path.name}: {error}") from None
