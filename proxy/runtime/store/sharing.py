"""Content that many responses repeat, such as an agent's instructions or the beginning of its history, stored once.

Such content is a link that is named by a digest of it and of all before it. It lists its holders, which are the links
that need it, and is deleted with the last of them. A holder is stored before it is listed, so none is overlooked.
"""

import asyncio
import hashlib
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

from msgspec import Raw, structs

from proxy.runtime.offload import pacing
from proxy.runtime.store.entries import BATCH, Entries, Entry

LOOK_BACK = 16
"""The number of links that are read in one round trip."""

_MOST_HOLDERS = 256


class Link(Entry):
    """One turn: the items that the client added, those that the model wrote, and an object of further fields."""

    kind = "link"
    input: list[Raw]
    output: list[Raw] = []
    fields: Raw = Raw(b"{}")
    before: list[str] = []
    """The ids of the nearest earlier links, oldest first."""
    shared: dict[str, str] = {}
    """For each large field, the id of the link whose only input is the field's value."""
    holders: list[str] = []
    """The ids of the links that need this one, if it is shared. Some of them may be gone."""


class _Edition(Entry):
    """The salt under which some content is stored anew, since its list of holders has become too long to rewrite."""

    kind = "edition"
    salt: str


@dataclass(frozen=True, slots=True)
class SharedRuns:
    """Runs of items that follow each other, as the links that they are to be stored in, oldest first."""

    links: dict[str, Link]
    _first: str

    @classmethod
    async def of(cls, entries: Entries, runs: Sequence[list[Raw]], holder: str) -> "SharedRuns":
        """Name the runs, of which there is one at least, for the link `holder` that is to follow the last."""
        (first,) = await pacing.paced(partial(_linked, runs[:1], holder, ""))
        edition = (await entries.get(_Edition, [first])).get(first, _Edition(""))
        return cls(await pacing.paced(partial(_linked, runs, holder, edition.salt)), first)

    async def store(self, entries: Entries) -> None:
        """Store the links, newest first, or add their holders to those that exist."""
        names, most = reversed(self.links), 0
        while batch := list(islice(names, BATCH)):
            stored = await entries.update(Link, batch, partial(self._joined, batch))
            most = max(most, *(len(link.holders) for link in stored.values()))
            await asyncio.sleep(0)
        if most >= _MOST_HOLDERS:
            await entries.put({self._first: _Edition(secrets.token_hex(8))})
        else:
            await entries.renew(_Edition, [self._first])

    async def withdraw(self, entries: Entries) -> None:
        """Delete those of the links that nothing needs, now that their holder is gone. Some may be gone too."""
        for name in reversed(self.links):
            await _deleted_if_unheld(entries, name)

    def _joined(self, names: list[str], found: Mapping[str, Link]) -> dict[str, Link]:
        def joined(name: str) -> Link:
            link = self.links[name]
            holders = dict.fromkeys([*found.get(name, link).holders, *link.holders])
            return structs.replace(link, holders=list(holders))

        return {name: joined(name) for name in names}


def _linked(runs: Sequence[list[Raw]], holder: str, salt: str) -> dict[str, Link]:
    digest, names = hashlib.blake2b(salt=salt.encode(), digest_size=16), []
    for run in runs:
        digest.update(b"[%b]" % b",".join(run))
        names.append(digest.hexdigest())
    holders = [*names[1:], holder]
    return {
        name: Link(runs[index], before=names[max(index - LOOK_BACK, 0) : index], holders=[holders[index]])
        for index, name in enumerate(names)
    }


async def delete_link(entries: Entries, name: str, link: Link) -> dict[str, Link]:
    """Delete a link, and the shared ones that nothing else needs. Return all that were deleted."""
    await entries.delete(Link, [name])
    deleted, needed = {name: link}, [*link.shared.values(), *link.before[-1:]]
    while needed:
        name = needed.pop()
        if run := await _deleted_if_unheld(entries, name):
            deleted[name] = run
            needed += run.before[-1:]
    return deleted


async def _deleted_if_unheld(entries: Entries, name: str) -> Link | None:
    await asyncio.sleep(0)  # the store in memory never lets another request run
    alone = await entries.get(Link, [name])
    if not (alone and alone[name].holders):
        return None
    changes = await entries.update(Link, [name, *alone[name].holders], lambda now: {name: None} if now == alone else {})
    return alone[name] if changes else None
