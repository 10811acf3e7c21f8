"""Reading the settings. A flag beats a TRUESTREAM_* variable, which beats the file."""

import re
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args, get_type_hints

from proxy.core.errors import SetupError
from proxy.core.yaml_files import load_yaml
from proxy.settings.definitions import ModelEntry, ModelSettings, Settings
from proxy.settings.keys import ApiKey, callers_of, keys_in
from proxy.settings.values import choices_in, value_of

_HINTS = get_type_hints(Settings, include_extras=True)
_ENTRY_HINTS = get_type_hints(ModelEntry, include_extras=True)
_KEY_HINTS = get_type_hints(ApiKey, include_extras=True)
_SECRETS = ("api_keys", "backend_api_key", "metrics_key", "store", "key")  # NAME_file can take the place of each
_MAY_BE_SECRET = (*_SECRETS, "backend", "backends", "backend_api_key_variable", "models")
_KEY_NAME = re.compile(r"[\w.@+ -]{1,64}")

_Given = dict[str, tuple[str, Any]]
"""Values by the names of their settings, each after the place where it was given."""


def description_of(name: str) -> str:
    """Return the help text of a setting."""
    return str(get_args(_HINTS[name])[1].description)


def choices_of(name: str) -> tuple[str, ...]:
    """Return the words that a setting may be set to, or none if it is not a choice among words."""
    return choices_in(_HINTS[name])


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
    reader = _Reader(on_read)
    layers: tuple[_Given, ...] = (
        _placed(reader.document(file), _HINTS, str(file), ": ") if file else {},
        {name: (variable_of(name), value) for name in _HINTS if (value := environment.get(variable_of(name)))},
        {name: (flag_of(name), value) for name, value in flags.items()},
    )
    values: dict[str, Any] = {}
    for layer in layers:
        if "backend" in layer and "model" in layer:
            raise SetupError(f"{layer['backend'][0]} and {layer['model'][0]} exclude each other")
        if "backend" in layer or "model" in layer:
            values |= {"backend": None, "model": None}
        values |= reader.values(layer, _HINTS)
    if has_had_keys and "api_keys" not in values:
        raise SetupError(f"{file}: api_keys is gone. To serve without keys, write `api_keys: []`.")
    for_all = {name: values[name] for name in (*ModelSettings.__struct_fields__, "backend_api_key") if name in values}
    models = {name: _model(name, for_all | own, environment) for name, own in values.pop("models", {}).items()}
    return Settings(**values, models=models)


def _model(name: str, values: dict[str, Any], environment: Mapping[str, str]) -> ModelEntry:
    if variable := values.get("backend_api_key_variable"):
        if not (key := environment.get(variable)):
            raise SetupError(f"models.{name}.backend_api_key_variable: {variable} is not set")
        values |= _Reader().values({"backend_api_key": (variable, key)}, _HINTS)
    return ModelEntry(**values)


class _Reader:
    """The reader of the settings, and of the entries and the files that they lead to. It raises `SetupError`."""

    def __init__(self, on_read: Callable[[Path], None] = lambda _: None) -> None:
        self._on_read = on_read

    def document(self, file: Path) -> Any:
        self._on_read(file)
        try:
            return load_yaml(file.read_bytes())
        except OSError as error:
            raise SetupError(f"{file}: {error.strerror}") from None
        except ValueError as error:
            raise SetupError(f"{file}: {error}") from None

    def values(self, given: _Given, hints: Mapping[str, Any]) -> dict[str, Any]:
        values = {name: self._value(name, value, hints[name], source) for name, (source, value) in given.items()}
        for name in _SECRETS:
            if file := values.get(f"{name}_file"):
                source = given[f"{name}_file"][0]
                if values.get(name) and values[name] != "memory":  # the defaults, which the example file spells out
                    raise SetupError(f"{given[name][0]} and {source} exclude each other")
                source = f"{source}: {file}"
                text = self._secret(Path(file).expanduser(), source, is_list=name in ("api_keys", "key"))
                values[name] = self._value(name, text.split() if name == "key" else text, hints[name], source)
                if not values[name]:
                    raise SetupError(f"{source} is empty")
        return values

    def _secret(self, file: Path, source: str, is_list: bool) -> str:
        self._on_read(file)
        try:
            text = file.read_text("utf-8-sig")
        except OSError as error:
            raise SetupError(f"{source}: {error.strerror}") from None
        except UnicodeError:
            raise SetupError(f"{source} is not in UTF-8") from None
        if not (text := re.sub(r"(?m)^[ \t]*#.*", "", text) if is_list else text).strip():
            raise SetupError(f"{source} is empty")
        return text

    def _value(self, name: str, value: Any, hint: Any, source: str) -> Any:
        try:
            if name == "api_keys":
                return self._keys(keys_in(value) if isinstance(value, str) else value, source)
            if hint is _HINTS["models"]:
                entries = _mapping(load_yaml(value.encode()) if isinstance(value, str) else value, source).items()
                return {model: self._entry(entry, _ENTRY_HINTS, f"{source}.{model}") for model, entry in entries}
            return value_of(name, value, hint)
        except ValueError as error:
            raise SetupError(f"{source}{'' if name in _MAY_BE_SECRET else f' ({value!r})'}: {error}") from None

    def _entry(self, content: Any, hints: Mapping[str, Any], source: str) -> dict[str, Any]:
        return self.values(_placed(content, hints, source, "."), hints)

    def _keys(self, content: Any, source: str) -> Any:
        if not isinstance(content, dict | list | tuple):
            raise ValueError("expected keys with commas or line ends between them, or lines of the form `name: key`")
        if not isinstance(content, dict):
            return value_of("api_keys", content, _HINTS["api_keys"])
        keys = {}
        for name, entry in content.items():
            if not (isinstance(name, str) and _KEY_NAME.fullmatch(name)):
                raise ValueError("a key's name is made of up to 64 letters, digits, spaces and . _ - + @")
            fields = entry if isinstance(entry, dict) else {"key": entry}
            if fields.get("models", ()) is None:  # as if absent, it would allow them all
                raise ValueError(f"{name}.models is empty: write [] for no model, or leave it out for all")
            keys[name] = ApiKey(**self._entry(fields, _KEY_HINTS, f"{source}.{name}"))
            if not keys[name].key:
                raise ValueError(f"{name} has no key")
        callers_of(keys)  # which refuses a key that two names share
        return keys


def _placed(content: Any, names: Collection[str], source: str, joint: str) -> _Given:
    """Return the entries that have a value. Raises `SetupError` for a key that is not among `names`."""
    for name in (entries := _mapping(content, source)):
        if name not in names:
            hints = [f" Did you mean {close}?" for close in get_close_matches(str(name).lower(), names, n=1)]
            raise SetupError(f"{source}: {name} is not a setting.{''.join(hints)}")
    return {name: (source + joint + name, value) for name, value in entries.items() if value is not None}


def _mapping(content: Any, source: str) -> dict[str, Any]:
    if not isinstance(content, dict | None):
        raise SetupError(f"{source}: expected lines of the form `key: value`")
    return content or {}
