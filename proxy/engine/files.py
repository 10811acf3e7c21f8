"""The files that an engine loads."""

from pathlib import Path
from typing import NamedTuple

from proxy.core.errors import SetupError


class ModelFiles(NamedTuple):
    """The paths of a model's weights and, if it has one, of its projector."""

    weights: Path
    projector: Path | None = None
    """The file that turns images and sounds into the model's input."""


def is_gguf(path: Path, setting: str) -> bool:
    """Return whether a file begins as GGUF does, or raise a SetupError that begins with `setting`."""
    try:
        with path.open("rb") as file:
            return file.read(4) == b"GGUF"
    except OSError as error:
        raise SetupError(f"{setting}: {error.strerror}") from None


def checked_gguf(path: Path, setting: str, advice: str = "") -> Path:
    """Return the absolute path of a GGUF file, or raise a SetupError that begins with `setting`."""
    if not is_gguf(path, setting):
        raise SetupError(f"{setting}: not a GGUF file{advice}")
    return path.absolute()
