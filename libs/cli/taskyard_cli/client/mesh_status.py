"""What the control verb `status` says about a mesh."""

from collections import Counter
from typing import Any

import msgspec

from taskyard import Client, TaskyardError
from taskyard.contract.ownership import KeptOut
from taskyard.contract.versions import version_name


class ReplicaStatus(msgspec.Struct):
    replica: str
    notes: dict[str, Any] = {}
    handled: int = 0
    errors: int = 0
    version: str = ""
    version_id: str = ""


class ServiceStatus(msgspec.Struct):
    name: str
    replicas: list[ReplicaStatus] = []
    backlog: int | None = None
    """None for a service that has no queue."""

    @property
    def versions(self) -> str:
        """The versions that are up, with how many replicas each has. Empty for a single one that has no name."""
        counts = Counter(sorted((replica.version, replica.version_id) for replica in self.replicas))
        if len(counts) == 1:
            return self.replicas[0].version
        labels = Counter(label for label, _ in counts)
        # Two versions may have been given one label, and their ids then tell them apart.
        names = (name + version_name("", own) if labels[name] > 1 else version_name(name, own) for name, own in counts)
        return ", ".join(f"{name} ({count})" for name, count in zip(names, counts.values(), strict=True))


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
