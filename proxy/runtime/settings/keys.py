"""API keys: what one may do, and the ways in which they are written."""

import hashlib
import re
from typing import Annotated

import msgspec
from msgspec import Meta


class ApiKey(msgspec.Struct, frozen=True, kw_only=True):
    """One entry of `api_keys`, where that maps names to keys."""

    key: Annotated[tuple[str, ...], Meta(min_length=1, description="The key, or several while it is rotated.")] = ()
    key_file: Annotated[str | None, Meta(description="A file that holds it.")] = None
    models: Annotated[tuple[str, ...] | None, Meta(description="The only models that it may use.")] = None
    max_in_flight: Annotated[int, Meta(ge=0, description="Its requests that run at once; 0 is any number.")] = 0
    admin: Annotated[bool, Meta(description="Let it see all requests, and use a backend's admin routes.")] = False
    recordings: Annotated[bool, Meta(description="Let it open the recordings of the requests that it sees.")] = False


class Caller(msgspec.Struct, frozen=True):
    """Whoever has given one of the keys. `id` tells callers apart, and `name` is empty for a key of a plain list."""

    id: bytes = b""
    name: str = ""
    rights: ApiKey = ApiKey(admin=True)


ANYONE = Caller()
"""The caller of a gateway that has no keys."""


def digest_of(key: bytes) -> bytes:
    """Return the hash by which a key is looked up, so that the time taken says nothing about the true keys."""
    return hashlib.sha256(key).digest()


def callers_of(keys: tuple[str, ...] | dict[str, ApiKey]) -> dict[bytes, Caller]:
    """Return the callers by the digests of their keys. A named caller keeps its id when its key is rotated."""
    if isinstance(keys, tuple):
        return {digest: Caller(digest) for digest in (digest_of(key.encode()) for key in keys)}
    callers: dict[bytes, Caller] = {}
    for name, entry in keys.items():
        caller = Caller(digest_of(b"name\0" + name.encode()), name, entry)
        for key in entry.key:
            other = callers.setdefault(digest_of(key.encode()), caller)
            if other is not caller:
                raise ValueError(f"{other.name} and {name} have the same key")
    return callers


def checked_key(key: str) -> str:
    """Return an API key without the white space around it. Raises `ValueError` unless it is visible ASCII."""
    if not re.fullmatch(r"[!-~]+", key := key.strip()):  # a file or a Secret often ends in a newline
        raise ValueError("a key is made of visible ASCII characters, without spaces, and has one at least")
    return key
