"""What a thread remembers: its last plan for a follow-up, its tasks for an export, and its history for a model."""

import contextlib
import sys
from functools import partial

import msgspec

from taskyard.bus import jetstream, streams
from taskyard.bus.bucket import Bucket
from taskyard.bus.connection import Bus
from taskyard.bus.retry import retry
from taskyard.contract import subjects
from taskyard.contract.messages import encode
from taskyard.contract.messages.prompt import Exchange
from taskyard.contract.messages.routing import Pending, PreviousTask
from taskyard.contract.references import Filler, escape, paths_in
from taskyard.contract.task import Step
from taskyard.journal import loops
from taskyard.journal.state import State
from taskyard.journal.step_state import EachStep, StepState
from taskyard.journal.store import Journal
from taskyard.telemetry.masking import MASK, scrub

_FORMAT = 2
"""Format 1 has a question's words alone. The router shows such a plan again before it runs it."""
_PREVIOUS_BYTES = 128 * 1024
_TASKS = 32
_EARLIER_STEPS = 72
_EXCHANGES = 8
_EXCHANGE_CHARS = 1500


class TaskRef(msgspec.Struct, omit_defaults=True):
    task_id: str
    run: str
    started_at: float = 0.0
    has_ended: bool = False
    has_data: bool = False


class Thread(msgspec.Struct, kw_only=True):
    format: int = _FORMAT
    started_at: float = 0.0
    """That of the latest task that has ended."""
    planned_at: float = 0.0
    """That of the task which `last` is from."""
    last: PreviousTask | None = None
    before_question: PreviousTask | None = None
    """While `last` has a question: the plan to go back to if that comes to nothing."""
    tasks: list[TaskRef] = []
    """The latest tasks, oldest first. Each is listed from when it is planned."""
    answered: tuple[str, str] | None = None
    """The id and the run of the last task that got data, which is all that format 1 knows of `tasks`."""
    replying: str | None = None
    """The id of the one task that may answer the last question."""
    history: list[Exchange] = []
    model_asked: bool = False
    """Whether the last answer was a model's question, whose reply no rule can read."""

    def __post_init__(self) -> None:
        if self.answered and self.format == 1:
            self.tasks = [TaskRef(*self.answered, self.started_at, has_ended=True, has_data=True)]
        self.format = max(self.format, _FORMAT)

    def before(self, state: State) -> list[TaskRef]:
        """The tasks that began before this one."""
        return [each for each in self.tasks if each.started_at <= state.started_at and each.task_id != state.task_id]

    def list_task(self, state: State) -> bool:
        """Add a task to `tasks`, or note that it has ended. False if that changes nothing."""
        has_data = state.finish is not None and any(step.succeeded for step in state.work)
        task = TaskRef(state.task_id, state.start.run, state.started_at, state.finish is not None, has_data)
        if any(each.run == task.run and each.has_ended >= task.has_ended for each in self.tasks):
            return False
        others = (each for each in self.tasks if each.run != task.run)
        self.tasks = sorted([*others, task], key=lambda each: each.started_at)[-_TASKS:]
        return task in self.tasks

    def follow(self, state: State) -> None:
        """Make a task's plan the one that the next text is read against."""
        previous = _as_previous(state)
        settled = self.before_question if self.last and self.last.question else self.last
        self.before_question = settled if previous and previous.steps and previous.question else None
        # A task with no steps, such as an export or a no, closes any question, and leaves the thread where it was.
        if previous and not previous.steps:
            is_shown = state.finish is not None and any(each.kind != "export" for each in state.finish.artifacts)
            previous = msgspec.structs.replace(settled, together=True) if settled and is_shown else settled
        # A task with several subjects is a list of its own.
        elif previous and settled and len(previous.steps) == len(asked := _capabilities(previous)):
            is_same = asked == _capabilities(settled) and not any(plan.resets_subjects for plan in state.plans)
            previous.earlier = [*settled.earlier, *settled.steps][-_EARLIER_STEPS:] if is_same else []
        self.planned_at = state.started_at if state.work else self.planned_at
        self.last = previous if previous and len(encode(previous)) <= _PREVIOUS_BYTES else None


