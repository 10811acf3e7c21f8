"""What both kinds of store must do, their bounds, and the format of entries."""

import asyncio
import random

import pytest
from msgspec import Raw, structs

from proxy.api.responses.stored.conversations import Conversation
from proxy.api.responses.stored.items import StoredItem
from proxy.api.stored.reasoning import CallReasoning
from proxy.core.errors import TooLargeError
from proxy.runtime.settings import Settings
from proxy.runtime.store import Entries, StoreError, open_store
from proxy.runtime.store.base import OVERHEAD
from proxy.runtime.store.chains import BrokenChainError, Past, extend_chain, fields_in, items_in, load_chain
from proxy.runtime.store.memory import MemoryStore
from proxy.runtime.store.sharing import Link, delete_link
from tests.support.storing import bytes_stored, running_valkey, stopped_clock

OWNER = bytes(range(32))
ROOM = 8 << 20


@pytest.fixture(scope="module")
def valkey(tmp_path_factory):
    with running_valkey(tmp_path_factory.mktemp("valkey")) as running:
        yield running


@pytest.fixture(params=["memory", "valkey"])
async def store(request):
    """An empty store with `ROOM`, whose `count` gives the number of its entries."""
    if request.param == "memory":
        store = open_store(Settings(store_max_bytes=ROOM))
        store.count = lambda: sum(len(share.values) for share in store._shares.values())
    else:
        valkey = request.getfixturevalue("valkey")
        valkey.client.flushall()
        valkey.client.config_set("maxmemory", 2 * ROOM, "maxmemory-policy", "volatile-ttl")
        store = open_store(Settings(store=valkey.url))
        store.count = lambda: len(valkey.client.keys("truestream:[^i]*"))
    yield store
    await store.close()


@pytest.fixture
def entries(store):
    return Entries(store, OWNER, Settings(store_max_bytes=65536))


def items(*numbers):
    return [Raw(b'"%0100d"' % number) for number in numbers]


async def put_as_it_is(entries, key, value):
    await entries._store.write(entries._owner, {key: value}, {})


async def test_entries_are_put_found_and_deleted_for_their_owner_alone(store, entries):
    many = {f"call_{number}": CallReasoning(str(number)) for number in range(600)}
    await entries.put(many)
    assert list((await entries.get(CallReasoning, ["unknown", *many])).items()) == list(many.items())
    assert await entries.get(StoredItem, many) == {}

    other = Entries(store, b"other", Settings())
    assert await other.get(CallReasoning, many) == {}
    await other.delete(CallReasoning, many)
    await entries.delete(CallReasoning, list(many)[1:])
    await entries.renew(CallReasoning, many)
    assert list(await entries.get(CallReasoning, many)) == ["call_0"]


async def test_changes_at_the_same_time_are_all_kept(entries):
    def adding(number):
        return lambda old: {
            name: structs.replace(each, items=[*each.items, {"id": number}]) for name, each in old.items()
        }

    await entries.put({"shared": Conversation(0, {}, [])})
    await asyncio.gather(*(entries.update(Conversation, ["shared"], adding(number)) for number in range(12)))
    assert sorted(item["id"] for item in (await entries.get(Conversation, ["shared"]))["shared"].items) == [*range(12)]
    assert await entries.update(Conversation, ["unknown"], adding(0)) == {}


async def test_an_entry_over_the_limit_is_refused(entries):
    with pytest.raises(TooLargeError, match="store_max_bytes allows"):
        await entries.put({"large": CallReasoning("a" * 65536)})


async def test_a_chain_gives_its_whole_history_or_an_error(entries):
    await extend_chain(entries, Past(), "turn 0", Link(items(*range(200))))
    for turn in range(1, 40):
        chain = await load_chain(entries, f"turn {turn - 1}")
        await extend_chain(entries, Past.of(chain), f"turn {turn}", Link(items(198 + 2 * turn), items(199 + 2 * turn)))
    assert items_in(await load_chain(entries, "turn 39")) == items(*range(278))
    await entries.delete(Link, ["turn 3"])
    with pytest.raises(BrokenChainError):
        await load_chain(entries, "turn 39")
    assert await load_chain(entries, "turn 3") == {}


