"""The queue, without any backend."""

import asyncio
import random
from collections import Counter

import pytest

from proxy.core.errors import BusyError
from proxy.routing.admission import Admission, Capacity
from proxy.runtime.settings.loading import load_settings

ONE = Capacity("one", 1)


class Queue:
    def __init__(self, batch_limit=0, **flags):
        self.admission = Admission(self.settings(batch_limit, **flags))
        self.permits, self.order = [], []

    def settings(self, batch_limit, **flags):
        keys = {"batch": {"key": "b", "max_in_flight": batch_limit}, "person": "p", "other": "o"}
        settings = load_settings(None, {}, {"api_keys": keys} | flags)
        self.ids = {caller.name: caller.id for caller in settings.callers.values()}
        return settings

    async def ask(self, name, label="", capacities=(ONE,)):
        async def wait(ticket, permit=None):
            while not permit:
                permit = await self.admission.wait(capacities, ticket)
            self.permits.append(permit)
            self.order.append(name[0] + label)

        task = asyncio.create_task(wait(self.admission.ticket(self.ids[name])))
        await settle()
        return task

    async def finish_all(self):
        while self.permits:
            self.permits.pop(0).release()
            await settle()


async def settle():
    for _ in range(4):
        await asyncio.sleep(0)


@pytest.mark.parametrize("is_reconsidered", [False, True])
async def test_keys_take_turns_and_each_keeps_its_own_order(is_reconsidered):
    queue = Queue()
    for name, count in (("batch", 5), ("person", 2), ("other", 1)):
        for number in range(count):
            await queue.ask(name, str(number))
    if is_reconsidered:
        queue.admission.reconsider()
        await settle()
    await queue.finish_all()
    assert queue.order == ["b0", "p0", "o0", "b1", "p1", "b2", "b3", "b4"]


async def test_a_free_replica_takes_its_own_conversations_first_but_starves_no_other():
    queue, other = Queue(), Capacity("other", 1)
    await queue.ask("other", capacities=[other])
    queue.permits.clear()  # so it stays taken
    await queue.ask("batch", "-first")
    await queue.ask("batch", "-moves", [other, ONE])
    for _ in range(20):
        await queue.ask("batch", capacities=[ONE, other])
    await queue.finish_all()
    assert 4 < queue.order.index("b-moves") < 12


async def test_a_full_queue_refuses_the_key_that_fills_it():
    queue = Queue(queue_size=3)
    batch = [await queue.ask("batch", str(number)) for number in range(5)]
    await queue.ask("person")
    await queue.finish_all()
    assert [type(task.exception()) for task in batch[3:]] == [BusyError, BusyError]
    assert queue.order == ["b0", "p", "b1", "b2"]


async def test_a_keys_limit_leaves_free_slots_to_others_and_a_new_limit_reaches_those_that_wait():
    queue, four = Queue(batch_limit=1), [Capacity("four", 4)]
    for name in ("batch", "batch", "batch", "person"):
        await queue.ask(name, capacities=four)
    assert (queue.order, queue.admission.load_of(four[0])) == (["b", "p"], (2, 2))
    queue.admission.adopt(queue.settings(batch_limit=2))
    await settle()
    assert queue.order == ["b", "p", "b"]
    await queue.finish_all()


@pytest.mark.parametrize("seed", range(10))
async def test_no_slot_is_lost_overfilled_or_left_idle(seed):
    chance, queue, tasks = random.Random(seed), Queue(batch_limit=2, queue_size=8), {}
    capacities = [ONE, Capacity("two", 2)]
    for _ in range(200):
        match chance.choice(["ask", "ask", "ask", "end", "end", "leave", "reconsider"]):
            case "ask":
                name, wanted = chance.choice(list(queue.ids)), chance.sample(capacities, chance.randint(1, 2))
                tasks[await queue.ask(name, capacities=wanted)] = name, wanted
            case "end" if queue.permits:
                queue.permits.pop(chance.randrange(len(queue.permits))).release()
                if chance.random() < 0.3 and tasks:  # a client that leaves just as its permit comes
                    chance.choice(list(tasks)).cancel()
            case "leave" if tasks:
                chance.choice(list(tasks)).cancel()
            case "reconsider":
                queue.admission.reconsider()
        await settle()
        await settle()
        for task in [task for task in tasks if task.done()]:
            assert task.cancelled() or isinstance(task.exception(), BusyError | None)
            del tasks[task]
        taken = Counter(key for permit in queue.permits for key in (permit.capacity, permit.ticket.caller))
        assert [queue.admission.load_of(each)[0] for each in capacities] == [taken[each] for each in capacities]
        assert all(taken[each] <= each.size for each in capacities)
        assert taken[queue.ids["batch"]] <= 2
        assert queue.admission.queued == len(tasks) <= 8
        for name, wanted in tasks.values():
            assert all(taken[each] == each.size for each in wanted) or (name == "batch" and taken[queue.ids[name]] == 2)
    await queue.finish_all()
    assert queue.admission.queued == 0


async def test_a_request_that_has_begun_waits_for_its_next_slot_even_if_the_queue_is_full():
    queue = Queue(queue_size=1)
    await queue.ask("person")
    (given_up,) = queue.permits
    await queue.finish_all()
    await queue.ask("batch", "0")
    waiting = await queue.ask("batch", "1")
    reclaiming = asyncio.create_task(given_up.reclaim())
    await settle()
    while not (reclaiming.done() and waiting.done()):
        await queue.finish_all()
        given_up.release()
        await settle()
    assert (reclaiming.exception(), waiting.exception()) == (None, None)
