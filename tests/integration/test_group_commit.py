"""Writes that share a batch get the same answers as they would alone, on a real server."""

import asyncio

import pytest

from taskyard.bus import group_commit, jetstream, streams
from taskyard.bus.queue import enqueue
from taskyard.config.settings import Settings


@pytest.fixture
async def bus(bare_mesh):
    async with bare_mesh.client() as client:
        if client._bus.server_release < (2, 15):
            pytest.skip("Batches are used from NATS 2.15.")
        await streams.create_streams(client._bus, Settings(max_queued_tasks=30))
        yield client._bus


def append(bus, name, after=0):
    return group_commit.store(bus, streams.JOURNAL, f"taskyard.journal.me.{name}", str(name).encode(), {}, after=after)


async def stored_at(bus, sequences):
    return [await jetstream.get_at(bus, streams.JOURNAL, sequence) for sequence in sequences]


def batches_of(messages):
    return {message.headers.get("Nats-Batch-Id") for message in messages}


async def test_a_lone_write_goes_at_once_and_a_crowd_shares_batches(bus):
    alone = [await append(bus, name) for name in "abc"]
    crowd = await stored_at(bus, await asyncio.gather(*(append(bus, number) for number in range(400))))

    assert batches_of(await stored_at(bus, alone)) == {None}
    assert [message.body for message in crowd] == [b"%d" % number for number in range(400)]
    assert len(batches_of(crowd) - {None}) == 2


async def test_a_stale_write_fails_alone(bus):
    await append(bus, 10)

    answers = await asyncio.gather(*(append(bus, name) for name in (*range(20), 15)), return_exceptions=True)

    assert [index for index, answer in enumerate(answers) if isinstance(answer, jetstream.ConflictError)] == [10, 20]
    sequences = [answer for answer in answers if isinstance(answer, int)]
    assert [int(message.body) for message in await stored_at(bus, sequences)] == [*range(10), *range(11, 20)]


async def test_a_queue_takes_exactly_as_many_as_it_has_room_for(bus):
    refusals = await asyncio.gather(
        *(enqueue(bus, "taskyard.submit.me", b"task", {}, (), batched_in=streams.TASKS) for _ in range(50))
    )

    assert refusals.count(None) == 30
    assert (await jetstream.call(bus, f"STREAM.INFO.{streams.TASKS}"))["state"]["messages"] == 30


async def test_a_write_that_is_cancelled_while_it_waits_is_never_sent(bus):
    writes = [asyncio.create_task(append(bus, number)) for number in range(20)]
    await asyncio.sleep(0)
    writes.pop(12).cancel()

    assert sorted(await asyncio.gather(*writes)) == list(range(1, 20))
    assert await jetstream.get_last(bus, streams.JOURNAL, "taskyard.journal.me.12") is None


async def test_a_stream_that_allows_no_batches_takes_the_writes_one_by_one(bus):
    configuration = (await jetstream.call(bus, f"STREAM.INFO.{streams.JOURNAL}"))["config"]
    await jetstream.call(bus, f"STREAM.UPDATE.{streams.JOURNAL}", configuration | {"allow_atomic": False})

    assert sorted(await asyncio.gather(*(append(bus, number) for number in range(20)))) == list(range(1, 21))


async def test_a_batch_whose_answer_is_lost_is_not_sent_again_behind_its_writers(bus, monkeypatch):
    store = jetstream.store

    async def lose_the_answer(bus, subject, body, headers, **fence):
        sequence = await store(bus, subject, body, headers, **fence)
        if "Nats-Batch-Commit" in headers:
            raise jetstream.UnavailableError("No reply.")
        return sequence

    monkeypatch.setattr(jetstream, "store", lose_the_answer)
    writes = (group_commit.store(bus, streams.TASKS, "taskyard.submit.me", b"task", {}) for _ in range(14))
    answers = await asyncio.gather(*writes, return_exceptions=True)

    assert [type(answer) for answer in answers] == [int] * 4 + [jetstream.UnavailableError] * 10
    assert (await jetstream.call(bus, f"STREAM.INFO.{streams.TASKS}"))["state"]["messages"] == 14


async def test_large_writes_that_have_no_answer_hold_up_no_small_one(bus, monkeypatch):
    store = jetstream.store

    async def hold_large_ones(bus, subject, body, *rest, **fence):
        if len(body) > 1000:
            await asyncio.Future()
        return await store(bus, subject, body, *rest, **fence)

    monkeypatch.setattr(jetstream, "store", hold_large_ones)
    large = [
        asyncio.create_task(group_commit.store(bus, streams.JOURNAL, "taskyard.journal.me.large", b"x" * 50_000, {}))
        for _ in range(8)
    ]
    await asyncio.sleep(0)

    assert sorted(await asyncio.gather(*(append(bus, number) for number in range(20)))) == list(range(1, 21))
    for write in large:
        write.cancel()
