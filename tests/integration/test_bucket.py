"""A bucket's compare-and-set."""

import asyncio

from taskyard.bus import streams
from taskyard.bus.bucket import Bucket, Entry
from taskyard.config.settings import Settings


async def add_one(count):
    return (count or 0) + 1


async def leave(_):
    return None


async def test_no_update_is_lost_to_another_writer_or_to_a_wrong_guess(bare_mesh):
    async with bare_mesh.client() as client:
        await streams.create_streams(client._bus, Settings())
        leader, direct = (Bucket(client._bus, streams.PACES, int, direct=each) for each in (False, True))

        await asyncio.gather(*(bucket.update("a.count", add_one) for bucket in (leader, direct) * 10))
        before, after = await leader.update("a.count", add_one, guess=Entry(None, 0))

        assert (before.value, after.value) == (20, 21)
        assert await direct.update("a.count", leave) == (after, after)
        assert await leader.keys("a.*") == ["a.count"]
        await leader.delete(after.revision)
        assert await direct.get("a.count") == Entry(None, 0)
