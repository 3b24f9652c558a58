"""Answers a running tool that asks, with `ctx.erase_tasks`, to erase the tasks that held something of its agent's."""

import asyncio
import uuid

import msgspec

from taskyard.contract import subjects
from taskyard.contract.errors import TaskyardError
from taskyard.contract.messages import encode, erasure
from taskyard.contract.messages.erasure import Holders, NamedTask, ToolErasure, ToolErasureReply
from taskyard.contract.messages.scoping import Role, RoleRequest
from taskyard_planner.adapters.clock import now
from taskyard_planner.adapters.erasure import orders
from taskyard_planner.adapters.stores.erasures import Order
from taskyard_planner.engine.commands import SendAttempt
from taskyard_planner.runtime.running_task import RunningTask

_POLL_SECONDS = 2.0
_TRUSTED = "knowledge-agent"
"""A caller who may forget a note may erase the tasks that held it. Other agents need a caller who may erase."""


async def answer(runner: RunningTask, send: SendAttempt, request: ToolErasure, inbox: str) -> None:
    """Reply with what was erased, or with nothing if that is still under way. The tool then asks again."""

    async def erase() -> ToolErasureReply:
        try:
            return await _erase(runner, Holders(agent=send.tool.agent, tools=request.tools, holding=request.holding))
        except TaskyardError as error:
            return ToolErasureReply(error=error.error)

    running = runner.start(("erase", send.step, send.attempt, encode(request)), erase)
    await asyncio.wait([running], timeout=_POLL_SECONDS)
    reply = running.result() if running.done() and not running.cancelled() else None
    await runner.context.agents.answer(inbox, reply or ToolErasureReply())


async def _erase(runner: RunningTask, holders: Holders) -> ToolErasureReply:
    context, caller, task_id = runner.context, runner.state.caller, runner.state.task_id
    if holders.agent != _TRUSTED:
        # The task may have come from a login at the gateway, so it is taken for one, which has fewer rights.
        asked = encode(RoleRequest(caller=caller, logged_in=True, scope=erasure.SCOPE))
        role = msgspec.json.decode((await context.node.bus.request_any(subjects.ROLE, asked)).data, type=Role)
        if not (role.operator or role.has_scope):
            raise TaskyardError("denied", f"To erase tasks, {caller} must be an operator or have {erasure.SCOPE}.")
    order = Order(id=uuid.uuid4().hex, by=caller, owner=caller, holders=holders, before=now(), asked_at=now())
    await orders.later(context.erasable, order, task_id)
    report = await orders.Job(context.erasable, order).begin()
    report.left = [each for each in report.left if each != NamedTask(caller, task_id, "unfinished")]
    if report.status == "partial" and not any(each.why == "unfinished" for each in report.left):
        report.status = "erased"
    return ToolErasureReply(erasure=report)
