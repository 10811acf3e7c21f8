"""What both kinds of store must do, the bounds of the one in memory, and the format of entries."""

import asyncio

import pytest
from msgspec import Raw, structs

from proxy.api.stored.conversations import Conversation
from proxy.api.stored.items import StoredItem
from proxy.api.stored.reasoning import CallReasoning
from proxy.core.errors import TooLargeError
from proxy.settings import Settings
from proxy.store import Entries, StoreError, open_store
from proxy.store.chains import BrokenChainError, Link, extend_chain, items_in, load_chain
from proxy.store.memory import OVERHEAD, MemoryStore
from proxy.telemetry import metrics
from tests.support.storing import running_valkey, stopped_clock

OWNER = bytes(range(32))


@pytest.fixture(scope="module")
def valkey(tmp_path_factory):
    with running_valkey(tmp_path_factory.mktemp("valkey")) as running:
        yield running


@pytest.fixture(params=["memory", "valkey"])
async def store(request):
    store = open_store(Settings(store="memory" if request.param == "memory" else request.getfixturevalue("valkey").url))
    yield store
    await store.close()


@pytest.fixture
def entries(store):
    return Entries(store, OWNER, Settings(store_max_bytes=65536))


def bytes_in_memory():
    return metrics.store_bytes.collect()[0].samples[0].value


def items(*numbers):
    return [Raw(b'"%0100d"' % number) for number in numbers]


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
        return lambda old: structs.replace(old, items=[*old.items, {"id": number}])

    await entries.put({"shared": Conversation(0, {}, [])})
    await asyncio.gather(*(entries.update(Conversation, "shared", adding(number)) for number in range(12)))
    assert sorted(item["id"] for item in (await entries.get(Conversation, ["shared"]))["shared"].items) == [*range(12)]
    assert await entries.update(Conversation, "unknown", adding(0)) is None


async def test_an_entry_over_the_limit_is_refused(entries):
    with pytest.raises(TooLargeError, match="store_max_bytes allows"):
        await entries.put({"large": CallReasoning("a" * 65536)})


async def test_a_chain_gives_its_whole_history_or_an_error(entries):
    await extend_chain(entries, [], "turn 0", Link(items(*range(200))))
    for turn in range(1, 40):
        chain = await load_chain(entries, f"turn {turn - 1}")
        await extend_chain(entries, list(chain), f"turn {turn}", Link(items(198 + 2 * turn), items(199 + 2 * turn)))
    assert items_in(await load_chain(entries, "turn 39")) == items(*range(278))
    await entries.delete(Link, ["turn 3"])
    with pytest.raises(BrokenChainError):
        await load_chain(entries, "turn 39")
    assert await load_chain(entries, "turn 3") == {}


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
async def test_an_entry_of_version_1_is_found_and_read(store, entries, key):
    value, entry = VERSION_1[key]
    await store.put({key: value})
    assert await entries.get(type(entry), ["id_1"]) == {"id_1": entry}


@pytest.mark.parametrize("value", [b'{"text":"Hm.","version":2}', b'{"parts":[],"version":2}', b"\xff"])
async def test_an_entry_of_an_unknown_version_is_never_guessed_at(store, entries, value):
    await store.put({"truestream:reasoning:e8e09f6d08bc75a565a67748b60fe67cd8a29359": value})
    with pytest.raises(StoreError, match="a later release"):
        await entries.get(CallReasoning, ["id_1"])


async def test_valkey_gives_each_entry_a_lifetime_that_renewing_begins_anew(valkey):
    store = open_store(Settings(store=valkey.url, store_ttl=5000))
    await store.put({"put": b"1", "renewed": b"1", "replaced": b"1"})
    for key in ("renewed", "replaced"):
        valkey.client.expire(key, 1000)
    await store.renew(["renewed"])
    assert await store.replace("replaced", b"1", b"2")
    assert all(1000 < valkey.client.ttl(key) <= 5000 for key in ("put", "renewed", "replaced"))
    await store.close()


async def test_memory_drops_what_has_gone_longest_unused():
    store = MemoryStore(3 * (OVERHEAD + 1), 60)
    await store.put(dict.fromkeys("abc", b"1"))
    await store.renew(["a"])
    await store.get(["b"])
    await store.put({"d": b"1", "too large": bytes(3 * OVERHEAD)})
    assert await store.get([*"abcd", "too large"]) == [b"1", None, b"1", b"1", None]
    assert bytes_in_memory() == 3 * (OVERHEAD + 1)


async def test_memory_is_freed_in_time_without_a_further_request(monkeypatch):
    clock = stopped_clock(monkeypatch)
    monkeypatch.setattr("proxy.store.memory._SWEEP_INTERVAL", 0)
    store = MemoryStore(65536, 60)
    await store.put({"a": b"1", "b": b"1"})
    clock.now += 59
    await store.renew(["a"])
    clock.now += 2
    assert await store.get(["a", "b"]) == [b"1", None]
    clock.now += 60
    await asyncio.sleep(0.01)
    assert store._sweeper is None
    assert bytes_in_memory() == 0


async def test_a_chain_that_is_in_use_outlives_its_first_entries_time(monkeypatch):
    clock = stopped_clock(monkeypatch)
    entries = Entries(MemoryStore(65536, 60), OWNER, Settings())
    for turn in range(5):
        await extend_chain(entries, list(await load_chain(entries, str(turn - 1))), str(turn), Link(items(turn)))
        clock.now += 50
    assert items_in(await load_chain(entries, "4")) == items(*range(5))


@pytest.mark.parametrize("sends_all", [False, True])
async def test_a_chain_takes_room_in_proportion_to_its_turns(sends_all):
    entries, sizes = Entries(MemoryStore(1 << 30, 60), OWNER, Settings()), []
    for turn in range(192):
        before = [] if sends_all else list(await load_chain(entries, str(turn - 1)))
        given = items(*range(0 if sends_all else 2 * turn, 2 * turn + 1))
        await extend_chain(entries, before, str(turn), Link(given, items(2 * turn + 1)))
        sizes.append(bytes_in_memory())
    assert items_in(await load_chain(entries, "191")) == items(*range(384))
    assert 0 < sizes[191] - sizes[127] < 1.05 * (sizes[127] - sizes[63])