class ThreadStore:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._bucket = Bucket(bus, streams.THREADS, Thread)

    async def join(self, state: State) -> None:
        """List a task on its thread as it begins, so that the next one does not take older data for its own."""
        if not (key := _key(state)):
            return

        async def add_task(stored: Thread | None) -> Thread | None:
            thread = stored or Thread()
            return thread if thread.list_task(state) else None

        with contextlib.suppress(jetstream.NoRoomError):
            await retry(partial(self._bucket.update, key, add_task), wait_for_room=False)

    async def recall(self, state: State) -> Thread:
        """The task's thread. An open question goes to one task only, or a yes that is sent twice would act twice."""
        if not (key := _key(state)):
            return Thread()
        recalled = Thread()

        async def take_question(stored: Thread | None) -> Thread | None:
            nonlocal recalled
            recalled = thread = stored or Thread()
            if not (thread.last and thread.last.question) or thread.replying == state.task_id:
                return None
            if thread.replying:
                recalled = Thread(tasks=thread.tasks)
                return None
            # A copy of a task is planned before it finds the first one's journal, and must not use up the question.
            journal = Journal(self._bus, state.caller, state.task_id)
            await journal.read()
            if (first := journal.state()) and first.start.run != state.start.run:
                recalled = Thread()
                return None
            thread.replying = state.task_id
            return thread

        try:
            await retry(partial(self._bucket.update, key, take_question), wait_for_room=False)
        except jetstream.NoRoomError:
            return Thread(tasks=recalled.tasks)
        return recalled

    async def history(self, state: State) -> list[Exchange]:
        thread = (await retry(partial(self._bucket.get, key))).value if (key := _key(state)) else None
        return thread.history if thread else []

    async def erase(self, caller: str, thread_id: str) -> None:
        """Have a thread forget all that it has, since its later tasks may quote an erased one."""

        async def emptied(stored: Thread | None) -> Thread | None:
            # The time stays, so that no task which it has had is added again.
            return stored and Thread(started_at=stored.started_at)

        await self._bucket.update(f"{caller}.{subjects.encode_id(thread_id)}", emptied)

    async def remember(self, state: State) -> None:
        """Add a finished task to its thread. Call it before the reply goes out, so that a follow-up finds it."""
        if not (key := _key(state)):
            return

        async def add_task(stored: Thread | None) -> Thread | None:
            thread = stored or Thread()
            if thread.started_at >= state.started_at:
                # A task that is not listed has been forgotten, and must not come back as the latest.
                if not (any(each.run == state.start.run for each in thread.tasks) and thread.list_task(state)):
                    return None
                # The tasks that overtook it may have had no plan, as an export has none.
                if (
                    state.started_at > thread.planned_at
                    and state.plan
                    and not (state.plan.question or thread.model_asked)
                ):
                    thread.follow(state)
                return thread
            thread.list_task(state)
            thread.started_at, thread.replying = state.started_at, None
            has_asked = state.finish is not None and state.finish.status == "needs_input"
            thread.model_asked = has_asked and state.is_model_planned and _as_previous(state) is None
            thread.follow(state)
            if state.start.text and state.finish:
                said = (
                    scrub(text, state.known_secrets)[:_EXCHANGE_CHARS]
                    for text in (state.start.text, state.finish.answer)
                )
                thread.history = [*thread.history, Exchange(*said)][-_EXCHANGES:]
            if any(step.succeeded for step in state.work):
                thread.answered = state.task_id, state.start.run
            return thread

        # With no room, the Result matters more, and the next follow-up asks a question.
        with contextlib.suppress(jetstream.NoRoomError):
            await retry(partial(self._bucket.update, key, add_task), wait_for_room=False)


def _as_previous(state: State) -> PreviousTask | None:
    """The task's plan, if rules may use it again.

    They know no conditions, and a model that has run steps may have copied their outputs into inputs.
    """
    question, pending = (state.plan.question, state.plan.pending) if state.plan else (None, [])
    is_a_reading = bool(pending) and not any(step.outcome for step in state.work)
    has_flow = any(plan.has_flow for plan in state.plans) and not all(map(_is_a_plain_loop, state.work))
    if has_flow or state.start.tools or (state.is_model_planned and not is_a_reading):
        return None
    steps, pending = [], list(pending)
    for step in (step for step in state.tool_steps.values() if step.role is None):
        given = step.shown.input
        if step.loop:
            item = loops.with_item({}, step.loop.shown.for_each, step.position, masked=True)
            given = escape(Filler(item, sys.maxsize, MASK).fill(given))
        kept = _unmasked(given) | escape(step.changes)
        steps.append(
            Step(
                id=f"{step.loop.id}-{step.position}" if step.loop else step.id,
                capability=step.capability,
                needs=step.shown.needs,
                input=kept,
            )
        )
        # A secret is not kept, so a yes must not run the step without it.
        pending += [Pending(kind="input", step=step.id, input=name) for name in given if question and name not in kept]
    cues = state.plan.cues if state.plan else []
    return PreviousTask(text=state.start.text, steps=steps, question=question, pending=pending, cues=cues)


def _is_a_plain_loop(step: StepState) -> bool:
    """Whether a step only calls one tool for each value of a short list that is written out."""
    shown = step.shown
    is_short = isinstance(shown.for_each, list) and len(shown.for_each) <= _EARLIER_STEPS
    is_alone = not (shown.needs or shown.if_ or shown.undo or any(paths_in(shown.for_each)))
    tools = step.route.tools if isinstance(step, EachStep) and step.route else []
    return is_short and is_alone and bool(tools) and not any(tool.workflow for tool in tools)


def _capabilities(task: PreviousTask) -> set[str | None]:
    return {step.capability for step in task.steps}


def _key(state: State) -> str | None:
    """Under the caller's name. A sub-task has no thread, or a tool could read its caller's conversations."""
    if state.start.thread_id is None or state.start.parent:
        return None
    return f"{state.caller}.{subjects.encode_id(state.start.thread_id)}"


def _unmasked(shown: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in shown.items() if MASK.encode() not in encode(value)}
