"""Reading the settings. A flag beats a TRUESTREAM_* variable, which beats the file."""

import re
import shlex
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints
from urllib.parse import urlsplit

import msgspec

from proxy.core.errors import SetupError
from proxy.core.reading import explain
from proxy.core.yaml_files import load_yaml
from proxy.settings.definitions import ModelEntry, ModelSettings, Settings

_HINTS = get_type_hints(Settings, include_extras=True)
_ENTRY_HINTS = get_type_hints(ModelEntry, include_extras=True)
_TRUTH = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}
_LISTS = ("api_keys", "cors_origins", "backends")
_TEXT_FIELDS = ("stop", "grammar", "dry_sequence_breakers", "metadata", "user")
_MAY_BE_SECRET = ("backend", "models", "api_keys")


def description_of(name: str) -> str:
    """Return the help text of a setting."""
    return str(get_args(_HINTS[name])[1].description)


def choices_of(name: str) -> tuple[str, ...]:
    """Return the words that a setting may be set to, or none if it is not a choice among words."""
    return _choices(_HINTS[name])


def _choices(hint: Any) -> tuple[str, ...]:
    kind = get_args(hint)[0]
    return get_args(kind) if get_origin(kind) is Literal else ()


def flag_of(name: str) -> str:
    """Return the command-line flag of a setting."""
    return "--" + name.replace("_", "-")


def variable_of(name: str) -> str:
    """Return the name of a setting's environment variable."""
    return "TRUESTREAM_" + name.upper()


def load_settings(file: Path | None, environment: Mapping[str, str], flags: Mapping[str, Any]) -> Settings:
    """Merge the file, the environment and the flags. Raises a `SetupError` that names the faulty source.

    `flags` holds those that were given, by the names of their settings.
    """
    layers = (
        {name: (f"{file}: {name}", value) for name, value in _read_file(file).items()} if file else {},
        {name: (variable_of(name), value) for name in _HINTS if (value := environment.get(variable_of(name)))},
        {name: (flag_of(name), value) for name, value in flags.items()},
    )
    values: dict[str, Any] = {}
    for layer in layers:
        if "backend" in layer and "model" in layer:
            raise SetupError(f"{layer['backend'][0]} and {layer['model'][0]} exclude each other")
        if "backend" in layer or "model" in layer:
            values |= {"backend": None, "model": None}
        values |= {name: _converted(name, value, _HINTS[name], source) for name, (source, value) in layer.items()}
    for_all = {name: values[name] for name in (*ModelSettings.__struct_fields__, "backend_api_key") if name in values}
    models = {name: _entry(name, for_all | own, environment) for name, own in values.pop("models", {}).items()}
    return Settings(**values, models=models)


def _entry(name: str, values: dict[str, Any], environment: Mapping[str, str]) -> ModelEntry:
    if variable := values.get("backend_api_key_variable"):
        if not (key := environment.get(variable)):
            raise SetupError(f"models.{name}.backend_api_key_variable: {variable} is not set")
        values["backend_api_key"] = _converted("backend_api_key", key, _HINTS["backend_api_key"], variable)
    return ModelEntry(**values)


def _read_file(file: Path) -> dict[str, Any]:
    try:
        content = load_yaml(file.read_bytes())
    except OSError as error:
        raise SetupError(f"{file}: {error.strerror}") from None
    except ValueError as error:
        raise SetupError(f"{file}: {error}") from None
    return _known(content, _HINTS, str(file))


def _known(content: Any, names: Collection[str], source: str) -> dict[str, Any]:
    """Return the entries that have a value. Raises `SetupError` for a key that is not among `names`."""
    for name in _mapping(content, source):
        if name not in names:
            hints = [f" Did you mean {close}?" for close in get_close_matches(str(name).lower(), names, n=1)]
            raise SetupError(f"{source}: {name} is not a setting.{''.join(hints)}")
    return {name: value for name, value in (content or {}).items() if value is not None}


def _mapping(content: Any, source: str) -> dict[str, Any]:
    if not isinstance(content, dict | None):
        raise SetupError(f"{source}: expected lines of the form `key: value`")
    return content or {}


