"""A connection that is closed while its server is down leaves nothing running."""

import asyncio

from tests.mesh import eventually


async def test_it_stops_reconnecting_even_if_the_cancel_is_lost(bare_mesh):
    async with bare_mesh.client() as client:
        connection = client._bus.nats
        bare_mesh.kill_nats()
        await eventually(lambda: connection._reconnection_task_future is not None)
        reconnecting, connection._reconnection_task = connection._reconnection_task, None

    done, _ = await asyncio.wait([reconnecting], timeout=30)

    assert done