@pytest.mark.parametrize("seed", range(3))
async def test_links_that_come_and_go_at_once_lose_nothing_and_leave_nothing(store, entries, seed, monkeypatch):
    monkeypatch.setattr("proxy.runtime.store.sharing.BATCH", 2)
    chance = random.Random(seed)

    async def use(client):
        for turn in range(8):
            instructions = Raw(b'"%02000d"' % chance.randrange(2))
            given = items(*range(chance.randrange(40)), *[chance.randrange(2)] * 9)
            name = f"{client} {turn}"
            await extend_chain(entries, Past(), name, Link(given, fields=Raw(b'{"said":%b}' % instructions)))
            await asyncio.sleep(chance.random() / 500)
            chain = await load_chain(entries, name)
            assert (items_in(chain), await fields_in(entries, [chain[name]])) == (given, {"said": instructions})
            await delete_link(entries, name, chain[name])

    await asyncio.gather(*map(use, range(4)))
    assert store.count() == 0


async def test_a_field_of_very_many_links_is_stored_anew_now_and_then(store, entries, monkeypatch):
    monkeypatch.setattr("proxy.runtime.store.sharing._MOST_HOLDERS", 4)
    names = [str(number) for number in range(12)]
    for name in names:
        await extend_chain(entries, Past(), name, Link([], fields=Raw(b'{"said":"%02000d"}' % 0)))
    links = await entries.get(Link, names)
    copies = await entries.get(Link, {link.shared["said"] for link in links.values()})
    assert sorted(copy.holders for copy in copies.values()) == [names[:4], names[4:8], names[8:]]
    for name, link in links.items():
        await delete_link(entries, name, link)
    assert await entries.get(Link, copies) == {}


async def test_room_is_made_at_the_cost_of_the_owner_who_has_most(store):
    quiet, busy, late = (Entries(store, name, Settings()) for name in (b"quiet", b"busy", b"late"))
    names, large = [str(number) for number in range(240)], CallReasoning("a" * 100_000)
    await quiet.put({"short": CallReasoning("Hm.")})
    for name in names:
        await busy.put({name: large})
    assert list(await busy.get(CallReasoning, names)) == names[-83:]
    for name in names:
        await late.put({name: large})
    assert sorted([len(await each.get(CallReasoning, names)) for each in (busy, late)]) == [41, 42]
    assert await quiet.get(CallReasoning, ["short"])


async def test_a_history_beyond_its_owners_share_is_refused_and_leaves_nothing(store):
    other, own = Entries(store, b"other", Settings()), Entries(store, OWNER, Settings())
    await other.put({str(number): CallReasoning("a" * 100_000) for number in range(40)})
    with pytest.raises(TooLargeError, match="no room"):
        await extend_chain(own, Past(), "long", Link([Raw(b'"%0100000d"' % number) for number in range(60)]))
    assert store.count() == 40


# These are as version 1 wrote them. They are never edited, since Redis keeps entries from one release to the next.
VERSION_1 = {
    "truestream:link:e8e09f6d08bc75a565a67748b60fe67cd8a29359": (
        b'{"input":[{"role":"user","content":"Hi"}],"output":[{"id":"a"}],'
        b'"fields":{"id":"b"},"before":["c"],"version":1}',
        Link([Raw(b'{"role":"user","content":"Hi"}')], [Raw(b'{"id":"a"}')], Raw(b'{"id":"b"}'), ["c"]),
    ),
    "truestream:item:e8e09f6d08bc75a565a67748b60fe67cd8a29359": (
        b'{"item":{"id":"a"},"version":1}',
        StoredItem(Raw(b'{"id":"a"}')),
    ),
    "truestream:reasoning:e8e09f6d08bc75a565a67748b60fe67cd8a29359": (
        b'{"text":"Hm.","version":1}',
        CallReasoning("Hm."),
    ),
    "truestream:conversation:e8e09f6d08bc75a565a67748b60fe67cd8a29359": (
        b'{"created_at":7,"metadata":{"a":"b"},"items":[{"id":"a"}],"version":1}',
        Conversation(7, {"a": "b"}, [{"id": "a"}]),
    ),
}


