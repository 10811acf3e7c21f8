"""From what `--model` names to a GGUF file on disk."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from proxy.core.errors import SetupError
from proxy.engine.files import ModelFiles, checked_gguf

_HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?::(?P<quant>[\w.-]+))?")


def get_model(
    name: str, cache_dir: str | None, revision: str | None = None, wants_projector: bool = False
) -> ModelFiles:
    """Find, download or convert a model, or raise `SetupError`. Only a GGUF repository can bring a projector."""
    path, projector = Path(name).expanduser(), None
    if not path.exists():
        hub = _HUB_NAME.fullmatch(name)
        if not hub or hub["repository"].endswith(".gguf"):
            raise SetupError(f"model {name}: there is no such file or folder, and it is not a name like owner/name")
        with models_extra("downloading a model"):
            from proxy.engine.hub import download
        path, projector = download(hub["repository"], hub["quant"], revision, wants_projector)
    elif revision:
        raise SetupError(f"revision: it is for a Hugging Face repository, and {name} is on this machine")
    if path.is_dir():
        with models_extra("converting a model"):
            from proxy.engine.convert import converted
        return ModelFiles(converted(path, cache_dir))
    return ModelFiles(checked_gguf(path, f"model {name}", ". For safetensors, name the folder."), projector)


@contextmanager
def models_extra(purpose: str) -> Iterator[None]:
    """Turn the failure to import a package of the `models` extra into a SetupError that says what it is for."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SetupError(f"{purpose} needs {error.name}: install truestream with its `models` extra") from None
