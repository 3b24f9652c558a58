"""Agents that keep their own record of each effect and each undo, as a bank would, and a policy that rules on undos."""

import asyncio
from dataclasses import dataclass, field

import msgspec

from taskyard.bus import blobs
from taskyard.contract import subjects
from taskyard.contract.errors import Error
from taskyard.contract.messages import Payload, encode
from taskyard.contract.messages.attempts import AttemptReply, CancelRun, step_key
from taskyard.contract.messages.scoping import PolicyDecision
from taskyard_planner.adapters.clock import now
from taskyard_planner.engine.stopping import SETTLE_SECONDS
from tests.unit.planner.flow_scenarios import LISTED, SPAWNED_AT, Node
from tests.unit.planner.scenarios import SECRET
from tests.unit.planner.world import World


@dataclass(eq=False)
class Work:
    """What a tool did for one step. An idempotent tool does it once for each key."""

    node: Node
    receipt: str
    """Its own, or for an undo, that of what it took back."""
    at: str
    began: float
    steps: list[tuple[str, str]] = field(default_factory=list)
    """The task and the step of each call that asked for it."""
    replied: float | None = None
    """When it first told of its success."""


class FlowWorld(World):
    def __init__(self, scenario, random, root_of):
        super().__init__(scenario, random, root_of)
        self.work = []
        self.undos = []
        self._by_key = {}
        self._cancelled = set()

    async def serve_agents(self, bus):
        def cancel(message):
            self._cancelled.add(msgspec.json.decode(message.data, type=CancelRun).run)

        await bus.subscribe(subjects.cancel("*"), cancel)
        await super().serve_agents(bus)

    def _decide(self, ask):
        if ask.undo and self._node(ask.undo.tools[0].name).is_undo_denied:
            return PolicyDecision(undo_denial=Error("denied", "The policy forbids the undo."))
        return super()._decide(ask)

    def _node(self, tool):
        return self._scenario.nodes[tool.removeprefix("undo-").partition("-")[0]]

    async def _answer(self, bus, planner, attempt):
        tool, claim = self._scenario.tools_by_name[attempt.tool], (attempt.run, attempt.step, attempt.attempt)
        if attempt.run in self._cancelled:
            return None
        if self._refused.setdefault(claim, self._unlucky(0.2)):
            return AttemptReply(error=Error("unavailable", "No key."), ran=False, transient=True)
        if tool.idempotent or claim not in self._claims:
            self._claims[claim] = asyncio.ensure_future(self._run(bus, planner, attempt, tool))
        return await self._claims[claim]

    async def _run(self, bus, planner, attempt, tool):
        node, given = self._node(tool.name), msgspec.json.decode(attempt.input.json)
        assert given["password"] == f"{SECRET}-in-{tool.name.rpartition('-')[0]}", "a tool got the wrong input"
        assert given.get("note", f"Bearer {SECRET}").startswith(f"Bearer {SECRET}"), "a tool got a mask"
        is_undo = tool.name.startswith("undo-")
        if node.spawns and not is_undo:
            body = encode(node.spawns).replace(SPAWNED_AT.encode(), given["at"].encode())
            if not await self._completes(bus, planner, body, tool.agent) and self._random.random() < 0.8:
                return AttemptReply(error=Error("tool_failed", "Its sub-task failed."), transient=True)
        if node.breaks and not is_undo and self._root_of(attempt.task_id) == "task":
            return AttemptReply(error=Error("invalid_input", f"It choked on {given}."))
        failure = self._call(attempt.step, given) if self._unlucky() else None
        if failure and failure.error and failure.error.code == "invalid_input" and _key(attempt) in self._by_key:
            failure = None  # A tool does not refuse an input that it has already acted on.
        if failure and failure.error and (is_undo or failure.error.code == "invalid_input" or self._unlucky(2)):
            return failure
        work = self._do(attempt, tool, node, given, self.undos if is_undo else self.work)
        await asyncio.sleep(1.2 * SETTLE_SECONDS if self._random.random() < 0.02 else self._random.random() ** 2)
        if failure and failure.error:
            return failure
        work.replied = work.replied or now()
        output = {
            "receipt": work.receipt,
            "token": f"{SECRET}-out-{node.name}",
            "at": work.at,
            "list": [f"{work.at}_{index}" for index in range(LISTED)],
            "copy": given,
        }
        return AttemptReply(output=Payload(json=msgspec.Raw(encode(output))))

    def _do(self, attempt, tool, node, given, record):
        key = _key(attempt)
        if not tool.idempotent or key not in self._by_key:
            receipt = given.get("receipt", f"receipt-{len(record)}")
            record.append(Work(node, receipt, given.get("at", ""), now()))
            self._by_key[key] = record[-1]
        work = self._by_key[key]
        assert (work.node, work.at) == (node, given.get("at", "")), "two steps have one idempotency key"
        work.steps.append((attempt.task_id, attempt.step))
        return work

    async def _completes(self, bus, planner, body, agent):
        reply = await self._spawn(bus, planner, body, agent)
        if not (reply and reply.result):
            return False
        return msgspec.json.decode(await blobs.unpack(bus, reply.result))["status"] == "completed"


def _key(attempt):
    return attempt.idempotency_key or step_key(attempt.caller, attempt.task_id, attempt.run, attempt.step)
