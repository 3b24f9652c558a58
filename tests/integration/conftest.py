"""Connections to the shared mesh."""

import pytest

from tests.probing import PROBE


@pytest.fixture(scope="session")
def probe(mesh):
    """The shared mesh, with the probe agent on it."""
    mesh.admit("agent", "probe")
    mesh.serve(PROBE)
    return mesh


@pytest.fixture
async def client(probe):
    async with probe.client() as connected:
        yield connected


@pytest.fixture
async def plain(probe):
    """A NATS connection that knows nothing of Taskyard, as the caller `me`."""
    connection = await probe.connect("me")
    yield connection
    await connection.close()
