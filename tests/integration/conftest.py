"""Connections to the shared mesh."""

import nats
import pytest

from tests.probing import PROBE, new_id


@pytest.fixture(scope="session")
def probe(mesh):
    """The shared mesh, with the probe agent on it."""
    mesh.serve(PROBE)
    return mesh


@pytest.fixture
async def client(probe):
    async with probe.client(f"caller-{new_id()[:8]}") as connected:
        yield connected


@pytest.fixture
async def plain(probe):
    """A NATS connection that knows nothing of Taskyard."""
    connection = await nats.connect(probe.url)
    yield connection
    await connection.close()
