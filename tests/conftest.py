"""Fixtures that every test can use."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.mesh import ROOT, SERVICES, Mesh

NATS_IMAGE = "nats:2.15"

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def mesh(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Mesh]:
    """Every service as its own process, in demo mode. Tests share it, so none may stop a part of it."""
    with _nats_in_docker() as url, Mesh(tmp_path_factory.mktemp("mesh"), url=url) as running:
        running.serve_each(*SERVICES)
        yield running


@pytest.fixture
def bare_mesh(tmp_path: Path) -> Iterator[Mesh]:
    """NATS alone, for one test."""
    with Mesh(tmp_path) as running:
        yield running


@pytest.fixture(scope="session")
def shared() -> Path:
    """Providers' recordings and other outside data, which are kept beside the checkout."""
    folder = ROOT.resolve().parent / "shared"
    if not folder.is_dir():
        pytest.skip("The outside data in ../shared is not here.")
    return folder


@contextlib.contextmanager
def _nats_in_docker() -> Iterator[str | None]:
    """Its URL, or None if a program was named or no Docker engine answers."""
    if os.environ.get("TASKYARD_NATS_SERVER") or not _docker_answers():
        yield None
        return
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    container = DockerContainer(NATS_IMAGE, command="--jetstream").with_exposed_ports(4222)
    with container.waiting_for(LogMessageWaitStrategy("Server is ready")):
        yield f"nats://{container.get_container_host_ip()}:{container.get_exposed_port(4222)}"


def _docker_answers() -> bool:
    import docker

    try:
        with contextlib.closing(docker.from_env(timeout=3)) as engine:
            return bool(engine.ping())
    except (docker.errors.DockerException, OSError):
        return False
