"""A model's chat template as its makers publish it: in a folder of Transformers, or in a repository of Hugging Face."""

import asyncio
import re
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import msgspec

from proxy.backends.templates import TemplateSources
from proxy.core.turn import Json

_TEMPLATE, _FOR_TOOLS = "chat_template.jinja", "additional_chat_templates/tool_use.jinja"
_TOKENIZER, _GENERATION = "tokenizer_config.json", "generation_config.json"
_FILES = (_TEMPLATE, _FOR_TOOLS, _TOKENIZER, _GENERATION)
_SAMPLING = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty")
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_PATIENCE = 15.0  # seconds


class UnpublishedError(Exception):
    """A model's files cannot be had. The message says why."""


class Published(NamedTuple):
    """What a model's files say."""

    sources: TemplateSources
    sampling: Json
    """The defaults for the fields of sampling."""


class _Token(msgspec.Struct):
    content: str


class _Named(msgspec.Struct):
    name: str
    template: str


class TokenizerConfig(msgspec.Struct):
    """The part of `tokenizer_config.json` that concerns prompts."""

    chat_template: str | list[_Named] | dict[str, str] | None = None
    bos_token: str | _Token | None = None
    eos_token: str | _Token | None = None

    def sources(self, template: str = "", for_tools: str = "") -> TemplateSources:
        """Return its templates and tokens. A template that is given, from a file of its own, comes first."""
        given = self.chat_template or {}
        if isinstance(given, list):
            given = {each.name: each.template for each in given}
        named = {"default": given} if isinstance(given, str) else given
        bos, eos = (each.content if isinstance(each, _Token) else each for each in (self.bos_token, self.eos_token))
        chat, tool_use = template or named.get("default", ""), for_tools or named.get("tool_use", "")
        return TemplateSources(chat, tool_use, bos or "", eos or "")


async def published_as(name: str, may_download: bool) -> Published:
    """Return what the folder or the repository of this name says. Raises UnpublishedError."""
    try:
        async with asyncio.timeout(_PATIENCE):
            return await asyncio.to_thread(_read_any, name, may_download)
    except TimeoutError:
        raise UnpublishedError(f"{name} could not be read in {_PATIENCE:g} seconds") from None
    except ModuleNotFoundError:
        raise UnpublishedError(f"fetching {name} needs the extra truestream[models]") from None
    except Exception as error:  # the library's errors have no common base, and differ between its versions
        raise UnpublishedError(f"{name} cannot be read: {str(error).splitlines()[0]}") from None


def _read_any(name: str, may_download: bool) -> Published:
    if Path(name, _TOKENIZER).is_file():
        return _read(Path(name))
    if not _REPOSITORY.fullmatch(name):
        raise FileNotFoundError("the gateway's machine has no such folder")
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    cached = try_to_load_from_cache(name, _TOKENIZER)
    if isinstance(cached, str):
        return _read(Path(cached).parent)
    if not may_download:
        raise FileNotFoundError("it is not in Hugging Face's cache")
    with TemporaryDirectory() as cache:  # a container may have no other place to write to
        return _read(Path(snapshot_download(name, allow_patterns=list(_FILES), cache_dir=cache)))


def _read(folder: Path) -> Published:
    texts = dict.fromkeys(_FILES, "")
    for name in _FILES:
        with suppress(FileNotFoundError):
            texts[name] = (folder / name).read_text("utf-8-sig")
    tokenizer = msgspec.json.decode(texts[_TOKENIZER] or "{}", type=TokenizerConfig)
    generation = msgspec.json.decode(texts[_GENERATION] or "{}", type=dict[str, Any])
    sampling = {name: generation[name] for name in _SAMPLING if generation.get(name) is not None}
    return Published(tokenizer.sources(texts[_TEMPLATE], texts[_FOR_TOOLS]), sampling)
