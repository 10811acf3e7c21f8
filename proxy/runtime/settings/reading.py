"""The values that one source gives, with the entries and the files of secrets that they lead to.

Every function raises a `SetupError` that names the line and the cause, and never quotes what may be a secret.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_type_hints

from proxy.core.errors import SetupError
from proxy.core.yaml_files import load_yaml
from proxy.runtime.settings.definitions import ModelEntry, Settings
from proxy.runtime.settings.guessable import checked_own_key
from proxy.runtime.settings.keys import ApiKey, callers_of
from proxy.runtime.settings.locations import Location
from proxy.runtime.settings.values import value_of

HINTS = get_type_hints(Settings, include_extras=True)
_ENTRY_HINTS = get_type_hints(ModelEntry, include_extras=True)
_KEY_HINTS = get_type_hints(ApiKey, include_extras=True)
_SECRETS = ("api_keys", "backend_api_key", "metrics_key", "store", "key")  # NAME_file can take the place of each
_MAY_BE_SECRET = (*_SECRETS, *_KEY_HINTS, "backend", "backends", "backend_api_key_variable", "engine_args")
_KEY_NAME = re.compile(r"[\w.@+ -]{1,64}")
_LOOKS_LIKE_YAML = re.compile(r"[^,\s][ \t]+[^,\s]|:\s*$|^---\s*$|\A\[.*\]\Z|\A\{.*:.*\}\Z", re.MULTILINE | re.DOTALL)
_COMMENT = re.compile(r"(^|[ \t])#.*", re.MULTILINE)

Given = dict[str, tuple[Location, Any]]
"""Values by the names of their settings, each after its location. A value is None where only the name stands."""


class SettingsReader:
    """The reader of all sources. `on_read` is told of each file before it is read."""

    def __init__(self, on_read: Callable[[Path], None]) -> None:
        self._on_read = on_read

    def file(self, file: Path) -> Given:
        """Return what a settings file gives."""
        self._on_read(file)
        with _blaming(Location(str(file))):
            document = file.read_bytes()
            content = load_yaml(document)
        return _members(content, HINTS, Location(str(file), document))

    def values(self, given: Given, hints: Mapping[str, Any] = HINTS) -> dict[str, Any]:
        """Return the values that are not None, checked, and with the secrets that their files hold."""
        values = {
            name: self._value(name, value, hints[name], where)
            for name, (where, value) in given.items()
            if value is not None
        }
        for name in _SECRETS:
            if file := values.get(f"{name}_file"):
                where = given[f"{name}_file"][0]
                if values.get(name) and values[name] != "memory":  # the defaults, which the example file spells out
                    raise SetupError(f"{given[name][0]} and {where} exclude each other")
                values[name] = self._secret(name, Path(file).expanduser(), hints[name], where)
        return values

    def _value(self, name: str, value: Any, hint: Any, where: Location) -> Any:
        if name == "api_keys":
            return self._keys_in(value, where) if isinstance(value, str) else self._keys(value, where)
        if hint is HINTS["models"]:
            return self._models(value, where)
        try:
            return value_of(name, value, hint)
        except ValueError as error:
            quoted = "" if name in _MAY_BE_SECRET else f" ({value!r})"
            raise SetupError(f"{where}{quoted}: {error}") from None

    def _secret(self, name: str, file: Path, hint: Any, named_at: Location) -> Any:
        self._on_read(file)
        with _blaming(named_at):  # without the path, in whose place a key may have been given
            text = file.read_text("utf-8-sig")
        where = Location(f"{named_at}: {file}")
        if name in ("api_keys", "key"):
            text = _COMMENT.sub("", text)
        if not text.strip():
            raise where.error("the file is empty")
        secret = _keys_by_line(text, where) if name == "key" else self._value(name, text, hint, where)
        if not secret:
            raise where.error("the file is empty")
        return secret

    def _models(self, content: Any, where: Location) -> dict[str, dict[str, Any]]:
        with _blaming(where):
            entries = _mapping(load_yaml(content.encode()) if isinstance(content, str) else content, where)
        return {
            model: self.values(_members(entry, _ENTRY_HINTS, where.named(model)), _ENTRY_HINTS)
            for model, entry in entries.items()
        }

    def _keys_in(self, text: str, where: Location) -> tuple[str, ...] | dict[str, ApiKey]:
        """Return the keys in a text, which has commas or line ends between them, or else is YAML."""
        if not _LOOKS_LIKE_YAML.search(text.strip()):
            keys = _keys_by_line(text, where, separator=",")
            if not keys:
                raise where.error("it has no value")
            return keys
        with _blaming(where):
            content = load_yaml(text.encode())
        has_own_lines = "\n" in text
        return self._keys(content, Location(str(where), text.encode()) if has_own_lines else where)

    def _keys(self, content: Any, where: Location) -> tuple[str, ...] | dict[str, ApiKey]:
        if isinstance(content, list | tuple):
            return _checked_keys((where.at(index), key) for index, key in enumerate(content))
        if not isinstance(content, dict):
            raise where.error("expected keys with commas or line ends between them, or lines of the form `name: key`")
        keys = {name: self._named_key(name, entry, where) for name, entry in content.items()}
        with _blaming(where):
            callers_of(keys)  # which refuses a key that two names share
        return keys

    def _named_key(self, name: Any, entry: Any, among: Location) -> ApiKey:
        if entry is None:
            raise among.at(name).error("this name has no key, or no space follows its colon")
        if not (isinstance(name, str) and _KEY_NAME.fullmatch(name)):
            raise among.at(name).error("a key's name is made of up to 64 letters, digits, spaces and . _ - + @")
        where = among.named(name)
        if _is_a_setting(name, entry):
            raise where.error("this reads as a setting, so check its indentation. For a key, write {key: KEY}.")
        given = _members(entry if isinstance(entry, dict) else {"key": entry}, _KEY_HINTS, where)
        for field, value in given.values():
            if value is None:  # as if absent, it would lift a limit
                raise field.error("it has no value: give one, or leave the line out")
        key = ApiKey(**self.values(given, _KEY_HINTS))
        if not key.key:
            raise where.error("it has no key")
        return key


def _is_a_setting(name: str, value: Any) -> bool:
    """Tell whether a line among the keys' names would also be sound one level further in or out."""
    is_an_entry = isinstance(value, dict) and value.keys() & {"key", "key_file"}
    hint = (HINTS | _KEY_HINTS).get(name)
    if is_an_entry or not hint:
        return False
    try:
        value_of(name, value, hint)
    except ValueError:
        return False
    return True


