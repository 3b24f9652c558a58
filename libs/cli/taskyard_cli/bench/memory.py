"""Each service's resident memory at rest."""

import contextlib
import os
import socket
import subprocess
from pathlib import Path

from taskyard_cli.bench.chain import run_chain
from taskyard_cli.bench.scenario import Bench, Figure
from taskyard_cli.mesh_status import mesh_status
from taskyard_cli.output import say


async def memory(bench: Bench) -> list[Figure]:
    """The largest replica of each service, of those on this machine."""
    await run_chain(bench.client)  # Some of what a service keeps is only built for its first task.
    figures = []
    for service in (await mesh_status(bench.client)).services:
        if sizes := [size for each in service.replicas if (size := _resident_bytes(each.replica))]:
            figures.append(Figure(service.name, max(sizes) / 1e6, "MB"))
        else:
            say(f"warning: {service.name} has no replica on this machine, so its memory is not measured.")
    return figures


def _resident_bytes(replica: str) -> int | None:
    host, _, pid = replica.rpartition("-")
    if host != socket.gethostname() or not pid.isdecimal():
        return None
    with contextlib.suppress(OSError):
        return int(Path("/proc", pid, "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):  # macOS has no /proc.
        return int(subprocess.run(["ps", "-o", "rss=", "-p", pid], capture_output=True).stdout) * 1024
    return None
