"""Creating the mesh's streams."""

import asyncio
import contextlib

import pytest

from taskyard import TaskyardError
from taskyard.bus import jetstream, streams
from taskyard.settings import Settings


async def test_services_that_start_together_create_each_stream_once(bare_mesh):
    async with contextlib.AsyncExitStack() as stack:
        buses = [(await stack.enter_async_context(bare_mesh.client()))._bus for _ in range(8)]
        for _ in range(3):
            await asyncio.gather(*(streams.create_streams(bus, Settings(), update=True) for bus in buses))

            names = (await jetstream.call(buses[0], "STREAM.NAMES"))["streams"]
            assert {streams.TASKS, streams.JOURNAL, streams.STEPS} <= set(names)
            assert await jetstream.store(buses[0], "taskyard.submit.me", b"hello") == 1
            for name in names:
                await jetstream.call(buses[0], f"STREAM.DELETE.{name}")


async def test_someone_else_s_stream_on_the_same_subjects_is_an_error(bare_mesh):
    async with bare_mesh.client() as client:
        await jetstream.call(client._bus, "STREAM.CREATE.THEIRS", {"name": "THEIRS", "subjects": ["taskyard.>"]})

        with pytest.raises(TaskyardError, match="overlap"):
            await streams.create_streams(client._bus, Settings())
