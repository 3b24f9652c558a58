"""Roll calls, which find the replicas that are up, and the status of the mesh that is made from one."""

import asyncio
import contextlib
import uuid
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from nats.aio.msg import Msg

from taskyard.bus import streams
from taskyard.bus.catalog import Catalog
from taskyard.bus.connection import Bus, UnavailableError, header
from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.messages.replicas import Replica, RollCall
from taskyard.contract.versions import NO_ID
from taskyard_planner.adapters.agents.backlogs import Backlogs
from taskyard_planner.adapters.agents.inbox import Inbox

_ANSWER_SECONDS = 0.4
_ANSWER_TURNS = 32
"""On a test mesh, every replica has answered after these turns of the event loop."""
_SILENT_SECONDS = 2.0
_SHOWN = ("replica", "notes", "handled", "errors", "version", "version_id")
_MESH = {"planner": streams.TASKS, "router": None, "scoper": None, "auditor": streams.JOURNAL, "gateway": None}
"""The mesh's own services, each with the stream that it consumes."""


class RollCalls:
    def __init__(self, bus: Bus, inbox: Inbox, catalog: Catalog, backlogs: Backlogs, *, demo: bool) -> None:
        self._bus = bus
        self._inbox = inbox
        self._catalog = catalog
        self._backlogs = backlogs
        self._demo = demo
        self._instances: dict[str, tuple[float, asyncio.Task[set[str]]]] = {}

    async def mesh_status(self) -> dict[str, Any]:
        """Each service's replicas and backlog, and the tools that are kept out of the catalog."""
        queues = _MESH | {agent: streams.STEPS for agent in await self._catalog.agents() if agent not in _MESH}
        replicas = {
            service: [{name: getattr(replica, name) for name in _SHOWN} for replica in found]
            for service, found in (await self.replicas(queues)).items()
        }
        services = [
            {"name": name, "replicas": replicas[name], "backlog": await self._backlog(stream, name)}
            for name, stream in queues.items()
            if replicas[name] or name != "gateway"  # A mesh is whole without one.
        ]
        kept_out = [tool for name in queues for tool in self._catalog.kept_out_of(name)]
        return {"services": services, "demo": self._demo, "kept_out": kept_out}

    async def replicas(self, services: Iterable[str]) -> dict[str, list[Replica]]:
        """The replicas of each service that answer one roll call."""
        found: dict[str, list[Replica]] = {name: [] for name in services}

        def add(message: Msg) -> None:
            with contextlib.suppress(msgspec.DecodeError):
                found[message.subject.split(".")[2]].append(msgspec.json.decode(message.data, type=Replica))

        with await self._call(found, add):
            await asyncio.sleep(_ANSWER_SECONDS)
        return found

    async def instances(self, agent: str) -> set[str]:
        """The replicas of an agent that are up. All who ask at about the same time share one roll call."""
        began, call = self._instances.get(agent, (0.0, None))
        if call is None or (call.done() and (self._bus.is_in_process or self._bus.now() - began > 2 * _ANSWER_SECONDS)):
            self._instances[agent] = self._bus.now(), (call := asyncio.create_task(self._find_instances(agent)))
        return await asyncio.shield(call)

    async def _find_instances(self, agent: str) -> set[str]:
        found: set[str] = set()

        def add(message: Msg) -> None:
            with contextlib.suppress(msgspec.DecodeError):
                found.add(msgspec.json.decode(message.data, type=Replica).instance)

        with await self._call([agent], add):
            await self._hear_answers()
        return found

    async def _hear_answers(self) -> None:
        if not self._bus.is_in_process:
            return await asyncio.sleep(_ANSWER_SECONDS)
        for _ in range(_ANSWER_TURNS):
            await asyncio.sleep(0)
        return None

    async def has_replica(self, service: str) -> bool:
        """Whether any replica of a service answers. It raises if the planner could not have heard one."""
        answered, reconnects = asyncio.Event(), self._bus.reconnects
        with await self._call([service], lambda _: answered.set()), contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SILENT_SECONDS):
                return await answered.wait()
        if reconnects != self._bus.reconnects or not self._bus.connected.is_set():
            raise UnavailableError("The connection to NATS was lost during a roll call.")
        return answered.is_set()

    async def is_up(self, agent: str, version: str, seconds: float) -> bool | None:
        """Whether a replica of a version takes steps. None if nothing answered in time, though one may be connected."""
        answer: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

        def hear(message: Msg) -> None:
            with contextlib.suppress(msgspec.DecodeError, asyncio.InvalidStateError):
                if version != NO_ID:
                    answer.set_result(header(message, "Status") != "503")
                elif msgspec.json.decode(message.data, type=Replica).version_id == NO_ID:
                    answer.set_result(True)

        key = uuid.uuid4().hex
        with await self._call([agent], hear) if version == NO_ID else self._inbox.listen(agent, key, hear):
            if version != NO_ID:
                inbox = subjects.reply(agent, self._inbox.id, key)
                await self._bus.publish(subjects.version(agent, version), reply=inbox)
            await asyncio.wait([answer], timeout=seconds)
        return answer.result() if answer.done() else None

    async def _call(self, services: Iterable[str], listener: Callable[[Msg], None]) -> contextlib.ExitStack:
        """Send a roll call. The listener hears the answers until the stack is closed."""
        call = RollCall(inbox=self._inbox.id, key=uuid.uuid4().hex)
        with contextlib.ExitStack() as listening:
            for service in services:
                listening.enter_context(self._inbox.listen(service, call.key, listener))
            await self._bus.publish(subjects.ROLL_CALL, encode(call))
            return listening.pop_all()

    async def _backlog(self, stream: str | None, consumer: str) -> int | None:
        if stream is None:
            return None
        try:
            if stream == streams.STEPS:
                return await self._backlogs.of_agent(consumer)
            return await self._backlogs.of_service(consumer)
        except TaskyardError:
            return None
