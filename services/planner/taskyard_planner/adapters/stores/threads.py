"""What a thread remembers: its last plan for a follow-up, its tasks for an export, and its history for a model."""

import contextlib
from functools import partial

import msgspec

from taskyard.bus import jetstream, streams
from taskyard.bus.bucket import Bucket
from taskyard.bus.connection import Bus
from taskyard.bus.retry import retry
from taskyard.contract import subjects
from taskyard.contract.messages import PreviousTask, encode
from taskyard.contract.prompt import Exchange
from taskyard.contract.references import escape
from taskyard.contract.task import Step
from taskyard.journal.state import State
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
    """That of the task which `last` is from."""
    last: PreviousTask | None = None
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

    def follow(self, previous: PreviousTask | None) -> None:
        """Make a task's plan the one that the next text is read against."""
        last = self.last
        # A task with no plan, such as an export, keeps the last plan, unless that has a question to close.
        if previous and not (previous.steps or previous.question or (last and last.question)):
            return
        # A task with several subjects is a list of its own.
        if previous and last and len(previous.steps) == len(asked := _capabilities(previous)):
            steps = [*last.earlier, *(() if last.question else last.steps)]
            previous.earlier = steps[-_EARLIER_STEPS:] if asked == _capabilities(last) else []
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

    async def remember(self, state: State) -> None:
        """Add a finished task to its thread. Call it before the reply goes out, so that a follow-up finds it."""
        if not (key := _key(state)):
            return

        async def add_task(stored: Thread | None) -> Thread | None:
            thread = stored or Thread()
            is_changed = thread.list_task(state)
            if thread.started_at >= state.started_at:
                return thread if is_changed else None
            thread.started_at, thread.replying, previous = state.started_at, None, as_previous(state)
            has_asked = state.finish is not None and state.finish.status == "needs_input"
            thread.model_asked = has_asked and state.is_model_planned and previous is None
            thread.follow(previous)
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


def as_previous(state: State) -> PreviousTask | None:
    """The task's plan, if rules may use it again.

    They know no conditions, and a model that has run steps may have copied their outputs into inputs.
    """
    question, pending = (state.plan.question, state.plan.pending) if state.plan else (None, [])
    is_a_reading = bool(pending) and not any(step.outcome for step in state.work)
    if any(plan.has_flow for plan in state.plans) or (state.is_model_planned and not is_a_reading):
        return None
    steps = [
        Step(
            id=step.id,
            capability=step.capability,
            needs=step.shown.needs,
            input=_unmasked(step.shown.input) | escape(step.changes),
        )
        for step in state.tool_steps.values()
        if step.role is None
    ]
    return PreviousTask(text=state.start.text, steps=steps, question=question, pending=pending)


def _capabilities(task: PreviousTask) -> set[str | None]:
    return {step.capability for step in task.steps}


def _key(state: State) -> str | None:
    """Under the caller's name. A sub-task has no thread, or a tool could read its caller's conversations."""
    if state.start.thread_id is None or state.start.parent:
        return None
    return f"{state.caller}.{subjects.encode_id(state.start.thread_id)}"


def _unmasked(shown: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in shown.items() if MASK.encode() not in encode(value)}
