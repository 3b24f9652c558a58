"""Fixtures that every test can use."""

import contextlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from taskyard_cli.local.server.reloading import RELOADED
from tests.gateway import RunningGateway
from tests.mesh import SERVICES, SHARED, Mesh, eventually_sync

NATS_IMAGE = "nats:2.15"

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("quick")
# Hypothesis also draws literals from whichever of our modules are imported by then. Its examples would then depend on
# the files that a worker happened to run before, and a failure in CI would not repeat when its file is run alone.
mock.patch("hypothesis.internal.conjecture.providers.is_local_module_file", return_value=False).start()


@pytest.fixture(autouse=True)
def _restore_logging() -> Iterator[None]:
    """Puts logging back as it was, since a command that a test runs in this process sets it up for good."""
    root = logging.getLogger()
    level, handlers = root.level, list(root.handlers)
    yield
    logging.captureWarnings(False)
    root.setLevel(level)
    # pytest adds and removes handlers of its own, which are all of subclasses.
    for handler in list(root.handlers):
        if type(handler) is logging.StreamHandler and handler not in handlers:
            root.removeHandler(handler)


@pytest.fixture(scope="session")
def mesh(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Mesh]:
    """A secure mesh in demo mode, with a process a service. Tests share it, so none may stop a part of it."""
    # Tests fail tools on purpose, and one test's faults must not delay another's steps.
    env = {"TASKYARD_COOL_SECONDS": "0", "TASKYARD_RETRY_WAIT_SECONDS": "2"}
    with Mesh(tmp_path_factory.mktemp("mesh"), env, nats=False, secure=True) as running, _nats_for(running):
        running.serve_each(*SERVICES)
        yield running


@pytest.fixture(scope="session")
def gateway(mesh: Mesh) -> RunningGateway:
    """A gateway on the shared mesh, with API keys for `alice`, `bob` and the operator `local`."""
    return RunningGateway(mesh)


@pytest.fixture
def bare_mesh(tmp_path: Path) -> Iterator[Mesh]:
    """NATS alone, for one test."""
    with Mesh(tmp_path) as running:
        yield running


@pytest.fixture(scope="session")
def shared() -> Path:
    """Providers' recordings and other outside data, which are kept beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("The outside data in ../shared is not here.")
    return SHARED


@contextlib.contextmanager
def _nats_for(mesh: Mesh) -> Iterator[None]:
    """In Docker if an engine answers and no program was named, and else as a local process."""
    if os.environ.get("TASKYARD_NATS_SERVER") or not _docker_answers():
        mesh.start_nats()
        yield
        return
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    (mesh.data / "docker.conf").write_text("jetstream: enabled\ninclude accounts.conf\n")
    container = DockerContainer(NATS_IMAGE, command="--config /mesh/docker.conf").with_volume_mapping(
        mesh.data, "/mesh"
    )
    with container.with_exposed_ports(4222).waiting_for(LogMessageWaitStrategy("Server is ready")):

        def reloads() -> int:
            return b"".join(container.get_logs()).count(RELOADED.encode())

        def reload() -> None:
            before = reloads()
            container.get_wrapped_container().kill("SIGHUP")
            eventually_sync(lambda: reloads() > before)

        mesh.reload_nats = reload
        mesh.url = f"nats://{container.get_container_host_ip()}:{container.get_exposed_port(4222)}"
        mesh.env["NATS_URL"] = mesh.url
        yield


def _docker_answers() -> bool:
    import docker

    try:
        with contextlib.closing(docker.from_env(timeout=3)) as engine:
            return bool(engine.ping())
    except (docker.errors.DockerException, OSError):
        return False
