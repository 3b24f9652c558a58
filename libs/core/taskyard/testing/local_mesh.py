"""A whole mesh in this process: the real services and agents, on an in-memory NATS and a clock that can skip."""

import asyncio
import contextlib
import contextvars
import functools
import math
import os
import tempfile
import uuid
from collections.abc import AsyncIterator, Awaitable, Mapping
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec
from nats.aio.msg import Msg

from taskyard import clock
from taskyard.agent.agent import Agent
from taskyard.bus import connection, streams
from taskyard.client.client import Client
from taskyard.client.connection import Connection
from taskyard.config.settings import Settings
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError, did_you_mean
from taskyard.runtime.service import Service
from taskyard.testing.memory.server import MemoryNats
from taskyard.testing.memory.transport import MemoryTransport
from taskyard.testing.mesh_client import MeshClient
from taskyard.testing.replica import Replica, note_connection
from taskyard.testing.timekeeper import Timekeeper
from taskyard.testing.virtual_clock import VirtualClock

_AT_START = ("planner", "router", "scoper")
_NEED_AUDITOR = (subjects.AUDIT_LIST, subjects.AUDIT_QUERY, subjects.AUDIT_WORKFLOWS, subjects.AUDIT_FIND)
_FROM_ENVIRONMENT = ("TASKYARD_EMBEDDINGS", "TASKYARD_CACHE", "DEMO_MODE")
_DEFAULTS = {
    "claim_seconds": 0.25,  # It is how long the mesh takes to give up on a tool whose agent has crashed.
    "drain_seconds": 0.001,
    "retention_seconds": 1e9,
}
_OWN_SETTINGS = ("policy", "secure", "caller", "stream_replicas")
_MOST_SECONDS = 100 * 365 * 86400