@pytest.mark.parametrize("key", VERSION_1)
async def test_an_entry_of_version_1_is_found_and_read(entries, key):
    value, entry = VERSION_1[key]
    await put_as_it_is(entries, key, value)
    assert await entries.get(type(entry), ["id_1"]) == {"id_1": structs.replace(entry, version=1)}


async def test_a_run_of_version_1_outlives_a_deletion_since_it_lists_no_holders(entries):
    links = {name: Link(items(1), before=["run"], version=1) for name in ("one", "two")}
    await entries.put(links | {"run": Link(items(0), version=1)})
    await delete_link(entries, "one", links["one"])
    assert items_in(await load_chain(entries, "two")) == items(0, 1)


@pytest.mark.parametrize("value", [b'{"text":"Hm.","version":3}', b'{"parts":[],"version":3}', b"\xff"])
async def test_an_entry_of_an_unknown_version_is_never_guessed_at(entries, value):
    await put_as_it_is(entries, "truestream:reasoning:e8e09f6d08bc75a565a67748b60fe67cd8a29359", value)
    with pytest.raises(StoreError, match="a later release"):
        await entries.get(CallReasoning, ["id_1"])


async def test_valkey_gives_each_entry_a_lifetime_that_renewing_begins_anew(valkey):
    store = open_store(Settings(store=valkey.url, store_ttl=5000))
    await store.write("me", {"put": b"1", "renewed": b"1", "replaced": b"1"}, {})
    for key in ("renewed", "replaced"):
        valkey.client.expire(key, 1000)
    await store.renew("me", ["renewed"])
    assert await store.write("me", {"replaced": b"2"}, {"replaced": b"1"})
    assert all(1000 < valkey.client.ttl(key) <= 5000 for key in ("put", "renewed", "replaced"))
    await store.close()


async def test_what_has_gone_longest_unused_goes_first(store):
    third = bytes(ROOM // 3 - OVERHEAD)
    for key in "abc":
        await store.write("me", {key: third}, {})
    await store.renew("me", ["a"])
    await store.get("me", ["b"])
    await store.write("me", {"d": b"1"}, {})
    assert list(map(bool, await store.get("me", "abcd"))) == [True, False, True, True]


async def test_memory_is_freed_in_time_without_a_further_request(monkeypatch):
    clock = stopped_clock(monkeypatch)
    monkeypatch.setattr("proxy.runtime.store.memory._SWEEP_INTERVAL", 0)
    store = MemoryStore(65536, 60)
    await store.write("me", {"a": b"1", "b": b"1"}, {})
    clock.now += 59
    await store.renew("me", ["a"])
    clock.now += 2
    assert await store.get("me", ["a", "b"]) == [b"1", None]
    clock.now += 60
    await asyncio.sleep(0.01)
    assert store._sweeper is None
    assert bytes_stored() == 0


async def test_a_chain_that_is_in_use_outlives_its_first_entries_time(monkeypatch):
    clock = stopped_clock(monkeypatch)
    entries = Entries(MemoryStore(65536, 60), OWNER, Settings())
    for turn in range(5):
        await extend_chain(entries, Past.of(await load_chain(entries, str(turn - 1))), str(turn), Link(items(turn)))
        clock.now += 50
    assert items_in(await load_chain(entries, "4")) == items(*range(5))


@pytest.mark.parametrize("sends_all", [False, True])
async def test_a_chain_takes_room_in_proportion_to_its_turns(sends_all):
    entries, sizes = Entries(MemoryStore(1 << 30, 60), OWNER, Settings()), []
    for turn in range(192):
        before = Past() if sends_all else Past.of(await load_chain(entries, str(turn - 1)))
        given = items(*range(0 if sends_all else 2 * turn, 2 * turn + 1))
        await extend_chain(entries, before, str(turn), Link(given, items(2 * turn + 1)))
        sizes.append(bytes_stored())
    assert items_in(await load_chain(entries, "191")) == items(*range(384))
    assert 0 < sizes[191] - sizes[127] < 1.05 * (sizes[127] - sizes[63])