def _converted(name: str, value: Any, hint: Any, source: str) -> Any:
    try:
        return _entries(value, source) if name == "models" else _value(name, value, hint)
    except ValueError as error:
        shown = "" if name.startswith(_MAY_BE_SECRET) or name == "store" else f" ({value!r})"
        raise SetupError(f"{source}{shown}: {error}") from None


def _entries(value: Any, source: str) -> dict[str, dict[str, Any]]:
    """Return the settings that each model has for itself."""
    entries = {}
    for model, entry in _mapping(load_yaml(value.encode()) if isinstance(value, str) else value, source).items():
        place = f"{source}.{model}"
        given = _known(entry, _ENTRY_HINTS, place).items()
        entries[model] = {key: _converted(key, each, _ENTRY_HINTS[key], f"{place}.{key}") for key, each in given}
    return entries


def _value(name: str, value: Any, hint: Any) -> Any:
    if isinstance(value, str) and (truth := _TRUTH.get(value.lower())) is not None:
        if get_args(hint)[0] is bool:
            value = truth
        elif "yes" in _choices(hint):
            value = "yes" if truth else "no"
    if (choices := _choices(hint)) and value not in choices:
        raise ValueError(f"expected one of {', '.join(choices)}")
    if name == "engine_args" and isinstance(value, str):
        value = shlex.split(value)
    elif name in _LISTS and isinstance(value, str):
        value = [item.strip() for item in value.split(",")]
    elif name == "defaults":
        value = _request_fields(value)
    elif name == "aliases" and isinstance(value, dict | list):
        named = value if isinstance(value, dict) else dict.fromkeys(map(str, value))
        value = {alias: _request_fields(fields or {}) for alias, fields in named.items()}
    try:
        value = msgspec.convert(value, hint, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(explain(error)[1]) from None
    if name not in _CHECKS:
        return value
    return tuple(map(_CHECKS[name], value)) if name in _LISTS else _CHECKS[name](value)


def _request_fields(value: Any) -> Any:
    """Turn the file's scalars, which come as text, into the JSON values that they look like, but in fields of text."""
    if isinstance(value, dict):
        return {key: each if key in _TEXT_FIELDS else _request_fields(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_request_fields, value))
    with suppress(AttributeError, ValueError):
        return msgspec.json.decode(value.lower(), type=bool | int | float)
    return value


def checked_key(key: str) -> str:
    """Return an API key without the white space around it. Raises `ValueError` unless it is visible ASCII."""
    if not re.fullmatch(r"[!-~]+", key := key.strip()):  # a file or a Secret often ends in a newline
        raise ValueError("a key is made of visible ASCII characters, and has one at least")
    return key


def _origin(origin: str) -> str:
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/\s*]+", origin := origin.lower().rstrip("/")):
        raise ValueError("expected * or an origin such as https://chat.example.org")
    return origin


def base_url(url: str) -> str:
    """Return a server's URL without a final `/` or `/v1`. Raises `ValueError` if it is no plain HTTP or HTTPS URL."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.port == 0:
        raise ValueError("expected a URL such as http://127.0.0.1:8080")
    if parts.username or parts.password:
        raise ValueError("give the key as backend_api_key, not in the URL")
    return url.rstrip("/").removesuffix("/v1")  # clients are given the URL with /v1, so people copy that one


def _store(place: str) -> str:
    word = (place := place.strip()).lower()
    if word == "memory" or _TRUTH.get(word) is False:  # YAML tools write `off` as false
        return word if word == "memory" else "off"
    with suppress(ValueError):  # its words may quote the password
        parts = urlsplit(place)
        is_remote = parts.scheme in ("redis", "rediss") and parts.hostname and re.fullmatch(r"/?\d*", parts.path)
        is_whole = "@" not in parts.query + parts.fragment  # or a password was cut at its ? or #
        if is_whole and ((is_remote and parts.port != 0) or (parts.scheme == "unix" and parts.path)):
            return place
    raise ValueError("expected memory, off, or a URL such as redis://:PASSWORD@host:6379/0, with the password escaped")


_CHECKS: dict[str, Callable[[str], str]] = {
    "backend": base_url,
    "backends": base_url,
    "backend_api_key": lambda key: key and checked_key(key),
    "api_keys": checked_key,
    "cors_origins": _origin,
    "store": _store,
}
