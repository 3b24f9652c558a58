"""Follows a task until it ends or needs its client. Each update is what a new snapshot adds to the last."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from a2a.types import Artifact, Task, TaskArtifactUpdateEvent, TaskState, TaskStatus, TaskStatusUpdateEvent
from starlette.requests import Request

from taskyard_gateway.http.waiting import while_connected
from taskyard_gateway.protocols.a2a import views
from taskyard_gateway.protocols.a2a.chain import TaskChain

Update = Task | TaskStatusUpdateEvent | TaskArtifactUpdateEvent

_BUSY = (TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_WORKING)
_STOPS = ("taskyard.approval_required", "taskyard.finish")
_NEWS = ("taskyard.start", "taskyard.observe", "taskyard.error", *_STOPS)


def is_settled(update: Update) -> bool:
    return not isinstance(update, TaskArtifactUpdateEvent) and update.status.state not in _BUSY


async def updates(turns: TaskChain, *, sent: bool = False) -> AsyncGenerator[Update]:
    """A stream that a message has `sent` for always ends with a status update, however quick the task."""
    async with aclosing(_news(turns, _NEWS)) as news:
        await anext(news, None)
        shown = task = views.task_view(turns)
        if sent and is_settled(task):
            working = TaskStatus(state=TaskState.TASK_STATE_WORKING)
            shown = Task(id=task.id, context_id=task.context_id, history=task.history, status=working)
        for update in [shown, *_between(shown, task)]:
            yield update
        writing = False
        async for piece in news:
            if piece is not None:
                yield _artifact_update(task, views.answer(piece), append=writing, whole=False)
                writing = True
                continue
            shown, task = task, views.task_view(turns)
            for update in _between(shown, task):
                yield update


async def settle(turns: TaskChain, request: Request) -> None:
    """Wait for the task, or for the client to leave."""

    async def to_the_end() -> None:
        async for _ in _news(turns, _STOPS):
            pass

    await while_connected(request.receive, to_the_end())


async def _news(turns: TaskChain, types: tuple[str, ...]) -> AsyncGenerator[str | None]:
    """Pieces of the answer. None once it listens, and whenever an event of these types made it read `turns` again."""
    if turns.withdrawn or turns.last.result.status != "running":
        return
    task_id, listening = turns.last.result.task_id, False
    async with turns.client.connection.follow(task_id, after=len(turns.last.events), owner=turns.owner) as items:
        async for item in items:
            if not listening:
                listening = True
                yield None
            if isinstance(item, str):
                yield item
            elif item and item["type"] in types and item["seq"] > len(turns.last.events):
                await turns.refresh()
                yield None
                if turns.last.result.status != "running":
                    return
    await turns.refresh()  # It was rejected, which has no event.
    yield None


def _between(old: Task, new: Task) -> list[Update]:
    known = {artifact.artifact_id for artifact in old.artifacts}
    added: list[Update] = [_artifact_update(new, each) for each in new.artifacts if each.artifact_id not in known]
    if new.status.state != old.status.state:
        about = {"task_id": new.id, "context_id": new.context_id}
        added.append(TaskStatusUpdateEvent(**about, status=new.status, metadata=new.metadata))
    return added


def _artifact_update(task: Task, artifact: Artifact, *, append: bool = False, whole: bool = True) -> Update:
    return TaskArtifactUpdateEvent(
        task_id=task.id, context_id=task.context_id, artifact=artifact, append=append, last_chunk=whole
    )
