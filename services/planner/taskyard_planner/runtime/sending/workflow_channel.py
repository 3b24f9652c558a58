"""The planner's side of the talk with a running workflow: it stores the calls, and sends back the history."""

from collections.abc import Callable

import msgspec

from taskyard.contract.errors import Error, TaskyardError
from taskyard.contract.messages import encode
from taskyard.contract.messages.attempts import AttemptReply, Suspension
from taskyard.contract.messages.workflows import (
    MOST_ITEMS,
    POLL_SECONDS,
    Ask,
    Drop,
    Item,
    Report,
    WorkflowReply,
    WorkflowRequest,
)
from taskyard.contract.references import nested_deeper, referred_paths
from taskyard.contract.result import ProgressNote
from taskyard.contract.steps.needs import UNDO_NAME
from taskyard.contract.task import Task
from taskyard.journal import history
from taskyard.journal.step_state import LocalStep, WorkflowStep
from taskyard_planner.adapters.clock import monotonic, now
from taskyard_planner.adapters.ports import AttemptId
from taskyard_planner.adapters.telemetry import spans
from taskyard_planner.adapters.telemetry.span import WHOLE
from taskyard_planner.engine import calls, inputs
from taskyard_planner.engine.commands import SendAttempt
from taskyard_planner.engine.planning import preflight
from taskyard_planner.runtime.planning import Planning
from taskyard_planner.runtime.running_task import RunningTask
from taskyard_planner.runtime.sending.replies import read_reply
from taskyard_planner.runtime.wakeup import Wakeup

_PAGE_BYTES = 48 * 1024
_SILENCE_SECONDS = 6.0
"""An execution whose request was lost asks again within 4 s."""
_ENDED = WorkflowReply(error=Error("skipped", "This attempt of the workflow has ended."))
_decode_items = msgspec.json.Decoder(list[Item]).decode


