"""Reading the settings. A flag beats a TRUESTREAM_* variable, which beats the file."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from proxy.core.errors import SetupError
from proxy.runtime.settings.definitions import ModelEntry, ModelSettings, Settings
from proxy.runtime.settings.locations import Location
from proxy.runtime.settings.reading import HINTS, Given, SettingsReader
from proxy.runtime.settings.values import choices_in

_FOR_NO_KEYS = "To serve without keys, write `api_keys: []`."


def description_of(name: str) -> str:
    """Return the help text of a setting."""
    return str(get_args(HINTS[name])[1].description)


def choices_of(name: str) -> tuple[str, ...]:
    """Return the words that a setting may be set to, or none if it is not a choice among words."""
    return choices_in(HINTS[name])


def flag_of(name: str) -> str:
    """Return the command-line flag of a setting."""
    return "--" + name.replace("_", "-")


def variable_of(name: str) -> str:
    """Return the name of a setting's environment variable."""
    return "TRUESTREAM_" + name.upper()


def load_settings(
    file: Path | None,
    environment: Mapping[str, str],
    flags: Mapping[str, Any],
    on_read: Callable[[Path], None] = lambda _: None,
    has_had_keys: bool = False,
) -> Settings:
    """Merge the file, the environment and the flags. Raises a `SetupError` that names the faulty source.

    `flags` holds those that were given, by the names of their settings. `on_read` is told of each file before it is
    read. If the gateway `has_had_keys`, silence about them is an error: a file that is half written must not open it.
    """
    reader = SettingsReader(on_read)
    variables = {name: variable_of(name) for name in HINTS if variable_of(name) in environment}
    layers: list[Given] = [
        reader.file(file) if file else {},
        {name: (Location(variable), environment[variable] or None) for name, variable in variables.items()},
        {name: (Location(flag_of(name)), value) for name, value in flags.items()},
    ]
    values: dict[str, Any] = {}
    for layer in layers:
        own = reader.values(layer)
        if "backend" in own and "model" in own:
            raise SetupError(f"{layer['backend'][0]} and {layer['model'][0]} exclude each other")
        if "backend" in own or "model" in own:
            values |= {"backend": None, "model": None}
        values |= own
    if not values.get("api_keys"):
        _refuse_forgotten_keys(layers)
    if "api_keys" not in values:
        if has_had_keys:
            raise SetupError(f"{file}: api_keys is gone. {_FOR_NO_KEYS}")
        if environment.get("TRUESTREAM_API_KEY"):
            raise SetupError(f"TRUESTREAM_API_KEY is not a setting. Did you mean TRUESTREAM_API_KEYS? {_FOR_NO_KEYS}")
    if values.get("record") == "all" and not values.get("record_dir"):
        raise SetupError("record is all, but record_dir names no folder for the recordings")
    for_all = {name: values[name] for name in (*ModelSettings.__struct_fields__, "backend_api_key") if name in values}
    entries = values.pop("models", {})
    models = {name: _model(name, for_all | own, environment, reader) for name, own in entries.items()}
    return Settings(**values, models=models)


def _refuse_forgotten_keys(layers: Sequence[Given]) -> None:
    """Raise `SetupError` if a source begins to give keys and gives none, since that would leave the gateway open."""
    for layer in layers:
        for name, (where, value) in layer.items():
            if name == "api_keys_file" and where.is_null:  # as the example file has it
                continue
            if name in ("api_keys", "api_keys_file") and value in (None, ""):
                raise where.error(f"it has no value. {_FOR_NO_KEYS}")


def _model(name: str, values: dict[str, Any], environment: Mapping[str, str], reader: SettingsReader) -> ModelEntry:
    if variable := values.get("backend_api_key_variable"):
        key = environment.get(variable)
        if not key:
            raise SetupError(f"models.{name}.backend_api_key_variable: the variable that it names is not set")
        values |= reader.values({"backend_api_key": (Location(variable), key)})
    return ModelEntry(**values)
