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


async def mesh_status(client: Client, *, require_demo: bool = False) -> MeshStatus:
    """Ask a planner for the status. It raises if none answers, so it also checks that the mesh is up."""
    mesh = msgspec.convert(await client.status(), MeshStatus)
    if require_demo and not mesh.demo:
        advice = "Unset NATS_URL, or use `taskyard up --demo`."
        raise TaskyardError("invalid_input", f"--demo cannot apply: the mesh at NATS_URL is live. {advice}")
    return mesh
