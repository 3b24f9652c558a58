"""The Client: publishes tasks and follows them, through restarts of anything in between."""

import asyncio
import builtins
import contextlib
import os
import uuid
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Literal, Self, Unpack, cast

import msgspec
import nats
from nats.aio.msg import Msg

from taskyard.bus.connection import Headers, UnavailableError
from taskyard.bus.queue import enqueue
from taskyard.bus.retry import for_seconds
from taskyard.client import bulk
from taskyard.client.connection import RETRY_SECONDS, Connection
from taskyard.client.following import CHECK_SECONDS
from taskyard.client.replies import CapabilityInfo, History, MeshInfo, TemplateInfo, ToolInfo
from taskyard.client.sending import headers_of, identified
from taskyard.contract import subjects
from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.events import Event
from taskyard.contract.limits import Paused, PausedList
from taskyard.contract.messages.erasure import Erasure
from taskyard.contract.messages.schedules import Overlap, Schedule, Schedules
from taskyard.contract.result import BlobRef, Result, Selection, SignalReceipt, TaskOutcome, TaskPage, rejected

_CHECKS_AT_ONCE = 16
_FIRST_CHECK_SECONDS = 1.0
"""It comes soon, since an ask is lost if its planner dies before storing it."""
_PAST_EVERY_EVENT = 2**53
"""Following from here fetches no event, and still ends with the task. A long loop's events are many megabytes."""


