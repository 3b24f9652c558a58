"""A task's own steps as they run, until it ends or nothing more can happen without a person."""

from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection
from typing import Any, NamedTuple

from taskyard.client.admin import AdminClient
from taskyard.contract.result import Approval, Result


class StepEvent(NamedTuple):
    type: str
    """`dispatch`, `observe` or `error`."""
    step: str
    capability: str | None
    """None for a step that holds a sub-task."""
    data: dict[str, Any]

    @property
    def is_last(self) -> bool:
        return self.type == "error" or bool(self.data.get("success"))


async def progress(
    client: AdminClient, task_id: str, submit: Callable[[], Awaitable[object]], decided: Collection[Approval] = ()
) -> AsyncGenerator[StepEvent | str | Result | None]:
    """Steps' events, pieces of the answer, None while all is quiet, and last the Result.

    A parent shows its sub-task's approvals for a moment after they are `decided`, so those are no reason to stop.
    """
    steps = _Steps()
    async with client.connection.follow(task_id) as updates:
        await submit()
        async for item in updates:
            if not isinstance(item, dict):
                yield item
                continue
            if event := steps.take(item["type"].removeprefix("taskyard."), dict(item["data"])):
                yield event
            if steps.seem_to_rest:
                result = await client.get(task_id)
                if steps.rest_at(result) and not any(approval in decided for approval in result.approvals):
                    break
        else:
            result = await client.get(task_id)
    yield result


class _Steps:
    def __init__(self) -> None:
        self._asking: set[str] = set()
        self._running: set[str] = set()
        self._held: dict[tuple[str, str], list[dict[str, Any]]] = {}
        """The approvals that each `ctx.run` sub-task waits for, by its step and its id. That step is still running."""
        self._asked: Counter[str] = Counter()
        self._unfinished: dict[str, str] = {}
        self._serve_planner = False

    def take(self, kind: str, data: dict[str, Any]) -> StepEvent | None:
        step = data.get("step", "")
        if kind == "plan":
            # A plan is added only when all earlier steps are done.
            self._serve_planner = bool(data.get("role"))
        elif kind == "route":
            self._unfinished[step] = data["capability"]
        elif kind == "approval_required" and data.get("subtask"):
            self._held[step, data["subtask"]] = data["approvals"]
        elif kind == "approval_decided" and data.get("subtask"):
            self._held.pop((step, data["subtask"]), None)
        elif kind == "approval_required":
            self._asking.add(step)
            self._running.discard(step)
            self._asked[step] += 1
        elif kind == "approval_decided":
            self._asking.discard(step)
        elif kind in ("dispatch", "observe", "error"):
            (self._running.add if kind == "dispatch" else self._running.discard)(step)
            event = StepEvent(kind, step, self._unfinished.get(step), data)
            if event.is_last:
                self._unfinished.pop(step, None)
                self._held = {key: each for key, each in self._held.items() if key[0] != step}
            return None if self._serve_planner else event
        return None

    @property
    def seem_to_rest(self) -> bool:
        """Whether, by the events so far, something waits for a person and nothing else is at work."""
        return bool(self._asking or self._held) and self._running <= {step for step, _ in self._held}

    def rest_at(self, result: Result) -> bool:
        """Whether the task only waits for a person, and the events so far have told all that led there."""
        own = (approval for approval in result.approvals if approval.task_id == result.task_id)
        listed = {(each.task_id, each.step, each.id) for each in result.approvals}
        held = {(each["task_id"], each["step"], each["id"]) for approvals in self._held.values() for each in approvals}
        return (
            result.status == "waiting"
            # A tool that waits for its sub-task is still out, so the Result names that tool's agent.
            and (held <= listed if held else result.waiting_for is None)
            and self._unfinished.keys().isdisjoint(result.results)
            and all(self._asked[approval.step] >= int(approval.id) for approval in own)
        )
