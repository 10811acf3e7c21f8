"""Histories, stored so that n turns take room in proportion to n.

Each turn is a link that holds only what it added. A client that sends its whole history again adds little that is new,
so such a history is cut into runs, which later turns share. So do they share large fields, such as the instructions.

A link is always renewed after those that need it. So a chain expires, or is evicted, from its newest end, and a link
that exists has its whole past, unless the client has deleted some of it.
"""

import asyncio
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import msgspec
from msgspec import Raw, structs

from proxy.core.errors import TooLargeError
from proxy.runtime.offload import pacing
from proxy.runtime.store.entries import Entries
from proxy.runtime.store.sharing import LOOK_BACK, Link, SharedRuns
from proxy.runtime.telemetry import metrics

_RUN_ITEMS = 8
_RUN_BYTES = 4096
_LARGE_FIELD = 1024  # bytes
_NULL = Raw(b"null")

_Fields = dict[str, Raw]


class BrokenChainError(Exception):
    """A link exists, but one that it needs does not."""


@dataclass(frozen=True, slots=True)
class Past:
    """The ids of a chain's links, oldest first, and of their shared fields."""

    links: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()

    @classmethod
    def of(cls, chain: Mapping[str, Link]) -> "Past":
        """Return the ids in a chain."""
        return cls(tuple(chain), tuple({name for link in chain.values() for name in link.shared.values()}))

    async def renew(self, entries: Entries) -> None:
        """Begin the chain's life anew."""
        await entries.renew(Link, (*reversed(self.links), *self.fields))


async def load_chain(entries: Entries, last: str) -> dict[str, Link]:
    """Return the links up to `last`, oldest first, and renew them. There are none if `last` does not exist.

    Raises BrokenChainError.
    """
    stretches = [await entries.get(Link, [last])]
    while stretches[-1] and (before := next(iter(stretches[-1].values())).before):
        stretches.append(await entries.get(Link, before))
        if len(stretches[-1]) < len(before):
            raise BrokenChainError
        await asyncio.sleep(0)  # the store in memory never lets another request run
    chain = {name: link for stretch in reversed(stretches) for name, link in stretch.items()}
    await Past.of(chain).renew(entries)
    return chain


def items_in(chain: Mapping[str, Link]) -> list[Raw]:
    """Return the whole history that a chain holds."""
    return [item for link in chain.values() for item in (*link.input, *link.output)]


async def fields_in(entries: Entries, links: Iterable[Link]) -> _Fields:
    """Return the links' further fields, each as the last link that has it gives it. Raises BrokenChainError."""
    latest: dict[str, Raw | str] = {}
    for link in links:
        latest |= _fields_of(link) | link.shared
    names = {name for name in latest.values() if isinstance(name, str)}
    found = await entries.get(Link, names)
    if len(found) < len(names):
        raise BrokenChainError
    return {field: found[value].input[0] if isinstance(value, str) else value for field, value in latest.items()}


async def extend_chain(entries: Entries, past: Past, name: str, link: Link) -> None:
    """Store a link under `name`, as the next after `past`. Raises TooLargeError if the owner's share cannot hold it."""
    entries.check_size(sum(map(len, (*link.input, *link.output, link.fields))))
    link, shared = await _split(entries, past, name, link)
    await entries.put({name: link})
    for runs in shared:
        await runs.store(entries)
    await past.renew(entries)
    first_to_go = [name, *past.links[-1:]]
    if len(await entries.get(Link, first_to_go)) < len(first_to_go):
        await entries.delete(Link, [name])
        for runs in shared:
            await runs.withdraw(entries)
        metrics.store_failures.inc()
        raise TooLargeError("the store has no room for the whole history", code="too_large_to_store")


async def _split(entries: Entries, past: Past, name: str, link: Link) -> tuple[Link, list[SharedRuns]]:
    """Return the link without what other links may share, and that."""
    fields = _fields_of(link)
    large = {
        field: await SharedRuns.of(entries, [[value]], name)
        for field, value in fields.items()
        if len(value) >= _LARGE_FIELD
    }
    link = structs.replace(
        link,
        fields=Raw(msgspec.json.encode(fields | dict.fromkeys(large, _NULL))),
        before=list(past.links[-LOOK_BACK:]),
        shared={field: next(iter(runs.links)) for field, runs in large.items()},
    )
    *runs, rest = [link.input] if past.links else await pacing.paced(partial(_in_runs, link.input))
    if not runs:
        return link, [*large.values()]
    history = await SharedRuns.of(entries, runs, name)
    return structs.replace(link, input=rest, before=list(history.links)[-LOOK_BACK:]), [history, *large.values()]


def _in_runs(items: list[Raw]) -> list[list[Raw]]:
    """Cut a history where any longer one that begins with it is cut too. The last run is still open."""
    runs: list[list[Raw]] = [[]]
    for item in items:
        if len(runs[-1]) == _RUN_ITEMS or sum(map(len, runs[-1])) >= _RUN_BYTES:
            runs.append([])
        runs[-1].append(item)
    return runs


def _fields_of(link: Link) -> _Fields:
    return msgspec.json.decode(link.fields, type=_Fields)
