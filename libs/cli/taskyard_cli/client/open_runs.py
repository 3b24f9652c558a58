"""The open runs of workflows, beside the versions of those workflows that are up."""

import msgspec

from taskyard.client.admin import AdminClient
from taskyard.contract.messages.runs import OpenRun, RunCount
from taskyard_cli.client.mesh_status import MeshStatus

_WAITING_SHOWN = 10


class VersionRuns(RunCount, kw_only=True):
    versions_up: list[str]
    """The `version=` of the workflow on each kind of replica that is up."""


class OpenRuns(msgspec.Struct, kw_only=True):
    owner: str | None
    """Whose they are. None for everyone's."""
    counts: list[VersionRuns]
    waiting_for_code: list[OpenRun]
    """The first few."""
    is_behind: bool


async def open_runs(client: AdminClient, mesh: MeshStatus, owner: str | None = None) -> OpenRuns:
    """An operator gets everyone's, unless `owner` names a caller."""
    page = await client.open_runs(owner=owner, waiting_for_code=True, limit=_WAITING_SHOWN)
    counts = [VersionRuns(**msgspec.structs.asdict(each), versions_up=_up(mesh, each)) for each in page.counts]
    counts.sort(key=lambda each: (each.agent, each.workflow, _in_order(each.version)))
    return OpenRuns(owner=page.owner, counts=counts, waiting_for_code=page.runs, is_behind=page.is_behind)


def _up(mesh: MeshStatus, runs: RunCount) -> list[str]:
    replicas = (replica for service in mesh.services if service.name == runs.agent for replica in service.replicas)
    served = (each for replica in replicas if isinstance(each := replica.notes.get("workflows"), dict))
    return sorted({str(each[runs.workflow]) for each in served if runs.workflow in each}, key=_in_order)


def _in_order(version: str) -> tuple[int, str]:
    return len(version) if version.isdecimal() else 100, version
