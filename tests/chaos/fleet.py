"""The processes of a chaos run: replicas of each service, on one NATS server or on a cluster of three."""

import asyncio
import json
import sys
from pathlib import Path

from taskyard_cli.local.server.nats_server import HOST, READY_LINE
from tests.mesh import Mesh, plain_server_command
from tests.ports import free_port

HERE = Path(__file__).parent
LEASE = 2.0
CLAIM = 5.0
CONCURRENCY = 32
REPLICAS = {"planner": 2, "router": 2, "scoper": 2, "agent": 2, "auditor": 1}
SETTINGS = {
    "TASKYARD_LEASE_SECONDS": str(LEASE),
    "TASKYARD_CLAIM_SECONDS": str(CLAIM),
    "TASKYARD_EMBEDDINGS": "off",
    # Some tools are meant to fail, and that must not hold up the calls that are not.
    "TASKYARD_COOL_SECONDS": "0",
    "TILL_CONCURRENCY": str(CONCURRENCY),
}
_AGENT_DRAIN = 0.2
"""Shorter than a flow's pause and than some payments. A flow is then handed over, and a payment must be waited for."""


class Fleet(Mesh):
    """With a `disk`, the data folder and the first node's store are on it. The logs and the ledger never are."""

    def __init__(self, folder, *, nodes=1, broken=None, disk=None):
        self.ports = [free_port() for _ in range(2 * nodes)]
        settings = SETTINGS | {"TASKYARD_STREAM_REPLICAS": str(nodes), "TILL_FOLDER": str(folder)}
        super().__init__(folder, settings, url=",".join(f"nats://{HOST}:{port}" for port in self.ports[:nodes]))
        self.nodes = [None] * nodes
        self.replicas = {name: [None] * count for name, count in REPLICAS.items()}
        self.disk = disk
        self.version = 0
        """Of the agent's code, for the replicas that start from here on."""
        if disk:
            self.data = disk.folder / "data"
            self.env["TASKYARD_DATA"] = str(self.data)
        self._broken = broken
        self._ledger = []
        self._ledger_read = 0

    async def start_all(self):
        """All at once, so that streams are created while the nodes come up."""
        services = [self.start(name, n) for name, count in REPLICAS.items() for n in range(count)]
        await asyncio.gather(*map(self.start_node, range(len(self.nodes))), *services)

    async def start_node(self, n):
        home = self.disk.folder if self.disk and n == 0 else self.folder
        command = plain_server_command(self.ports[n], home / f"nats-{n}")
        if len(self.nodes) > 1:
            routes = [f"nats://{HOST}:{port}" for port in self.ports[len(self.nodes) :]]
            command += ["--name", f"n{n}", "--cluster_name", "yard", "--cluster", routes[n]]
            command += ["--routes", ",".join(routes)]
        self.nodes[n] = self._start(f"nats-{n}", command, None, lambda log: READY_LINE in log)
        await asyncio.to_thread(self.nodes[n].wait_ready)

    async def start(self, name, n):
        target = str(HERE / "agent.py") if name == "agent" else name
        own = {"TILL_VERSION": str(self.version), "TASKYARD_DRAIN_SECONDS": str(_AGENT_DRAIN)}
        env = own if name == "agent" else None
        if self._broken:
            command = [sys.executable, "-P", str(HERE / "broken.py"), self._broken, "serve", target]
            process = self._start(name, command, env, lambda log: "serving " in log)
        else:
            process = self.serve(target, env=env, wait=False)
        self.replicas[name][n] = process
        await asyncio.to_thread(process.wait_ready)

    def ledger(self):
        with (self.folder / "ledger.jsonl").open("a+b") as file:
            file.seek(self._ledger_read)
            whole, end, _ = file.read().rpartition(b"\n")
        self._ledger_read += len(whole + end)
        self._ledger += map(json.loads, whole.splitlines())
        return self._ledger

    def dead(self):
        """The services that have ended by themselves, once every fault is over."""
        return [name for name, replicas in self.replicas.items() for process in replicas if not process.alive]