class WorkflowChannel:
    """Answers the requests of one attempt, one at a time, for the length of a `with` block."""

    def __init__(
        self, runner: RunningTask, send: SendAttempt, which: AttemptId, end_attempt: Callable[[AttemptReply], None]
    ) -> None:
        self._runner = runner
        self._context = runner.context
        self._send = send
        self._id = which
        self._end_attempt = end_attempt
        self._requests: dict[str, tuple[WorkflowRequest, str]] = {}
        """The latest of each execution, and its inbox. It holds all that an unanswered one before it did."""
        self._wakeup = Wakeup()
        self._doubted_at: float | None = None
        """When a second delivery came, unless the first has spoken since. Until then NATS may have been down."""
        self._is_open = True

    def __enter__(self) -> None:
        self._runner.on_change.append(self._wakeup.set)
        self._runner.start(self, self._serve)

    def __exit__(self, *_: object) -> None:
        self._runner.on_change.remove(self._wakeup.set)
        self._is_open = False
        self._wakeup.set()

    def receive(self, request: WorkflowRequest, inbox: str) -> None:
        self._requests[request.execution] = request, inbox
        self._wakeup.set()

    @property
    def _step(self) -> WorkflowStep:
        return self._runner.state.workflow(self._send.step)

    @property
    def _is_current(self) -> bool:
        step = self._step
        return self._is_open and step.is_running and step.attempt == self._send.attempt

    async def _serve(self) -> None:
        while self._is_open or self._requests:
            if not self._requests:
                await self._wakeup.wait(60)
                continue
            request, inbox = self._requests.pop(next(iter(self._requests)))
            try:
                reply = await self._answer(request)
            except _BadRequestError as error:
                self._end_attempt(AttemptReply(error=error.error, execution=request.execution))
                reply = _ENDED
            await self._context.agents.answer(inbox, reply)

    async def _answer(self, request: WorkflowRequest) -> WorkflowReply:
        send = self._send
        if self._is_current and self._step.execution is None and not (request.after or request.items):
            loaded = inputs.WorkflowLoaded(send.step, send.attempt, request.execution, request.version, request.replica)
            await self._runner.offer(loaded)
        if not self._is_current:
            return _ENDED
        if request.execution != self._step.execution:
            return self._take_over()
        self._doubted_at = None
        if request.items:
            await self._runner.offer(await self._read_items(request))
        give_up = monotonic() + POLL_SECONDS
        while self._is_current and not (request.at_once or self._requests or self._has_news(request)):
            if not await self._wakeup.wait(give_up - monotonic()):
                break
        return await self._page(request.after) if self._is_current else _ENDED

    def _take_over(self) -> WorkflowReply:
        """Answer a second delivery of the attempt. The attempt ends, so that one execution at most can speak for it."""
        # NATS may only have been restarted, and the first may be about to report a step that cannot run again.
        self._doubted_at = self._doubted_at or monotonic()
        may_live = monotonic() - self._doubted_at < _SILENCE_SECONDS and not self._context.node.bus.is_in_process
        if may_live and any(step.unsure for step in self._step.open_local_steps):
            return WorkflowReply(busy=True)
        self._end_attempt(AttemptReply(suspension=Suspension(reason="crash")))
        return _ENDED

    def _has_news(self, request: WorkflowRequest) -> bool:
        step, stored = self._step, self._runner.stored
        # A workflow knows what it has added, so that alone is not worth a message.
        is_new = any(entry.event != "added" and entry.seq <= stored for entry in step.history[request.after :])
        return is_new or (step.only_waits != request.is_waiting and stored == self._runner.state.folded)

    async def _page(self, after: int) -> WorkflowReply:
        state, step = self._runner.state, self._step
        page: list[bytes] = []
        size, more = 0, False
        for record in history.records(state, step, after, self._runner.stored):
            if record.event == "started" and spans.exporter_for(state) and (local := step.calls[record.key].step):
                record.span = spans.step_trace(state, local, WHOLE).span_id
            encoded = encode(record)
            if more := bool(page) and size + len(encoded) > _PAGE_BYTES:
                break
            page.append(encoded)
            size += len(encoded) + 1
        version, is_waiting = step.code_version, step.only_waits
        records = await self._context.blobs.pack(self._id.agent, self._id.run, b"[%b]" % b",".join(page))
        return WorkflowReply(
            records=records, more=more, version=1 if version is None else version, is_waiting=is_waiting
        )

    async def _read_items(self, request: WorkflowRequest) -> inputs.WorkflowAsked:
        context, send = self._context, self._send
        items = await self._unpack(request)
        asks = calls.new_asks(self._step, [item for item in items if isinstance(item, Ask)])
        routes, faults = {}, {}
        if steps := calls.steps_of(self._step, asks):
            routes = (await Planning(context, self._runner.state).route(steps, semantic=False)).routes
            if preflight.is_needed(self._runner.state, steps, routes):
                faults = preflight.faults(
                    Task(steps=steps), routes, {}, await context.catalog.index(), now(), is_subtask=False
                )
        reports = [await self._read_report(item) for item in items if isinstance(item, Report)]
        drops = [item.key for item in items if isinstance(item, Drop)]
        return inputs.WorkflowAsked(send.step, send.attempt, asks, routes, faults, drops, reports)

    async def _read_report(self, report: Report) -> inputs.Replied:
        state, name = self._runner.state, calls.id_of(self._step, report.key)
        step = state.steps.get(name)
        if isinstance(step, LocalStep) and step.is_running and step.tool:
            await self._context.ledgers.settle(state, name, step.attempt, step.tool, report.reply)
        return await read_reply(self._context, self._id, name, step.attempt if step else 0, report.key, report.reply)

    async def _unpack(self, request: WorkflowRequest) -> list[Item]:
        """The items of a request, checked as far as the engine relies on them."""
        assert request.items is not None
        limits, deepest = self._context.limits, self._context.settings.max_json_depth
        try:
            body = await self._context.blobs.unpack_output(
                self._id.agent, self._id.run, request.items, 2 * limits.max_value_bytes
            )
            items: list[Item] = _decode_items(body)
            for ask in (item for item in items if isinstance(item, Ask)):
                _check(ask, deepest)
            if len(items) > MOST_ITEMS:
                raise ValueError(f"it has over {MOST_ITEMS} items")
        except TaskyardError as error:
            raise _BadRequestError(error.code, error.message) from None
        except (ValueError, RecursionError) as error:
            raise _BadRequestError("tool_failed", f"{self._id.agent} sent calls that are not valid: {error}") from None
        return items


class _BadRequestError(TaskyardError):
    """What a workflow sent cannot be used, so it fails."""


def _check(ask: Ask, deepest: int) -> None:
    if nested_deeper([ask.input, ask.undo.input if ask.undo else None, ask.wait.schema if ask.wait else None], deepest):
        raise TaskyardError("too_large", f"{ask.key}: it is nested more than {deepest} deep (TASKYARD_MAX_JSON_DEPTH).")
    if any(path[0] != UNDO_NAME for path, _ in referred_paths(ask.undo.input if ask.undo else {}, f"{ask.key}: undo")):
        raise ValueError(f"the undo of {ask.key} refers to another step")
    if ask.kind == "progress":
        ask.value = msgspec.to_builtins(msgspec.convert(ask.value, ProgressNote))
    if ask.kind in ("value", "progress") and len(encode(ask.value)) > 8192:
        raise ValueError(f"the value of {ask.key} is too large")
