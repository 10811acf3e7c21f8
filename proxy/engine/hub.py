"""Models from Hugging Face. Its library does the caching, the resuming and the progress bars.

Files are chosen by the rules of llama.cpp's `-hf`, which are in its common/download.cpp.
"""

import logging
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePosixPath

import huggingface_hub as hub
from huggingface_hub.errors import LocalEntryNotFoundError

from proxy.core.errors import SetupError
from proxy.engine.checkpoint import DESCRIPTION_FILES, read_checkpoint
from proxy.engine.files import ModelFiles

log = logging.getLogger(__name__)

_DEFAULT_QUANTS = ("Q4_K_M", "Q8_0")
_SHARD = re.compile(r"(-\d{5}-of-\d{5})?\.gguf$")
_NO_MODEL = re.compile(r"(?i:mmproj|imatrix)|(mtp|dflash|eagle3|dspark)-")  # the last four are draft models
_BITS = re.compile(r"[-.][a-z_]*(\d+)\w*$", re.IGNORECASE)


def download(repository: str, quant: str | None, revision: str | None, wants_projector: bool) -> ModelFiles:
    """Fetch the GGUF files of the chosen quantization, or else a safetensors model's folder. Raises `SetupError`."""
    try:
        files, offline = _list(repository, revision)
        fetch = partial(_fetch, repository, revision, offline)
        if ggufs := choose_gguf(files, quant):
            projector = choose_projector(files, ggufs[0]) if wants_projector else None
            folder = fetch([*ggufs, projector] if projector else ggufs)
            return ModelFiles(folder / ggufs[0], folder / projector if projector else None)
        weights = [name for name in files if name.endswith(".safetensors") and "/" not in name]
        if not weights:
            raise SetupError("the repository has neither a GGUF model nor safetensors files")
        read_checkpoint(fetch([name for name in files if name in DESCRIPTION_FILES]))  # before the large download
        return ModelFiles(fetch(weights))
    except Exception as error:  # the library's errors have no common base, and differ between its versions
        raise SetupError(f"model {repository}: {error}") from None


def choose_gguf(files: Sequence[str], quant: str | None) -> list[str]:
    """Return all shards of one model, in order, or none where the repository has no GGUF and none was asked for.

    Raises `SetupError` if `quant` is not there, or is needed to choose.
    """
    models: dict[str, list[str]] = {}
    for name in sorted(files):
        if name.endswith(".gguf") and not _NO_MODEL.search(PurePosixPath(name).name):
            models.setdefault(_SHARD.sub("", name), []).append(name)
    for wanted in [quant] if quant else _DEFAULT_QUANTS:
        word = re.compile(rf"(^|[-_./]){re.escape(wanted.removesuffix('.gguf'))}($|[-.])", re.IGNORECASE)
        if matching := [model for model in models if word.search(model)]:
            return models[min(matching, key=len)]
    if not quant and len(models) <= 1:
        return next(iter(models.values()), [])
    problem = f"there is no quantization {quant}" if quant else "name a quantization, as in owner/name:Q5_K_M"
    raise SetupError(f"{problem}. The repository's GGUF files: {', '.join(models) or 'none'}")


def choose_projector(files: Sequence[str], model: str) -> str | None:
    """Return the projector that is nearest to `model`: in its folder or above, and then by bits for each weight."""
    folders = PurePosixPath(model).parents
    candidates = [
        (folders.index(path.parent), abs(_bits(str(path)) - _bits(model)), str(path))
        for path in map(PurePosixPath, files)
        if path.suffix == ".gguf" and "mmproj" in path.name.lower() and path.parent in folders
    ]
    return min(candidates)[-1] if candidates else None


def _bits(name: str) -> int:
    found = _BITS.search(_SHARD.sub("", name))
    return int(found[1]) if found else 0


def _list(repository: str, revision: str | None) -> tuple[list[str], bool]:
    """Return the repository's files, and whether they had to be taken from the cache."""
    try:  # list_repo_files would retry for half a minute on a machine that is offline
        return [file.rfilename for file in hub.model_info(repository, revision=revision).siblings or ()], False
    except Exception as error:
        try:
            folder = _fetch(repository, revision, True, [])
        except LocalEntryNotFoundError:
            raise error from None
        log.warning("Hugging Face does not list %s now, so the cached copy is used", repository)
        return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()], True


def _fetch(repository: str, revision: str | None, offline: bool, files: list[str]) -> Path:
    return Path(hub.snapshot_download(repository, revision=revision, allow_patterns=files, local_files_only=offline))
