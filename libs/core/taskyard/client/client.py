"""The Client: publishes tasks and follows them, through restarts of anything in between."""

import asyncio
import builtins
import contextlib
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

import msgspec
import nats
from nats.aio.msg import Msg

from taskyard.bus import jetstream
from taskyard.bus.connection import Headers, UnavailableError
from taskyard.client.connection import RETRY_SECONDS, Connection
from taskyard.client.following import CHECK_SECONDS
from taskyard.client.sending import headers_of, identified
from taskyard.contract import subjects
from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.result import BlobRef, Result, TaskPage, rejected


class Client(Connection):
    """Use it as `async with Client() as client`.

    Args:
        url: Defaults to `NATS_URL`. Separate several servers with commas.
        caller: The name to speak under. Defaults to `TASKYARD_CALLER`, the credentials' user, or else `local`.
        credentials: A file of them, for a secure mesh. Defaults to `NATS_CREDS`.

    A task that fails gives a Result that says so. A request that fails raises `TaskyardError`.
    Operators pass `owner` to reach another caller's task.
    """

    async def ask(
        self,
        task: str | Mapping[str, Any],
        *,
        task_id: str | None = None,
        correlation_id: str | None = None,
        traceparent: str | None = None,
        timeout: float | None = None,
    ) -> Result:
        """Run a task, and give its Result when it ends or first needs an approval.

        The task has an id, so it is safe to send again, and is if the reply may have been lost.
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
                        result = msgspec.json.decode(await self._whole(reply), type=Result)
                        if not (sent_before and await self._was_only_a_copy_refused(result)):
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
        give_up = time.monotonic() + RETRY_SECONDS
        unanswered: UnavailableError | None = None
        while True:
            try:
                await jetstream.store(self._bus, subjects.submit(self.caller), body, headers)
            except UnavailableError as error:
                # After a try that may have landed, a refusal does not mean that the task will not run.
                if isinstance(error, jetstream.FullError):
                    if unanswered is None:
                        raise TaskyardError("overloaded", f"{error} Send the task again later.") from None
                elif not error.no_responders:
                    unanswered = error
                if time.monotonic() > give_up:
                    raise unanswered or error from None
                await asyncio.sleep(0.2)
            else:
                self._remember(task_id)
                return task_id

    async def get(self, task_id: str, *, owner: str | None = None) -> Result:
        """The Result so far."""
        return await self._reply(Result, "get", task_id=task_id, owner=owner)

    async def wait(self, task_id: str, *, owner: str | None = None, timeout: float | None = None) -> Result:
        """The final Result, once there is one."""
        async with self._deadline(timeout, task_id):
            async for _ in self.events(task_id, owner=owner):
                pass
            return await self.get(task_id, owner=owner)

    async def events(self, task_id: str, *, owner: str | None = None) -> AsyncIterator[dict[str, Any]]:
        """A task's CloudEvents from `start` to `finish`, with no gap or repeat. A rejected task has none."""
        async with contextlib.aclosing(self._follow(task_id, owner=owner, text=False)) as items:
            async for item in items:
                if isinstance(item, dict):
                    yield item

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

    async def cancel(self, task_id: str, *, owner: str | None = None) -> Result:
        """Stop a task, its running tools and its sub-tasks. A task that has ended keeps its Result."""
        return await self._reply(Result, "cancel", task_id=task_id, owner=owner)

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
        return await self._reply(Result, "approve", approved=approved, reason=reason, **about)

    async def list(
        self,
        *,
        status: str | None = None,
        since: str | None = None,
        cursor: str | None = None,
        owner: str | None = None,
        limit: int | None = None,
    ) -> TaskPage:
        """One page of tasks, newest first. Pass its `cursor` for the next."""
        return await self._reply(TaskPage, "list", status=status, since=since, cursor=cursor, owner=owner, limit=limit)

    async def tools(self) -> builtins.list[dict[str, Any]]:
        """The manifest of every tool in the catalog."""
        return builtins.list((await self._object("tools"))["tools"])

    async def capabilities(self) -> builtins.list[dict[str, Any]]:
        """Those that the policy lets this caller use, each with its `name`, `needs_approval` and `tools`."""
        return builtins.list((await self._object("capabilities"))["capabilities"])

    async def status(self) -> dict[str, Any]:
        """Each service's replicas and backlog."""
        return await self._object("status")

    async def is_operator(self) -> bool:
        return bool((await self._object("role"))["operator"])

    async def history(self, task_id: str, *, owner: str | None = None) -> dict[str, Any]:
        """The JSON form of the Result so far, with its `events`."""
        return await self._object("get", task_id=task_id, owner=owner, events=True)

    async def read(self, ref: BlobRef | Mapping[str, Any]) -> bytes:
        """The JSON of a large value of this caller's, such as one in an event's `refs`."""
        return await self._read(ref if isinstance(ref, BlobRef) else msgspec.convert(ref, BlobRef))

    async def register_template(self, template: Mapping[str, Any], *, shared: bool = False) -> dict[str, Any]:
        """Check and keep a named plan, in place of any of that name. An operator can make it `shared` with everyone."""
        return await self._object("template-register", **{**template, **({"shared": True} if shared else {})})

    async def save_template(
        self,
        name: str,
        task_id: str,
        parameters: Mapping[str, str | Sequence[str]] | None = None,
        *,
        description: str | None = None,
        shared: bool = False,
    ) -> dict[str, Any]:
        """Keep a completed task's steps. `parameters` names the inputs that each replaces, as `step.input`."""
        about = {"parameters": parameters and dict(parameters), "description": description, "shared": shared}
        return await self._object("template-save", name=name, task_id=task_id, **about)

    async def templates(self, name: str | None = None) -> builtins.list[dict[str, Any]]:
        """This caller's templates and the shared ones. With a `name`, only the one that it would run."""
        return builtins.list((await self._object("template-list", name=name))["templates"])

    async def fill_template(self, name: str, parameters: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The task that a template gives, for `ask` or `submit`. Add a `budget` or other fields as to any task."""
        return dict((await self._object("template-fill", name=name, parameters=dict(parameters or {})))["task"])

    async def run_template(
        self,
        name: str,
        parameters: Mapping[str, Any] | None = None,
        *,
        task_id: str | None = None,
        timeout: float | None = None,
    ) -> Result:
        """`ask` for the task that a template gives."""
        return await self.ask(await self.fill_template(name, parameters), task_id=task_id, timeout=timeout)

    async def remove_template(self, name: str, *, shared: bool = False) -> None:
        await self._control("template-remove", name=name, shared=shared)

    async def _ask_once(self, task_id: str, body: bytes, headers: Headers) -> bytes | None:
        """Send the ask and wait. None if it should be sent again."""
        subject = subjects.ask(self.caller)
        inbox, reply = self._bus.expect(subject)
        try:
            await self._bus.publish(subject, body, headers, inbox)
            pause = CHECK_SECONDS
            while not (await asyncio.wait([reply], timeout=pause))[0]:
                # Slow replies may mean a busy mesh, which a check for every ask would swamp.
                async with self._checks:
                    try:
                        # Asking again for a task that is running would only queue another copy.
                        running = reply.done() or (await self.get(task_id)).status == "running"
                    except UnavailableError:
                        continue
                    except TaskyardError:
                        running = False
                if not running and not reply.done():
                    return None
                pause = min(pause * 2, 4 * CHECK_SECONDS)
            return self._bus.checked(reply.result(), subject).data
        finally:
            self._bus.forget(inbox)

    async def _was_only_a_copy_refused(self, result: Result) -> bool:
        """Whether a full mesh has refused a task that it had already taken."""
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
