"""The files that an engine loads."""

from pathlib import Path
from typing import NamedTuple

from proxy.core.errors import SetupError


class ModelFiles(NamedTuple):
    """The paths of a model's weights and, if it has one, of its projector."""

    weights: Path
    projector: Path | None = None
    """The file that turns images and sounds into the model's input."""


def checked_gguf(path: Path, setting: str, advice: str = "") -> Path:
    """Return the absolute path of a GGUF file, or raise a SetupError that begins with `setting`."""
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise SetupError(f"{setting}: {error.strerror}") from None
    if magic != b"GGUF":
        raise SetupError(f"{setting}: not a GGUF file{advice}")
    return path.absolute()
