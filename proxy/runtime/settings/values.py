"""One setting's value, from what was typed to what is used."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal, get_args, get_origin
from urllib.parse import urlsplit

import msgspec

from proxy.core.reading import explain
from proxy.runtime import system
from proxy.runtime.settings.guessable import checked_own_key
from proxy.runtime.settings.keys import checked_key

DNS_PREFIX = "dns+"
"""It begins the URL of a backend whose host name has the address of each replica."""

_TRUTH = {"yes": True, "on": True, "true": True, "no": False, "off": False, "false": False}
_LISTS = ("allowed_hosts", "cors_origins", "backends", "models")
_TEXT_FIELDS = ("stop", "grammar", "dry_sequence_breakers", "metadata", "user")


def choices_in(hint: Any) -> tuple[str, ...]:
    """Return the words that a setting of this type may be set to, or none if it is not a choice among words."""
    kind = get_args(hint)[0]
    return get_args(kind) if get_origin(kind) is Literal else ()


def value_of(name: str, value: Any, hint: Any) -> Any:
    """Return a value as its setting's type, checked. Raises `ValueError`."""
    if isinstance(value, str) and (truth := _TRUTH.get(value.lower())) is not None:
        if get_args(hint)[0] is bool:
            value = truth
        elif "yes" in choices_in(hint):
            value = "yes" if truth else "no"
    choices = choices_in(hint)
    if choices and value not in choices:
        raise ValueError(f"expected one of {', '.join(choices)}")
    if name == "engine_args" and isinstance(value, str):
        value = system.split_words(value)
    elif name in _LISTS and isinstance(value, str):
        value = [item.strip() for item in value.split(",")]
    elif name == "key" and isinstance(value, str):
        value = [value]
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
    return tuple(map(_CHECKS[name], value)) if isinstance(value, tuple) else _CHECKS[name](value)


def _request_fields(value: Any) -> Any:
    """Turn the file's scalars, which come as text, into the JSON values that they look like, but in fields of text."""
    if isinstance(value, dict):
        return {key: each if key in _TEXT_FIELDS else _request_fields(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_request_fields, value))
    with suppress(AttributeError, ValueError):
        return msgspec.json.decode(value.lower(), type=bool | int | float)
    return value


def _origin(origin: str) -> str:
    if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[^/\s*]+", origin := origin.lower().rstrip("/")):
        raise ValueError("expected * or an origin such as https://chat.example.org")
    return origin


def _host(name: str) -> str:
    if not re.fullmatch(r"\*|[\w-]+(\.[\w-]+)*", name := name.lower()):
        raise ValueError("expected * or a name such as llm.example.org, without a scheme or a port")
    return name


def base_url(url: str) -> str:
    """Return a server's URL without a final `/` or `/v1`. Raises `ValueError` if it is no plain HTTP or HTTPS URL."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.query or parts.port == 0:
        raise ValueError("expected a URL such as http://127.0.0.1:8080")
    if parts.username or parts.password:
        raise ValueError("give the key as backend_api_key, not in the URL")
    return url.rstrip("/").removesuffix("/v1")  # clients are given the URL with /v1, so people copy that one


def _backend_url(url: str) -> str:
    if url.startswith(DNS_PREFIX + "https:"):
        raise ValueError("replicas are reached by address, which no certificate names: use dns+http://")
    return DNS_PREFIX * url.startswith(DNS_PREFIX) + base_url(url.removeprefix(DNS_PREFIX))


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
    "backend": _backend_url,
    "backends": _backend_url,
    "backend_api_key": lambda key: key and checked_key(key),
    "metrics_key": checked_own_key,
    "key": checked_own_key,
    "allowed_hosts": _host,
    "cors_origins": _origin,
    "store": _store,
}
