"""Models from Hugging Face. Its library does the caching, the resuming and the progress bars."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub.errors import LocalEntryNotFoundError

from proxy.engine.checkpoint import DESCRIPTION_FILES, read_checkpoint
from proxy.errors import SetupError

log = logging.getLogger(__name__)

_DEFAULT_QUANTS = ("Q4_K_M", "Q8_0")
_SHARD = re.compile(r"(-\d{5}-of-\d{5})?\.gguf$")


def download(repository: str, quant: str | None) -> Path:
    """The first GGUF file of the chosen quantization, or else the folder of a safetensors model."""
    try:
        files, offline = _list(repository)
        if ggufs := choose_gguf(files, quant):
            return _fetch(repository, ggufs, offline) / ggufs[0]
        if not (weights := [name for name in files if name.endswith(".safetensors") and "/" not in name]):
            raise SetupError("the repository has neither GGUF nor safetensors files")
        description = [name for name in files if name in DESCRIPTION_FILES]
        read_checkpoint(_fetch(repository, description, offline))  # refuse before the large download
        return _fetch(repository, weights, offline)
    except Exception as error:  # the library's errors have no common base, and differ between its versions
        raise SetupError(f"model {repository}: {error}") from None


def choose_gguf(files: Sequence[str], quant: str | None) -> list[str]:
    """All shards of one model, in order. None where the repository has no GGUF and none was asked for."""
    models: dict[str, list[str]] = {}
    for name in sorted(files):
        if name.endswith(".gguf") and not re.search("mmproj|imatrix", name, re.IGNORECASE):
            models.setdefault(_SHARD.sub("", name), []).append(name)
    for wanted in [quant] if quant else _DEFAULT_QUANTS:
        ending = re.compile(rf"(^|[-_./]){re.escape(wanted.removesuffix('.gguf'))}$", re.IGNORECASE)
        if matching := [model for model in models if ending.search(model)]:
            return models[min(matching, key=len)]
    if not quant and len(models) <= 1:
        return next(iter(models.values()), [])
    problem = f"there is no quantization {quant}" if quant else "name a quantization, as in owner/name:Q5_K_M"
    raise SetupError(f"{problem}. The repository's GGUF files: {', '.join(models) or 'none'}")


def _list(repository: str) -> tuple[list[str], bool]:
    """The repository's files, and whether they had to be taken from the cache."""
    try:  # list_repo_files would retry for half a minute on a machine that is offline
        return [file.rfilename for file in hub.model_info(repository).siblings or ()], False
    except Exception as error:
        try:
            folder = _fetch(repository, [], offline=True)
        except LocalEntryNotFoundError:
            raise error from None
        log.warning("Hugging Face does not list %s now, so the cached copy is used", repository)
        return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()], True


def _fetch(repository: str, files: list[str], offline: bool) -> Path:
    return Path(hub.snapshot_download(repository, allow_patterns=files, local_files_only=offline))
