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


@pytest.fixture
async def alice(mesh):
    async with mesh.client("alice") as client:
        yield client


@pytest.fixture
async def ops(mesh):
    async with mesh.client("ops") as client:
        yield client