def _keys_by_line(text: str, where: Location, separator: str = "\n") -> tuple[str, ...]:
    """Return the keys of a text that is no YAML. Within a line, `separator` stands between them."""
    located = []
    for number, line in enumerate(text.split("\n"), 1):
        at = Location(f"{where}: line {number}") if "\n" in text else where
        if keys := line.strip().removesuffix(separator):
            located += [(at, key) for key in keys.split(separator)]
    return _checked_keys(located)


def _checked_keys(located: Iterable[tuple[Location, Any]]) -> tuple[str, ...]:
    keys = []
    for where, key in located:
        if not isinstance(key, str):
            raise where.error("expected a key. For keys by name, write lines of the form `name: key`, without `-`.")
        with _blaming(where):
            keys.append(checked_own_key(key))
    return tuple(keys)


def _members(content: Any, names: Collection[str], where: Location) -> Given:
    members = _mapping(content, where)
    for name in members:
        if name not in names:
            raise where.at(name).error(_why_unknown(str(name), names))
    return {name: (where.named(name), value) for name, value in members.items()}


def _why_unknown(name: str, names: Collection[str]) -> str:
    """Say what is wrong with a name. It is quoted only if it is close to a true one, and so is no stray key."""
    word = re.split(r"[:= ]", name)[0]
    if word in names:
        return f"put a colon and a space after {word}"
    for close in get_close_matches(word.lower(), names, n=1):
        return f"{word} is not a setting. Did you mean {close}?"
    return "the name on this line is not a setting"


def _mapping(content: Any, where: Location) -> dict[str, Any]:
    if not isinstance(content, dict | None):
        raise where.error("expected lines of the form `name: value`, with a space after the colon")
    return content or {}


@contextmanager
def _blaming(where: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise where.error(error.strerror) from None
    except UnicodeError:
        raise where.error("the text is not in UTF-8") from None
    except ValueError as error:
        raise where.error(error) from None
