"""What the control verb `status` says about a mesh."""

from typing import Any

import msgspec

from taskyard import Client, TaskyardError
from taskyard.contract.ownership import KeptOut


class ReplicaStatus(msgspec.Struct):
    replica: str
    notes: dict[str, Any] = {}
    handled: int = 0
    errors: int = 0


class ServiceStatus(msgspec.Struct):
    name: str
    replicas: list[ReplicaStatus] = []
    backlog: int | None = None
    """None for a service that has no queue."""


class MeshStatus(msgspec.Struct):
    services: list[ServiceStatus]
    demo: bool = False
    kept_out: list[KeptOut] = []


async def mesh_status(client: Client) -> MeshStatus:
    return msgspec.convert(await client.status(), MeshStatus)


def require_demo(mesh: MeshStatus) -> None:
    if not mesh.demo:
        raise TaskyardError(
            "invalid_input",
            "--demo cannot apply: the mesh at NATS_URL is live. Unset NATS_URL, or use `taskyard up --demo`.",
        )
