"""Follows a task until it ends or needs its client. Each A2A update is the difference between two views of it.

The SDK does not set `final` on a 0.3 stream's `input-required`. The stream closes there all the same.
"""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from a2a.types import Artifact, Task, TaskArtifactUpdateEvent, TaskState, TaskStatus, TaskStatusUpdateEvent
from starlette.requests import Request

from taskyard import Event
from taskyard.client.following import notes_in
from taskyard.contract.result import ProgressNote, StepNote
from taskyard_gateway.http.waiting import while_connected
from taskyard_gateway.protocols.a2a import views
from taskyard_gateway.protocols.a2a.chain import TaskChain
from taskyard_gateway.protocols.pauses import is_long_pause, may_need_person

Update = Task | TaskStatusUpdateEvent | TaskArtifactUpdateEvent

_BUSY = (TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_WORKING)
_TASK_CHANGES = ("taskyard.start", "taskyard.plan", "taskyard.stop")
_STEP_CHANGES = (
    "taskyard.observe",
    "taskyard.error",
    "taskyard.not_taken",
    "taskyard.loop_ended",
    "taskyard.wait",
    "taskyard.wait_ended",
    "taskyard.subtask_paused",
)


def is_settled(update: Update) -> bool:
    return not isinstance(update, TaskArtifactUpdateEvent) and update.status.state not in _BUSY


async def updates(chain: TaskChain, *, sent: bool = False) -> AsyncGenerator[Update]:
    """A task's updates. If a message was just `sent`, they end with a status update, however quick the task was."""

    def changes_view(event: Event) -> bool:
        if event["type"] == "taskyard.plan" and "workflow" in event["data"]:
            return bool(notes_in(event))
        if event["type"] == "taskyard.revise":
            return event["data"]["action"] == "replay"
        if event["type"] not in _STEP_CHANGES:
            return event["type"] in _TASK_CHANGES or _may_settle(event)
        # A loop's items are not in the view, nor are a workflow's calls but for their waits and notes. There may be
        # 10,000, and a refresh reads them all.
        step, result = str(dict(event["data"])["step"]), chain.last.result
        if may_need_person(event) or step in result.progress:
            return True
        if "." in step:
            return event["type"] == "taskyard.wait" or any(each.step == step for each in result.pauses)
        return any(each.id == step for each in result.plan)

    async with aclosing(_follow(chain, changes_view, notes=True)) as changes:
        await anext(changes, None)
        shown = task = views.task_view(chain)
        if sent and is_settled(task):
            working = TaskStatus(state=TaskState.TASK_STATE_WORKING)
            shown = Task(id=task.id, context_id=task.context_id, history=task.history, status=working)
        for update in [shown, *_differences(shown, task)]:
            yield update
        writing = False
        async for piece in changes:
            if piece is not None:
                yield _artifact_update(task, views.answer(piece), append=writing, whole=False)
                writing = True
                continue
            shown, task = task, views.task_view(chain)
            for update in _differences(shown, task):
                yield update


async def wait_until_settled(chain: TaskChain, request: Request) -> None:
    """Wait until the task ends or needs its client, or the client leaves.

    A long pause ends the wait too. No connection lasts for days, and a client that gave up would not have the id.
    """

    async def to_the_end() -> None:
        async with aclosing(_follow(chain, _may_settle, long_pauses=True)) as changes:
            async for _ in changes:
                if is_long_pause(chain.last.result):
                    return

    await while_connected(request.receive, to_the_end())


def _may_settle(event: Event) -> bool:
    return event["type"] in ("taskyard.finish", "taskyard.park") or may_need_person(event)


async def _follow(
    chain: TaskChain, matters: Callable[[Event], bool], *, notes: bool = False, long_pauses: bool = False
) -> AsyncGenerator[str | None]:
    """Gives pieces of the answer, and None once it has subscribed and after each note or event that matters.

    With `long_pauses`, it also gives None once a wait for a turn has become long, which no event says.
    """
    if chain.withdrawn or chain.last.result.status != "running":
        return
    task_id, listening = chain.last.result.task_id, False
    async with chain.client.connection.follow(
        task_id, after=len(chain.last.events), owner=chain.owner, notes=notes
    ) as items:
        async for item in items:
            if not listening:
                listening = True
                yield None
            if isinstance(item, str):
                yield item
            elif isinstance(item, StepNote):
                if item.step not in chain.last.result.results:
                    chain.last.result.progress[item.step] = ProgressNote(item.text, item.fraction)
                    yield None
            elif (
                item["seq"] > len(chain.last.events) and matters(item)
                if item
                else long_pauses and is_long_pause(chain.last.result)
            ):
                await chain.refresh()
                yield None
                if chain.last.result.status != "running":
                    return
    await chain.refresh()  # It was rejected, which has no event.
    yield None


def _differences(old: Task, new: Task) -> list[Update]:
    known = {artifact.artifact_id for artifact in old.artifacts}
    added: list[Update] = [_artifact_update(new, each) for each in new.artifacts if each.artifact_id not in known]
    if new.status.state != old.status.state or new.status.message.parts != old.status.message.parts:
        about = {"task_id": new.id, "context_id": new.context_id}
        added.append(TaskStatusUpdateEvent(**about, status=new.status, metadata=new.metadata))
    return added


def _artifact_update(task: Task, artifact: Artifact, *, append: bool = False, whole: bool = True) -> Update:
    return TaskArtifactUpdateEvent(
        task_id=task.id, context_id=task.context_id, artifact=artifact, append=append, last_chunk=whole
    )
