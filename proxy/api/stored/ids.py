"""The ids of what is stored. One tells whether the gateway made it, and when, even after its entry has gone."""

import re
import time

from proxy.api.replies import new_id
from proxy.core.errors import NotFoundError
from proxy.runtime.store import Entries

UNSTORED = "resp_unstored"
"""The beginning of the id of a response that is not stored."""

_STORED = re.compile(r"[a-z]+_ts(?P<time>[0-9a-f]{8})[0-9a-f]{24}")
_OF_AN_ITEM = re.compile(r"[a-z_]+_[0-9a-f]{24}")  # LocalAI's have a UUID


def stored_id(prefix: str) -> str:
    """Return a new id for a response, a message or a conversation that is to be stored."""
    return new_id(f"{prefix}_ts{int(time.time()):08x}")


def is_ours(name: str) -> bool:
    """Return whether a gateway made this id of a response or a conversation, and not a backend."""
    return name.startswith(UNSTORED) or bool(_STORED.fullmatch(name))


def is_our_item(name: object) -> bool:
    """Return whether this has the form of the ids that the gateway gives to items and calls."""
    return isinstance(name, str) and bool(_OF_AN_ITEM.fullmatch(name))


def missing(entries: Entries, name: str, param: str | None = None, reason: str = "") -> NotFoundError:
    """Return the error for an id that has no entry, with the reason as far as it can be known."""
    message = f"{name[:100]} was not found: {reason or _reason(entries, name)}"
    code = "previous_response_not_found" if param == "previous_response_id" else "not_found"
    return NotFoundError(f"{param}: {message}" if param else message, param=param, code=code)


def foreign(entries: Entries, name: str, param: str | None = None) -> NotFoundError:
    """Return the error for an id that the gateway has not made, where the backend stores nothing."""
    return missing(entries, name, param, "the gateway did not make it, and its backend stores no responses")


def _reason(entries: Entries, name: str) -> str:
    if not entries.is_on:
        return "the gateway's store is off, so send the whole conversation"
    if name.startswith(UNSTORED):
        return "it was not stored, so send the whole conversation"
    lifetime = f"an entry lasts {entries.ttl:g} seconds from its last use"
    made = _STORED.fullmatch(name)
    if not made:
        return f"it has expired, was deleted or never stored, or belongs to another key; {lifetime}"
    if time.time() - int(made["time"], 16) > entries.ttl:
        return f"it has expired; {lifetime}"
    return "it belongs to another key, or was deleted, never finished, dropped for room, or lost in a restart or outage"
