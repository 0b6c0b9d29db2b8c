import asyncio

import pytest

from rankband import limits
from rankband.batcher import Batcher
from rankband.errors import ResourceExhausted
from rankband.tasks import Tasks


def recording_batcher(max_weight=100, turns=1):
    seen, go_on = [], asyncio.Event()

    async def work(items, _):
        seen.append(items)
        await go_on.wait()
        return [ValueError(item) if item < 0 else item * 10 for item in items]

    return Batcher(work, Tasks(), max_weight, turns), seen, go_on


async def test_calls_that_arrive_meanwhile_share_the_next_batch():
    batcher, seen, go_on = recording_batcher(max_weight=3)
    first = batcher.submit(1)
    await asyncio.sleep(0)
    rest = [batcher.submit(n) for n in range(2, 6)]
    go_on.set()
    assert await asyncio.gather(first, *rest) == [10, 20, 30, 40, 50]
    assert seen == [[1], [2, 3, 4], [5]]


async def test_only_a_full_batch_takes_another_turn():
    batcher, seen, go_on = recording_batcher(max_weight=2, turns=2)
    futures, started = [], []
    for n in range(1, 7):
        futures.append(batcher.submit(n))
        await asyncio.sleep(0)
        started.append(len(seen))
    assert started == [1, 1, 2, 2, 2, 2]
    go_on.set()
    assert await asyncio.gather(*futures) == [10, 20, 30, 40, 50, 60]
    assert seen == [[1], [2, 3], [4, 5], [6]]


async def test_a_failure_or_a_cancelled_caller_leaves_the_others_alone():
    batcher, _, go_on = recording_batcher()
    gone, bad, good = batcher.submit(1), batcher.submit(-1), batcher.submit(3)
    await asyncio.sleep(0)
    gone.cancel()
    go_on.set()
    assert await good == 30
    assert isinstance(bad.exception(), ValueError)


async def test_a_full_queue_refuses_and_recovers():
    batcher, _, go_on = recording_batcher()
    queued = batcher.submit(1, limits.QUEUED_ITEMS)
    with pytest.raises(ResourceExhausted):
        await batcher.submit(2)
    go_on.set()
    assert (await queued, await batcher.submit(2)) == (10, 20)


async def test_no_work_is_done_for_a_caller_who_left_while_queued():
    batcher, seen, go_on = recording_batcher()
    batcher.submit(1).cancel()
    await asyncio.sleep(0)
    batcher.submit(2).cancel()
    go_on.set()
    assert (await batcher.submit(3), seen) == (30, [[3]])


async def test_a_pace_holds_back_only_small_batches_of_calls_that_overlap(monkeypatch):
    batcher, seen, go_on = recording_batcher(max_weight=10)
    batcher.pace_seconds, waits, sleep = 100, [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: waits.append(len(seen)) or sleep(0))
    go_on.set()
    for lone in (1, 2, 3):
        await batcher.submit(lone)
    assert waits == []
    await asyncio.gather(*map(batcher.submit, range(22)))
    assert (list(map(len, seen[3:])), waits) == ([10, 10, 2], [5])