class Mesh:
    """What `testing.mesh` gives.

    Its `url` is an address for your own `Client(url)` or `agent.serving(url)`, on the same event loop.
    """

    client: Client
    """It speaks as the `caller` that the mesh was given."""

    def __init__(self, stack: contextlib.AsyncExitStack, settings: Settings) -> None:
        self.url = settings.nats_url
        """For `Client(url)` and `agent.serving(url)`, in this process and on this event loop."""
        self._stack = stack
        self._settings = settings
        self._clock = VirtualClock()
        self._server = MemoryNats(self._clock)
        self._replicas: list[Replica] = []
        self._agents: dict[Agent, Replica] = {}
        self._background: list[asyncio.Task[None]] = []
        self._context = contextvars.copy_context()
        self._context.run(clock.current.set, self._clock)
        self._loop = asyncio.get_running_loop()
        self._is_open = True

    @property
    def now(self) -> datetime:
        """The time on the mesh's clock."""
        return datetime.fromtimestamp(self._clock.now(), UTC)

    async def client_for(self, caller: str) -> Client:
        """A Client that speaks as another caller. It is closed with the mesh."""
        self._require_usable()
        return await self._stack.enter_async_context(MeshClient(self.url, caller, self._clock, self._timekeeper))

    async def advance(self, seconds: float = 0, *, patience: float = 2) -> None:
        """Set the clock forward. Timers fire in order, and all that follows from each is done before the next.

        Tools that are running are waited for first, so with no `seconds` it only lets the mesh come to rest.

        The pause before a retry needs no call: it is skipped as soon as it begins, and the clock moves by that much.

        Args:
            patience: The real seconds to wait for a tool that does not end. It is then left running, and the time
                that is skipped counts against neither its timeout nor its task's budget.
        """
        self._require_usable()
        if not (0 <= seconds <= _MOST_SECONDS and 0 <= patience < math.inf):
            raise ValueError(f"Cannot advance {seconds} s with a patience of {patience} s. Give 0 s to 100 years.")
        await asyncio.gather(*(asyncio.shield(replica.started) for replica in self._agents.values()))
        await self._timekeeper.advance(seconds, patience)

    def crash(self, agent: Agent, *, restart_as: Agent | None = None) -> Awaitable[None]:
        """Kill an agent as `kill -9` would, and start it again. It is dead when this returns, and up once awaited.

        Its running tools are cancelled after it is cut off, so nothing that they do as they unwind reaches the mesh.

        Their `except` and `finally` blocks do run, and the lifespan is left. A plain function runs on in its thread,
        unheard, with `ctx.cancelled` set.

        Args:
            restart_as: Another agent to start in its place, such as one with newer code.
        """
        self._require_usable()
        if agent not in self._agents:
            raise ValueError(f"{getattr(agent, 'name', agent)!r} is not one of this mesh's agents.")
        successor = _checked(restart_as or agent)
        if successor is not agent and successor in self._agents:
            raise ValueError(f"{successor.name} is already on this mesh.")
        replica = self._agents[successor] = self._agents.pop(agent)
        replica.crash(successor.__service__())
        return asyncio.shield(replica.started)

    async def _open(self, agents: tuple[Agent, ...], caller: str) -> None:
        self._stack.callback(self._server.close)
        self._stack.callback(self._clock.close)
        connection.in_process[self.url] = self._new_transport
        self._stack.callback(connection.in_process.pop, self.url)
        self._stack.push_async_callback(self._stop_all)
        own = Connection(self.url, caller=caller)
        await own.open()
        self._stack.push_async_callback(own.close)
        await streams.create_streams(own.bus, self._settings)
        self._timekeeper = Timekeeper(self._server, self._clock, own.bus)
        self._background.append(asyncio.create_task(self._timekeeper.skip_retry_pauses()))
        self._background.append(asyncio.create_task(self._timekeeper.announce_replicas()))
        for replica in [self._start(_service(name)) for name in _AT_START]:
            await replica.started
        self._start_on_demand("auditor", _NEED_AUDITOR)
        for agent in agents:
            self._agents[agent] = self._start(agent.__service__())
            await self._agents[agent].started
        self.client = await self.client_for(caller)

    def _start(self, service: Service) -> Replica:
        self._replicas.append(replica := Replica(service, self._settings, self._context))
        return replica

    def _start_on_demand(self, name: str, wanted: tuple[str, ...]) -> None:
        """Start a service at the first request for it, and hold its requests until it is up."""
        held: list[Msg] = []

        async def start() -> None:
            try:
                await asyncio.shield(self._start(_service(name)).started)
            finally:
                for stand_in in stand_ins:
                    stand_in.end()
                for message in held:
                    self._server.receive(message.subject, message.data, message.headers or {}, message.reply)

        def hold(message: Msg) -> None:
            if not held:
                self._background.append(asyncio.create_task(start()))
            held.append(message)

        stand_ins = [self._server.subscribe(subject, hold) for subject in wanted]

    def _new_transport(self) -> MemoryTransport:
        self._require_own_loop()
        transport = MemoryTransport(self._server)
        note_connection(transport)
        return transport

    def _require_usable(self) -> None:
        if not self._is_open:
            raise RuntimeError("This mesh has ended. Use it inside its `async with` block.")
        self._require_own_loop()

    def _require_own_loop(self) -> None:
        with contextlib.suppress(RuntimeError):
            if asyncio.get_running_loop() is self._loop:
                return
        raise RuntimeError("Use a mesh on the event loop that started it, and not from a thread or another loop.")

    async def _stop_all(self) -> None:
        self._is_open = False
        for task in self._background:
            task.cancel()
        endings = [replica.close() for replica in self._replicas]
        for outcome in await asyncio.gather(*self._background, *endings, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome


@contextlib.asynccontextmanager
async def mesh(
    *agents: Agent,
    policy: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    caller: str = subjects.LOCAL_CALLER,
    settings: Mapping[str, Any] | None = None,
) -> AsyncIterator[Mesh]:
    """Run these agents with the real planner, router and scoper, on this event loop and with no NATS.

    Each agent has one replica. Each mesh begins empty, and several can run side by side, even with the same agents. It
    differs from a real mesh in these ways:

    - Of the environment, only `DEMO_MODE`, `TASKYARD_EMBEDDINGS`, `TASKYARD_CACHE` and the tracing variables are read.
    - The first task in plain words loads the embedding model, and may download it. `settings={"embeddings": "off"}`
      matches words instead.
    - The auditor starts at the first `list`.
    - A workflow is replayed after every wait, however short.
    - `ask`, `wait` and `events` give up after 3 idle seconds, or after their `timeout` if they have one.

    Args:
        policy: What a policy file would hold, or the path of one. With none, every caller is an operator.
        caller: The name that `mesh.client` speaks under.
        settings: By their names in lower case and with no `TASKYARD_`, such as `{"approval_seconds": 60}`.

    Raises:
        TaskyardError: `invalid_input` if the policy is not valid, and `unavailable` with the light install.
    """
    if len(set(map(_checked, agents))) < len(agents):
        raise ValueError("An agent is given twice.")
    async with contextlib.AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="taskyard-")))
        started = Mesh(stack, _settings(folder, policy, settings or {}))
        await started._open(agents, caller)  # noqa: SLF001
        yield started


def _checked(agent: Agent) -> Agent:
    if not isinstance(agent, Agent):
        raise TypeError(f"A mesh takes Agents, one an argument, and was given a {type(agent).__name__}.")
    return agent


def _settings(
    folder: Path, policy: Mapping[str, Any] | str | os.PathLike[str] | None, given: Mapping[str, Any]
) -> Settings:
    """The environment is left out, so that a test is the same everywhere, but for where this machine keeps files."""
    known = [name for name in Settings.model_fields if name not in _OWN_SETTINGS and not name.startswith("nats_")]
    if unknown := next((name for name in given if name not in known), None):
        raise ValueError(f"A test mesh has no setting {unknown!r}.{did_you_mean(unknown, known)}")
    if isinstance(policy, Mapping):
        (folder / "policy.json").write_bytes(msgspec.json.encode(dict(policy)))
        policy = folder / "policy.json"
    inherited = Settings.load({name: os.environ.get(name, "") for name in _FROM_ENVIRONMENT})
    own = {"nats_url": f"nats://test-mesh-{uuid.uuid4().hex}.invalid:4222", "data": folder, "policy": policy}
    return Settings(**{**inherited.model_dump(exclude_unset=True), **_DEFAULTS, **own, **given})


@functools.cache
def _service(name: str) -> Service:
    for entry in metadata.entry_points(group="taskyard.services", name=name):
        service: Service = entry.load()
        return service
    message = (
        f"testing.mesh runs the real {name}, which the light install lacks. Install all of Taskyard where the tests "
        "run: `pip install .` in a clone, or `pip install 'git+<URL>'`. `testing.call_tool` needs no more."
    )
    raise TaskyardError("unavailable", message)
