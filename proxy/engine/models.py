"""From what `--model` names to a GGUF file on disk."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from proxy.errors import SetupError

_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?::(?P<quant>[\w.-]+))?")


def get_model(name: str, cache_dir: str | None) -> Path:
    path = Path(name).expanduser()
    if not path.exists():
        hub = _HUB_NAME.fullmatch(name)
        if not hub or hub["repository"].endswith(".gguf"):
            raise SetupError(f"model {name}: there is no such file or folder, and it is not a name like owner/name")
        with _models_extra("downloading a model"):
            from proxy.engine.hub import download
        path = download(hub["repository"], hub["quant"])
    if path.is_dir():
        with _models_extra("converting a model"):
            from proxy.engine.convert import converted
        return converted(path, cache_dir)
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise SetupError(f"model {name}: {error.strerror}") from None
    if magic != b"GGUF":
        raise SetupError(f"model {name}: not a GGUF file. For safetensors, name the folder.")
    return path.absolute()


@contextmanager
def _models_extra(purpose: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise SetupError(f"{purpose} needs {error.name}: install truestream with its `models` extra") from None
