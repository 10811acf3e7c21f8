"""Histories, stored so that n turns take room in proportion to n.

Each turn is a link that holds only what it added. A client that sends its whole history again adds little that is new,
so such a history is cut into runs that are named by their content, and later turns share them.

A link is always renewed after those that follow it. So a chain expires, or is evicted, from its newest end, and a link
that exists has its whole past, unless the client has deleted some of it.
"""

import asyncio
import hashlib
from collections.abc import Mapping, Sequence
from functools import partial

from msgspec import Raw, structs

from proxy.offload import pacing
from proxy.store.entries import Entries, Entry

_LOOK_BACK = 16  # links that are read in one round trip
_RUN = 8  # items


class Link(Entry):
    """One turn: the items that the client added, those that the model wrote, and an object of further fields."""

    kind = "link"
    input: list[Raw]
    output: list[Raw] = []
    fields: Raw = Raw(b"{}")
    before: list[str] = []
    """The ids of the nearest earlier links, oldest first."""


class BrokenChainError(Exception):
    """A link exists, but an earlier one does not."""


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
    await entries.renew(Link, reversed(chain))
    return chain


def items_in(chain: Mapping[str, Link]) -> list[Raw]:
    """Return the whole history that a chain holds."""
    return [item for link in chain.values() for item in (*link.input, *link.output)]


async def extend_chain(entries: Entries, before: Sequence[str], name: str, link: Link) -> None:
    """Store a link under `name`, as the next after those with the ids `before`."""
    if before:
        links = {name: structs.replace(link, before=list(before[-_LOOK_BACK:]))}
    else:
        links = await pacing.in_thread_if_slow(partial(_in_runs, name, link))
    await entries.put(dict(reversed(links.items())))
    await entries.renew(Link, reversed(before))


def _in_runs(name: str, link: Link) -> dict[str, Link]:
    links: dict[str, Link] = {}
    before: list[str] = []
    digest, shared = hashlib.sha256(), max(len(link.input) - 1, 0) // _RUN * _RUN
    for start in range(0, shared, _RUN):
        digest.update(b",".join(run := link.input[start : start + _RUN]))
        links[digest.hexdigest()[:32]] = Link(run, before=before)
        before = [*before, digest.hexdigest()[:32]][-_LOOK_BACK:]
    return links | {name: structs.replace(link, input=link.input[shared:], before=before)}