class Client:
    """Publishes tasks to a mesh. Use it as `async with Client() as client`.

    `client.caller` is the name that it speaks under. In a program that uses OpenTelemetry, a task joins the current
    trace. The types that `taskyard` exports for its replies, such as `Event` and `ToolInfo`, are plain dicts at run
    time. A field, an event type or an error code from a newer mesh is passed on.

    Args:
        url: Defaults to `NATS_URL`. Separate several servers with commas.
        caller: The name to speak under. Defaults to `TASKYARD_CALLER`, the credentials' user, or else `local`.
        credentials: A file of them, for a secure mesh. Defaults to `NATS_CREDS`.

    A task that fails gives a Result that says so. A request that fails raises `TaskyardError`.
    Operators pass `owner` to reach another caller's task.
    """

    def __init__(
        self, url: str | None = None, *, caller: str | None = None, credentials: str | os.PathLike[str] | None = None
    ) -> None:
        self._connection = Connection(url, caller=caller, credentials=credentials)
        self._bus = self._connection.bus
        self._checks = asyncio.Semaphore(_CHECKS_AT_ONCE)
        self.caller = self._connection.caller

    async def __aenter__(self) -> Self:
        await self._connection.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._connection.close()

    async def ask(
        self,
        task: str | Mapping[str, Any],
        *,
        task_id: str | None = None,
        correlation_id: str | None = None,
        traceparent: str | None = None,
        timeout: float | None = None,
    ) -> Result:
        """Run a task, and give its Result when it ends or first needs a person, for an approval or a question.

        If the reply may have been lost, the task is sent again. It has an id, so it runs only once.
        After `timeout` seconds this raises, and the task goes on.
        """
        task_id, body = identified(task, task_id)
        headers = headers_of(correlation_id, traceparent)
        if error := self._too_large(body, headers):
            return rejected(task_id, error)
        async with self._deadline(timeout, task_id):
            sent_before = False
            while True:
                with contextlib.suppress(UnavailableError):
                    if reply := await self._ask_once(task_id, body, headers):
                        result = msgspec.json.decode(await self._connection.unwrap(reply), type=Result)
                        is_paused = result.status == "running"  # Only a copy of a task that is parked gets that.
                        if not (is_paused or (sent_before and await self._is_rejected_duplicate(result))):
                            return result
                sent_before = True
                await asyncio.sleep(0.2)

    async def submit(
        self,
        task: str | Mapping[str, Any],
        *,
        task_id: str | None = None,
        correlation_id: str | None = None,
        traceparent: str | None = None,
    ) -> str:
        """Store a task, and give its id. This works with every planner down."""
        task_id, body = identified(task, task_id)
        headers = headers_of(correlation_id, traceparent)
        if too_large := self._too_large(body, headers):
            raise TaskyardError(too_large.code, too_large.message)
        pauses = for_seconds(RETRY_SECONDS, pause=0.2)
        if full := await enqueue(self._bus, subjects.submit(self.caller), body, headers, pauses):
            raise TaskyardError("overloaded", f"{full} Send the task again later.")
        self._connection.note_submitted(task_id)
        return task_id

    async def get(self, task_id: str, *, owner: str | None = None) -> Result:
        """The Result so far."""
        return await self._connection.request_as(Result, "get", task_id=task_id, owner=owner)

    async def wait(self, task_id: str, *, owner: str | None = None, timeout: float | None = None) -> Result:
        """The final Result, once there is one."""
        async with self._deadline(timeout, task_id):
            async with self._connection.follow(task_id, after=_PAST_EVERY_EVENT, owner=owner, text=False) as updates:
                async for _ in updates:
                    pass
            return await self.get(task_id, owner=owner)

    async def events(self, task_id: str, *, owner: str | None = None) -> AsyncIterator[Event]:
        """A task's CloudEvents from `start` to `finish`, with no gap or repeat. A rejected task has none."""
        async with self._connection.follow(task_id, owner=owner, text=False) as updates:
            async for update in updates:
                if isinstance(update, dict):
                    yield update

    @contextlib.asynccontextmanager
    async def text(self, task_id: str) -> AsyncIterator[AsyncIterator[str]]:
        """The pieces of a model's answer, as it is written. They are not stored, so enter this before you submit.

        The iterator ends when the task does. The Result's `answer` starts with the same words.
        """
        pieces: asyncio.Queue[Msg | None] = asyncio.Queue()
        subscription = await self._bus.nats.subscribe(subjects.text(self.caller, task_id), cb=pieces.put)

        async def read() -> AsyncIterator[str]:
            end = asyncio.create_task(self.wait(task_id))
            end.add_done_callback(lambda _: pieces.put_nowait(None))
            try:
                while piece := await pieces.get():
                    yield piece.data.decode()
                end.result()
            finally:
                end.cancel()

        try:
            yield read()
        finally:
            with contextlib.suppress(nats.errors.Error):
                await subscription.unsubscribe()

    async def retry(
        self,
        task_id: str,
        *,
        from_step: str | None = None,
        set: Mapping[str, Mapping[str, Any]] | None = None,
        force: bool = False,
        new_id: str | None = None,
        timeout: float | None = None,
    ) -> Result:
        """`ask` for a new task that has a finished one's plan, and reuses the steps that succeeded.

        Args:
            from_step: A step that is to run again, with all that follows from it.
            set: New inputs, as `{step: {name: value}}`. Those steps run again too.
            force: Also repeat steps that have taken effect, or may have. Without it, such a retry is rejected.
            new_id: The new task's id.
        """
        task = {"retry_of": task_id, "force": force, "from": from_step, "set": set or None}
        given = {name: value for name, value in task.items() if value is not None}
        return await self.ask(given, task_id=new_id, timeout=timeout)

    async def cancel(self, task_id: str, *, owner: str | None = None) -> Result:
        """Stop a task, its running tools and its sub-tasks. A task that has ended keeps its Result.

        If its undos take long or need an approval, the Result is not final yet. `wait` gives the one that is.
        """
        return await self._connection.request_as(Result, "cancel", task_id=task_id, owner=owner)

    async def approve(
        self,
        task_id: str,
        step: str,
        *,
        approved: bool = True,
        reason: str | None = None,
        approval: str | None = None,
        owner: str | None = None,
    ) -> Result:
        """Allow or refuse a step that waits for an operator. If it has asked before, pass its `approval`'s id."""
        about = {"task_id": task_id, "step": step, "approval": approval, "owner": owner}
        return await self._connection.request_as(Result, "approve", approved=approved, reason=reason, **about)

    async def signal(
        self,
        task_id: str,
        name: str,
        data: Any = None,
        *,
        signal_id: str | None = None,
        step: str | None = None,
        owner: str | None = None,
    ) -> SignalReceipt:
        """Send a signal, or answer a question. It is stored when this returns, and kept until a step waits for it.

        The same `signal_id` again does nothing. With `step`, only that step can take it.

        Each waiting step takes the oldest signal of its name. If several questions are open under one name, an answer
        with no `step` is a `conflict`. So is a second answer, unless another question of that name is open. If no step
        ever takes a signal, the Result's `warnings` say so, and a retry gets it unless the task was undone. A field is
        masked if the wait's schema marks it `writeOnly`, or if a listed step of the same task puts it in a secret
        input.
        """
        about = {"task_id": task_id, "signal_id": signal_id or uuid.uuid4().hex, "step": step, "owner": owner}
        return await self._connection.request_as(SignalReceipt, "signal", name=name, data=data, **about)

    async def list(
        self,
        *,
        status: str | None = None,
        since: str | None = None,
        cursor: str | None = None,
        owner: str | None = None,
        limit: int | None = None,
        labels: Mapping[str, str] | None = None,
        text: str | None = None,
        capability: str | None = None,
        parent: str | None = None,
        until: str | None = None,
        order: Literal["newest", "oldest"] | None = None,
        count: bool = False,
    ) -> TaskPage:
        """One page of the tasks that pass every filter, newest first by default. Pass its `cursor` for the next.

        `text` is words or an id. `since` and `until` bound the start, as RFC 3339 times or ages such as `2h`.
        With `count`, the page has a `total`.

        Tasks that start or end meanwhile never make another repeat or go missing. A task that is still queued, or was
        rejected, is not listed.
        """
        what = {"text": text, "capability": capability, "parent": parent, "status": status}
        when = {"since": since, "until": until, "order": order, "cursor": cursor, "limit": limit}
        which = {"labels": dict(labels) if labels else None, "owner": owner, "count": count or None}
        return await self._connection.request_as(TaskPage, "list", **which, **what, **when)

    async def preview(
        self, action: bulk.Action, *, limit: int | None = None, **filters: Unpack[bulk.Filters]
    ) -> Selection:
        """The tasks that a `cancel` or a `retry` with the filters of `list` would touch. It changes nothing.

        Pass its `tasks` to `cancel_all` or `retry_all`. It refuses over 10,000, unless `limit` takes the oldest.

        `cancel` takes the tasks that have not ended, queued ones too. `retry` takes this caller's `failed` and
        `partial` tasks that have not been retried, unless `status` names another. A parent's retry covers its
        sub-tasks, so those are taken only with `parent`. With `is_behind` or `warnings`, some tasks may be missing.
        """
        return await bulk.Chooser(self._connection).choose(action, filters, limit)

    async def cancel_all(self, tasks: Sequence[bulk.Named]) -> builtins.list[TaskOutcome]:
        """Cancel exactly these rows of `preview` or `list`, and give the outcome of each.

        A parent is cancelled before its sub-tasks, which end with it even if they are not among the rows.
        """
        outcomes: builtins.list[TaskOutcome] = []
        await bulk.cancel_each(self, tasks, outcomes.append)
        return bulk.in_order(outcomes, tasks)

    async def retry_all(
        self, tasks: Sequence[bulk.Named], *, force: bool = False, wait: float = 0
    ) -> builtins.list[TaskOutcome]:
        """Retry exactly these rows of `preview` or `list`. Each retry is given `wait` seconds to end."""
        outcomes: builtins.list[TaskOutcome] = []
        await bulk.retry_each(self, tasks, outcomes.append, force=force, wait=wait)
        return bulk.in_order(outcomes, tasks)

    async def erase(
        self,
        task_id: str | None = None,
        *,
        labels: Mapping[str, str] | None = None,
        owner: str | None = None,
        dry_run: bool = False,
        before: float | None = None,
    ) -> Erasure:
        """Erase the content of a finished task, or of all that have these labels, with their sub-tasks and retries.

        Look at the reply's `status`, and at the tasks that it has `left`. Pass a dry run's `before` to erase no task
        that was sent since.
        """
        about = {"task_id": task_id, "labels": labels and dict(labels), "owner": owner, "before": before}
        return await self._connection.request_as(Erasure, "erase", dry_run=dry_run, **about)

    async def tools(self) -> builtins.list[ToolInfo]:
        """The manifest of every tool in the catalog."""
        return builtins.list((await self._connection.request("tools"))["tools"])

    async def capabilities(self) -> builtins.list[CapabilityInfo]:
        """The capabilities that the policy lets this caller use."""
        return builtins.list((await self._connection.request("capabilities"))["capabilities"])

    async def status(self) -> MeshInfo:
        """Each service's replicas and backlog."""
        return cast(MeshInfo, await self._connection.request("status"))

    async def pause(self, name: str, *, reason: str = "") -> builtins.list[Paused]:
        """For operators: have the steps of an agent, a tool or a capability wait. It gives all that is paused."""
        return (await self._connection.request_as(PausedList, "pause", name=name, reason=reason)).paused

    async def resume(self, name: str) -> builtins.list[Paused]:
        """For operators: end a pause. It gives all that is still paused."""
        return (await self._connection.request_as(PausedList, "resume", name=name)).paused

    async def paused(self) -> builtins.list[Paused]:
        """The agents and tools that are paused."""
        return (await self._connection.request_as(PausedList, "paused")).paused

    async def is_operator(self) -> bool:
        return bool((await self._connection.request("role"))["operator"])

    async def history(self, task_id: str, *, owner: str | None = None) -> History:
        """The JSON form of the Result so far, with its `events`."""
        return cast(History, await self._connection.request("get", task_id=task_id, owner=owner, events=True))

    async def read(self, ref: BlobRef | Mapping[str, Any]) -> bytes:
        """The JSON of a large value of this caller's, such as one in an event's `refs`."""
        return await self._connection.read(ref if isinstance(ref, BlobRef) else msgspec.convert(ref, BlobRef))

    async def register_template(self, template: Mapping[str, Any], *, shared: bool = False) -> TemplateInfo:
        """Check and save a template, replacing any of that name. An operator can make it `shared` with everyone."""
        fields = {**template, "shared": True} if shared else template
        return cast(TemplateInfo, await self._connection.request("template-register", **fields))

    async def save_template(
        self,
        name: str,
        task_id: str,
        parameters: Mapping[str, str | Sequence[str]] | None = None,
        *,
        description: str | None = None,
        shared: bool = False,
    ) -> TemplateInfo:
        """Save a completed task's steps as a template. Each parameter names the inputs it replaces, as `step.input`."""
        about = {"parameters": parameters and dict(parameters), "description": description, "shared": shared}
        return cast(TemplateInfo, await self._connection.request("template-save", name=name, task_id=task_id, **about))

    async def templates(self, name: str | None = None) -> builtins.list[TemplateInfo]:
        """This caller's templates and the shared ones. With a `name`, only the one that it would run."""
        return builtins.list((await self._connection.request("template-list", name=name))["templates"])

    async def fill_template(self, name: str, parameters: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The task that a template gives, for `ask` or `submit`. Add a `budget` or other fields as to any task."""
        reply = await self._connection.request("template-fill", name=name, parameters=dict(parameters or {}))
        return dict(reply["task"]) | ({"template": reply["template"]} if "template" in reply else {})

    async def run_template(
        self,
        name: str,
        parameters: Mapping[str, Any] | None = None,
        *,
        task_id: str | None = None,
        timeout: float | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> Result:
        """`ask` for the task that a template gives."""
        task = await self.fill_template(name, parameters) | ({"labels": dict(labels)} if labels else {})
        return await self.ask(task, task_id=task_id, timeout=timeout)

    async def remove_template(self, name: str, *, shared: bool = False) -> None:
        await self._connection.request("template-remove", name=name, shared=shared)

    async def set_schedule(
        self,
        name: str,
        task: str | Mapping[str, Any] | None = None,
        *,
        cron: str | None = None,
        zone: str | None = None,
        every: float | None = None,
        template: str | None = None,
        parameters: Mapping[str, Any] | None = None,
        overlap: Overlap = "skip",
        paused: bool | None = None,
    ) -> Schedule:
        """Run a `task`, or a `template` with `parameters`, by `cron` in a `zone` or `every` so many seconds.

        It replaces any schedule of that name. With the same times, no tick is run, lost or moved by that.
        """
        when = {"cron": cron, "zone": zone, "every": every, "overlap": overlap, "paused": paused}
        what = {"task": task if task is None or isinstance(task, str) else dict(task), "template": template}
        values = dict(parameters) if parameters else None
        return await self._connection.request_as(Schedule, "schedule-set", name=name, parameters=values, **when, **what)

    async def schedules(self, name: str | None = None, *, owner: str | None = None) -> builtins.list[Schedule]:
        """This caller's schedules, or the one with a `name`, with their next ticks and their last runs and skips."""
        return (await self._connection.request_as(Schedules, "schedule-list", name=name, owner=owner)).schedules

    async def pause_schedule(self, name: str, *, owner: str | None = None) -> Schedule:
        """Skip its ticks until it is resumed. A run that has begun goes on."""
        return await self._connection.request_as(Schedule, "schedule-pause", name=name, owner=owner)

    async def resume_schedule(self, name: str, *, owner: str | None = None) -> Schedule:
        """Go on from its next tick."""
        return await self._connection.request_as(Schedule, "schedule-resume", name=name, owner=owner)

    async def run_schedule(self, name: str, *, request_id: str | None = None, owner: str | None = None) -> str:
        """Start a run now, even if it is paused, and give the task's id. The same `request_id` gives the same run."""
        about = {"name": name, "owner": owner, "request_id": request_id or uuid.uuid4().hex}
        return (await self._connection.request_as(Result, "schedule-run", **about)).task_id

    async def remove_schedule(self, name: str, *, owner: str | None = None) -> None:
        """A run that has begun goes on."""
        await self._connection.request("schedule-remove", name=name, owner=owner)

    async def _ask_once(self, task_id: str, body: bytes, headers: Headers) -> bytes | None:
        """Send the task and wait for the reply. None means that it should be sent again."""
        subject = subjects.ask(self.caller)
        inbox, reply = self._bus.expect(subject)
        try:
            await self._bus.publish(subject, body, headers, inbox)
            pause = _FIRST_CHECK_SECONDS
            while not (await asyncio.wait([reply], timeout=pause))[0]:
                # Replies may be slow because the mesh is busy, so only a few asks check on their tasks at once.
                async with self._checks:
                    try:
                        # Asking again for a task that is running would only queue another copy.
                        running = reply.done() or await self._is_running(task_id, is_early=pause < CHECK_SECONDS)
                    except UnavailableError:
                        continue
                if not running and not reply.done():
                    return None
                pause = min(max(pause * 2, CHECK_SECONDS), 4 * CHECK_SECONDS)
            return self._bus.checked(reply.result(), subject).data
        finally:
            self._bus.forget(inbox)

    async def _is_running(self, task_id: str, *, is_early: bool) -> bool:
        """Whether an ask will still be answered. An early check leaves any doubt to the next."""
        try:
            result = await self._connection.request_as(Result, "get", task_id=task_id, was_ask=is_early or None)
        except UnavailableError:
            raise
        except TaskyardError as error:
            return is_early and error.code != "not_found"
        return result.status == "running"

    async def _is_rejected_duplicate(self, result: Result) -> bool:
        """Whether a full mesh rejected only the second copy of a task, having accepted the first."""
        if result.status != "rejected" or result.error is None or result.error.code != "overloaded":
            return False
        try:
            return (await self.get(result.task_id)).status != "rejected"
        except TaskyardError as error:
            if error.code != "not_found":
                raise
            return False

    def _too_large(self, body: bytes, headers: Headers) -> Error | None:
        if len(body) <= (room := self._bus.room(headers)):
            return None
        limits = f"NATS takes {room:,}, and a task's limit is 524,288 unless TASKYARD_MAX_TASK_BYTES raises it"
        return Error("too_large", f"The task has {len(body):,} bytes. {limits}.")

    @contextlib.asynccontextmanager
    async def _deadline(self, seconds: float | None, task_id: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(seconds):
                yield
        except TimeoutError:
            message = f"No Result for task {task_id!r} within {seconds:g} s. It may still be running."
            raise TaskyardError("timeout", message) from None
