"""What the operator says about a model, with the files that it names read and checked beforehand."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from proxy.core.errors import SetupError
from proxy.parse.dialects import Dialect
from proxy.prompt import ChatTemplate, TemplateError
from proxy.runtime.settings import ModelEntry, ModelSettings


@dataclass(frozen=True, slots=True, eq=False)
class ModelConfig:
    """One model's settings, with the dialect and the template that they name."""

    settings: ModelSettings
    catalog: Mapping[str, Dialect]
    dialect: Dialect | None
    template: str

    @property
    def names_model(self) -> bool:
        """Whether the operator has said what the backend calls the model."""
        return isinstance(self.settings, ModelEntry) and bool(self.settings.backend_model)

    def is_like(self, other: "ModelConfig") -> bool:
        """Return whether two configurations say the same, so that what was learned under one holds for the other."""
        return (self.settings, self.catalog, self.template) == (other.settings, other.catalog, other.template)


def read_model_config(settings: ModelSettings, catalog: Mapping[str, Dialect]) -> ModelConfig:
    """Return the configuration that the settings describe. Raises SetupError."""
    if settings.dialect and settings.dialect not in catalog:
        raise SetupError(f"dialect ({settings.dialect!r}): expected one of {', '.join(sorted(catalog))}")
    template = _read_template(Path(settings.chat_template)) if settings.chat_template else ""
    return ModelConfig(settings, catalog, catalog.get(settings.dialect or ""), template)


def _read_template(path: Path) -> str:
    try:
        source = path.read_text("utf-8-sig")
        ChatTemplate(source)
    except OSError as error:
        raise SetupError(f"chat_template: {path}: {error.strerror}") from None
    except (TemplateError, UnicodeError) as error:
        raise SetupError(f"chat_template: {path}: {error}") from None
    if not source.strip():
        raise SetupError(f"chat_template: {path} is empty")
    return source
